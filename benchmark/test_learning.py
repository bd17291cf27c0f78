"""Reruns each published score from its example. Run `make learning` on an idle machine."""

import json
import statistics
from itertools import product
from pathlib import Path

import pytest
import torch

from mylib import tabular
from mylib.env import make_env, wrap_deepmind
from mylib.run import load_agent

SEEDS = (0, 1, 2)
PONG = ("--task", "PongNoFrameskip-v4")
MULTI_ROOM = ("minigrid/minigrid_ppo.py", "--task", "MiniGrid-MultiRoom-N4-S5-v1")
TETRIS = "--task tetris_gymnasium/Tetris --step-per-epoch 20480 --epoch 5"
LEARNED = ("rnd", "vae", "icm")

pytestmark = pytest.mark.learning


@pytest.fixture
def over_seeds(rounds, train):
    def run(*command, seeds=SEEDS):
        return rounds(lambda seed: train(*command, "--seed", seed), seeds)

    return run


@pytest.fixture(scope="module")
def cartpole_file(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole")
    flags = ("--eps-test", 0.2, "--buffer-size", 50_000, "--save-buffer-name", folder / "a.hdf5")
    train("classic/classic_dqn.py", *flags)
    return folder / "a.hdf5"


def test_cartpole(over_seeds):
    for result in over_seeds("classic/classic_dqn.py"):
        assert result["ended_by"] == "goal" and result["final_reward"] >= 475


def test_pong(over_seeds):
    results = over_seeds("atari/atari_qrdqn.py", *PONG, seeds=range(5))
    for result in results:
        assert result["ended_by"] == "goal" and result["best_reward"] >= 20
        assert result["final_reward"] >= 19 and result["peak_gb"] < 3
    seconds = [result["seconds"] for result in results]
    assert max(seconds) <= 2 * statistics.median(seconds) <= 2 * 150


@pytest.mark.parametrize("algo", ["cql", "bcq", "crr", "bc"])
def test_offline_cartpole(over_seeds, cartpole_file, algo):
    flags = ("--task", "CartPole-v1", "--load-buffer-name", cartpole_file, "--algo", algo)
    for result in over_seeds("offline/classic_offline.py", *flags):
        assert result["final_reward"] >= 475


def test_offline_pong(over_seeds, pong_file):
    for result in over_seeds("offline/atari_cql.py", *PONG, "--load-buffer-name", pong_file):
        assert result["final_reward"] >= 19 and result["seconds"] <= 240


def test_what_offline_pong_is_compared_with(rounds, train, pong_file):
    command = ("offline/atari_cql.py", *PONG, "--load-buffer-name", pong_file)
    cases = [("--algo", "bc"), ("--min-q-weight", 0)]
    imitation, _ = rounds(lambda flags: train(*command, *flags), cases)
    assert imitation["final_reward"] > 0


@pytest.mark.parametrize("algo", ["dqn", "c51", "qrdqn", "iqn", "rainbow"])
@pytest.mark.parametrize(("task", "least"), [("CartPole-v1", 475), ("Acrobot-v1", -90)])
def test_each_value_method(over_seeds, algo, task, least):
    assert median_of(over_seeds("classic/classic_dqn.py", "--task", task, "--algo", algo)) >= least


@pytest.mark.parametrize("algo", ["sac", "td3", "ddpg"])
def test_pendulum(over_seeds, algo):
    (result,) = over_seeds("classic/classic_sac.py", "--algo", algo, seeds=[0])
    assert result["final_reward"] >= -200 and result["env_step"] < 30_000


def test_offline_methods_beat_imitation_on_mixed_play(rounds, train, tmp_path):
    file = tmp_path / "pendulum.hdf5"
    flags = ("--random-share", 0.5, "--buffer-size", 40_000, "--save-buffer-name", file)
    train("classic/classic_sac.py", *flags)
    command = ("offline/classic_offline.py", "--task", "Pendulum-v1", "--load-buffer-name", file)
    cases = ["bc", "iql", "cql", "bcq", "td3bc"]
    imitation, *others = rounds(lambda algo: train(*command, "--algo", algo), cases)
    assert all(other["final_reward"] > imitation["final_reward"] for other in others)


def median_of(results, key="final_reward"):
    return statistics.median(result[key] for result in results)


@pytest.mark.parametrize(
    ("command", "least", "steps"),
    [
        ("classic_dqn.py --algo fqf", 475, 100_000),
        ("classic_sac.py --task CartPole-v1", 475, 100_000),
        ("classic_ppo.py --algo trpo --task Pendulum-v1 --epoch 24", -250, 250_000),
        ("classic_ppo.py --algo npg --task Pendulum-v1 --epoch 24", -250, 250_000),
        *(
            (f"classic_sac.py --algo {a} --epoch 4", -200, 10_000)
            for a in ("redq", "tqc", "crossq")
        ),
        ("classic_dqn.py --algo bdq --task Pendulum-v1 --epoch 39", -250, 200_000),
    ],
)
def test_the_further_algorithms(over_seeds, command, least, steps):
    results = over_seeds(*f"classic/{command}".split())
    assert median_of(results) >= least and median_of(results, "env_step") <= steps


def test_gail_learns_from_twenty_episodes(over_seeds, train, tmp_path):
    flags = ("--seed", 10, "--buffer-size", 4000, "--test-num", 20)
    train("classic/classic_sac.py", *flags, "--save-buffer-name", file := tmp_path / "expert.hdf5")
    flags = ("--algo", "gail", "--task", "Pendulum-v1", "--expert", file)
    assert median_of(over_seeds("classic/classic_ppo.py", *flags)) >= -300


def test_psrl_finds_the_optimal_policy(over_seeds):
    best = tabular.value_iteration(tabular.chain_mdp(), gamma=0.98).policy.tolist()
    for result in over_seeds("classic/classic_psrl.py"):
        assert list(map(load_agent(result["directory"]).act, range(len(best)))) == best


@pytest.mark.parametrize(
    ("command", "least", "most"),
    [
        ("classic_dqn.py --task mylib/BitFlip-v0 --her", 0.9, 1),
        ("classic_dqn.py --task mylib/BitFlip-v0", 0, 0.1),
        ("classic_sac.py --task FetchReach-v4 --her", 0.9, 1),
    ],
)
def test_hindsight_reaches_goals(over_seeds, command, least, most):
    if "Fetch" in command:
        pytest.importorskip("gymnasium_robotics")
    results = over_seeds(*f"classic/{command}".split())
    assert least <= median_of([one["final_info"] for one in results], "is_success") <= most


def test_self_play_seldom_loses(over_seeds):
    results = over_seeds("multiagent/tic_tac_toe.py")
    assert median_of(results) > -0.01 and median_of(results, "seconds") < 300


@pytest.mark.parametrize(
    "flags",
    [
        "Maze-v0",
        "Maze-v0 --bonus rnd --bonus-width 128",
        "Maze-v0 --bonus icm",
        "Maze-v0 --bonus vae --bonus-width 32",
        "Maze-v0 --bonus e3b --bonus-lr 5e-4",
        "PixelMaze-v0",
        "PixelMaze-v0 --bonus rnd",
    ],
)
def test_the_maze_takes_a_bonus(over_seeds, flags):
    command = f"classic/classic_ppo.py --task mylib/{flags}".split()
    share = median_of(over_seeds(*command, seeds=range(5)))
    assert share >= 0.7 if "--bonus" in flags else share <= 0.1


@pytest.mark.parametrize("algo", ["dqn", "rainbow"])
def test_the_other_methods_on_pong(over_seeds, algo):
    flags = ("--algo", algo, "--stop-reward", 19, "--epoch", 62)  # under 1,000,000 steps
    (result,) = over_seeds("atari/atari_dqn.py", *flags, seeds=[0])
    assert result["final_reward"] >= 18


def test_a_loaded_and_an_exported_agent_win_pong_from_raw_screens(pong_file):
    results = sorted(pong_file.parent.glob("PongNoFrameskip-v4/qrdqn/*/*/result.json"))
    agent = load_agent(next(one for one in results if '"goal"' in one.read_text()).parent)
    program, score, over = agent.export().module(), 0, False
    obs, _ = (env := wrap_deepmind("PongNoFrameskip-v4", False, False)).reset(seed=0)
    while not over:
        act = agent.act(obs)
        assert program(torch.tensor(obs)[None]).item() == act
        obs, _, over, *_ = env.step(act)
    (obs, _), over = (env := make_env("PongNoFrameskip-v4")).reset(seed=0), False
    agent.reset()
    while not over:
        obs, reward, over, *_ = env.step(agent.act(obs))
        score += reward
    print(f"From raw screens it scored {score}")
    assert score >= 15


def test_remote_collectors_win_pong(over_seeds):
    pytest.importorskip("ray")
    (result,) = over_seeds("distributed/atari_apex.py", seeds=[0])
    assert result["final_reward"] >= 18


def test_breakout_passes_the_human_score(over_seeds):
    flags = ("--task", "BreakoutNoFrameskip-v4", "--stop-reward", 30.5, "--max-minutes", 10)
    results = over_seeds("atari/atari_qrdqn.py", *flags)
    assert statistics.median(result["final_reward"] for result in results) > 30.5


def test_sticky_pong_is_won(over_seeds):
    flags = ("--task", "ALE/Pong-v5", "--stop-reward", 15, "--max-minutes", 10)
    (result,) = over_seeds("atari/atari_qrdqn.py", *flags, seeds=[0])
    assert result["best_reward"] >= 15


@pytest.mark.parametrize(
    ("command", "least", "steps"),
    [
        ("classic/classic_ppo.py", 475, 100_000),
        ("classic/classic_ppo.py --algo a2c", 475, 500_000),
        ("classic/classic_ppo.py --task Pendulum-v1", -200, 300_000),
        ("classic/classic_ppo.py --task mylib/CartPoleNoVelocity-v0", 450, 200_000),
        ("classic/classic_ppo.py --task Hopper-v5", 2000, 1_000_000),
        ("atari/atari_ppo.py --stop-reward 10", 1, 3_000_000),
        (f"atari/atari_ppo.py {TETRIS}", 20, 110_000),
        ("minigrid/minigrid_ppo.py", 0.9, 100_000),
        *((f"minigrid/minigrid_ppo.py --preset pixels --bonus {b}", 0.9, 100_000) for b in LEARNED),
        ("minigrid/minigrid_dqn.py", 0.9, 100_000),
    ],
)
def test_ppo_a2c_and_minigrid(over_seeds, command, least, steps):
    for word, module in (("Hopper", "mujoco"), ("Tetris", "tetris_gymnasium")):
        if word in command:
            pytest.importorskip(module)
    (result,) = over_seeds(*command.split(), seeds=[0])
    assert result["final_reward"] >= least and result["env_step"] <= steps


@pytest.mark.parametrize(
    ("flags", "bonus"),
    [
        ("", "count"),
        (
            "--layout-seed 0 --ent-coef 0.02",
            "rnd --bonus-discount 0.99 --bonus-lr 2e-3 --bonus-width 128",
        ),
    ],
)
def test_a_bonus_wins_multi_room_where_plain_ppo_fails(rounds, train, flags, bonus):
    def run(case):
        return train(*MULTI_ROOM, *flags.split(), "--bonus", *case[0].split(), "--seed", case[1])

    results = rounds(run, list(product((bonus, "none"), range(5))))
    assert median_of(results[:5]) >= 0.5 and all(one["seconds"] <= 900 for one in results)
    assert all(plain["best_reward"] < 0.1 for plain in results[5:])


@pytest.mark.parametrize(
    ("flags", "least"),
    [("--size 3 --epoch 3", -20), ("--size 4", -30), ("--size 5 --least-size 3 --epoch 16", -80)],
)
def test_the_world_model_explores_the_labyrinth(over_seeds, flags, least):
    results = over_seeds("labyrinth/labyrinth_lwm.py", *flags.split())
    assert median_of(results) >= least and all(one["seconds"] <= 1200 for one in results)


def test_the_world_model_helps_on_freeway(rounds, train):
    command = ("atari/atari_lwm.py", "--step-per-epoch", 64_000, "--epoch", 6)
    lwm, plain = rounds(lambda agent: train(*command, "--agent", agent), ["lwm", "dqn"])
    assert lwm["final_reward"] > max(22, plain["final_reward"])  # always going up scores 21


def test_whitening_follows_time_better_than_an_untrained_network(over_seeds):
    (result,) = over_seeds("atari/atari_encoders.py", seeds=[0])
    scores = json.loads((Path(result["directory"]) / "encoders.json").read_text())
    assert scores["wmse"] > scores["untrained"]


def test_volumes(rounds, train):
    random_play = ("--epoch", 0, "--eps-test", 1, "--test-num", 2000)
    agent, chance = rounds(lambda flags: train("volume/volume_dqn.py", *flags), [(), random_play])
    assert agent["final_reward"] >= 0.8 > 0.1 > chance["final_reward"] and agent["seconds"] <= 900
