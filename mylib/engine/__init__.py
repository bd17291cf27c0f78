"""The one place where speed is chosen. It reads the plans that policies offer, and no policy."""

from mylib.engine.direct import Prepare
from mylib.engine.selection import Chooser, Engine, EngineName
from mylib.engine.times import UpdateTimes

__all__ = ["Chooser", "Engine", "EngineName", "Prepare", "UpdateTimes"]
