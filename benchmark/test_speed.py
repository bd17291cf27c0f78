"""mylib beside its peers, on equal work. Run `make bench` on an idle machine with 14 GB."""

import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import limit
import peers
import pytest
import report
from race import Contender, best_peer, race

OUTPUT = Path(__file__).parent.parent / "log/benchmark"

OURS = Contender("mylib", "ours")
OVERLAPPED = Contender("mylib, overlapped", "ours", arguments=(1,))
SCRIPT = Contender("mylib, Tianshou's script", "script")
TIANSHOU = Contender("Tianshou 0.5.1", "script", "tianshou-0.5.1")
TIANSHOU_2 = Contender("Tianshou 2.0.1", "with_tianshou2", "tianshou-2.0.1")
SB3 = Contender("Stable-Baselines3", "with_sb3", "sb3")
D3RLPY = Contender("d3rlpy", "with_d3rlpy", "d3rlpy")
ONLINE_PEERS = [TIANSHOU, TIANSHOU_2, SB3]
DRAWS = "Batches/s from {:,} rows"


@pytest.fixture(scope="module")
def results():
    yield (gathered := {})
    if gathered:
        OUTPUT.mkdir(parents=True, exist_ok=True)
        (OUTPUT / "speed.md").write_text(report.table(gathered) + "\n", "utf-8")
        report.draw(gathered, OUTPUT / "speed.png")


@pytest.fixture
def ratios(benchmark, results, capsys):
    """Races those that are installed. Gives each one's speed over the best peer's."""

    def run(title, contenders, *job, **options):
        absent = [one for one in contenders if one.peer and not peers.is_installed(one.peer)]
        for one in absent:
            warnings.warn(f"Skipped {one.name}; `make bench` installs it.", stacklevel=1)
        present = [one for one in contenders if one not in absent]
        standings = results[title] = benchmark.pedantic(race, (present, *job), options)
        benchmark.extra_info["rates"] = {one.name: one.rates for one in standings}
        with capsys.disabled():
            print("", report.table({title: standings}), sep="\n", flush=True)
        if (peer := best_peer(standings)) is None:
            pytest.skip("no peer is installed to compare with")
        return {one.contender: one.median / peer.median for one in standings if not one.fused}

    return run


def test_the_reference_job(ratios, results, capsys):
    contenders, title = [OURS, OVERLAPPED, SCRIPT, *ONLINE_PEERS], "Reference job, steps/s"
    if not peers.PYTHON.exists():  # which has the OpenCV that gymnasium's Atari wrapper needs
        contenders.remove(SCRIPT)
    ratio, most = ratios(title, contenders, "reference"), limit.measure()
    share = max(one.median for one in results[title]) / most["steps/s"]
    with capsys.disabled():
        print(f"{share:.0%} of the limit:", {key: round(value) for key, value in most.items()})
    assert max(ratio[OURS], ratio[OVERLAPPED]) >= 1.7 and ratio[SCRIPT] >= 1.4


def test_dqn_on_cartpole(ratios):
    ratio = ratios("DQN on CartPole, steps/s", [OURS, SCRIPT, *ONLINE_PEERS], "cartpole")
    assert ratio[OURS] >= 3


def test_ppo_on_cartpole(ratios):
    assert ratios("PPO on CartPole, steps/s", [OURS, SCRIPT, *ONLINE_PEERS], "ppo")[OURS] >= 2


def test_collecting(ratios):
    ratio = ratios("Collecting CartPole, steps/s", [OURS, SCRIPT, *ONLINE_PEERS], "collect")
    assert ratio[OURS] >= 2


@pytest.mark.parametrize("rows", [100_000, 1_000_000])
def test_drawing_stacks(ratios, rows):
    small = rows <= 100_000  # Stable-Baselines3 keeps 56 kB a row
    contenders = [OURS, SCRIPT, *ONLINE_PEERS] if small else [OURS, TIANSHOU, TIANSHOU_2]
    ratio = ratios(DRAWS.format(rows), contenders, "draw", rows, fit_together=small)
    assert ratio[OURS] >= 5


def test_drawing_is_flat_in_the_buffers_size(results):
    if not all(titles := [results.get(DRAWS.format(rows)) for rows in (100_000, 1_000_000)]):
        pytest.skip("needs both runs of test_drawing_stacks")
    small, large = (standings[0].median for standings in titles)
    assert large >= 0.8 * small


@pytest.mark.parametrize("reads", [1, 0], ids=["rows", "indices"])
def test_drawing_and_updating_priorities(ratios, reads):
    title = f"Prioritised {'batches' if reads else 'indices'}, draws/s"
    assert ratios(title, [SCRIPT, TIANSHOU], "prioritize", 1_000_000, reads)[SCRIPT] >= 1


def test_offline_cql(ratios):
    contenders = [OURS, OVERLAPPED, SCRIPT, TIANSHOU, TIANSHOU_2, D3RLPY]
    ratio = ratios("CQL, updates/s", contenders, "cql")
    assert max(ratio[OURS], ratio[OVERLAPPED]) >= 1.4


def test_importing(rounds):
    def timed(modules):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
        return {"seconds": round(time.perf_counter() - began, 2)}

    figures = rounds(timed, ["torch", "mylib.data, mylib.policy, mylib.trainer"] * 3)
    theirs, ours = (statistics.median(one["seconds"] for one in figures[k::2]) for k in (0, 1))
    assert ours <= theirs + 0.5
