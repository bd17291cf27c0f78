import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toys import ROOT, load_example, thorough

from mylib.core import NonFiniteError, UsageError
from mylib.data import Batch, Collector, Origin, ReplayBuffer, VectorReplayBuffer, tree
from mylib.data.collect.intake import obs_rows
from mylib.env import DummyVectorEnv, VectorEnvNormObs, WarpFrames, make_game_env
from mylib.env.actions import choice_counts
from mylib.env.vector.envs import stack_obs
from mylib.exploration import GaussianNoise
from mylib.net.common import Net
from mylib.net.continuous import Actor, ActorProb, Critic
from mylib.net.encoders import make_encoder
from mylib.policy import DDPGPolicy, DQNPolicy, ImitationPolicy, PGPolicy, PPOPolicy
from mylib.run import Run, RunSettings, load_agent, parse_settings
from mylib.run.shipping.blueprint import build
from mylib.run.shipping.export import export
from mylib.run.weights import load_weights
from mylib.trainer import OfflineTrainer, OffpolicyTrainer
from mylib.trainer import test_episode as play_test

pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")

TINY = "--epoch 1 --step-per-epoch 32 --step-per-collect 16 --training-num 2 --batch-size 4"
OFF = "--warmup-steps 60 --buffer-size 100"
LWM = "--burn-in 1 --unroll 2 --pretrain-updates 2 --pretrain-window 3 --hidden-size 16"
FEED_FORWARD = {
    "pong": f"atari/atari_qrdqn.py {OFF} --eps-test 0 --gains 50 50",
    "ppo": "classic/classic_ppo.py --task Pendulum-v1",
    "sac": f"classic/classic_sac.py {OFF}",
    "masks": f"classic/classic_dqn.py {OFF} --task Taxi-v4 --mask-key action_mask --algo rainbow",
}
RECURRENT = {
    "lstm": "classic/classic_ppo.py --task Pendulum-v1 --memory-size 8",
    "lwm": f"labyrinth/labyrinth_lwm.py {OFF} {LWM} --eps-test 0 --carry-state",
}
REPLAY = """
import sys, numpy as np, torch
from pathlib import Path
from mylib.run import load_agent
for folder in map(Path, sys.argv[1:]):
    agent, steps = load_agent(folder), torch.load(folder / "steps.pt", weights_only=False)
    acts = []
    for first, *seen in steps:
        if first:
            agent.reset()
        acts.append(agent.act(*seen))
    np.save(folder / "loaded.npy", acts)
    if folder.name not in ("lstm", "lwm"):  # which are recurrent
        torch.export.save(agent.export(), folder / "agent.pt2")
"""
RUN_EXPORTED = """
import sys, numpy as np, torch
from pathlib import Path
for folder in map(Path, sys.argv[1:]):
    program = torch.export.load(folder / "agent.pt2").module()
    np.save(folder / "exported.npy", program(torch.load(folder / "obs.pt")))
assert "mylib" not in sys.modules
"""


def evaluated(command, folder, monkeypatch):
    """Train, and return the actions that the final evaluation sent to its first env."""
    sent = []

    def watched(policy, collector, *args):
        collector.buffer = VectorReplayBuffer(400 * collector.env_num, collector.env_num)
        games = play_test(policy, collector, *args)
        rows = collector.buffer[:]
        sent.extend(collector.policy.map_action(rows.act))
        masked = "mask" in command
        raw = rows.obs.obs if masked else rows.obs
        infos = [{"action_mask": one} for one in rows.obs.mask] if masked else [{}] * len(rows)
        first, rewards = np.roll(rows.done, 1), np.roll(rows.rew, 1) * ~np.roll(rows.done, 1)
        torch.save(list(zip(first, raw, rewards, infos)), folder / "steps.pt")
        torch.save(tree.map_leaves(torch.tensor, rows.obs), folder / "obs.pt")
        return games

    path, *flags = f"{command} {TINY} --test-num 1 --max-test-steps 20 --device cpu".split()
    script, argv = load_example(path), [*flags, "--run-dir", str(folder)]
    with monkeypatch.context() as patch:
        patch.setattr("mylib.run.finishing.test_episode", watched)
        script.main(parse_settings(script.Settings, argv=argv, algos=vars(script).get("ALGOS")))
    return np.array(sent)


@pytest.mark.thorough
@pytest.mark.parametrize("names", ["ppo lstm", thorough("pong sac masks lwm")])
def test_in_new_processes_agents_repeat_their_runs_evaluations(tmp_path, monkeypatch, names):
    runs, commands = {name: tmp_path / name for name in names.split()}, FEED_FORWARD | RECURRENT
    wanted = {name: evaluated(commands[name], runs[name], monkeypatch) for name in runs}
    *exported, recurrent = runs.values()
    subprocess.run([sys.executable, "-c", REPLAY, *runs.values()], check=True)
    subprocess.run([sys.executable, "-c", RUN_EXPORTED, *exported], check=True)
    for name, acts in wanted.items():
        assert len(np.unique(acts)) > 1, name
        for kind in ("loaded", "exported") if name in FEED_FORWARD else ("loaded",):
            found = np.load(runs[name] / f"{kind}.npy")
            np.testing.assert_allclose(found, acts, atol=1e-6, err_msg=f"{name}, {kind}")
    if "lwm" in runs:
        agent = load_agent(recurrent)
        with pytest.raises(UsageError, match=r"act\(obs, reward\)"):
            for _ in range(2):
                agent.act(agent.observation_space.sample())


def own_run(
    folder,
    env_fn,
    wrap=lambda envs: envs,
    change=lambda net: None,
    kind=DQNPolicy,
    test_fn=None,
    settings=None,
    **testing,
):
    """Trains in `folder`, unless `settings` say to watch. Returns the collector that tests."""
    settings = settings or {"run_dir": str(folder)}
    with Run(RunSettings(device="cpu", max_test_steps=5, **settings), "dqn") as run:
        envs = wrap(DummyVectorEnv([env_fn]))
        envs.seed(0)
        change(net := Net(make_encoder(envs.observation_space[0]), envs.action_space[0].n, [8]))
        policy = kind(net, torch.optim.Adam(net.parameters()))
        run.start(policy, env_fn)
        tests = Collector(policy, envs, max_episode_steps=5, **testing)
        if settings.get("watch"):
            run.watch(tests)
            return tests
        rows = Collector(policy, envs, VectorReplayBuffer(20, 1))
        hooks = dict(save_best_fn=run.save_best, test_fn=test_fn and partial(test_fn, policy))
        run.train(OffpolicyTrainer(policy, rows, tests, 1, 4, 4, 1, 2, **hooks))
    return tests


cartpole = partial(gym.make, "CartPole-v1")


class Gauges(gym.Env):
    """Shows drawn observations, and pays less in each episode, so that the first test is best."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space, self.action_space = observation_space, action_space or Discrete(4)
        self.observation_space.seed(0)
        self.episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return self.observe(), {}

    def step(self, action):
        return self.observe(), -float(self.episodes), False, False, {}

    def observe(self):
        obs = self.observation_space.sample()
        if isinstance(obs, dict) and "mask" in obs:
            obs["mask"][0] = 1
        return obs


GAUGE = Box(1000, 2000, (3,))


def sharpen(net):
    for weight in net.parameters():
        torch.nn.init.normal_(weight, std=1 if weight.ndim > 1 else 0.01)


def batched(rows, dtype=None):
    if isinstance(rows[0], dict):
        return {key: batched([row[key] for row in rows], dtype) for key in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(batched(part, dtype) for part in zip(*rows))
    return torch.tensor(np.array(rows), dtype=dtype)


@pytest.mark.parametrize(
    "space",
    [
        GAUGE,
        Dict(obs=Dict(level=GAUGE, mode=Discrete(3, start=2)), mask=MultiBinary(4)),
        Tuple([GAUGE, Discrete(3), Box(0, 9, (2,), np.int16)]),
    ],
)
def test_the_best_weights_keep_their_own_normaliser(tmp_path, monkeypatch, space):
    env_fn, tested = partial(Gauges, space), []
    drawn = [env.observe() for env in [env_fn()] for _ in range(30)]

    def actions(collector):
        normalised = stack_obs(collector.env.obs_rms.norm(stack_obs(drawn)))
        return collector.policy(Batch(obs=obs_rows(normalised, space), info={})).act.tolist()

    def wrap(envs):
        tested.append(VectorEnvNormObs(envs))
        return tested[-1]

    def save_and_note(run, policy):
        save_best(run, policy)
        tested.append(actions(SimpleNamespace(env=tested[0], policy=policy)))

    def freeze(run, *_):
        tested[0].update_obs_rms = False
        return load_weights(run, *_)

    save_best = Run.save_best
    monkeypatch.setattr(Run, "save_best", save_and_note)
    monkeypatch.setattr("mylib.run.saved_policy.load_weights", freeze)
    final = own_run(tmp_path, env_fn, wrap, sharpen)
    _, wanted = tested
    assert len(set(wanted)) > 1 and actions(final) == wanted

    # As after a kill between the two files, agent.json has the statistics of other weights.
    manifest = json.loads((file := tmp_path / "agent.json").read_text())
    blank = VectorEnvNormObs(DummyVectorEnv([env_fn])).get_state()
    manifest["preprocessing"]["norm_obs"] |= blank
    file.write_text(json.dumps(manifest))
    agent = load_agent(tmp_path)
    assert [agent.act(obs) for obs in drawn] == wanted
    program = agent.export().module()
    assert program(batched(drawn)).tolist() == wanted
    assert program(batched(drawn, torch.float64)).tolist() == wanted

    watch = dict(settings=dict(watch=True, resume_path=str(tmp_path)))
    frozen = partial(VectorEnvNormObs, update_obs_rms=False)
    assert actions(own_run(None, env_fn, frozen, **watch)) == wanted
    with pytest.raises(SystemExit, match="Wrap the envs in VectorEnvNormObs"):
        own_run(None, env_fn, **watch)


def test_an_older_run_is_watched_with_the_normaliser_in_its_agent_json(tmp_path):
    own_run(tmp_path, cartpole, VectorEnvNormObs)
    torch.save(dict(torch.load(tmp_path / "policy.pth")), tmp_path / "policy.pth")
    saved = json.loads((tmp_path / "agent.json").read_text())["preprocessing"]["norm_obs"]
    frozen = partial(VectorEnvNormObs, update_obs_rms=False)
    watched = own_run(None, cartpole, frozen, settings=dict(watch=True, resume_path=str(tmp_path)))
    assert saved["count"] > 0 and watched.env.obs_rms.mean.tolist() == saved["mean"]


@pytest.mark.parametrize("explores", [False, True])
def test_an_agent_takes_random_actions_only_as_its_tests_did(tmp_path, explores):
    def is_random(agent):
        return len({agent.act(np.ones(4)) for _ in range(60)}) > 1

    set_eps = lambda policy, *_: policy.set_eps(0.5)  # noqa: E731
    own_run(tmp_path, cartpole, test_fn=set_eps, exploration_noise=explores)
    agent = load_agent(tmp_path)
    assert agent.policy.eps == 0.5 * explores and is_random(agent) == explores
    agent.policy.set_eps(0.5 * (not explores))
    assert is_random(agent) != explores
    assert not is_random(load_agent(tmp_path, deterministic=True))


def shipped(folder, make_policy, actions, observations=None, **testing):
    """The agent of a policy that is tested once."""
    with Run(RunSettings(run_dir=str(folder), device="cpu"), "any") as run:
        envs = DummyVectorEnv([partial(Gauges, observations or Box(-1, 1, (3,)), actions)])
        sharpen(policy := make_policy())
        run.start(policy, None)
        player = partial(Collector, policy, envs, max_episode_steps=1)
        counts = (0, 1, 1, 1, 1)
        trainer = OffpolicyTrainer(policy, player(), player(**testing), *counts)
        run.train(trainer)
    return load_agent(folder)


@pytest.mark.parametrize("explores", [False, True])
def test_action_noise_is_added_only_if_the_tests_added_it(tmp_path, explores):
    def ddpg():
        actor, critic = Actor(Net(3), 1, max_action=0.5), Critic(Net(3, 1, concat=True))
        noise = GaussianNoise(sigma=0.02)
        return DDPGPolicy(actor, None, critic, None, exploration_noise=noise, action_space=space)

    space = Box(-100, 100, (1,))
    agent = shipped(tmp_path, ddpg, space, exploration_noise=explores)
    spread = np.std([agent.act(np.zeros(3)) for _ in range(200)])
    assert spread == pytest.approx(2 * explores, abs=0.4 if explores else 1e-5)


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        MultiDiscrete([[2, 3], [4, 2]], np.int8, start=[[1, 0], [-2, 5]]),
        Box(-5, 20, (2, 2), np.int32),
        Box(-5, 20, (), np.float64),
        Box(np.float32([-np.inf, 0]), np.float32([np.inf, 0.5])),
    ],
)
def test_exported_actions_have_the_values_shape_and_type_of_the_agents(tmp_path, space):
    def stochastic():
        if isinstance(space, Box):
            actor = ActorProb(Net(3), space.shape or 1, unbounded=True)
        else:
            actor = Net(3, sum(choice_counts(space)))
        scales = isinstance(space, Box) and space.is_bounded()
        return PGPolicy(actor, None, action_space=space, action_scaling=scales)

    drawn = np.random.uniform(-1, 1, (40, 3))
    sampler = shipped(tmp_path, stochastic, space)
    agent = load_agent(tmp_path, deterministic=True)
    wanted = np.array([agent.act(obs) for obs in drawn])
    assert wanted.dtype == space.dtype and wanted.shape[1:] == space.shape
    assert len(np.unique(wanted, axis=0)) > 1
    assert not np.array_equal([sampler.act(obs) for obs in drawn], wanted)
    found = sampler.export().module()(torch.tensor(drawn)).numpy()
    np.testing.assert_allclose(found, wanted, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "space", [Dict(level=GAUGE, mode=Discrete(3)), Tuple([GAUGE, Discrete(3)])]
)
def test_a_policys_own_normaliser_is_exported_leaf_by_leaf(tmp_path, space):
    drawn = [env.observe() for env in [Gauges(space)] for _ in range(30)]
    rows = Batch(obs=obs_rows(stack_obs(drawn), space), info={})

    def normalising():
        options = dict(action_space=Discrete(4), deterministic_eval=True, norm_obs=True)
        policy = PGPolicy(Net(make_encoder(space), 4), None, observation_space=space, **options)
        policy.post_process_fn(rows, None, None)
        return policy

    agent = shipped(tmp_path, normalising, Discrete(4), space)
    wanted = [agent.act(obs) for obs in drawn]
    assert len(set(wanted)) > 2 and agent.export().module()(batched(drawn)).tolist() == wanted


def test_a_run_with_a_preprocess_fn_needs_it_again(tmp_path):
    def negate(**fields):
        return {key: -fields[key] for key in ("obs", "obs_next") if key in fields}

    policy = own_run(tmp_path, cartpole, change=sharpen, preprocess_fn=negate).policy
    with pytest.raises(UsageError, match="Give preprocess_fn="):
        load_agent(tmp_path)
    agent, drawn = load_agent(tmp_path, preprocess_fn=negate), np.random.randn(20, 4)
    wanted, plain = (policy(Batch(obs=obs, info={})).act.tolist() for obs in (-drawn, drawn))
    assert [agent.act(obs) for obs in drawn] == wanted != plain
    with pytest.raises(UsageError, match="cannot be exported"):
        agent.export()


def test_a_loaded_network_takes_its_inputs_to_the_device_of_its_weights():
    blueprint = [{"call": "mylib.net.common.Net", "with": {"state_shape": 4, "action_shape": 2}}]
    assert build(blueprint, "meta")(np.ones((1, 4)))[0].is_meta


def test_watching_keeps_the_action_bounds_that_the_weights_were_trained_with(tmp_path):
    def imitator(space):
        return ImitationPolicy(Net(3, 1), None, action_space=space, action_scaling=True)

    rows = ReplayBuffer(8)
    rows.origin = Origin(None, Box(-1, 1, (3,)), Box(300, 400, (1,)))
    with Run(RunSettings(run_dir=str(tmp_path), device="cpu"), "bc") as run:
        rows.add(Batch(obs=[0.0] * 3, act=[0.0], rew=0, terminated=True, truncated=False))
        run.start(policy := imitator(rows.origin.action_space), None)
        run.train(OfflineTrainer(policy, rows, None, 0, 1, 1, 1))
    with Run(RunSettings(watch=True, resume_path=str(tmp_path), device="cpu"), "bc") as run:
        run.start(policy := imitator(Box(-500, 500, (1,))), None)
    assert policy.map_action(np.array([[-1.0], [1.0]])).tolist() == [[300], [400]]


def test_exporting_does_not_depend_on_a_drawn_mask(monkeypatch):
    monkeypatch.setattr(gym.spaces.MultiBinary, "sample", lambda _: np.zeros(2, np.int8))
    space = gym.spaces.Dict(obs=gym.spaces.Box(0, 1, (3,)), mask=gym.spaces.MultiBinary(2))
    program = export(DQNPolicy(Net(3, 2), None), space, gym.spaces.Discrete(2), None).module()
    obs = {"mask": torch.eye(2, dtype=torch.int8), "obs": torch.ones(2, 3)}
    assert program(obs).tolist() == [0, 1]


def test_a_games_pictures_are_warped_and_stacked(tmp_path):
    game = partial(make_game_env, "MiniGrid-Empty-5x5-v0", 0)
    own_run(tmp_path, lambda: WarpFrames(game(), 12, stack=2))
    raw, warped, agent = game(), WarpFrames(game(), 12, stack=2), load_agent(tmp_path)
    shown = []
    agent.policy.register_forward_pre_hook(lambda _, given: shown.append(given[0].obs[0]))
    for move in (lambda env: env.reset(seed=0), lambda env: env.step(0), lambda env: env.step(1)):
        agent.act(move(raw)[0])
        np.testing.assert_array_equal(shown.pop(), move(warped)[0])


class Mine(DQNPolicy):
    pass


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"kind": Mine}, "Mine"),
        ({"change": lambda net: net.model.model.__setitem__(1, torch.nn.ELU())}, "changed"),
    ],
)
def test_a_policy_with_parts_of_your_own_is_given_by_you(tmp_path, options, part):
    own_run(tmp_path, cartpole, **options)
    with pytest.raises(UsageError, match=f"{part}.*policy="):
        load_agent(tmp_path)
    agent = load_agent(tmp_path, policy=Mine(Net(4, 2, [8]), None))
    torch.testing.assert_close(agent.policy.state_dict(), torch.load(tmp_path / "policy.pth"))


@pytest.mark.parametrize("version", [1, 2])
def test_an_agent_of_each_format_acts_and_refuses_what_it_cannot_read(version):
    state = np.random.get_state()[1].copy()
    agent = load_agent(ROOT / f"test/files/agent-format-{version}")
    assert np.array_equal(state, np.random.get_state()[1])
    env, total, over = cartpole(), 0, False
    obs, _ = env.reset(seed=0)
    while not over:
        obs, rew, *ends, _ = env.step(agent.act(obs))
        total, over = total + rew, any(ends)
    assert total == 500
    with pytest.raises(UsageError, match=r"one observation.*\(2, 4\)"):
        agent.act(np.zeros((2, 4)))
    with pytest.raises(NonFiniteError):
        agent.act(np.full(4, np.nan))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format=3), "upgrade mylib"),
        (lambda m: m["policy"][0].update(call="os.system"), "no network or policy"),
        (lambda m: m["policy"][1]["with"].update(hidden_sizes=[10**4] * 2), "more weights"),
        (lambda m: m["policy"][1]["with"].update(hidden_sizes=[2]), "does not fit"),
        (lambda m: m.pop("preprocessing"), "damaged"),
        (lambda m: None, None),
    ],
)
def test_a_damaged_or_newer_description_is_refused(tmp_path, edit, message):
    file = shutil.copytree(ROOT / "test/files/agent-format-1", tmp_path / "run") / "agent.json"
    edit(manifest := json.loads(file.read_text()))
    file.write_text(json.dumps(manifest, indent=1), "utf-8-sig", newline="\r\n")
    with pytest.raises(UsageError, match=message) if message else nullcontext():
        assert load_agent(file.parent).act(np.zeros(4)) in (0, 1)
    with pytest.raises(UsageError, match="There is no"):
        load_agent(tmp_path)


@pytest.mark.parametrize(
    ("keywords", "wanted"),
    [
        ({"action_scaling": False, "clip_apart": True}, 1),  # it clipped, though it did not scale
        ({"action_scaling": False, "action_bound_method": ""}, 3),
        ({"sequence_length": 4}, 5),
    ],
)
def test_a_policy_of_format_1_keeps_the_defaults_of_its_time(tmp_path, keywords, wanted):
    def ppo():
        actor, critic = ActorProb(Net(3), 1, unbounded=True), Critic(Net(3))
        return PPOPolicy(actor, critic, None, action_space=space, deterministic_eval=True)

    policy = shipped(tmp_path, ppo, space := Box(-5, 5, (1,))).policy
    torch.nn.init.constant_(policy.actor.mu.model[0].bias, 3)
    torch.save(policy.state_dict(), tmp_path / "policy.pth")
    manifest = json.loads((file := tmp_path / "agent.json").read_text()) | {"format": 1}
    manifest["policy"][-1]["with"] |= keywords
    file.write_text(json.dumps(manifest))
    assert load_agent(tmp_path).act(np.zeros(3)).tolist() == [wanted]


def test_a_policy_that_cannot_be_made_again_still_trains(tmp_path, monkeypatch):
    monkeypatch.setattr("mylib.run.shipping.blueprint.build", lambda *_: 1 / 0)
    own_run(tmp_path, cartpole)
    with pytest.raises(UsageError, match=r"ZeroDivisionError.*policy="):
        load_agent(tmp_path)
