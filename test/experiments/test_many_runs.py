import csv
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from mylib.cli import main
from mylib.core import UsageError
from mylib.experiments.choosing import choose
from mylib.experiments.ranges import Interval, parse_ranges, range_texts
from mylib.experiments.study import Study
from mylib.experiments.sweeps import parse_seeds, plan

TINY = (
    "--task works:Battery-v0 --step-per-epoch 96 --step-per-collect 96 --training-num 2 "
    "--test-num 1 --hidden-sizes 8 --engine plain --repeat-per-collect 2"
)


def command(line):
    main(shlex.split(line))


def results(folder):
    return {file: file.stat().st_mtime_ns for file in Path(folder).rglob("result.json")}


def test_seeds_and_grids_are_read_as_people_type_them():
    assert parse_seeds(["0-2,7", "1", "9, 10"]) == [0, 1, 2, 7, 9, 10]
    grid = ["hidden-sizes=8x8,16", "norm_obs=True,false", 'env_kwargs={"a": 1, "b": 2}']
    groups = plan("ppo,sac", ["--task", "Pendulum-v1", "--lr", "3e-4"], grid, Path("log"), 1)
    assert len({group.folder for group in groups}) == 8
    assert {group.settings.hidden_sizes for group in groups} == {(8, 8), (16,)}
    assert {group.settings.norm_obs for group in groups} == {True, False}
    assert groups[-1].settings.algo == "sac" and groups[0].settings.env_options() == dict(a=1, b=2)
    (given,), (varied,) = (
        plan("ppo", ["--lr=3e-4"], [], Path(), 1),
        plan("ppo", [], ["lr=0.0003"], Path(), 1),
    )
    assert given.folder == varied.folder == Path("CartPole-v1/ppo/lr=0.0003")


def test_a_sweep_outlasts_a_failure_and_then_does_only_what_is_missing(capsys):
    Path("fragile.py").write_text(
        "import pathlib, gymnasium\n"
        "class Fuse(gymnasium.Wrapper):\n"
        "    def step(self, action):\n"
        "        assert pathlib.Path('mended').exists(), 'the fuse blew'\n"
        "        return super().step(action)\n"
    )
    sweep = f"sweep ppo {TINY} --seeds 3 --grid wrappers=fragile:Fuse,ClipAction --no-check --epoch"
    with pytest.raises(SystemExit, match="1 of the runs failed"):
        command(f"{sweep} 1")
    assert "output.log: AssertionError: the fuse blew" in capsys.readouterr().out
    first = results("log")
    Path("mended").touch()
    command(f"{sweep} 1")
    assert "2 runs, of which 1 are done" in capsys.readouterr().out
    assert sum(first[file] == time for file, time in results("log").items()) == 1
    for file in results("log"):
        assert json.loads(file.read_text())["ended_by"] == "epochs"
        assert json.loads(file.with_name("config.json").read_text())["settings"]["seed"] == 3
    groups = plan("ppo", shlex.split(f"{TINY} --epoch 2"), ["wrappers=ClipAction"], Path("log"), 1)
    assert groups[0].job(3).result() and not groups[0].is_done(3)


@pytest.mark.thorough
def test_the_runs_of_a_killed_sweep_stop_and_then_resume():
    line = f"sweep ppo {TINY} --seeds 0-1 --epoch"
    sweep = subprocess.Popen([sys.executable, "-m", "mylib.cli", *shlex.split(f"{line} 100000")])
    while sweep.poll() is None and not any(Path("log").rglob("policy.pth")):
        time.sleep(0.1)
    time.sleep(1)
    children = psutil.Process(sweep.pid).children(recursive=True)
    sweep.kill()
    while any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in children):
        time.sleep(0.1)
    reached = max(json.loads(file.read_text())["epoch"] for file in results("log"))
    command(f"{line} {reached + 1}")
    assert [json.loads(file.read_text())["epoch"] for file in results("log")] == [reached + 1] * 2


@pytest.mark.thorough
def test_a_sweep_runs_on_ray(monkeypatch):
    import ray

    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    try:
        command(f"sweep ppo {TINY} --seeds 0-1 --epoch 1 --ray-address local")
    finally:
        ray.shutdown()
    assert [json.loads(file.read_text())["env_step"] for file in results("log")] == [96, 96]


def test_ranges_come_from_the_script_less_what_is_fixed_or_has_no_effect():
    base = choose("a2c", ["--gamma", "0.9", "--lr", "1"])
    texts = range_texts(settings := base.settings(), ["lr=log:1e-4:1e-2", "batch-size=8:64"])
    assert "gae_lambda" in texts and not {"gamma", "eps_clip"} & texts.keys()
    ranges = parse_ranges(base, settings, texts)
    assert ranges["lr"] == (1e-4, 1e-2, True, False) and ranges["batch_size"] == (
        8,
        64,
        False,
        True,
    )


def test_a_study_asks_again_for_what_was_cut_off_and_prunes_the_worse():
    def opened(flags="same"):
        return Study(Path(), {"flags": flags}, {"lr": Interval(1e-4, 1, True, False)}, epochs=9)

    first, _, _ = (study := opened()).ask()
    assert not study.is_hopeless(first, 1, 5.0)
    study.tell(first, 7.0, is_pruned=False)
    _, *cut_off = study.ask()
    again, *asked = (study := opened()).ask()
    assert asked == cut_off and asked[0] == 1 and study.is_hopeless(again, 1, 4.0)
    study.tell(again, None, is_pruned=True)
    better, number, point = study.ask()
    assert number == 2 and point != asked[1] and not study.is_hopeless(better, 1, 6.0)
    assert [(row["state"], row["number"]) for row in study.rows()] == [
        ("complete", 0),
        ("pruned", 1),
    ]
    with pytest.raises(UsageError, match="has other flags"):
        opened("changed")


def test_a_search_names_the_winner_on_fresh_seeds_and_resumes(capsys):
    fixed = "--gamma 0.9 --gae-lambda 0.9 --ent-coef 0 --eps-clip 0.2"
    search = "--search wrappers=works:Bonus(1e6),works:Bonus(2e6) --finalists 1 --final-seeds 1"
    line = f"tune ppo {TINY} {fixed} {search} --epoch 1 --trials"
    command(f"{line} 2")
    with Path("search/trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    (winner,) = (row for row in rows if row["fresh_score"])
    assert list(winner) == ["trial", "state", "score", "fresh_score", "lr", "wrappers", "note"]
    assert len(rows) == 2 and float(winner["fresh_score"]) > 4e7
    best = choose(None, ["--config", "search/best/config.json"]).settings()
    assert (best.lr, best.wrappers, best.seed) == (float(winner["lr"]), (winner["wrappers"],), 0)
    before = results("search")
    command(f"{line} 2")
    assert results("search") == before and "the starting settings: " in capsys.readouterr().out
