"""Counting how often the very same observation has been seen."""

from collections import Counter, defaultdict
from hashlib import blake2b
from typing import Any

import numpy as np

from mylib.data import tree


def fingerprints(obs: Any) -> list[int]:
    """A 64-bit hash of each row, so that a frame's count takes no more memory than a cell's."""
    leaves = [tree.as_array(leaf) for _, leaf in sorted(tree.leaves(obs), key=lambda one: one[0])]
    hashes = (blake2b(b"\0".join(map(_as_bytes, parts)), digest_size=8) for parts in zip(*leaves))
    return [int.from_bytes(one.digest(), signed=True) for one in hashes]


class Visits(Counter[int]):
    """Counts over a whole run."""

    def get_state(self) -> dict[str, Any]:
        return {"keys": list(self), "counts": list(self.values())}

    def set_state(self, state: dict[str, Any]) -> None:
        self.clear()
        self.update(dict(zip(state["keys"], state["counts"])))


class EpisodeVisits:
    """Counts within each env's present episode."""

    def __init__(self) -> None:
        self._envs: defaultdict[int, Visits] = defaultdict(Visits)

    def begin(self, env_ids: np.ndarray, keys: list[int]) -> None:
        for env, key in zip(env_ids.tolist(), keys):
            self._envs[env] = Visits([key])

    def count(self, env_ids: np.ndarray, keys: list[int]) -> np.ndarray:
        """Add a visit in each env, and give the counts that include it."""
        visits = [self._envs[env] for env in env_ids.tolist()]
        for own, key in zip(visits, keys):
            own[key] += 1
        return np.array([own[key] for own, key in zip(visits, keys)])

    def get_state(self) -> dict[int, Any]:
        return {env: visits.get_state() for env, visits in self._envs.items()}

    def set_state(self, state: dict[int, Any]) -> None:
        self._envs.clear()
        for env, visits in state.items():
            self._envs[env].set_state(visits)


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return value.tobytes()
    if isinstance(value, np.ndarray | list | tuple):  # whose `repr` would leave entries out
        return b"(" + b"\0".join(map(_as_bytes, value)) + b")"
    if isinstance(value, dict):
        return _as_bytes(sorted(value.items(), key=lambda item: str(item[0])))
    return repr(value).encode()
