import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import thorough

from mylib.data import Collector, VectorReplayBuffer
from mylib.env import make_atari_env, wrap_deepmind
from mylib.net.common import Net
from mylib.policy import DQNPolicy
from mylib.run import Run, RunSettings, load_agent
from mylib.trainer import OffpolicyTrainer

pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")

BREAKOUT, RIGHT = "BreakoutNoFrameskip-v4", 2


def ship(folder, task, **options):
    """An agent that always moves right. Returns the envs that it was tested on."""
    with Run(RunSettings(run_dir=str(folder), device="cpu"), "dqn") as run:
        env, _, envs = make_atari_env(task, 0, 1, 1, **options)
        net = Net(env.observation_space.shape, env.action_space.n).requires_grad_(False)
        weight, bias = net.parameters()
        weight.zero_(), bias.copy_(torch.arange(len(bias)) == RIGHT)
        run.start(policy := DQNPolicy(net, None), None)
        tests = Collector(policy, envs, max_episode_steps=1)
        run.train(OffpolicyTrainer(policy, tests, tests, 0, 1, 1, 1, 1))
    return envs


@pytest.fixture(scope="module")
def breakout(tmp_path_factory):
    ship(folder := tmp_path_factory.mktemp("breakout"), BREAKOUT)
    return folder


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("CarnivalNoFrameskip-v4", {}),  # whose screen is taller than most
        thorough("PongNoFrameskip-v4", dict(frame_stack=3, scale=True, frame_size=64)),
        ("MsPacmanNoFrameskip-v4", dict(frame_stack=0)),  # whose sprites flicker
        thorough("PongNoFrameskip-v4", dict(frame_stack=2, warp_frame=False)),
    ],
)
def test_from_raw_screens_an_agent_sees_what_its_tests_saw(tmp_path, task, options):
    envs, shown = ship(tmp_path, task, **options), []
    agent, game = load_agent(tmp_path), gym.make(task)
    envs.seed(0)
    player = Collector(agent.policy, envs, rows := VectorReplayBuffer(60, 1))
    player.collect(n_step=60)
    # Bring the raw game to where the tested one was after its reset's FIRE and no-ops.
    began = rows.info.episode_frame_number[0] - 4
    has_fire = "FIRE" in game.unwrapped.get_action_meanings()
    screen, _ = game.reset(seed=0)
    for frame in range(began):
        screen = game.step(int(has_fire and frame == 0))[0]
    agent.policy.register_forward_pre_hook(lambda _, given: shown.append(given[0].obs[0]))
    for _ in range(4 * 60):
        agent.act(screen)
        screen = game.step(RIGHT)[0]
    np.testing.assert_array_equal(np.array(shown), rows[:].obs, strict=True)
    assert not np.array_equal(shown[0], shown[-1])


@pytest.mark.parametrize("sees", ["screens", "stacks", "screens, from an older run"])
def test_an_agent_that_never_fires_still_serves_in_breakout(breakout, tmp_path, sees):
    manifest = json.loads((breakout / "agent.json").read_text())
    if "older" in sees:
        del manifest["tests"]
        manifest |= {"format": 1, "preprocessing": {"atari": True}}
    (tmp_path / "agent.json").write_text(json.dumps(manifest))
    (tmp_path / "policy.pth").write_bytes((breakout / "policy.pth").read_bytes())
    env = wrap_deepmind(BREAKOUT, False) if sees == "stacks" else gym.make(BREAKOUT)
    agent, (obs, info), sent = load_agent(tmp_path), env.reset(seed=0), []
    while info["lives"] > 3 and info["episode_frame_number"] < 3000:
        sent.append(agent.act(obs))
        obs, *_, info = env.step(sent[-1])
    assert info["lives"] == 3
    assert sent[:2] == [1 if sees == "screens" else RIGHT, RIGHT]
    assert np.mean(np.equal(sent, RIGHT)) > 0.98
