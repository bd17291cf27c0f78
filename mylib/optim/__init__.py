"""What an algorithm minimises, and the optimiser step that does it."""

from mylib.optim.objective import Loss, Objective
from mylib.optim.step import Report, descend

__all__ = ["Loss", "Objective", "Report", "descend"]
