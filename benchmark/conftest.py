import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Runs an example. Gives its result.json, with its time, peak memory and directory."""

    def run(script, *flags):
        logdir = tmp_path_factory.mktemp("log")
        command = [sys.executable, ROOT / "examples" / script, "--logdir", logdir, *flags]
        process, peak, began = psutil.Popen(list(map(str, command))), 0, time.time()
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.5)
        assert process.returncode == 0
        (file,) = logdir.rglob("result.json")
        measured = {"seconds": round(time.time() - began, 1), "peak_gb": round(peak / 1e9, 2)}
        return {**measured, **json.loads(file.read_text()), "directory": str(file.parent)}

    return run


@pytest.fixture
def rounds(benchmark, capsys):
    """Calls a function on each of some cases, as the rounds of one benchmark, and prints them."""

    def run(function, cases):
        results, waiting = [], list(cases)

        def next_case():
            case = waiting.pop(0)
            results.append({"case": case, **function(case)})
            with capsys.disabled():
                print("", results[-1], sep="\n", flush=True)

        benchmark.pedantic(next_case, rounds=len(waiting))
        benchmark.extra_info["results"] = results
        assert not waiting
        return results

    return run


@pytest.fixture(scope="session")
def pong_file():
    """100,000 rows from an expert at ε 0.2. It is recorded, and the expert trained, only once."""
    subprocess.run(["make", "log/pong-expert.hdf5"], cwd=ROOT, check=True)
    return ROOT / "log/pong-expert.hdf5"
