"""Deep reinforcement learning in PyTorch: a policy, a buffer, a collector and a trainer.

Import the parts from their packages, as in ``from mylib.data import Collector``.
"""

__version__ = "0.1.0"
