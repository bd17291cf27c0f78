"""What a learner pays for a worker's rows and weights, on a local Ray. `make bench` runs this."""

import pickle
import statistics
import time
from contextlib import closing

import pytest
import torch

from mylib.data import PrioritizedVectorReplayBuffer
from mylib.env import make_atari_env
from mylib.net.atari import QRDQN, CompactQRDQN
from mylib.policy import QRDQNPolicy

ray = pytest.importorskip("ray")

from mylib.distributed import RayCollector  # noqa: E402
from mylib.distributed.player import acting_weights, take_weights  # noqa: E402

ENVS, BATCHES = 8, 20
FRAMES = dict(stack_num=4, ignore_obs_next=True, save_only_last_obs=True)


def milliseconds(function, count=BATCHES):
    times = []
    for _ in range(count):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return round(1000 * statistics.median(times), 3)


def costs(case):
    network, batch = case

    def envs_fn():
        return make_atari_env("PongNoFrameskip-v4", 0, ENVS, 1, env_threads=1)[1]

    net = (CompactQRDQN if network == "compact" else QRDQN)(4, 84, 84, 6, 32)
    if network == "compact":
        net.set_background(envs_fn().reset()[0])
    policy = QRDQNPolicy(net, torch.optim.Adam(net.parameters()), 0.99, 32, 8, 100, is_double=False)
    buffer = PrioritizedVectorReplayBuffer(20_000, ENVS, 0.5, 0.5, **FRAMES)
    options = dict(eps=[0.1], batch_steps=batch, sync_steps=10**9)
    with closing(RayCollector(policy, envs_fn, buffer, 1, True, **options)) as remote:
        remote.collect(4 * batch)
        stores = []
        for _ in range(BATCHES):  # once the batch is there, so that no waiting is counted
            deliveries = ray.get([request.answer for request in remote._requests])  # noqa: SLF001
            stores.append(milliseconds(lambda: remote.collect(batch), 1))
        actor, held = remote._workers[0].actor, ray.put(acting_weights(policy))  # noqa: SLF001
        playing = milliseconds(
            lambda: ray.get(actor.play.remote(batch, [held], 0.1, False, True)), 7
        )
        return {
            "row: bytes": len(deliveries[0].parcel) // batch,
            "row: worker ms": round(playing / batch, 3),
            "row: learner ms": round(statistics.median(stores) / batch, 3),
            "weights: bytes": len(pickle.dumps(acting_weights(policy))),
            "weights: learner ms": milliseconds(lambda: ray.put(acting_weights(policy))),
            "weights: worker ms": milliseconds(lambda: take_weights(policy, held)),
            "update of 64 rows: ms": milliseconds(lambda: policy.update(64, buffer)),
        }


def test_a_row_costs_the_learner_less_than_the_worker(rounds):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for cost in rounds(costs, [("compact", 64), ("compact", 512), ("nature", 512)]):
            assert cost["row: learner ms"] < cost["row: worker ms"] / 4
            assert cost["row: bytes"] < 2 * 84 * 84
    finally:
        torch.set_num_threads(threads)
        ray.shutdown()
