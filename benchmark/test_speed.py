"""mylib beside its peers, on equal work. Run `make bench` on an idle machine with 14 GB.

To race one job quickly: ROUNDS=1 PEERS=sb3,sbx pytest benchmark/test_speed.py -k dqn
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import limit
import peers
import pytest
import report
from contenders import work
from race import Contender, Standing, fastest, race

OUTPUT = Path(__file__).parent.parent / "log/benchmark"

OURS = Contender("mylib", "ours")
OVERLAPPED = Contender("mylib, overlapped", "ours", arguments=(1,))
SCRIPT = Contender("mylib, Tianshou's script", "script")
TIANSHOU = Contender("Tianshou 0.5.1", "script", "tianshou-0.5.1")
TIANSHOU_2 = Contender("Tianshou 2.0.1", "with_tianshou2", "tianshou-2.0.1")
SB3 = Contender("Stable-Baselines3", "with_sb3", "sb3")
D3RLPY = Contender("d3rlpy", "with_d3rlpy", "d3rlpy")
SBX = Contender("SBX", "with_sbx", "sbx", on_torch=False)
RLTOOLS = Contender("RLtools", "with_rltools", "rltools", on_torch=False)
TIANSHOUS = [TIANSHOU, TIANSHOU_2]
ONLINE_PEERS = [*TIANSHOUS, SB3]
ALL_PEERS = [*ONLINE_PEERS, D3RLPY, SBX, RLTOOLS]
DRAWS = "Batches/s from {:,} rows"


@dataclass(frozen=True)
class Outcome:
    title: str
    standings: list[Standing]

    def ratio(self, contender: Contender, rivals: list[Contender] = ALL_PEERS) -> float:
        """Its speed over that of the best of those rivals that ran, at that rival's best."""
        if (rival := fastest(self.standings, rivals)) is None:
            pytest.skip(f"needs a peer to compare with: {', '.join(one.name for one in rivals)}")
        return fastest(self.standings, [contender]).median / rival.median


@pytest.fixture(scope="module")
def shares():
    return []


@pytest.fixture(scope="module")
def results(shares):
    yield (gathered := {})
    if gathered:
        OUTPUT.mkdir(parents=True, exist_ok=True)
        tables = [report.table(gathered), *([report.share_table(shares)] if shares else [])]
        (OUTPUT / "speed.md").write_text("\n\n".join(tables) + "\n", "utf-8")
        report.draw(gathered, OUTPUT / "speed.png")


@pytest.fixture
def show(capsys):
    def run(text):
        with capsys.disabled():
            print("", text, sep="\n", flush=True)

    return run


@pytest.fixture
def compete(benchmark, results, show):
    """Races those that are installed, and prints their table."""

    def run(title, contenders, *job, **options) -> Outcome:
        present = [one for one in contenders if takes_part(one)]
        standings = results[title] = benchmark.pedantic(race, (present, *job), options)
        benchmark.extra_info["rates"] = {one.name: one.rates for one in standings}
        show(report.table({title: standings}))
        return Outcome(title, standings)

    return run


@pytest.fixture
def report_shares(shares, show):
    """Prints what share of its limit each of some contenders reached."""

    def run(outcome: Outcome, limits: dict[Contender, limit.Limit]) -> None:
        rows = [(outcome.title, fastest(outcome.standings, [one]), limits[one]) for one in limits]
        shares.extend(rows)
        show(report.share_table(rows))

    return run


def takes_part(contender: Contender) -> bool:
    if contender.peer is None:
        return True
    chosen = os.environ.get("PEERS", ",".join(peers.PEERS)).split(",")
    if unknown := set(chosen) - {*peers.PEERS, ""}:
        pytest.fail(f"PEERS names {', '.join(unknown)}; choose from {', '.join(peers.PEERS)}")
    if contender.peer in chosen and not peers.is_installed(contender.peer):
        remedy = f"`python benchmark/peers.py {contender.peer}` installs it"
        warnings.warn(f"Skipped {contender.name}; {remedy}.", stacklevel=1)
        return False
    return contender.peer in chosen


def test_the_reference_job(compete, report_shares):
    contenders = [OURS, OVERLAPPED, SCRIPT, *ONLINE_PEERS]
    if not peers.PYTHON.exists():  # which has the OpenCV that gymnasium's Atari wrapper needs
        contenders.remove(SCRIPT)
    outcome = compete("Reference job, steps/s", contenders, "reference")
    report_shares(outcome, dict.fromkeys([OURS, OVERLAPPED], limit.reference()))
    assert max(outcome.ratio(OURS), outcome.ratio(OVERLAPPED)) >= 1.4


def test_sac_on_pendulum(compete, report_shares):
    contenders = [OURS, SCRIPT, *ONLINE_PEERS, SBX, RLTOOLS]
    outcome = compete("SAC on Pendulum, steps/s", contenders, "sac", *work.SAC)
    report_shares(outcome, {OURS: limit.sac(*work.SAC)})
    assert outcome.ratio(OURS, [RLTOOLS]) >= 1.2


def test_wide_sac(compete, report_shares):
    contenders = [OURS, SCRIPT, *ONLINE_PEERS, SBX, RLTOOLS]
    outcome = compete("SAC at 256 × 256, steps/s", contenders, "sac", *work.WIDE_SAC)
    report_shares(outcome, {OURS: limit.sac(*work.WIDE_SAC)})
    assert outcome.ratio(OURS) >= 1.5


def test_dqn_on_cartpole(compete, report_shares):
    outcome = compete("DQN on CartPole, steps/s", [OURS, SCRIPT, *ONLINE_PEERS, SBX], "cartpole")
    report_shares(outcome, {OURS: limit.dqn(native=True), SCRIPT: limit.dqn(native=False)})
    assert outcome.ratio(OURS) >= 3
    assert outcome.ratio(SCRIPT, TIANSHOUS) >= 4


def test_ppo_on_cartpole(compete, report_shares):
    outcome = compete("PPO on CartPole, steps/s", [OURS, SCRIPT, *ONLINE_PEERS, SBX], "ppo")
    report_shares(outcome, {OURS: limit.ppo(native=True), SCRIPT: limit.ppo(native=False)})
    assert outcome.ratio(OURS) >= 4
    assert outcome.ratio(SCRIPT, TIANSHOUS) >= 4


def test_collecting(compete, report_shares):
    outcome = compete("Collecting CartPole, steps/s", [OURS, SCRIPT, *ONLINE_PEERS], "collect")
    report_shares(outcome, {OURS: limit.collect(native=True), SCRIPT: limit.collect(native=False)})
    assert outcome.ratio(OURS) >= 1.5


@pytest.mark.parametrize("rows", [100_000, 1_000_000])
def test_drawing_stacks(compete, rows):
    small = rows <= 100_000  # Stable-Baselines3 keeps 56 kB a row
    contenders = [OURS, SCRIPT, *ONLINE_PEERS] if small else [OURS, *TIANSHOUS]
    outcome = compete(DRAWS.format(rows), contenders, "draw", rows, fit_together=small)
    assert outcome.ratio(OURS) >= 5


def test_drawing_is_flat_in_the_buffers_size(results):
    if not all(titles := [results.get(DRAWS.format(rows)) for rows in (100_000, 1_000_000)]):
        pytest.skip("needs both runs of test_drawing_stacks")
    small, large = (standings[0].median for standings in titles)
    assert large >= 0.8 * small


@pytest.mark.parametrize("reads", [1, 0], ids=["rows", "indices"])
def test_drawing_and_updating_priorities(compete, reads):
    title = f"Prioritised {'batches' if reads else 'indices'}, draws/s"
    outcome = compete(title, [SCRIPT, *TIANSHOUS], "prioritize", 1_000_000, reads)
    assert outcome.ratio(SCRIPT, TIANSHOUS) >= 3


def test_offline_cql(compete):
    outcome = compete("CQL, updates/s", [OURS, OVERLAPPED, SCRIPT, *TIANSHOUS, D3RLPY], "cql")
    assert max(outcome.ratio(OURS), outcome.ratio(OVERLAPPED)) >= 1.5


def test_importing(rounds):
    def timed(modules):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
        return {"seconds": round(time.perf_counter() - began, 2)}

    figures = rounds(timed, ["torch", "mylib.data, mylib.policy, mylib.trainer"] * 3)
    theirs, ours = (statistics.median(one["seconds"] for one in figures[k::2]) for k in (0, 1))
    assert ours <= theirs + 0.5
