"""The starting weights that on-policy methods are usually given."""

import math

from torch import nn

__all__ = ["init_actor_critic", "init_orthogonal"]


def init_orthogonal(net: nn.Module, gain: float = math.sqrt(2)) -> None:
    """Give each linear and convolutional layer orthogonal weights and no bias.

    Args:
        net: the network to change in place.
        gain: what the orthogonal weights are multiplied by.
    """
    for layer in net.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d):
            drawn = nn.init.orthogonal_(layer.weight.new_empty(layer.weight.shape), gain)
            layer.weight.data.copy_(drawn)  # which, unlike `orthogonal_`, takes any layout
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def init_actor_critic(actor: nn.Module, critic: nn.Module, value_gain: float = 1.0) -> None:
    """Orthogonal weights throughout, with a last layer so small that all actions start alike.

    Args:
        value_gain: the gain of the critic's last layer.
    """
    init_orthogonal(nn.ModuleList([actor, critic]))
    for net, gain in ((getattr(actor, "mu", actor), 0.01), (critic, value_gain)):
        *_, last = (layer for layer in net.modules() if isinstance(layer, nn.Linear))
        init_orthogonal(last, gain)
