"""An LSTM that acts one step at a time, and learns from whole stretches of steps."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.net.layers.heads import width_of

__all__ = ["Memory"]


class Stretches(NamedTuple):
    """In place of a state: the rows are stretches of consecutive steps, laid end to end."""

    states: Any  # the state before every row
    starts: np.ndarray  # [N], which marks the first row of each stretch


@stock
@recorded
class Memory(nn.Module):
    """Features from `preprocess_net`, through an LSTM. Its state is [B, 2, hidden_size].

    Make the same one the `preprocess_net` of an actor and its critic, and `A2CPolicy` and
    `PPOPolicy` train it through time.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        hidden_size: int = 128,
        preprocess_net_output_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.preprocess, self.output_dim = preprocess_net, hidden_size
        self.lstm = nn.LSTM(width_of(preprocess_net, preprocess_net_output_dim), hidden_size)
        for name, weight in self.lstm.named_parameters():
            (nn.init.zeros_ if name.startswith("bias") else nn.init.orthogonal_)(weight)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        if isinstance(state, Stretches):
            return self.unroll(obs, state.states, state.starts), None
        features, _ = self.preprocess(obs)
        out, (hidden, cell) = self.lstm(features[None], _unpacked(state, features))
        return out[0], torch.stack([hidden[0], cell[0]], 1).detach()

    def unroll(self, obs: Any, states: Any, starts: np.ndarray) -> Tensor:
        """The features [N, H] of stretches of steps that are laid end to end.

        `starts` [N] marks the first row of each, and `states` has the state before every row.
        """
        features, _ = self.preprocess(obs)
        firsts, stretch = np.flatnonzero(starts), np.cumsum(starts) - 1
        time = np.arange(len(starts)) - firsts[stretch]
        padded = features.new_zeros(time.max() + 1, len(firsts), features.shape[1])
        padded[time, stretch] = features
        out, _ = self.lstm(padded, _unpacked(states[firsts], features))
        return out[time, stretch]


def _unpacked(state: Any, like: Tensor) -> tuple[Tensor, Tensor] | None:
    if state is None:
        return None
    hidden, cell = torch.as_tensor(state).to(like).transpose(0, 1).contiguous().unbind()
    return hidden[None], cell[None]
