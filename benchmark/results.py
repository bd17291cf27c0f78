"""Rerun the sweeps in docs/results.md, and write their figures there: python benchmark/results.py

A row whose command is `mylib sweep ...` gets its figures from the result.json of each seed. Runs
that have finished are not repeated, so delete log/results to measure again.
"""

import argparse
import csv
import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
PAGE, RUNS = ROOT / "docs/results.md", ROOT / "log/results"
ROW = re.compile(r"^(\|[^|]*\| `mylib (sweep [^`]*)` \|).*$", re.MULTILINE)
RECORDING = re.compile(r"^mylib (train .* --save-buffer-name (\S+))$", re.MULTILINE)


def folder_of(command):
    return RUNS / re.sub(r"\W+", "-", re.sub(r"sweep | --seeds \S+", "", command))


def run(command, *flags):
    words = [sys.executable, "-m", "mylib.cli", *shlex.split(command), *flags]
    subprocess.run(words, cwd=RUNS, check=True)


def number(value):
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 2 else 3
    return f"{round(value, digits) + 0.0:,g}".replace("-", "−")


def spread(values):
    """The median and, unless they all agree, the range."""
    low, middle, high = map(number, (min(values), statistics.median(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def rewritten(row):
    files = sorted(folder_of(row[2]).rglob("result.json"))
    results = [json.loads(file.read_text()) for file in files]
    first, _, last = re.search(r"--seeds (\S+)", row[2])[1].partition("-")
    finished = [one for one in results if one["ended_by"] in ("goal", "epochs")]
    if len(finished) != int(last or first) - int(first) + 1:
        print(f"Left as it was, with {len(finished)} finished runs: {row[2]}", file=sys.stderr)
        return row[0]
    steps = statistics.median(one["env_step"] for one in finished) / 1000
    seconds = statistics.median(one["seconds"] for one in finished)
    cells = [
        "" if "--load-buffer-name" in row[2] else number(steps),
        f"{seconds:,.0f}",
        spread([one["final_reward"] for one in finished]),
    ]
    return f"{row[1]} {' | '.join(cells)} |"


def curves(command, kind="test"):
    """For each seed, thousands of steps and the mean return of each test, or of 10,000 steps."""
    for file in sorted(folder_of(command).rglob("episodes.csv")):
        returns, width = defaultdict(list), 1 if kind == "test" else 10_000
        for game in csv.DictReader(file.read_text("utf-8").splitlines()):
            if game["kind"] == kind:
                returns[int(game["env_step"]) // width * width / 1000].append(float(game["return"]))
        yield list(returns), list(map(statistics.mean, returns.values()))


def title_of(row):
    return row[1].split("|")[1].strip()


def draw_maze(rows):
    """A panel for each row, with each seed's tests."""
    if not all(any(curves(row[2])) for row in rows):
        return
    figure = Figure((8, 4.2), layout="constrained")
    panels = figure.subplots(2, 4, sharex=True, sharey=True).flat
    for row, axes in zip(rows, panels):
        for curve in curves(row[2]):
            axes.plot(*curve, linewidth=1.2)
        axes.set_title(title_of(row), fontsize=10)
        axes.tick_params(labelbottom=True)
    for axes in figure.axes[len(rows) :]:
        axes.remove()
    figure.supxlabel("thousands of steps", fontsize=10)
    figure.supylabel("share of test episodes that reach the goal", fontsize=10)
    figure.savefig(PAGE.parent / "images/bonuses.png")


def draw_beside_controls(name, rows, kind):
    """A panel for each row, with its seeds and those of the same command without its bonus."""
    if not all(any(curves(row[2])) for row in rows):
        return
    figure = Figure((8, 2.8), layout="constrained")
    for row, axes in zip(rows, figure.subplots(1, len(rows))):
        control = re.sub(r" --bonus\S* \S+", "", row[2]).replace(" lwm ", " recurrent-dqn ")
        for command, colour, label in ((control, "0.6", "no bonus"), (row[2], "C0", "bonus")):
            for seed, curve in enumerate(curves(command, kind)):
                axes.plot(*curve, color=colour, linewidth=1.2, label=None if seed else label)
        axes.set_title(title_of(row), fontsize=10)
    figure.axes[0].legend(fontsize=9)
    figure.axes[0].set_ylabel("mean test return" if kind == "test" else "mean training return")
    figure.supxlabel("thousands of steps", fontsize=10)
    figure.savefig(PAGE.parent / "images" / name)


def draw_ratios():
    """The README's chart, from the training jobs in the first table of docs/performance.md."""
    lines = (PAGE.parent / "performance.md").read_text("utf-8").splitlines()
    rows = [line.split("|")[1:] for line in lines if line.startswith("| ")][1:7]
    figure = Figure((6, 2.6), dpi=150, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row[0].split(",")[0].strip() for row in rows], [float(r[4]) for r in rows])
    axes.bar_label(bars, [f" {r[4].strip()} × {r[3].split(',')[0].strip()}" for r in rows])
    axes.set(xlim=(0, 8.5), xlabel="speed, over the fastest other library's")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.parent / "images/ratios.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="run only commands with this")
    parser.add_argument("--no-run", action="store_true", help="only write the figures")
    options, text = parser.parse_args(), PAGE.read_text("utf-8")
    RUNS.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "test/plant.py", RUNS)

    def rows(pattern):
        return [row for row in ROW.finditer(text) if re.search(pattern, row[2])]

    for row in [] if options.no_run else rows(re.escape(options.only)):
        for recording, file in RECORDING.findall(text):
            if file in row[2] and not (RUNS / file).exists():
                run(recording)
        run(row[2], "--logdir", folder_of(row[2]))
    PAGE.write_text(ROW.sub(rewritten, text), "utf-8")
    draw_maze(rows("Maze-v0"))
    draw_beside_controls("multi-room.png", rows("MultiRoom.* --bonus"), "train")
    draw_beside_controls("world-models.png", rows("sweep lwm (?!.*--size 3)"), "test")
    draw_ratios()


if __name__ == "__main__":
    main()
