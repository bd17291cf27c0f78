import json
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.utils.tensorboard import SummaryWriter
from toys import ROOT, Fixed, cartpole_parts, counters, same_weights

from mylib.data import Batch, Collector, ReplayBuffer, to_torch_as
from mylib.env import DummyVectorEnv
from mylib.net.atari import QRDQN
from mylib.policy import DQNPolicy, QRDQNPolicy
from mylib.trainer import OffpolicyTrainer, offpolicy_trainer, offpolicy_trainer_iter
from mylib.utils import BasicLogger, TensorboardLogger
from mylib.utils.net.common import Net

FILES = ROOT / "test/files"


def test_a_script_trains_with_only_its_imports_changed(tmp_path):
    script = Path(__file__).with_name("script_in_tianshous_style.py").read_text()
    (tmp_path / "script.py").write_text(script.replace("from tianshou.", "from mylib."))
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py", tmp_path],
        capture_output=True,
        text=True,
        check=True,
    )
    best, watched = map(float, done.stdout.split()[-2:])
    assert best >= 150 and watched > 100


def test_a_policy_saved_by_tianshou_loads_strictly_and_learns_alike():
    """Tianshou 0.5.1 wrote the weights, and its own outputs for the same batch beside them."""
    theirs = json.loads((FILES / "tianshou-qrdqn.json").read_text())
    net = Net(3, 2, [5], num_atoms=4)
    policy = QRDQNPolicy(net, torch.optim.SGD(net.parameters(), 0.1), 0.9, 4, 3, 100)
    policy.load_state_dict(torch.load(FILES / "tianshou-qrdqn.pth", weights_only=True), strict=True)
    buffer = ReplayBuffer(8)
    for transition in Batch(theirs["rows"]):
        buffer.add(transition)
    assert policy(buffer[:]).act.tolist() == theirs["act"]
    losses = [policy.update(0, buffer)["loss"] for _ in theirs["losses"]]
    assert losses == pytest.approx(theirs["losses"], rel=1e-5)


def test_the_atari_policy_has_the_keys_and_shapes_of_tianshous():
    net = QRDQN(4, 84, 84, 6)
    policy = QRDQNPolicy(net, torch.optim.Adam(net.parameters()), target_update_freq=500)
    layers = {
        **{"0.0": (32, 4, 8, 8), "0.2": (64, 32, 4, 4), "0.4": (64, 64, 3, 3)},
        **{"1": (512, 3136), "3": (1200, 512)},
    }
    expected = {"tau_hat": (1, 200, 1)}
    for model in ("model", "model_old"):
        for name, shape in layers.items():
            expected |= {f"{model}.net.{name}.weight": shape, f"{model}.net.{name}.bias": shape[:1]}
    assert {key: tuple(value.shape) for key, value in policy.state_dict().items()} == expected


@pytest.mark.parametrize("name", ["c51", "ddpg", "td3", "sac", "rainbow", "iqn"])
def test_the_other_off_policy_methods_load_strictly_and_learn_alike(name):
    """Tianshou 0.5.1 made the file, by running `off_policy_family.py`."""
    theirs = torch.load(FILES / "tianshou-off-policy.pt", weights_only=True)[name]
    ours = runpy.run_path(Path(__file__).with_name("off_policy_family.py"))["outcome"]
    torch.testing.assert_close(ours("mylib", name, theirs["weights"]), theirs, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["pg", "a2c", "ppo", "gaussian", "icm"])
def test_the_on_policy_methods_load_strictly_and_learn_alike(name):
    """Tianshou 0.5.1 made the file, by running `on_policy_family.py`."""
    theirs = torch.load(FILES / "tianshou-on-policy.pt", weights_only=True)[name]
    ours = runpy.run_path(Path(__file__).with_name("on_policy_family.py"))["outcome"]
    torch.testing.assert_close(ours("mylib", name, theirs["weights"]), theirs, atol=1e-5, rtol=1e-4)


def test_a_subclass_may_use_tianshous_private_names():
    class Own(DQNPolicy):
        def _target_q(self, buffer, indices):
            return self(buffer[indices], model="model_old", input="obs_next").logits.max(1)[0]

        def learn(self, batch, **kwargs):
            if self._target and self._iter % self._freq == 0:
                self.sync_weight()
            weight = batch.pop("weight", 1.0)
            q = self(batch).logits[np.arange(len(batch)), batch.act]
            self._iter += 1
            return {
                "loss": ((to_torch_as(batch.returns.flatten(), q) - q) ** 2 * weight).mean().item()
            }

    losses = [
        (parts := cartpole_parts(kind=kind))[0].update(8, parts[1].buffer)
        for kind in (Own, DQNPolicy)
    ]
    assert losses[0] == pytest.approx(losses[1])


def test_a_subclass_may_give_its_own_meaning_to_encoder_and_tau():
    class Doubling(Net):
        def forward(self, obs, state=None, info=None):
            return super().forward(self.encoder(obs), state)

    net = Doubling(1)
    net.encoder = lambda obs: obs * 2
    assert net(np.ones((1, 1)))[0] == 2
    policy, collector, _ = cartpole_parts()
    policy.tau = 0.03
    policy.update(8, collector.buffer)
    policy.sync_weight()
    assert same_weights(policy.model, policy.model_old)


def test_save_fn_is_accepted_with_a_warning():
    saved, arguments = [], (*cartpole_parts(), 0, 4, 4, 1, 8)
    with pytest.warns(DeprecationWarning, match="save_best_fn"):
        offpolicy_trainer(*arguments, save_fn=saved.append)
    assert len(saved) == 1 and offpolicy_trainer_iter is OffpolicyTrainer
    with pytest.raises(TypeError, match="only one"):
        offpolicy_trainer(*arguments, save_fn=print, save_best_fn=print)


@pytest.mark.parametrize(
    ("keyword", "remedy"),
    [
        ("writer", r"logger=TensorboardLogger\(writer\)"),
        ("log_interval", r"logger=TensorboardLogger\(writer\)"),
        ("collect_per_step", "step_per_collect and update_per_step.*step_per_epoch now counts env"),
    ],
)
def test_keywords_of_version_0_3_name_their_replacements(keyword, remedy):
    with pytest.raises(TypeError, match=remedy):
        offpolicy_trainer(*cartpole_parts(), max_epoch=1, step_per_epoch=1, **{keyword: 1})


def test_collecting_as_in_version_0_3_names_the_replacements():
    with pytest.raises(TypeError, match=r"VectorReplayBuffer\(total_size=9, buffer_num=2\)"):
        Collector(Fixed(), counters([1], [1]), ReplayBuffer(9))
    with pytest.raises(TypeError, match="n_episode=2"):
        Collector(Fixed(), counters([1], [1])).collect(n_episode=[1] * 2)


def test_basic_logger_and_bare_numbers(tmp_path):
    with SummaryWriter(tmp_path) as writer, pytest.warns(DeprecationWarning):
        logger = BasicLogger(writer, update_interval=5)
        logger.write("train/eps", 3, 0.5)
        (event,) = logger._series()["train/eps"]  # noqa: SLF001
    assert isinstance(logger, TensorboardLogger) and (event.step, event.value) == (3, 0.5)


def test_a_single_done_flag_is_split_by_the_time_limit():
    buffer = ReplayBuffer(4)
    for done, info in [(0, True), (1, True), (1, False), (1, None)]:
        info = {} if info is None else {"TimeLimit.truncated": info}
        buffer.add(Batch(obs=0, act=0, rew=0, done=done, info=info))
    assert (buffer.terminated.tolist(), buffer.truncated.tolist()) == ([0, 0, 1, 1], [0, 1, 0, 0])
    old = ReplayBuffer.from_data([1, 2], [0, 0], [0, 0], [True, False], [2, 3])
    assert old.terminated.tolist() == [True, False] and old.obs_next.tolist() == [2, 3]


def test_an_env_with_the_old_gym_interface():
    class Old:
        action_space = observation_space = gym.spaces.Discrete(9)

        def seed(self, seed):
            self.seeded = seed

        def reset(self):
            return 0

        def step(self, action):
            return 1, 1.0, True, {"TimeLimit.truncated": action == 1}

    envs = DummyVectorEnv([Old, Old])
    envs.seed(3)
    assert envs.get_env_attr("seeded") == [3, 4] and envs.reset()[1] == [{}, {}]
    _, _, terminated, truncated, _ = envs.step([0, 1])
    assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, True])
    assert Collector(Fixed(), envs).collect(n_episode=3)["n/st"] == 3
