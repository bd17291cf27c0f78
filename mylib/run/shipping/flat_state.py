"""A recurrent policy's state as one matrix [B, width], in which zeros begin an episode."""

from typing import Any

import torch
from torch import Tensor

from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.batch import wrap


class StateLayout:
    """For states like `example`.

    With `has_last_step`, two columns come first: 1 within an episode, and the last action.
    """

    def __init__(self, example: Any, has_last_step: bool) -> None:
        leaves = [leaf for _, leaf in tree.leaves(example)]
        if not all(isinstance(leaf, Tensor) and leaf.is_floating_point() for leaf in leaves):
            raise UsageError("only a state of float tensors can be exported; use Agent.act")
        self._shapes = tree.map_leaves(lambda leaf: leaf.shape[1:], example)
        self._has_last_step = has_last_step
        self._widths = [1, 1] * has_last_step + [leaf[0].numel() for leaf in leaves]
        self.width = sum(self._widths)

    def packed(self, state: Any, act: Tensor) -> Tensor:
        parts = [torch.ones_like(act), act] if self._has_last_step else []
        parts += [leaf for _, leaf in tree.leaves(state)]
        return torch.cat([one.reshape(-1, n).float() for one, n in zip(parts, self._widths)], 1)

    def unpacked(self, flat: Tensor) -> tuple[Any, dict[str, Tensor]]:
        """The state, and the fields in which a policy is told of the last step."""
        parts, last_step = iter(flat.split(self._widths, 1)), {}
        if self._has_last_step:
            last_step = {"first": next(parts)[:, 0] == 0, "last_act": next(parts)[:, 0].long()}
        state = tree.map_leaves(lambda shape: next(parts).reshape(-1, *shape), self._shapes)
        return wrap(state), last_step
