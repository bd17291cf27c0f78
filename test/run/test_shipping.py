import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import ROOT, load_example, thorough

from mylib.core import NonFiniteError, UsageError
from mylib.data import Collector, VectorReplayBuffer, tree
from mylib.env import DummyVectorEnv, VectorEnvNormObs, WarpFrames, make_env, make_game_env
from mylib.env.atari_single import DeepMindAtari
from mylib.env.preprocessing import Preprocessing
from mylib.net.common import Net
from mylib.net.encoders import make_encoder
from mylib.policy import DQNPolicy
from mylib.run import Run, RunSettings, load_agent, parse_settings
from mylib.run.shipping.export import export
from mylib.run.shipping.senses import Senses
from mylib.trainer import OffpolicyTrainer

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
    if agent._state is None:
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
    evaluate, sent = Run._evaluate, []

    def watched(run, collector, count):
        collector.buffer = VectorReplayBuffer(400 * collector.env_num, collector.env_num)
        evaluate(run, collector, count)
        rows = collector.buffer[:]
        sent.extend(collector.policy.map_action(rows.act))
        masked = "mask" in command
        raw = rows.obs.obs if masked else rows.obs
        infos = [{"action_mask": one} for one in rows.obs.mask] if masked else [{}] * len(rows)
        first, rewards = np.roll(rows.done, 1), np.roll(rows.rew, 1) * ~np.roll(rows.done, 1)
        torch.save(list(zip(first, raw, rewards, infos)), folder / "steps.pt")
        torch.save(tree.map_leaves(torch.tensor, rows.obs), folder / "obs.pt")

    path, *flags = f"{command} {TINY} --test-num 1 --max-test-steps 20 --device cpu".split()
    script, argv = load_example(path), [*flags, "--run-dir", str(folder)]
    with monkeypatch.context() as patch:
        patch.setattr(Run, "_evaluate", watched)
        script.main(parse_settings(script.Settings, argv=argv, algos=vars(script).get("ALGOS")))
    return np.array(sent)


@pytest.mark.parametrize("names", ["pong ppo lstm", thorough("sac masks lwm")])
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
    with pytest.raises(UsageError, match="recurrent"):
        (agent := load_agent(recurrent)).export()
    if "lwm" in runs:
        with pytest.raises(UsageError, match=r"act\(obs, reward\)"):
            for _ in range(2):
                agent.act(agent.observation_space.sample())


def test_raw_screens_become_the_frames_of_the_atari_env():
    screens = []
    game = make_env("PongNoFrameskip-v4")
    tapped = gym.wrappers.TransformObservation(game, lambda s: screens.append(s) or s, None)
    env = DeepMindAtari(tapped, Preprocessing(frame_stack=3, scale=True))
    senses = Senses({"atari": True}, env.observation_space, env.action_space)
    env.reset(seed=0)
    assert senses(screens[-1], None).shape == (3, 84, 84)
    for step in range(30):
        wanted, *_ = env.step(step % 6)
        *skipped, found = (senses(screen, None) for screen in screens[-4:])
        assert skipped == [None] * 3
        assert step < 2 or np.array_equal(found, wanted)
    assert senses(wanted, None) is wanted


def own_run(folder, env_fn, wrap=lambda envs: envs, change=lambda net: None, kind=DQNPolicy):
    with Run(RunSettings(run_dir=str(folder), device="cpu", max_test_steps=5), "dqn") as run:
        envs = wrap(DummyVectorEnv([env_fn]))
        change(net := Net(make_encoder(envs.observation_space[0]), envs.action_space[0].n, [8]))
        policy = kind(net, torch.optim.Adam(net.parameters()))
        run.start(policy, env_fn)
        rows = Collector(policy, envs, VectorReplayBuffer(20, 1))
        test = Collector(policy, envs, max_episode_steps=5)
        run.train(OffpolicyTrainer(policy, rows, test, 1, 4, 4, 1, 2, save_best_fn=run.save_best))
    return envs


cartpole = partial(gym.make, "CartPole-v1")


def test_an_envs_normaliser_comes_along(tmp_path):
    envs, agent = own_run(tmp_path, cartpole, VectorEnvNormObs), load_agent(tmp_path)
    obs = np.random.randn(50, 4).astype(np.float32) / 10
    wanted = agent.policy.model(envs.obs_rms.norm(obs))[0].argmax(1).tolist()
    assert wanted != agent.policy.model(obs)[0].argmax(1).tolist()
    assert [agent.act(one) for one in obs] == wanted
    assert agent.export().module()(torch.tensor(obs)).tolist() == wanted


def test_exporting_does_not_depend_on_a_drawn_mask(monkeypatch):
    monkeypatch.setattr(gym.spaces.MultiBinary, "sample", lambda _: np.zeros(2, np.int8))
    space = gym.spaces.Dict(obs=gym.spaces.Box(0, 1, (3,)), mask=gym.spaces.MultiBinary(2))
    program = export(DQNPolicy(Net(3, 2), None), space, gym.spaces.Discrete(2), None).module()
    obs = {"mask": torch.eye(2, dtype=torch.int8), "obs": torch.ones(2, 3)}
    assert program(obs).tolist() == [0, 1]


def test_a_games_pictures_are_warped_and_stacked(tmp_path):
    game = partial(make_game_env, "MiniGrid-Empty-5x5-v0", 0)
    own_run(tmp_path, lambda: WarpFrames(game(), 12, stack=2))
    raw, warped, senses = game(), WarpFrames(game(), 12, stack=2), load_agent(tmp_path)._senses
    for move in (lambda env: env.reset(seed=0), lambda env: env.step(0), lambda env: env.step(1)):
        np.testing.assert_array_equal(senses(move(raw)[0], None), move(warped)[0])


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


def test_an_agent_of_format_1_acts_and_refuses_what_it_cannot_read():
    state, agent = np.random.get_state()[1].copy(), load_agent(ROOT / "test/files/agent-format-1")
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
        (lambda m: m.update(format=2), "upgrade mylib"),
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


def test_a_policy_that_cannot_be_made_again_still_trains(tmp_path, monkeypatch):
    monkeypatch.setattr("mylib.run.shipping.blueprint.build", lambda *_: 1 / 0)
    own_run(tmp_path, cartpole)
    with pytest.raises(UsageError, match=r"ZeroDivisionError.*policy="):
        load_agent(tmp_path)
