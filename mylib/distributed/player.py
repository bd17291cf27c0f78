"""What a remote collector's worker runs, and the copies of the policy that it is sent."""

import copy
import io
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
import ray
import torch

from mylib.core.rng import derive_seeds, new_generator
from mylib.data import Collector, Origin, VectorReplayBuffer
from mylib.data.collect.base import CollectTimes
from mylib.data.collect.outcome import Outcome
from mylib.distributed.parcels import Outbox, unpack
from mylib.policy import BasePolicy


@dataclass
class Delivery:
    parcel: bytes
    outcome: Outcome
    times: CollectTimes
    priorities: np.ndarray | None  # of the parcel's rows, in order


class Player:
    """A Ray actor. It is empty until `start`, and again after Ray has restarted it."""

    def __init__(self) -> None:
        self._collector: Collector | None = None
        self._weights: Any = None

    def start(
        self, pickled: bytes, envs_fn: Callable[[], Any], noise: bool, seed: int
    ) -> tuple[int, Origin]:
        """Make the envs and the policy anew. Returns how many envs there are, and of what kind."""
        self.close()
        torch.set_num_threads(1)
        for seed_fn in (random.seed, np.random.seed, torch.manual_seed):
            seed_fn(seed)
        policy, envs = pickle.loads(pickled).train(), envs_fn()
        if isinstance(envs, gym.vector.VectorEnv):
            envs.reset(seed=seed)
        else:
            envs.seed(derive_seeds(seed, "train", len(envs)))
        # Made without a buffer, it annotates no rows: the learner's bonus sees every worker's.
        self._collector = Collector(policy, envs, exploration_noise=noise)
        self._outbox = Outbox()
        self._collector.buffer = self._outbox  # type: ignore[assignment]
        self._weights = None
        return self._collector.env_num, self._collector.origin()

    def play(
        self, steps: int, weights: list[Any], eps: Any, at_random: bool, prioritizes: bool
    ) -> Delivery | None:
        """`weights` holds a reference, so that they are fetched only if they are new."""
        if (collector := self._collector) is None:
            return None
        policy: Any = collector.policy
        if weights != self._weights:
            take_weights(policy, weights[0])
            self._weights = weights
            if prioritizes:  # as in Ape-X, a worker bootstraps from the weights that it plays with
                policy.reset_targets()
        if eps is not None:
            policy.set_eps(eps)
        collector.reset_stat()
        outcome = collector.play_steps(steps, policy, at_random)
        parcel = self._outbox.take()
        priorities = first_priorities(policy, parcel, collector.env_num) if prioritizes else None
        return Delivery(parcel, outcome, collector.times, priorities)

    def close(self) -> None:
        if self._collector is not None:
            self._collector.env.close()
        self._collector = None


def first_priorities(policy: BasePolicy, parcel: bytes, env_num: int) -> np.ndarray | None:
    """Returns are cut short at the parcel's end, as they are at a buffer's newest row."""
    steps = list(unpack(parcel))
    buffer = VectorReplayBuffer(len(steps) * env_num, env_num)
    indices = np.concatenate([buffer.add(rows, buffer_ids=ids)[0] for rows, ids in steps])
    with policy.acting():
        return policy.priorities_of(buffer, indices)


def acting_weights(policy: BasePolicy) -> dict[str, np.ndarray]:
    resting = policy.resting_modules()
    idle = tuple(f"{name}." for name, net in policy.named_children() if net in resting)
    weights = policy.state_dict().items()
    return {key: one.cpu().numpy() for key, one in weights if not key.startswith(idle)}


def take_weights(policy: BasePolicy, reference: Any) -> None:
    arrays = ray.get(reference).items()
    policy.load_state_dict({key: torch.tensor(one) for key, one in arrays}, strict=False)


def pickled_for_workers(policy: BasePolicy) -> bytes:
    """A copy for the CPU without optimisers, whose generators are seeded where it is loaded."""
    twin = copy.deepcopy(policy).cpu()
    for module in twin.modules():
        if vars(module).get("device") is not None:
            vars(module)["device"] = "cpu"
    _Pickler(file := io.BytesIO()).dump(twin)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, np.random.Generator):  # or every worker would explore alike
            return new_generator, ()
        if isinstance(obj, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
            return type(None), ()
        if isinstance(obj, torch.Tensor) and not obj.is_cpu:
            return obj.detach().cpu().__reduce_ex__(self.proto)
        return super().reducer_override(obj)
