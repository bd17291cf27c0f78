"""Two ways to run several games on ALE's native vector env. Both give the same frames."""

import os
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
_NICENESS = 5


class Together:
    """One vector env, which is the quickest way to step all the games at once."""

    def __init__(self, count: int, threads: int, **options: Any) -> None:
        with ThreadPoolExecutor(1, initializer=_give_way) as maker:
            self._ale = maker.submit(
                _native, num_envs=count, num_threads=threads, **options
            ).result()
        self._ids, self._has_begun = np.arange(count), False

    def resets_with(self, ids: np.ndarray) -> np.ndarray:
        """The games that must be reset if these are: ALE takes a mask only after a full reset."""
        return ids if self._has_begun else self._ids

    def reset(self, ids: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """For `ids` in rising order."""
        mask = np.isin(self._ids, ids)
        options = None if mask.all() else {"reset_mask": mask}
        frames, info = self._ale.reset(seed=seeds, options=options)
        self._has_begun = True
        return frames[ids], {key: values[ids] for key, values in info.items()}

    def step(self, actions: np.ndarray, ids: np.ndarray) -> tuple[Any, ...]:
        return self._ale.step(actions)


class Apart:
    """A vector env for each game, so that one which has ended costs nothing while others play."""

    def __init__(self, count: int, threads: int, **options: Any) -> None:
        self._ales = [_native(num_envs=1, num_threads=1, **options) for _ in range(count)]
        self._threads = threads

    def resets_with(self, ids: np.ndarray) -> np.ndarray:
        return ids

    def reset(self, ids: np.ndarray, seeds: np.ndarray) -> tuple[Any, ...]:
        with ThreadPoolExecutor(self._threads) as pool:  # a reset cannot be sent and left to run
            starts = pool.map(lambda k, seed: self._ales[k].reset(seed=seed), ids, seeds[:, None])
            return _joined(list(starts), ids)

    def step(self, actions: np.ndarray, ids: np.ndarray) -> tuple[Any, ...]:
        results, running = [], deque[Any]()
        try:
            for k, action in zip(ids, actions[:, None]):
                if len(running) == self._threads:
                    results.append(running.popleft().recv())
                self._ales[k].send(action)
                running.append(self._ales[k])
        finally:  # ALE must not be reset in the middle of a step
            results += [one.recv() for one in running]
        return _joined(results, ids)


def _give_way() -> None:
    """Lower the priority of the threads that this one starts, which only Linux can do apart.

    A learner beside them then keeps its core, and they take that over once it has finished.
    """
    if sys.platform == "linux":
        os.nice(_NICENESS)


def _native(**arguments: Any) -> Any:
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv(**arguments)


def _joined(results: list[tuple[Any, ...]], ids: np.ndarray) -> tuple[Any, ...]:
    *arrays, infos = zip(*results)
    info = {key: np.concatenate([one[key] for one in infos]) for key in infos[0]}
    return *map(np.concatenate, arrays), info | {"env_id": ids.astype(info["env_id"].dtype)}
