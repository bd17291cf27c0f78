"""The two models of the intrinsic curiosity module (Pathak et al. 2017), as Tianshou has them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.net.common import MLP


@recorded
class IntrinsicCuriosityModule(nn.Module):
    """Predicts the next state's features from an action, and the action from both states' features.

    Args:
        feature_dim: the features of a state.
        feature_net: gives a bare tensor [B, feature_dim].
        action_dim: the number of discrete actions.
    """

    def __init__(
        self,
        feature_net: nn.Module,
        feature_dim: int,
        action_dim: int,
        hidden_sizes: Sequence[int] = (),
        device: Any = "cpu",
    ) -> None:
        super().__init__()
        self.feature_net, self.device = feature_net, device
        self.feature_dim, self.action_dim = feature_dim, int(action_dim)
        self.forward_model = MLP(feature_dim + action_dim, feature_dim, hidden_sizes, device=device)
        self.inverse_model = MLP(2 * feature_dim, action_dim, hidden_sizes, device=device)

    def forward(self, s1: Any, act: Any, s2: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """Half the squared error of the predicted features [B], and the actions' logits [B, A]."""
        before, after = (
            self.feature_net(torch.as_tensor(obs, dtype=torch.float32, device=self.device))
            for obs in (s1, s2)
        )
        taken = torch.as_tensor(act, dtype=torch.long, device=self.device).reshape(len(before))
        one_hot = nn.functional.one_hot(taken, self.action_dim)
        predicted = self.forward_model(torch.cat([before, one_hot], 1))
        logits = self.inverse_model(torch.cat([before, after], 1))
        return (predicted - after).square().sum(1) / 2, logits
