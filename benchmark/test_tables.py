"""From a table to a verdict: whether intervals cover, policies improve, and large tables fit."""

import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import logs
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import mylib
from mylib.data import ReplayBuffer
from mylib.evaluation import Log, evaluate, importance_sampling

PEAK = """
import re, sys
import psutil, pyarrow.compute
from mylib.cli import main
from mylib.data import ReplayBuffer
before = psutil.Process().memory_info().rss
exec(sys.argv[1])
# getrusage would give the peak of the process that started this one, if that is higher.
print(int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) * 1024 - before)
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words):
    subprocess.run(
        [sys.executable, "-m", "mylib.cli", *map(str, words)], check=True, capture_output=True
    )


def seconds_and_bytes(code):
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", PEAK, code], check=True, capture_output=True)
    return time.perf_counter() - began, int(done.stdout.split()[-1])


@pytest.mark.learning
def test_intervals_cover_and_verdicts_hold_on_random_problems():
    covered = wrong = clear = found = 0
    for seed in range(100):
        buffer, policy, gamma, value, logged, is_ample = logs.random_problem(seed)
        result = evaluate(lambda obs, policy=policy: policy[obs], buffer, gamma)
        covered += result.value_interval[0] <= value <= result.value_interval[1]
        wrong += result.verdict == "better" and value <= logged
        clear += (is_clear := is_ample and value > 1.2 * logged)
        found += is_clear and result.verdict == "better"
    print(f"covered {covered}, wrongly better {wrong}, clear gains found {found} of {clear}")
    assert covered >= 85 and wrong <= 3 and found >= 0.8 * clear > 0


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("world", "episodes"), [(logs.Shop, 500), (logs.Pendulum, 200)])
def test_three_commands_beat_the_log_and_imitation(world, episodes, seed):
    flags, began = logs.write_log(world(seed), Path("log.csv"), episodes), time.perf_counter()
    command("convert", "log.csv", "log.hdf5", *flags)
    command("train", "iql", "--load-buffer-name", "log.hdf5", "--run-dir", "iql", "--seed", seed)
    command("evaluate", "iql", "--data", "log.hdf5", "--json", "verdict.json")
    seconds, found = time.perf_counter() - began, json.loads(Path("verdict.json").read_text())
    command("train", "bc", "--load-buffer-name", "log.hdf5", "--run-dir", "bc", "--seed", seed)
    rules = [world(seed).rule, *(mylib.load_agent(run).act for run in ("bc", "iql"))]
    log, imitation, policy = (logs.played(world(100), one, episodes // 2, 0.99) for one in rules)
    low, high = found["value_interval"]
    print(
        f"{world.__name__} {seed}: log {log:.0f}, imitation {imitation:.0f}, IQL {policy:.0f}, "
        f"estimate {found['value']:.0f} ({low:.0f} to {high:.0f}), "
        f"{found['verdict']}, {seconds:.0f} s"
    )
    assert policy > max(log, imitation) and found["verdict"] != "worse" and seconds < 300


@pytest.mark.learning
def test_the_open_bandit_dataset_works_as_it_comes():
    """ZOZO's sample (Saito et al. 2021, CC BY 4.0), from the wheel of its own library."""
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--quiet", "obp==0.4.1"]
    subprocess.run(pip, check=True)
    with zipfile.ZipFile(next(Path().glob("obp-*.whl"))) as wheel:
        for name in ("bts", "random"):
            Path(f"{name}.csv").write_bytes(wheel.read(f"obp/dataset/obd/{name}/all/all.csv"))
            columns = "--act item_id --reward click --propensity propensity_score --time timestamp"
            command(
                "convert",
                f"{name}.csv",
                f"{name}.hdf5",
                "--obs",
                "position,user*",
                *columns.split(),
            )
    bts, uniform = (ReplayBuffer.load_hdf5(f"{name}.hdf5") for name in ("bts", "random"))
    plain = importance_sampling(log := Log.of(bts), np.exp(-log.log_prob) / 80, gamma=1)
    assert (plain.value, plain.standard_error) == pytest.approx((0.00236, 0.00087), abs=5e-6)
    found = evaluate(lambda obs: np.full((len(obs), 80), 1 / 80), bts)
    print(f"{plain.value:.5f} ± {plain.standard_error:.5f}; measured {uniform.rew.mean()}; {found}")
    assert found.value_interval[0] < uniform.rew.mean() < found.value_interval[1]
    command("train", "--load-buffer-name", "bts.hdf5", "--run-dir", "run", "--epoch", 2)
    command("evaluate", "run", "--data", "random.hdf5", "--json", "verdict.json")
    assert json.loads(Path("verdict.json").read_text())["episodes"] == 10_000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory as Linux gives it")
def test_ten_times_the_rows_take_ten_times_as_long_and_no_more_memory():
    rng, costs = np.random.default_rng(0), []
    for count in (10**6, 10**7):
        order = rng.permutation(count)
        table = {name: rng.normal(size=count).round(3) for name in ("x", "y", "a", "r")}
        table |= dict(e=order // 50, t=order % 50, w=pa.array(["rain", "sun"]).take(order % 2))
        pyarrow.csv.write_csv(pa.table(table), "log.csv")
        line = (
            "convert log.csv log.hdf5 --obs x,y,w --act a --reward r --episode e --time t --force"
        )
        costs.append(seconds_and_bytes(f"main({line.split()})"))
    size = count * (8 + 4 + 4 + 8 + 3 + 8)  # the fields, and the index of final observations
    _, loading = seconds_and_bytes("ReplayBuffer.load_hdf5('log.hdf5')")
    _, saving = seconds_and_bytes("ReplayBuffer.load_hdf5('log.hdf5').save_hdf5('again.hdf5')")
    print(f"seconds and bytes: {costs}; loading {loading / size:.2f}, saving {saving / size:.2f}")
    assert costs[1][0] < 12 * costs[0][0] and costs[1][1] < 1.5 * costs[0][1]
    assert max(loading, saving) < 1.3 * size
