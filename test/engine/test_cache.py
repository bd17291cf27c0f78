"""Compiling once for each machine. Each test has a package of its own, with one tiny kernel."""

import os
import shutil
import subprocess
import sys

import pytest
from toys import ROOT

MESSAGE = "Compiling mylib's kernels"
SCRIPT = """
import sys
import numpy as np
from small.core.jit import jitted
from small.kernels.tiny import first
assert "numba" not in sys.modules
kernel = jitted(first, "f8[]")
print(kernel(np.ones(1)), "loaded" if kernel.stats.cache_hits else "compiled")
"""


@pytest.fixture
def start(tmp_path):
    for folder in ("core", "kernels"):
        (tmp_path / "small" / folder).mkdir(parents=True)
    shutil.copy(ROOT / "mylib/core/jit.py", tmp_path / "small/core")
    (tmp_path / "small/kernels/factor.py").write_text("FACTOR = 2\n")
    (tmp_path / "small/kernels/tiny.py").write_text(
        "from small.kernels.factor import FACTOR\ndef first(x): return FACTOR * x[0]\n"
    )

    def start(cache="cache"):
        env = os.environ | {"MYLIB_CACHE_DIR": str(tmp_path / cache)}
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        return subprocess.Popen([sys.executable, "-Bc", SCRIPT], cwd=tmp_path, env=env, **pipes)

    return start


def result(process):
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    return out.strip(), err.count(MESSAGE)


def files_in(folder):
    return {file for file in folder.rglob("*") if file.is_file()}


def test_one_of_several_processes_compiles_and_an_upgrade_compiles_anew(start, tmp_path):
    installed = files_in(tmp_path / "small")
    results = sorted(map(result, [start(), start()]))
    assert results == [("2.0 compiled", 1), ("2.0 loaded", 0)]
    (tmp_path / "small/kernels/factor.py").write_text("FACTOR = 3\n")  # not the kernel's own file
    assert result(start()) == ("3.0 compiled", 1)
    assert files_in(tmp_path / "small") == installed


def test_a_cache_that_cannot_be_written_only_costs_time(start, tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop the root user
    before = files_in(tmp_path)
    out, err = start("file/cache").communicate(timeout=120)
    assert out == "2.0 compiled\n" and "MYLIB_CACHE_DIR is unusable" in err
    assert files_in(tmp_path) == before


WITHOUT_NUMBA = """
import sys
import zoo
assert "numba" not in sys.modules
sys.modules["numba"] = None
for name in ("dqn-prioritized", "sac", "ppo"):
    zoo.trainer_for(name, policy := zoo.SPECIMENS[name]()).run()
    print(policy.describe_engine())
"""


def test_numba_is_imported_on_first_use_and_everything_runs_without_it():
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "test")])}
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_NUMBA], env=env, capture_output=True, text=True, check=False
    )
    assert done.stdout.count("as Numba is not installed") == 3, done.stderr
    assert MESSAGE not in done.stderr
