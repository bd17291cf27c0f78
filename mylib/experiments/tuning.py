"""A search for settings: trials that may be pruned, then the best few again on fresh seeds."""

import math
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, writing
from mylib.core.tables import as_csv
from mylib.experiments.command import Command, flags_for
from mylib.experiments.jobs import LOG_NAME, Job, readable, refuse_single_run_flags, thread_flags
from mylib.experiments.pools import Pool, open_pool, run_all
from mylib.experiments.ranges import at_point, parse_ranges, range_texts
from mylib.experiments.sweeps import MOST_RUNS
from mylib.experiments.training import check_task
from mylib.run.outputs.episodes import EPISODES_NAME, read_tests
from mylib.run.settings.base import RunSettings
from mylib.run.settings.config_file import CONFIG_NAME, read_json, write_json

if TYPE_CHECKING:
    from mylib.experiments.study import Study

_FIRST_TRIAL_SEED, _FIRST_FRESH_SEED = 100_000, 10  # which leaves 0 to 9 for publishing
_POLL_SECONDS = 0.25
_MOST_FAILURES_AT_FIRST = 4
_START = "start"  # stands for a trial's number


@dataclass(frozen=True)
class Budget:
    trials: int
    finalists: int
    final_seeds: int

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            if not 0 < count <= MOST_RUNS:
                raise UsageError(f"--{name.replace('_', '-')} must be from 1 to {MOST_RUNS:,}.")


@dataclass
class _Running:
    trial: Any
    tests_seen: int = 1  # the first is of the untrained policy
    best_score: float = -math.inf
    is_pruned: bool = False


@dataclass
class _Runs:
    """Makes the jobs of one search."""

    command: Command
    settings: RunSettings
    folder: Path
    threads: int

    def job(self, point: dict[str, str], seed: int, name: str) -> Job:
        flags = [*flags_for("seed", seed), *thread_flags(self.settings, self.threads)]
        # An env's own goal would end every good trial at about the same score.
        flags += [] if "stop_reward" in self.settings.given else flags_for("early_stop", False)
        return Job(at_point(self.command, self.settings, point).plus(*flags), self.folder / name)


def tune(
    command: Command,
    searched: list[str],
    folder: Path,
    budget: Budget,
    slots: int | None,
    address: str | None,
    check: bool,
) -> None:
    if not find_spec("optuna"):
        raise UsageError("Tuning needs Optuna: pip install 'mylib[tune]'")
    from mylib.experiments.study import Study

    settings = command.settings()
    if not (settings.task and settings.epoch):
        raise UsageError("Tuning needs a --task to score trials on, and an --epoch above 0.")
    refuse_single_run_flags(settings, list(texts := range_texts(settings, searched)))
    ranges = parse_ranges(command, settings, texts)
    if check:
        check_task(settings)
    subject = {"script": command.script, "flags": _defining(settings), "ranges": texts}
    with _locked(folder), closing(open_pool(address, slots, settings.threads, MOST_RUNS)) as pool:
        study = Study(folder, subject, ranges, settings.epoch)
        print(f"Searching {' '.join(map('='.join, texts.items()))}")
        print(f"A trial has up to {settings.epoch} epochs; --epoch sets that.", flush=True)
        runs, fresh = _Runs(command, settings, folder, pool.threads), {}
        try:
            _search(study, runs, pool, budget.trials)
            fresh = _rerun(study, runs, pool, budget)
        finally:
            _write_trials(folder / "trials.csv", study.rows(), fresh)
        _name_winner(study, runs, fresh)


def _defining(settings: RunSettings) -> dict[str, str]:
    """The flags that were given, but for those that only say where and how fast to compute."""
    names = settings.given - {"device", "threads", "env_threads", "engine", "compile"}
    return {name: str(getattr(settings, name)) for name in sorted(names)}


def _locked(folder: Path) -> Any:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(f"Another process is searching in {folder}. Stop it first.") from None


def _search(study: "Study", runs: _Runs, pool: Pool, count: int) -> None:
    running: dict[Job, _Running] = {}
    ended = len(study.rows())
    with tqdm(total=max(count, ended), initial=ended, unit="trial") as bar:
        while ended < count or running:
            while ended + len(running) < count and pool.has_room():
                trial, number, point = study.ask()
                pool.start(job := runs.job(point, _FIRST_TRIAL_SEED + number, f"trials/{number}"))
                running[job] = _Running(trial)
            for job, failure in pool.ended(_POLL_SECONDS):
                one, ended = running.pop(job), ended + 1
                _follow(study, job, one, runs.settings.test_num)  # later ones are judged by it
                _conclude(study, job, one, failure, bar)
            for job, one in running.items():
                if not one.is_pruned and _follow(study, job, one, runs.settings.test_num):
                    one.is_pruned = True
                    pool.stop(job)


def _follow(study: "Study", job: Job, one: _Running, test_num: int) -> bool:
    """Report a trial's new tests, and say whether to give it up."""
    tests = [games for games in read_tests(job.folder / EPISODES_NAME) if len(games) >= test_num]
    for games in [] if one.is_pruned else tests[one.tests_seen :]:
        one.best_score = max(one.best_score, fmean(games))
        one.tests_seen += 1
        if study.is_hopeless(one.trial, one.tests_seen - 1, one.best_score):
            return True
    return False


def _conclude(study: "Study", job: Job, one: _Running, failure: str | None, bar: tqdm) -> None:
    score = (job.result() or {}).get("final_reward")
    note = "" if one.is_pruned else failure or ""
    study.tell(one.trial, score, one.is_pruned and score is None, note)
    if note:
        bar.write(f"Failed: {job.folder / LOG_NAME}: {note}")
    rows = study.rows()
    if len(rows) >= _MOST_FAILURES_AT_FIRST and note and all(r["state"] == "failed" for r in rows):
        raise UsageError(f"All {len(rows)} trials have failed, so the search has stopped: {note}")
    if scores := [row["score"] for row in rows if row["state"] == "complete"]:
        bar.set_postfix(best=readable(max(scores)), refresh=False)
    bar.update()


def _finalists(study: "Study", count: int) -> dict[int | str, dict[str, str]]:
    """The starting settings are among them, so that a search cannot end in worse ones."""
    complete = [row for row in study.rows() if row["state"] == "complete"]
    best = sorted(complete, key=lambda row: -row["score"])[:count]
    return {**{row["number"]: row["point"] for row in best}, _START: {}}


def _rerun(study: "Study", runs: _Runs, pool: Pool, budget: Budget) -> dict[Any, list[float]]:
    """Each finalist's scores on fresh seeds. One that fails on any has none."""
    finalists = _finalists(study, budget.finalists)
    if len(finalists) == 1:
        raise UsageError(f"No trial gave a score. {runs.folder / 'trials.csv'} says why.")
    seeds = range(_FIRST_FRESH_SEED, _FIRST_FRESH_SEED + budget.final_seeds)
    jobs = {
        name: [runs.job(point, seed, f"finalists/{name}/seed-{seed}") for seed in seeds]
        for name, point in finalists.items()
    }
    missing = [job for own in jobs.values() for job in own if job.result() is None]
    print(
        f"Trying the best {len(finalists) - 1} and the starting settings on fresh seeds.",
        flush=True,
    )
    with tqdm(total=len(missing), unit="run") as bar:
        run_all(pool, missing, bar)
    scores = {
        k: [(job.result() or {}).get("final_reward") for job in own] for k, own in jobs.items()
    }
    return {
        name: [one for one in own if one is not None]
        for name, own in scores.items()
        if None not in own
    }


def _write_trials(path: Path, rows: list[dict[str, Any]], fresh: dict[Any, list[float]]) -> None:
    table = [
        {
            "trial": row["number"],
            "state": row["state"],
            "score": row["score"],
            "fresh_score": fmean(fresh[row["number"]]) if row["number"] in fresh else None,
            **{name: _number_or_text(text) for name, text in row["point"].items()},
            "note": row["note"],
        }
        for row in rows
    ]
    with atomic_path(path) as partial:
        partial.write_bytes(as_csv(table))


def _number_or_text(text: str) -> float | str:
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return text


def _name_winner(study: "Study", runs: _Runs, fresh: dict[Any, list[float]]) -> None:
    if not fresh:
        raise UsageError("Every finalist failed on a fresh seed, so there is no winner.")
    points: dict[Any, dict[str, str]] = {row["number"]: row["point"] for row in study.rows()} | {
        _START: {}
    }
    ranked = sorted(fresh, key=lambda name: -fmean(fresh[name]))
    for name in ranked:
        label = "the starting settings" if name == _START else f"trial {name}"
        scores = "; ".join(map(readable, fresh[name]))
        print(f"  {label}: {readable(fmean(fresh[name]))} on fresh seeds ({scores})")
    config = read_json(
        runs.folder / f"finalists/{ranked[0]}/seed-{_FIRST_FRESH_SEED}/{CONFIG_NAME}"
    )
    own = {"seed", "run_dir", "threads", "env_threads"} & config["settings"].keys()
    config["settings"] |= {name: getattr(runs.settings, name) for name in own}
    (best := runs.folder / "best").mkdir(exist_ok=True)
    write_json(best / CONFIG_NAME, config)
    chosen = " ".join(map("=".join, points[ranked[0]].items())) or "the starting settings"
    print(f"The winner is {chosen}.\nTrain with it by --config {best / CONFIG_NAME}")
