"""Networks for vector observations. They take arrays or tensors, and cast them to float32."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.net.encoders import Encoder, Vector
from mylib.net.layers.ensemble import EnsembleLinear
from mylib.net.layers.heads import dueling, last_output
from mylib.net.wrapping import DataParallelNet, get_dict_state_decorator

__all__ = [
    "MLP",
    "ActorCritic",
    "BranchingNet",
    "DataParallelNet",
    "EnsembleLinear",
    "Net",
    "Recurrent",
    "get_dict_state_decorator",
    "miniblock",
]

Shape = int | Sequence[int]
Layer = Callable[..., nn.Module]
Layers = Layer | Sequence[Layer | None] | None  # one for all hidden layers, or one each


@stock
@recorded
class MLP(nn.Module):
    """Linear, norm and activation for each hidden size, then a linear if `output_dim` is given.

    `norm_args` and `act_args` are a tuple or a dict, or a list of them beside a list of layers.
    `device` is where inputs are put; move the weights with `.to`.

    Args:
        input_dim: the numbers in one input.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int = 0,
        hidden_sizes: Sequence[int] = (),
        norm_layer: Layers = None,
        norm_args: Any = None,
        activation: Layers = nn.ReLU,
        act_args: Any = None,
        device: Any = None,
        linear_layer: Layer = nn.Linear,
        flatten_input: bool = True,
    ) -> None:
        super().__init__()
        self.device = device
        self.flatten_input = flatten_input
        widths = [int(width) for width in (input_dim, *hidden_sizes)]
        norms = _per_layer(norm_layer, norm_args, len(hidden_sizes))
        activations = _per_layer(activation, act_args, len(hidden_sizes))
        layers: list[nn.Module] = []
        for before, width, norm, act in zip(widths, widths[1:], norms, activations):
            layers += miniblock(before, width, norm, None, act, None, linear_layer)
        if output_dim > 0:
            layers.append(linear_layer(widths[-1], int(output_dim)))
        self.output_dim = int(output_dim) or widths[-1]
        self.model = nn.Sequential(*layers)

    def forward(self, obs: Any) -> Tensor:
        x = torch.as_tensor(obs, dtype=torch.float32, device=self.device)
        if self.flatten_input and x.ndim != 2:
            x = x.reshape(x.shape[0], -1)
        return self.model(x)


@stock
@recorded
class Net(nn.Module):
    """An MLP from states to [B, A] values, or [B, A, num_atoms], or features if A is 0.

    Args:
        state_shape: or an encoder, as from `make_encoder`, whose features the MLP takes.
        softmax: apply a softmax over the last axis.
        concat: the input is a state joined to an action, and the output is features. With an
            encoder, `continuous.Critic` does the encoding and the joining.
        dueling_param: keywords for two more MLPs, the advantage head and the value head.

    Examples:
        >>> net = Net(state_shape=4, action_shape=2, hidden_sizes=[64, 64])
        >>> values, state = net(torch.zeros(5, 4))
        >>> values.shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        state_shape: Shape | Encoder,
        action_shape: Shape = 0,
        hidden_sizes: Sequence[int] = (),
        norm_layer: Layers = None,
        norm_args: Any = None,
        activation: Layers = nn.ReLU,
        act_args: Any = None,
        device: Any = "cpu",
        softmax: bool = False,
        concat: bool = False,
        num_atoms: int = 1,
        dueling_param: tuple[dict[str, Any], dict[str, Any]] | None = None,
        linear_layer: Layer = nn.Linear,
    ) -> None:
        super().__init__()
        self.device = device
        self.softmax = softmax
        self.num_atoms = num_atoms
        self.use_dueling = dueling_param is not None
        self._encoder, self.takes_action = None, concat
        if isinstance(state_shape, Encoder):
            # Plain numbers need none.
            is_plain = type(state_shape) is Vector and state_shape.white == 1
            self._encoder, state_shape = None if is_plain else state_shape, state_shape.output_dim
        action_dim = int(np.prod(action_shape)) * num_atoms
        input_dim = int(np.prod(state_shape)) + (action_dim if concat else 0)
        output_dim = 0 if concat or self.use_dueling else action_dim
        self.model = MLP(
            input_dim,
            output_dim,
            hidden_sizes,
            norm_layer,
            norm_args,
            activation,
            act_args,
            device,
            linear_layer,
        )
        self.output_dim = self.model.output_dim
        if dueling_param is not None:
            shared = {"input_dim": self.output_dim, "device": device}
            q_kwargs, v_kwargs = dueling_param
            self.Q = MLP(**{**q_kwargs, **shared, "output_dim": 0 if concat else action_dim})
            self.V = MLP(**{**v_kwargs, **shared, "output_dim": 0 if concat else num_atoms})
            self.output_dim = self.Q.output_dim

    @property
    def state_encoder(self) -> Encoder | None:
        return self._encoder

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        if self._encoder is not None and not self.takes_action:
            obs, state = self._encoder(obs, state)
        x = self.model(obs)
        if self.use_dueling:
            x = dueling(self._by_action(self.V(x)), self._by_action(self.Q(x)))
        else:
            x = self._by_action(x)
        return (x.softmax(-1) if self.softmax else x), state

    def _by_action(self, x: Tensor) -> Tensor:
        return x.view(x.shape[0], -1, self.num_atoms) if self.num_atoms > 1 else x


@stock
@recorded
class BranchingNet(nn.Module):
    """A shared MLP, a head for the state's value, and one of advantages for each branch.

    It gives values [B, num_branches, action_per_branch]. `state_shape` may be an encoder.

    Args:
        num_branches: the parts of an action.
        action_per_branch: the choices for each part.
        common_hidden_sizes, value_hidden_sizes, action_hidden_sizes: the hidden layers of the
            shared MLP, of the value's head, and of each branch.
    """

    def __init__(
        self,
        state_shape: Shape | Encoder,
        num_branches: int = 0,
        action_per_branch: int = 2,
        common_hidden_sizes: Sequence[int] = (),
        value_hidden_sizes: Sequence[int] = (),
        action_hidden_sizes: Sequence[int] = (),
        norm_layer: Layers = None,
        norm_args: Any = None,
        activation: Layers = nn.ReLU,
        act_args: Any = None,
        device: Any = "cpu",
    ) -> None:
        super().__init__()
        self.device, self.num_branches, self.action_per_branch = (
            device,
            num_branches,
            action_per_branch,
        )
        self._encoder = state_shape if isinstance(state_shape, Encoder) else None
        size = (
            state_shape.output_dim
            if isinstance(state_shape, Encoder)
            else int(np.prod(state_shape))
        )
        layers = norm_layer, norm_args, activation, act_args, device
        self.common = MLP(size, 0, common_hidden_sizes, *layers)
        self.value = MLP(width := self.common.output_dim, 1, value_hidden_sizes, *layers)
        self.branches = nn.ModuleList(
            MLP(width, action_per_branch, action_hidden_sizes, *layers) for _ in range(num_branches)
        )

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        features = self.common(obs if self._encoder is None else self._encoder(obs)[0])
        advantages = torch.stack([branch(features) for branch in self.branches], 2)
        return dueling(self.value(features)[:, None], advantages).transpose(1, 2), state


@stock
@recorded
class Recurrent(nn.Module):
    """An LSTM between two linear layers, for input [B, D] or [B, T, D].

    The state is a dict of `hidden` and `cell`, each [B, layers, H].
    """

    def __init__(
        self,
        layer_num: int,
        state_shape: Shape,
        action_shape: Shape,
        device: Any = "cpu",
        hidden_layer_size: int = 128,
    ) -> None:
        super().__init__()
        self.device = device
        width = hidden_layer_size
        self.nn = nn.LSTM(width, width, num_layers=layer_num, batch_first=True)
        self.fc1 = nn.Linear(int(np.prod(state_shape)), width)
        self.fc2 = nn.Linear(width, int(np.prod(action_shape)))

    def forward(
        self, obs: Any, state: Any = None, info: Any = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        x = torch.as_tensor(obs, dtype=torch.float32, device=self.device)
        x = self.fc1(x[:, None] if x.ndim == 2 else x)
        features, state = last_output(self.nn, x, state)
        return self.fc2(features), state


@stock
@recorded
class ActorCritic(nn.Module):
    """Holds both, so that `parameters()` lists those they share once."""

    def __init__(self, actor: nn.Module, critic: nn.Module) -> None:
        super().__init__()
        self.actor = actor
        self.critic = critic


def miniblock(
    input_size: int,
    output_size: int = 0,
    norm_layer: Layer | None = None,
    norm_args: Any = None,
    activation: Layer | None = None,
    act_args: Any = None,
    linear_layer: Layer = nn.Linear,
) -> list[nn.Module]:
    """One hidden layer of an `MLP`: a linear, then any norm, then any activation.

    Args:
        input_size, output_size: of the linear layer.
    """
    (norm,), (act,) = _per_layer(norm_layer, norm_args, 1), _per_layer(activation, act_args, 1)
    linear = linear_layer(input_size, output_size)
    return [linear, *([norm(output_size)] if norm else []), *([act()] if act else [])]


def _per_layer(layers: Layers, args: Any, count: int) -> list[Layer | None]:
    """For each hidden layer, a function that makes the module with its arguments, or None."""
    if not isinstance(layers, Sequence):
        layers, args = [layers] * count, [args] * count
    elif not isinstance(args, list):
        args = [args] * count
    if not len(layers) == len(args) == count:
        raise ValueError(f"expected one layer and its arguments for each of {count} hidden sizes")

    def bind(layer: Layer, extra: Any) -> Layer:
        if isinstance(extra, dict):
            return lambda *size: layer(*size, **extra)
        return lambda *size: layer(*size, *(extra or ()))

    return [layer and bind(layer, extra) for layer, extra in zip(layers, args)]
