"""Reruns each published score from its example. Run `make learning` on an idle machine."""

import statistics

import pytest

SEEDS = (0, 1, 2)
PONG = ("--task", "PongNoFrameskip-v4")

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
    assert statistics.median(result["seconds"] for result in results) <= 300


@pytest.mark.parametrize("algo", ["cql", "bcq", "crr", "bc"])
def test_offline_cartpole(over_seeds, cartpole_file, algo):
    flags = ("--task", "CartPole-v1", "--load-buffer-name", cartpole_file, "--algo", algo)
    for result in over_seeds("offline/classic_offline.py", *flags):
        assert result["final_reward"] >= 475


def test_offline_pong(over_seeds, pong_file):
    for result in over_seeds("offline/atari_cql.py", *PONG, "--load-buffer-name", pong_file):
        assert result["final_reward"] >= 18 and result["seconds"] <= 600


def test_what_offline_pong_is_compared_with(rounds, train, pong_file):
    command = ("offline/atari_cql.py", *PONG, "--load-buffer-name", pong_file)
    cases = [("--algo", "bc"), ("--min-q-weight", 0)]
    imitation, _ = rounds(lambda flags: train(*command, *flags), cases)
    assert imitation["final_reward"] > 0
