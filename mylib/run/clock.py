"""How long a run has taken."""

import sys
import time

import psutil


class Clock:
    """A script's first run counts from the start of its process, so its imports count too."""

    _first_in_process = True

    def __init__(self, settings: object) -> None:
        self.earlier = 0.0  # the seconds of the processes that this one goes on from
        self._began = time.time()
        in_main = type(settings).__module__ == "__main__"
        if Clock._first_in_process and in_main and hasattr(sys.modules["__main__"], "__file__"):
            self._began = psutil.Process().create_time()
        Clock._first_in_process = False

    def here(self) -> float:
        return time.time() - self._began

    def total(self) -> float:
        return self.earlier + self.here()
