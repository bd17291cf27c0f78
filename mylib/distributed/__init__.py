"""Envs and collectors on a Ray cluster. This needs the `ray` extra."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("mylib.distributed needs a package: pip install ray", name="ray")

from mylib.distributed.cluster import connect
from mylib.distributed.collector import RayCollector
from mylib.distributed.vector import RayVectorEnv

__all__ = ["RayCollector", "RayVectorEnv", "connect"]
