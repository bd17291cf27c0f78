"""The published figures of the grid worlds. `make bench` and `make learning` each run some."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parent.parent / "examples/gridworld/value_iteration.py"
# Not `ru_maxrss`, which starts at the parent's size.
WITH_ITS_PEAK = (
    "import runpy, sys; sys.argv.pop(0);"
    "runpy.run_path(sys.argv[0], run_name='__main__');"
    "print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1e6)"
)


def test_value_iteration_on_large_maps(rounds, tmp_path):
    def solve(side):
        rows = ["*" * (side + 2), *["*" + " " * side + "*"] * side, "*" * (side + 2)]
        (file := tmp_path / "map.txt").write_text("\n".join(rows))
        flags = ["--map", file, "--stochasticity", "0.1", "--gamma", "0.99"]
        began = time.time()
        out = subprocess.check_output(
            [sys.executable, "-c", WITH_ITS_PEAK, SCRIPT, *flags], text=True
        )
        first, *_, peak = out.splitlines()
        return {"solved": first, "seconds": round(time.time() - began, 1), "peak_gb": float(peak)}

    small, largest = rounds(solve, [100, 500])
    assert small["seconds"] < 10 and largest["peak_gb"] < 1 and small["peak_gb"] < 1


@pytest.mark.learning
@pytest.mark.parametrize(
    ("estimator", "low", "high"),
    [
        ("lissa", 0, 0.3),
        ("naive", 2, np.pi),
        ("oracle", 0, 0.1),
        ("explicit", 0, 0.1),
        ("minibatch", 0, 2),
        ("naive++", 0.3, np.pi),
    ],
)
def test_the_subspace_of_four_rooms(rounds, train, estimator, low, high):
    command = ("gridworld/subspaces.py", "--estimator", estimator)
    results = rounds(lambda seed: train(*command, "--seed", seed), range(5))
    assert low < statistics.median(result["grassmann_distance"] for result in results) < high
    assert all(result["seconds"] < 60 for result in results)


@pytest.mark.learning
def test_dqn_finds_the_values_of_four_rooms(rounds, train):
    def run(seed):
        result = train("gridworld/dqn_vs_exact.py", "--seed", seed)
        with np.load(Path(result["directory"]) / "values.npz") as q:
            return {**result, "error": np.abs(q["learned"].max(1) - q["exact"].max(1)).max()}

    assert all(result["error"] < 0.05 for result in rounds(run, range(5)))
