"""Values that change with the step count."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LinearSchedule:
    """Hold `start` until step `begin`, move to `end` at step `until`, then stay there."""

    start: float
    end: float
    until: int
    begin: int = 0

    def __call__(self, step: int) -> float:
        if step >= self.until:
            return self.end
        if step <= self.begin:
            return self.start
        change = (self.end - self.start) * (step - self.begin)
        return self.start + change / (self.until - self.begin)


class MultipleLRSchedulers:
    """Several of torch's schedulers as one, for a policy that has several optimisers."""

    def __init__(self, *args: Any) -> None:
        self.schedulers = args

    def step(self) -> None:
        for scheduler in self.schedulers:
            scheduler.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [scheduler.state_dict() for scheduler in self.schedulers]

    def load_state_dict(self, state_dict: list[dict[str, Any]]) -> None:
        for scheduler, state in zip(self.schedulers, state_dict, strict=True):
            scheduler.load_state_dict(state)
