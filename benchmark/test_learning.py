"""Reruns each published score from its example. Run `make learning` on an idle machine."""

import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

import psutil
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
SEEDS = (0, 1, 2)

pytestmark = pytest.mark.learning


def train(script, logdir, *flags):
    """The run's result.json, with its seed and peak memory."""
    command = [sys.executable, EXAMPLES / script, "--logdir", logdir, *flags]
    process, peak = psutil.Popen(list(map(str, command))), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.5)
    assert process.returncode == 0
    (file,) = logdir.rglob("result.json")
    return {**json.loads(file.read_text()), "peak_gb": round(peak / 1e9, 2)}


@pytest.fixture
def over_seeds(benchmark, tmp_path, capsys):
    """Trains once for each seed, as the rounds of one benchmark, and prints the results."""

    def run(script, *flags):
        results, seeds = [], iter(SEEDS)

        def next_seed():
            seed = next(seeds)
            results.append(
                {"seed": seed, **train(script, tmp_path / str(seed), "--seed", seed, *flags)}
            )

        benchmark.pedantic(next_seed, rounds=len(SEEDS))
        benchmark.extra_info["results"] = results
        with capsys.disabled():
            print("", *results, sep="\n")
        assert len(results) == len(SEEDS)
        return results

    return run


def test_cartpole(over_seeds):
    for result in over_seeds("classic/classic_dqn.py"):
        assert result["ended_by"] == "goal" and result["final_reward"] >= 475


def test_pong(over_seeds):
    results = over_seeds("atari/atari_qrdqn.py", "--task", "PongNoFrameskip-v4")
    for result in results:
        assert result["ended_by"] == "goal" and result["best_reward"] >= 20
        assert result["final_reward"] >= 19 and result["peak_gb"] < 3
    assert statistics.median(result["seconds"] for result in results) <= 600
