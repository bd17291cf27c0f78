"""The one place where speed is chosen. It reads the plans that policies offer, and no policy."""

from mylib.engine.direct import Prepare
from mylib.engine.plans import ClippedForm, FrozenTarget, QLearningForm, UpdatePlan
from mylib.engine.selection import Engine, EngineName
from mylib.engine.times import UpdateTimes

__all__ = [
    "ClippedForm",
    "Engine",
    "EngineName",
    "FrozenTarget",
    "Prepare",
    "QLearningForm",
    "UpdatePlan",
    "UpdateTimes",
]
