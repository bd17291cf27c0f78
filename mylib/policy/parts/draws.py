"""Random numbers for a policy whose networks need them both to act and to learn."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from mylib.core.devices import is_traced, sent
from mylib.core.plain import from_plain, to_plain
from mylib.core.rng import new_generator


class Phase(Protocol):
    training: bool
    updating: bool


class Draws:
    """A stream for each use, so that neither tests nor a second thread change how we train."""

    def __init__(self) -> None:
        self._streams = {use: new_generator() for use in ("acting", "learning", "testing")}

    @property
    def learning(self) -> np.random.Generator:
        return self._streams["learning"]

    def stream(self, policy: Phase) -> np.random.Generator | None:
        """The one for what `policy` is doing. A compiled graph can use only torch's own."""
        if is_traced():
            return None
        acting = "acting" if policy.training else "testing"
        return self._streams["learning" if policy.updating else acting]

    def normal(self, policy: Phase, like: Tensor) -> Tensor:
        if (rng := self.stream(policy)) is None:
            return torch.randn_like(like)
        return sent(rng.standard_normal(like.shape, np.float32), like.device, like.dtype)

    def get_state(self) -> dict[str, Any]:
        return {use: to_plain(rng.bit_generator.state) for use, rng in self._streams.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for use, rng in self._streams.items():
            rng.bit_generator.state = from_plain(state[use])
