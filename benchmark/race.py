"""Timing contenders in turns, each in a process of its own."""

import json
import os
import statistics
import subprocess
from collections.abc import Container
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import peers
import torch

ROUNDS = int(os.environ.get("ROUNDS", 3))
ROOT, SERVE = Path(__file__).parent.parent, "benchmark/contenders/serve.py"
THREAD_VARIABLES = ("FIXED_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")  # the last is JAX's


@dataclass(frozen=True)
class Contender:
    name: str
    module: str  # in contenders/
    peer: str | None = None
    arguments: tuple[int, ...] = ()
    checkout: Path | None = None  # another version of mylib, with its own contenders
    on_torch: bool = True

    @property
    def fixed_threads(self) -> list[int | None]:
        """Each needs a process. One on torch changes its threads as it runs, and so fixes none."""
        return [None] if self.on_torch else sorted({1, torch.get_num_threads()})

    def start(self, job: str, *arguments: int, threads: int | None = None) -> subprocess.Popen:
        root = self.checkout or ROOT
        variables = (
            peers.environment(self.peer) if self.peer else os.environ | {"PYTHONPATH": str(root)}
        )
        if threads:
            variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
        command = [
            peers.python(self.peer),
            root / SERVE,
            self.module,
            job,
            *arguments,
            *self.arguments,
        ]
        return subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**variables, "PACKAGE": "tianshou" if self.peer else "mylib"},
        )


@dataclass(frozen=True)
class Standing:
    """A contender's rounds at its best number of threads."""

    contender: Contender
    fused: bool  # a peer whose Adam was made fused
    threads: int
    rates: list[float]
    peak_mb: float

    @property
    def name(self) -> str:
        return self.contender.name + ", fused Adam" * self.fused

    @property
    def median(self) -> float:
        return statistics.median(self.rates)


def race(contenders, job, *arguments, fit_together=True, rounds=ROUNDS) -> list[Standing]:
    """Unless they `fit_together` in memory, each is set up anew for each of its rounds."""
    figures = {contender: [] for contender in contenders}
    turns = [(one, threads) for one in contenders for threads in one.fixed_threads]
    processes = {}
    with ExitStack() as running:
        for _ in range(rounds):
            for turn in turns:
                contender, threads = turn
                if turn not in processes:
                    process = contender.start(job, *arguments, threads=threads)
                    processes[turn] = running.enter_context(process)
                print(file=processes[turn].stdin, flush=True)
                answer = processes[turn].stdout.readline()
                assert answer, f"{contender.name} failed; its error is above"
                figures[contender] += json.loads(answer)
                if not fit_together:
                    processes.pop(turn).communicate()
    return [standing for pair in figures.items() for standing in _standings(*pair)]


def fastest(standings: list[Standing], among: Container[Contender]) -> Standing | None:
    """The best of some contenders, with whichever Adam and number of threads suits it."""
    chosen = [one for one in standings if one.contender in among]
    return max(chosen, key=lambda one: one.median, default=None)


def best_peer(standings: list[Standing]) -> Standing | None:
    return fastest(standings, [one.contender for one in standings if one.contender.peer])


def _standings(contender: Contender, figures: list[dict]) -> list[Standing]:
    rates: dict[bool, dict[int, list[float]]] = {}
    for one in figures:
        rates.setdefault(one["fused"], {}).setdefault(one["threads"], []).append(one["rate"])
    peak = max(one["peak_mb"] for one in figures)
    return [
        Standing(contender, fused, *max(runs.items(), key=lambda r: statistics.median(r[1])), peak)
        for fused, runs in rates.items()
    ]
