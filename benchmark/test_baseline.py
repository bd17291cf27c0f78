"""No job is slower than in an earlier version: BASELINE=COMMIT pytest benchmark/test_baseline.py"""

import io
import os
import re
import statistics
import subprocess
import tarfile
from dataclasses import replace

import peers
import pytest
from contenders import work
from race import ROOT, Contender, race

OURS, SCRIPT = Contender("mylib", "ours"), Contender("Tianshou's script", "script")
OVERLAPPED = Contender("overlapped", "ours", arguments=(1,))
JOBS = [
    *((one, "reference") for one in (OURS, OVERLAPPED, SCRIPT)),
    *((one, job) for job in ("cartpole", "ppo", "collect") for one in (OURS, SCRIPT)),
    *((OURS, f"sac {width} {batch}") for width, batch in (work.SAC, work.WIDE_SAC)),
    *((one, "draw 100000") for one in (OURS, SCRIPT)),
    (OURS, "draw 1000000"),
    *((SCRIPT, f"prioritize 1000000 {reads}") for reads in (1, 0)),
    *((one, "cql") for one in (OURS, OVERLAPPED, SCRIPT)),
]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    if not (commit := os.environ.get("BASELINE")):
        pytest.skip("set BASELINE to the commit to compare with")
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("baseline"), filter="data")
    return folder


@pytest.mark.parametrize(("contender", "job"), JOBS, ids=[f"{j}, {c.name}" for c, j in JOBS])
def test_a_job_is_within_a_twentieth_of_the_baseline(contender, job, baseline, capsys):
    if (contender, job) == (SCRIPT, "reference") and not peers.PYTHON.exists():
        pytest.skip("needs the OpenCV that `make bench` installs")
    source = (baseline / f"benchmark/contenders/{contender.module}.py").read_text("utf-8")
    if not re.search(rf"^(def )?{job.split()[0]}\b", source, re.MULTILINE):
        pytest.skip("the baseline does not have this job")
    pair = [contender, replace(contender, checkout=baseline)]
    now, before = race(pair, *job.split(), rounds=int(os.environ.get("ROUNDS", 5)))
    ratio = statistics.median(new / old for new, old in zip(now.rates, before.rates))
    with capsys.disabled():
        print(f"\n{job}, {contender.name}: {now.median:,.1f} / {before.median:,.1f}, {ratio:.2f}")
    assert ratio >= 0.95
