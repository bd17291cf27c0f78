"""Tianshou's smaller classes, its deep paths, and the habits of its users."""

import pickle
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
import zoo

from mylib import data, env, paths, trainer
from mylib.core import UsageError
from mylib.data import Batch, Collector, ReplayBuffer
from mylib.data.formats.groups import from_hdf5, to_hdf5
from mylib.env.vector.handles import DummyEnvWorker, EnvWorker
from mylib.logger import LazyLogger
from mylib.net import common, continuous
from mylib.policy import CQLPolicy, RandomPolicy
from mylib.utils.stand_ins import CloudpickleWrapper, ShArray


def steps(*numbers, ends=()):
    flags = dict(terminated=np.isin(numbers, ends), truncated=np.zeros(len(numbers), bool))
    return Batch(obs=np.array(numbers), act=np.array(numbers), rew=np.ones(len(numbers)), **flags)


def test_every_deep_path_has_its_names():
    for path in paths.PATHS:
        module = import_module(f"mylib.{path}")
        assert all(getattr(module, name) for name in module.__all__ if "Ray" not in name)
    with pytest.raises(ModuleNotFoundError):
        import_module("mylib.policy.modelfree.nothing")


@pytest.mark.thorough
def test_one_import_reaches_the_packages_and_loads_them_on_use():
    code = "import sys, mylib as ts; ts.env.DummyVectorEnv; assert 'torch' not in sys.modules; "
    subprocess.run([sys.executable, "-c", code + "ts.utils.net.common.Net"], check=True)


def test_a_ring_reads_as_a_buffer():
    buffer = data.ReplayBufferManager([ReplayBuffer(3, stack_num=2) for _ in range(2)])
    for number in range(4):
        buffer.add(steps(number), buffer_ids=[1])
    assert list(map(len, buffer.buffers)) == [0, 3]
    assert buffer.buffers[1][:].obs.tolist() == [[1, 2], [2, 3]]
    with pytest.raises(UsageError, match="read-only"):
        buffer.buffers[1].add(steps(0)[0])
    with pytest.raises(UsageError, match="of one size"):
        data.ReplayBufferManager([ReplayBuffer(3), ReplayBuffer(4)])


@pytest.mark.parametrize("count", [2, 3, 4])
def test_set_batch_takes_rows_as_they_were_read_or_as_they_are_stored(count):
    buffer = ReplayBuffer(3)
    for number in range(count):
        buffer.add(steps(number)[0])
    for read, factor in ((lambda: buffer[:], 2), (lambda: buffer._meta, 3)):  # noqa: SLF001
        rows = read()
        rows.rew = rows.obs * factor
        buffer.set_batch(rows)
        assert (buffer[:].rew == buffer[:].obs * factor).all() and buffer[:].obs[-1] == count - 1
    with pytest.raises(UsageError, match="not 1"):
        buffer.set_batch(steps(0))


def test_a_cached_buffer_keeps_episodes_whole():
    buffer = data.CachedReplayBuffer(ReplayBuffer(10), 2, 5)
    buffer.add(steps(1, 11))
    index, total, length, start = buffer.add(steps(2, 12, ends=[12]))
    assert np.stack([index, total, length, start], 1).tolist() == [[-1, 0, 0, -1], [1, 2, 2, 0]]
    buffer.close_episodes(np.arange(2))
    assert buffer[:].obs.tolist() == [11, 12, 1, 2] and buffer[:].truncated.tolist() == [0, 0, 0, 1]
    buffer = data.CachedReplayBuffer(ReplayBuffer(50), 2, 5)
    result = Collector(
        RandomPolicy(zoo.MOVES), env.DummyVectorEnv([zoo.Drift] * 2), buffer
    ).collect(n_episode=3)
    assert len(buffer) == result["n/st"] and buffer.done[result["idxs"] + result["lens"] - 1].all()


def test_a_segment_tree_agrees_with_numpy():
    tree, values = data.SegmentTree(11), np.random.random(11) * (np.arange(11) % 4 > 0)
    tree[np.arange(11)] = values
    for start in range(11):
        assert tree.reduce(start, 9) == pytest.approx(values[start:9].sum())
    shares = np.random.random(50) * values.sum()
    assert (tree.get_prefix_sum_idx(shares) == values.cumsum().searchsorted(shares)).all()
    assert tree.get_prefix_sum_idx(0.0) == 1 and tree[3] == values[3]


def test_nested_values_pass_through_hdf5_as_data(tmp_path):
    given = {"a/b": Batch(x=torch.ones(2), y=np.arange(2)), "n": 3, "more": ["text", (1, None)]}
    with h5py.File(tmp_path / "file.h5", "w") as file:
        to_hdf5(given, file)
        found = from_hdf5(file)
        assert (found["n"], found["more"], found["a/b"].y.tolist()) == (3, given["more"], [0, 1])
        assert torch.equal(found["a/b"].x, torch.ones(2))
        file.create_dataset("theirs", data=[1]).attrs["__data_type__"] = "pickled_ndarray"
        with pytest.raises(UsageError, match="pickle"):
            from_hdf5(file)


def test_action_wrappers():
    (inner := zoo.Drift()).action_space = gym.spaces.Box(np.float32([-1, 0]), np.float32([1, 6]))
    levels = env.ContinuousToDiscrete(inner, [3, 4])
    assert levels.action(np.array([[1, 1], [2, 3]])).tolist() == [[0, 2], [1, 6]]
    assert env.MultiDiscreteToDiscrete(levels).action(np.array([6, 11])).tolist() == [
        [1, 2],
        [2, 3],
    ]
    (ending := env.TruncatedAsTerminated(gym.wrappers.TimeLimit(zoo.Drift(), 1))).reset(seed=0)
    assert ending.step(1)[2]


def test_a_space_of_old_gym_is_understood():
    old = type("Discrete", (SimpleNamespace,), {"__module__": "gym.spaces.discrete"})(n=3)
    (made := zoo.Drift()).action_space = old
    envs = env.BaseVectorEnv([lambda: made], DummyEnvWorker)
    assert envs.action_space == [zoo.MOVES] == [RandomPolicy(old).action_space]
    assert envs.workers[0].env is made and envs.workers[0].reset(seed=0)[0].shape == (2,)


def test_what_would_never_be_called_is_refused():
    with pytest.raises(UsageError, match="use loss_of_actor"):
        type("Own", (CQLPolicy,), {"calc_actor_loss": lambda self, obs: 0})
    with pytest.raises(UsageError, match="VectorEnvWrapper"):
        type("Own", (EnvWorker,), {})


def test_small_networks_and_helpers():
    stacks, (decorate, size) = (
        np.zeros((5, 4, 3)),
        common.get_dict_state_decorator({"a": (2,), "b": (1,)}, "ab"),
    )
    (mu, _), state = continuous.RecurrentActorProb(2, 3, 2, 8)(stacks)
    assert mu.shape == (5, 2) and state["hidden"].shape == (5, 2, 8)
    assert continuous.RecurrentCritic(1, 3, 2, hidden_layer_size=8)(stacks, mu).shape == (5, 1)
    net = decorate(common.Net)(size, 4)
    joined = net(Batch(a=np.ones((5, 2)), b=np.zeros((5, 1))))[0]
    assert torch.equal(joined, common.DataParallelNet(net)(np.tile([1, 1, 0], (5, 1)))[0])
    assert pickle.loads(pickle.dumps(CloudpickleWrapper(lambda: 3))).data() == 3
    (shared := ShArray(np.int16, (2,))).save(np.int16([1, 2]))
    assert shared.get().tolist() == [1, 2]


HOOKS = ("reset", "train_step", "policy_update_fn", "log_update_data", "test_step")


@pytest.mark.parametrize("name", ["dqn", "ppo", "offline"])
def test_a_trainers_own_methods_run(name):
    policy, calls = zoo.SPECIMENS[specimen := name.replace("offline", "dqn")](), []
    (player := zoo.collector_for(specimen, policy)).collect(n_step=4)
    kind, sizes = {
        "dqn": (trainer.OffpolicyTrainer, (4, 4, 1, 2, 0.25)),
        "ppo": (trainer.OnpolicyTrainer, (4, 1, 1, 8, 4)),
        "offline": (trainer.OfflineTrainer, (1, 1, 2)),
    }[name]

    def noting(hook):
        return lambda self, *args: calls.append(hook) or getattr(kind, hook)(self, *args)

    own = type("Own", (kind,), {hook: noting(hook) for hook in HOOKS})
    parts = (
        policy,
        player.buffer if name == "offline" else player,
        zoo.collector_for(specimen, policy),
    )
    (made := own(*parts, 1, *sizes)).run()
    assert calls == [hook for hook in HOOKS if name != "offline" or hook != "train_step"]
    made.reset()
    assert made.gradient_step == 0 and len(list(made)) == 1 == made.gradient_step
    if name != "ppo":
        with pytest.raises(UsageError, match="would never call"):
            own(*parts, 1, *sizes, overlap=True)


def test_a_trainer_of_ones_own_needs_only_its_update():
    class Own(trainer.BaseTrainer):
        def policy_update_fn(self, data, result):
            self.gradient_step += 1
            self.log_update_data(data, {"steps": result["n/st"]})
            self.stop_fn_flag = self.gradient_step == 3

    player = zoo.collector_for("dqn", policy := zoo.dqn())
    (made := Own("own", policy, 9, 2, player, step_per_epoch=8, step_per_collect=4)).run()
    assert (made.epoch, made.env_step, made.stat["steps"].get()) == (2, 12, 4)
    assert trainer.gather_info(0, player, None, 0, 0)["train_step"] == 12


def test_a_figure_of_only_some_updates_is_logged_at_any_update():
    logged = {}

    class Noting(LazyLogger):
        def log_update_data(self, figures, step):
            logged[step] = figures

    class Own(trainer.BaseTrainer):
        def policy_update_fn(self, data, result):
            self.gradient_step += 1
            self.log_update_data({}, {"critic": 1.0} | ({} if logged else {"actor": 2.0}))

    player = zoo.collector_for("dqn", policy := zoo.dqn())
    Own("own", policy, 1, 2, player, step_per_epoch=8, step_per_collect=4, logger=Noting()).run()
    assert logged[2] == {"critic": 1.0, "actor": 2.0}
