"""Timing contenders in turns, each in a process of its own."""

import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import peers

ROUNDS = 3
ROOT, SERVE = Path(__file__).parent.parent, "benchmark/contenders/serve.py"


@dataclass(frozen=True)
class Contender:
    name: str
    module: str  # in contenders/
    peer: str | None = None
    arguments: tuple[int, ...] = ()
    checkout: Path | None = None  # another version of mylib, with its own contenders

    def start(self, job: str, *arguments: int) -> subprocess.Popen:
        python = peers.PYTHON if peers.PYTHON.exists() else sys.executable
        root = self.checkout or ROOT
        variables = (
            peers.environment(self.peer) if self.peer else os.environ | {"PYTHONPATH": str(root)}
        )
        command = [python, root / SERVE, self.module, job, *arguments, *self.arguments]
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
    processes = {}
    with ExitStack() as running:
        for _ in range(rounds):
            for contender in contenders:
                if contender not in processes:
                    processes[contender] = running.enter_context(contender.start(job, *arguments))
                print(file=processes[contender].stdin, flush=True)
                answer = processes[contender].stdout.readline()
                assert answer, f"{contender.name} failed; its error is above"
                figures[contender] += json.loads(answer)
                if not fit_together:
                    processes.pop(contender).communicate()
    return [standing for pair in figures.items() for standing in _standings(*pair)]


def best_peer(standings: list[Standing]) -> Standing | None:
    """The fastest peer with its usual optimiser."""
    usual = [one for one in standings if one.contender.peer and not one.fused]
    return max(usual, key=lambda one: one.median, default=None)


def _standings(contender: Contender, figures: list[dict]) -> list[Standing]:
    rates: dict[bool, dict[int, list[float]]] = {}
    for one in figures:
        rates.setdefault(one["fused"], {}).setdefault(one["threads"], []).append(one["rate"])
    peak = max(one["peak_mb"] for one in figures)
    return [
        Standing(contender, fused, *max(runs.items(), key=lambda r: statistics.median(r[1])), peak)
        for fused, runs in rates.items()
    ]
