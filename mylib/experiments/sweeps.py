"""A run for each seed and each combination of settings."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean

from tqdm import tqdm

from mylib.core.errors import UsageError
from mylib.experiments.choosing import choose
from mylib.experiments.command import Command, flags_for, flags_for_text, named_values, split_values
from mylib.experiments.jobs import Job, readable, refuse_single_run_flags, thread_flags
from mylib.experiments.pools import open_pool, run_all
from mylib.experiments.training import check_task
from mylib.run.directory import task_folder
from mylib.run.settings.base import RunSettings
from mylib.run.settings.config_file import CONFIG_NAME, learning_changes, saved_settings
from mylib.run.settings.roles import Role, flag, role_of

MOST_RUNS = 10_000

_LONGEST_NAME = 80
_ENDS_A_RUN = ("epoch", "max_minutes", "early_stop", "stop_reward", "stop_count")


@dataclass(frozen=True)
class Group:
    """The runs that differ only in their seed."""

    command: Command
    settings: RunSettings
    folder: Path

    def job(self, seed: int, threads: int = 1) -> Job:
        flags = [*flags_for("seed", seed), *thread_flags(self.settings, threads)]
        return Job(self.command.plus(*flags), self.folder / f"seed-{seed}")

    def is_done(self, seed: int) -> bool:
        """Not if it ended under another limit, as it may now have further to go."""
        if not (file := (job := self.job(seed)).folder / CONFIG_NAME).exists():
            return False
        saved, wanted = saved_settings(file), replace(self.settings, seed=seed)
        for name, (old, new) in learning_changes(saved, wanted).items():
            raise UsageError(
                f"The run in {job.folder} has {flag(name)} {old}, and not {new}. "
                "Give this sweep a --tag, or another --logdir."
            )
        limits = {name: value for name, value in asdict(wanted).items() if name in _ENDS_A_RUN}
        return (
            job.result() is not None and limits.items() <= {k: saved.get(k) for k in limits}.items()
        )


def parse_seeds(words: Sequence[str]) -> list[int]:
    """From words such as `0-4` and `7,9`."""
    spans = []
    for part in ",".join(words).replace(",", " ").split():
        found = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not span or span[-1] >= 2**32:
            raise UsageError(f"Write --seeds as 0-4 or 0,1,2, and not {part!r}.")
        spans.append(span)
    if not 0 < sum(map(len, spans)) <= MOST_RUNS:
        raise UsageError(f"A sweep takes from 1 to {MOST_RUNS:,} seeds.")
    return list(dict.fromkeys(seed for span in spans for seed in span))


def plan(
    algorithm: str | None, flags: Sequence[str], grid: Sequence[str], logdir: Path, seeds: int
) -> list[Group]:
    """Every group, each of whose settings has been read. `algorithm` may be several, as ppo,sac."""
    groups = {}
    for name in split_values(algorithm or "") or [""]:
        for group in _groups(name, flags, grid, logdir, seeds):
            groups[group.folder] = group
    return list(groups.values())


def sweep(
    groups: list[Group], seeds: list[int], slots: int | None, address: str | None, check: bool
) -> int:
    """Make the runs that are missing, and return how many failed."""
    missing = [(group, seed) for seed in seeds for group in groups if not group.is_done(seed)]
    total, failures = len(groups) * len(seeds), {}
    print(f"{total} runs, of which {total - len(missing)} are done.", flush=True)
    if missing:
        for settings in _distinct_envs(groups) if check else ():
            check_task(settings)
        threads = max(group.settings.threads or 0 for group in groups) or None
        with (
            closing(open_pool(address, slots, threads, len(missing))) as pool,
            tqdm(total=total, initial=total - len(missing), unit="run") as bar,
        ):
            jobs = [group.job(seed, pool.threads) for group, seed in missing]
            failures = run_all(pool, jobs, bar)
    for group in groups:
        results = filter(None, (group.job(seed).result() for seed in seeds))
        scores = [one["final_reward"] for one in results if one.get("final_reward") is not None]
        mean = (
            f"final reward {readable(fmean(scores))} (seeds: {len(scores)})"
            if scores
            else "no score"
        )
        print(f"  {group.folder}: {mean}")
    return len(failures)


def _groups(
    algorithm: str | None, flags: Sequence[str], grid: Sequence[str], logdir: Path, seeds: int
) -> Iterator[Group]:
    # The task decides which script it is, and so which other settings there are.
    tasks = [text for text in grid if text.startswith("task=")]
    others = [text for text in grid if text not in tasks]
    for task in split_values(",".join(text.removeprefix("task=") for text in tasks)) or [""]:
        base = choose(algorithm, [*flags, *(flags_for("task", task) if task else ())])
        usual = base.settings()
        axes: dict[str, list[str]] = {}
        for name, values in (named_values(usual, text, "--grid") for text in others):
            axes[name] = split_values(",".join([*axes.get(name, ()), values]))
        refuse_single_run_flags(usual, list(axes))
        if seeds * math.prod(map(len, axes.values())) > MOST_RUNS:
            raise UsageError(f"That is more than {MOST_RUNS:,} runs. Try `mylib tune`.")
        for point in product(*axes.values()):
            own = (flags_for_text(usual, name, text) for name, text in zip(axes, point))
            command = base.plus(*(word for words in own for word in words))
            settings = command.settings() if axes else usual
            yield Group(command, settings, logdir / _folder(command, settings, list(axes)))


def _folder(command: Command, settings: RunSettings, varied: list[str]) -> Path:
    """Named by what was asked for, so that sweeps can share a folder, and the runs in common."""
    values, script = asdict(settings), Path(command.script)
    learning = [name for name in settings.given if role_of(type(settings), name) is Role.LEARNING]
    sources = settings.given & {"preset", "config"}
    names = sorted({*learning, *sources, *varied} - {"task", "algo"})
    name = ",".join(f"{one}={_text(values[one])}" for one in names) or "default"
    if (safe := re.sub(r"[^a-z0-9_.=,+-]+", "_", name)[:_LONGEST_NAME]) != name:
        safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    method = values.get("algo") or script.stem
    method = f"{script.stem}-{method}" if script.is_absolute() and "algo" in values else method
    return task_folder(settings.describe_task()) / method / safe


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _distinct_envs(groups: list[Group]) -> list[RunSettings]:
    names = ("task", "env_kwargs", "wrappers", "mask_key")
    keys = [tuple(map(asdict(group.settings).get, names)) for group in groups]
    return list(dict(zip(keys, (group.settings for group in groups))).values())
