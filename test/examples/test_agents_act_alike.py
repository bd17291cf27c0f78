"""Every example's tested, watched, loaded and exported agents give the same actions."""

import ast
import copy
from dataclasses import fields, replace
from typing import get_args, get_type_hints

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import ROOT, load_example, thorough

from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv, make_atari_env
from mylib.policy import PSRLPolicy
from mylib.run import Run, load_agent

pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")

STEPS, EPISODE = 24, 12
# fmt: off
# A script is given those of these that it has. Its tests then draw no random actions.
TINY = dict(
    device="cpu", epoch=1, step_per_epoch=8, step_per_collect=8, update_per_epoch=2, batch_size=4,
    training_num=1, test_num=1, max_test_steps=2, warmup_steps=40, buffer_size=100, burn_in=1,
    unroll=2, window_stride=1, n_step=1, pretrain_updates=1, pretrain_window=3, encoder_updates=1,
    pretrain_batch_size=2, encoder_batch_size=2, hidden_size=32, hidden_sizes=(32,), world_size=8,
    workers=1, update_per_step=0.25, repeat_per_collect=1, shown_episodes=0, overlap=False,
    eps_test=0.0, lr=1e-6, greedy_test=True,
)
# fmt: on
NEEDS = {
    "offline/atari_cql.py": dict(task="PongNoFrameskip-v4", hidden_sizes=(512,)),
    "offline/classic_offline.py": dict(task="CartPole-v1"),
    ("offline/classic_offline.py", "td3bc"): dict(task="Pendulum-v1"),
    ("classic/classic_dqn.py", "bdq"): dict(task="Pendulum-v1"),
    ("classic/classic_ppo.py", "gail"): dict(task="CartPole-v1"),
    "volume/volume_dqn.py": dict(channels=(8,), kernels=(4,), strides=(4,)),
}
FURTHER = [
    ("classic/classic_dqn.py", dict(task="Taxi-v4", mask_key="action_mask")),
    ("classic/classic_dqn.py", dict(task="Blackjack-v1")),
    ("classic/classic_ppo.py", dict(task="Pendulum-v1", noisy_std=0.5)),
    ("classic/classic_ppo.py", dict(task="Pendulum-v1", memory_size=8)),
    ("offline/classic_offline.py", dict(task="Pendulum-v1", algo="bc")),
    ("atari/atari_dqn.py", dict(network="nature", scale_obs=1)),
    ("atari/atari_ppo.py", dict(task="MiniGrid-Empty-5x5-v0", frame_size=32)),
    ("minigrid/minigrid_ppo.py", dict(task="BabyAI-GoToLocal-v0", mission="encoded")),
    ("labyrinth/labyrinth_lwm.py", dict(agent="dqn", carry_state=True)),
]


def trains_an_agent(file):
    calls = (node.func for node in ast.walk(ast.parse(file.read_bytes())) if type(node) is ast.Call)
    return any(name.endswith("run.train") for name in map(ast.unparse, calls))


def every_example():
    for file in filter(trains_an_agent, sorted((ROOT / "examples").rglob("*.py"))):
        path = file.relative_to(ROOT / "examples").as_posix()
        if path.startswith("multiagent"):  # a quiz has no turns; see test_self_play.py
            continue
        for algo in get_args(get_type_hints(load_example(path).Settings).get("algo")) or [None]:
            own = NEEDS.get((path, algo), NEEDS.get(path, {})) | ({"algo": algo} if algo else {})
            # Starting an emulator is slow, and each of the other algorithms has another example.
            is_slow = "atari" in path and "qrdqn" not in path
            name = f"{file.stem}-{algo}" if algo else file.stem
            yield pytest.param(path, own, id=name, marks=[pytest.mark.thorough] * is_slow)
    yield from (thorough(*case) for case in FURTHER)


@pytest.fixture(scope="module")
def log_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")

    def random_play(task):
        if not (file := folder / f"{task}.hdf5").exists():
            if "Pong" in task:
                envs = make_atari_env(task, 0, 1, 1)[1]
            else:
                (envs := DummyVectorEnv([lambda: gym.make(task)])).seed(0)
            player = Collector(Unmapped(), envs, VectorReplayBuffer(64, 1))
            player.collect(n_step=64, random=True)
            player.buffer.save_hdf5(file)
        return str(file)

    return random_play


class Unmapped:
    map_action = map_action_inverse = staticmethod(lambda act: act)


class Quiz(gym.Env):
    """Shows the same varied observations whatever is done, and notes the actions it is sent."""

    def __init__(self, envs):
        self.observation_space = copy.deepcopy(envs.observation_space[0])
        self.action_space, self.sent = envs.action_space[0], []
        self.observation_space.seed(0)
        rng = np.random.default_rng(0)
        self.shown = [self._varied(self.observation_space.sample(), rng) for _ in range(STEPS)]
        self.rewards = rng.integers(-1, 2, STEPS).astype(float)

    def reset(self, *, seed=None, options=None):
        return self.shown[len(self.sent) % STEPS], {}

    def step(self, action):
        self.sent.append(action)
        step = len(self.sent) % STEPS
        return self.shown[step], self.rewards[step], step % EPISODE == 0, False, {}

    @staticmethod
    def _varied(obs, rng):
        if isinstance(obs, dict) and "mask" in obs:
            obs["mask"][rng.integers(len(obs["mask"]))] = 1
        if np.ndim(obs) > 2:  # to a network, all pictures of pure noise are alike
            corner = [rng.integers(side) for side in obs.shape]
            patch = tuple(slice(at, at + side // 4 + 1) for at, side in zip(corner, obs.shape))
            obs, noise = np.zeros_like(obs), obs
            obs[patch] = noise[patch]
        return obs


def answered(like):
    """A quiz, taken with the policy and the options of the collector `like`."""
    quiz = Quiz(like.env)
    envs = DummyVectorEnv([lambda: quiz])
    player = Collector(like.policy, envs, None, like.preprocess_fn, like.exploration_noise)
    player.collect(n_step=STEPS)
    return quiz


@torch.no_grad()
def scramble(policy):
    """So that actions depend on observations, and no copy of a network can pass for another."""
    if isinstance(policy, PSRLPolicy):
        rewards = 100 * torch.randn(policy.model.rew_mean.shape).numpy()
        policy.model.observe(0, 1e3 * rewards, 1e3 * rewards**2, 1e3)
        policy.model.solve_policy()
    for weight in policy.parameters():
        if weight.ndim < 2:
            weight.normal_(0, 1e-4)
            continue
        rows = torch.randn(len(weight), weight[0].numel())
        rows = (rows - rows.mean(1, keepdim=True) * (rows.shape[1] > 8)) / rows.shape[1] ** 0.5
        weight.copy_(rows.view_as(weight))


def is_varied(actions, least):
    """Whether so many actions differ from the commonest."""
    return len(actions) - np.unique(actions, return_counts=True)[1].max() >= least


def batched(observations):
    if isinstance(observations[0], dict):
        return {key: batched([obs[key] for obs in observations]) for key in observations[0]}
    return torch.tensor(np.array(observations))


def played_with_state(agent, quiz):
    program, acts = agent.export(), []
    play, state = program.module(), torch.zeros_like(program.example_inputs[0][1][:1])
    for step, (obs, reward) in enumerate(zip(quiz.shown, quiz.rewards)):
        if step % EPISODE == 0:
            state[:, : 1 if agent.policy.carries_state else None] = 0
        rewards = [torch.tensor([float(reward or 0)])] * agent.policy.sees_last_step
        act, state = play(batched([obs]), state, *rewards)
        acts.append(act[0].numpy())
    return acts


@pytest.mark.parametrize(("path", "own"), list(every_example()))
def test_tested_watched_loaded_and_exported_agents_act_alike(
    path, own, tmp_path, monkeypatch, log_of
):
    script, quizzes, trainers = load_example(path), {}, []
    names = {field.name for field in fields(script.Settings)}
    values = vars(script).get("ALGOS", {}).get(own.get("algo"), {}) | TINY | own
    if "load_buffer_name" in names:
        values["load_buffer_name"] = log_of(values["task"])
    if own.get("algo") == "gail":
        values["expert"] = log_of(values["task"])
    settings = script.Settings(**{name: values[name] for name in names & values.keys()})
    if "RayCollector" in vars(script):  # who gathers the rows has no bearing on the agent
        monkeypatch.setattr(script, "connect", lambda *_: None)
        monkeypatch.setattr(script, "RayCollector", LocalCollector)
    train, save_best, watch = Run.train, Run.save_best, Run.watch

    def training(run, trainer):
        for _ in range(50):
            scramble(trainer.policy.eval())
            if is_varied(answered(trainer.test_collector).sent, 4):
                break
        trainers.append(trainer)
        train(run, trainer)

    def saving(run, policy):
        save_best(run, policy)
        quizzes["tested"] = answered(trainers[0].test_collector)

    def watching(run, collector):
        watch(run, collector)
        quizzes["watched"] = answered(collector)

    for name, method in dict(train=training, save_best=saving, watch=watching).items():
        monkeypatch.setattr(Run, name, method)
    script.main(replace(settings, run_dir=str(tmp_path)))
    script.main(replace(settings, watch=True, resume_path=str(tmp_path)))

    quiz, agent = quizzes["tested"], load_agent(tmp_path)
    found = {"watched": quizzes["watched"].sent, "loaded": []}
    for step, (obs, reward) in enumerate(zip(quiz.shown, quiz.rewards)):
        if step % EPISODE == 0:
            agent.reset()
        found["loaded"].append(agent.act(obs, reward))
    if "burn_in" in names or own.get("memory_size"):
        found["exported"] = played_with_state(agent, quiz)
    else:
        found["exported"] = agent.export().module()(batched(quiz.shown)).numpy()
    wanted = np.array(quiz.sent)
    assert is_varied(wanted, 1)
    for name, acts in found.items():
        np.testing.assert_allclose(np.array(acts), wanted, atol=1e-5, err_msg=name, strict=True)


class LocalCollector(Collector):
    def __init__(self, policy, envs_fn, buffer, workers, exploration_noise, **_):
        super().__init__(policy, envs_fn(), buffer, exploration_noise=exploration_noise)

    def close(self):
        self.env.close()
