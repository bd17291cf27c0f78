"""Where the time of a policy's updates goes."""

from mylib.core.stopwatch import Stopwatch


class UpdateTimes:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.sampling, self.learning = Stopwatch(), Stopwatch()
        self.learning_ahead = Stopwatch()  # on a trainer's helper thread
