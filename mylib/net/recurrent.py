"""The network of recurrent Q-learning (Kapturowski et al. 2019)."""

from typing import Any

import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.overrides import stock
from mylib.net.layers.gru import WindowGRU
from mylib.net.layers.heads import dueling, width_of

__all__ = ["RecurrentQ"]


@stock
@recorded
class RecurrentQ(nn.Module):
    """Features, the last action and the last reward go through a GRU to dueling heads.

    Args:
        action_count: the number of discrete actions.
        preprocess_net: gives the features, as an encoder from `make_encoder` does.
        embedding_size: above 0, the three inputs first share a ReLU layer this wide.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        action_count: int,
        hidden_size: int = 128,
        embedding_size: int = 0,
        preprocess_net_output_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.preprocess, self.action_count = preprocess_net, int(action_count)
        width = width_of(preprocess_net, preprocess_net_output_dim) + self.action_count + 1
        self.embed = nn.Sequential()
        if embedding_size:
            self.embed.extend([nn.Linear(width, embedding_size), nn.ReLU()])
        self.gru = WindowGRU(embedding_size or width, hidden_size)
        self.V, self.Q = (
            nn.Sequential(nn.Linear(hidden_size, hidden_size), nn.ReLU(inplace=True), last)
            for last in (
                nn.Linear(hidden_size, 1),
                nn.Linear(hidden_size, self.action_count, False),
            )
        )

    def forward(self, obs: Any, act: Any, rew: Any, resets: Any, state: Tensor | None) -> Tensor:
        """The states [B, T, H] after each step of B windows, from `state` [B, H] or from zeros.

        Args:
            obs: [B * T, ...], window after window.
            act, rew: [B, T], what led to each observation. The action -1 is none.
            resets: [B, T], the steps before which the state is zeroed.
        """
        features = self.preprocess(obs)[0].unflatten(0, act.shape)
        device, dtype = features.device, features.dtype
        taken = sent(act, device)[..., None] == torch.arange(self.action_count, device=device)
        inputs = torch.cat([features, taken.to(dtype), sent(rew, device, dtype)[..., None]], 2)
        return self.gru.unroll(self.embed(inputs), resets, state)

    def values(self, states: Tensor) -> Tensor:
        """[..., H] -> Q [..., A]."""
        rows = states.flatten(0, -2)
        return dueling(self.V(rows), self.Q(rows)).unflatten(0, states.shape[:-1])
