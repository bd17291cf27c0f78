"""Values that change with the step count."""

from dataclasses import dataclass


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
        return self.start + (self.end - self.start) * (step - self.begin) / (
            self.until - self.begin
        )
