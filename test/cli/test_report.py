import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from toys import ROOT

from mylib.cli import main
from mylib.cli.report.atari_scores import random_and_human
from mylib.cli.report.comparison import across_games, compare
from mylib.cli.report.differences import difference
from mylib.cli.report.intervals import estimate, interquartile_mean
from mylib.cli.report.legends import add_legend, style_of
from mylib.cli.report.records import find_runs, read_run

PONG = "PongNoFrameskip-v4"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_run(name, tests=(), train=(), ended_by="epochs", algorithm="dqn", **settings):
    """`tests` and `train` are pairs of a step and a return."""
    (folder := Path("log", name)).mkdir(parents=True)
    config = {"algorithm": algorithm, "settings": {"task": "Maze-v0", "seed": 0, **settings}}
    steps = max([step for step, _ in (*tests, *train)], default=0)
    result = {"ended_by": ended_by, "env_step": steps, "seconds": 60, "final_reward": 7}
    for file, content in (("config.json", config), ("result.json", result)):
        (folder / file).write_text(json.dumps({"format": 1, **content}))
    rows = [("test", *row) for row in tests] + [("train", *row) for row in train]
    lines = [f"{kind},{step},{step / 10},{value},5" for kind, step, value in rows]
    (folder / "episodes.csv").write_text("\n".join(["kind,env_step,seconds,return,length", *lines]))
    return folder


def compared(at_step=None):
    records = [read_run(folder) for folder in find_runs(["log"])]
    return compare(records, at_step), {run.directory.name: run for run in records}


def table(name):
    with Path("report", name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_statistics_by_hand():
    assert interquartile_mean(np.array([100.0, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert interquartile_mean(np.array([1.0, 2, 9])) == 4
    # The deviation is 3, and Student's t with two degrees of freedom has 2.5% beyond 4.3027.
    assert estimate([[1, 4, 7]]) == pytest.approx((4, -3.4524, 11.4524), abs=1e-4)
    # Of the 27 resamples of three, one is all lowest and one all highest, and 1 / 27 > 2.5%.
    assert estimate([[0, 3, 9]], interquartile_mean) == (4, 0, 9)
    assert estimate([[0, 0], [8, 8]]) == (4, 4, 4)  # a task's runs stay its own
    assert estimate([[5]])[0] == 5 and np.isnan(estimate([[5]])[1:]).all()


def test_groups_are_compared_at_the_last_test_that_all_made(capsys):
    for seed, score in enumerate([-20.7, 14.6, 49.9]):
        tests = [(0, -21), (1000 + seed, score - 1), (1000 + seed, score + 1), (2000, 21)]
        write_run(f"a{seed}", tests, task=PONG, seed=seed, lr=1, logdir=str(seed))
    write_run("b", [(0, -21), (1000, 14.6), (1500, 20)], ended_by="goal", task=PONG, lr=2)
    main(["report", "log", "log/a0"])
    first, second = table("groups.csv")
    assert [first[key] for key in ("group", "seeds", "measure")] == ["dqn lr=1", "3", "test"]
    keys = ("step", "mean", "mean_low", "mean_high", "human_normalized_iqm", "final_mean")
    assert [float(first[key]) for key in keys] == pytest.approx(
        [1000, 14.6, -73.09, 102.29, 1, 7], abs=0.01
    )
    assert (second["mean"], second["mean_low"], second["stopped_early"]) == ("14.6", "", "1")
    assert "dqn lr=2: 14.6 (seeds: 1, 1 stopped early)" in capsys.readouterr().out
    assert len(table("runs.csv")) == 4 and Path("report/curves-pongnoframeskip-v4.png").exists()


def test_without_a_late_common_test_the_last_training_episodes_count():
    write_run("long", [(10, 0), (300, 9)], [(10 * k, k) for k in range(1, 31)])
    write_run("short", [(10, 0), (155, 9)], [(150, 4)], seed=1)
    (comparison,), _ = compared()
    assert (comparison.kind, comparison.step) == ("train", 155)
    assert comparison.groups[0].scores == [10.5, 4]  # the mean of 6 to 15
    (comparison,), runs = compared(at_step=300)
    assert (comparison.kind, comparison.groups[0].scores) == ("test", [9])
    assert runs["short"].note == "it ended before step 300"
    write_run("offline", [(77, 1)], algorithm="cql")
    assert compared()[0][0].step is None


def test_a_seed_counts_once():
    write_run("a", [(10, 1)], ended_by="time")
    write_run("b", [(10, 1), (20, 2)], max_minutes=5)
    (comparison,), runs = compared()
    assert comparison.groups[0].scores == [2] and runs["a"].status == "left out"


def test_games_are_pooled_after_normalising():
    assert random_and_human("ALE/MsPacman-v5") == (307.3, 6951.6)
    assert random_and_human("CartPole-v0") is None
    for seed in range(2):
        write_run(f"p{seed}", [(10, 14.6)], task=PONG, seed=seed)
        write_run(f"b{seed}", [(10, 1.7 + seed * 57.6)], task="BreakoutNoFrameskip-v4", seed=seed)
    ((label, games, found),) = across_games(compared()[0])
    assert (label, len(games)) == ("dqn", 2)
    assert [*found["mean"], *found["iqm"]] == pytest.approx([1, 0.5, 1.5] * 2)


@pytest.mark.parametrize(
    ("file", "old", "new", "status", "note"),
    [
        ("result.json", None, None, "unfinished", "still running"),
        ("result.json", '"epochs"', '"error", "error": "a NaN"', "unfinished", "error a NaN"),
        ("result.json", "60", "NaN", "damaged", "no usable seconds"),
        ("config.json", None, None, "damaged", "config.json"),
        ("config.json", "}}", "", "damaged", "Cannot read config.json"),
        ("config.json", '"format": 1', '"format": 9', "damaged", "upgrade mylib"),
        ("episodes.csv", None, None, "damaged", "missing"),
        ("episodes.csv", ",", ";", "damaged", "commas"),
        ("episodes.csv", "2.0,3,5", "2.0,3", "damaged", "line 3"),
        ("episodes.csv", "2.0,3,5", "2.0,inf,5", "damaged", "not finite"),
        ("episodes.csv", "test,20", "test,2", "damaged", "out of order"),
        ("episodes.csv", "\n", "\r\n\r\n,,,,\r\n", "finished", ""),
        ("episodes.csv", "kind", "\ufeffkind", "finished", ""),
    ],
)
def test_a_spoiled_run_is_listed_and_the_rest_are_compared(file, old, new, status, note):
    write_run("good", [(10, 1), (20, 1)])
    path = write_run("other", [(10, 3), (20, 3)], seed=1) / file
    path.unlink() if old is None else path.write_bytes(path.read_text().replace(old, new).encode())
    (comparison,), runs = compared()
    assert runs["other"].status == status and note in runs["other"].note
    assert comparison.groups[0].scores == ([1, 3] if status == "finished" else [1])


def test_names_stay_text_and_the_page_loads_nothing():
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            assert dict(attributes).get("src", "data:").startswith("data:")

        def handle_data(self, data):
            texts.append(data)

    task, algorithm = "=1+1<script>$\\no{$</script>", '@x,"\n<b>'
    write_run("a&amp;b", [(10, -1)], task=task, algorithm=algorithm)
    shutil.copytree(ROOT / "test/files/run-format-1", "log/-old")
    main(["report", "log"])
    tags, texts = set(), []
    Page().feed(Path("report/report.html").read_text("utf-8"))
    assert "img" in tags and not tags & {"script", "b", "link"}
    assert {task, f"1. {algorithm}", str(Path("log/a&amp;b"))} <= set(texts)
    (row,) = table("groups.csv")
    assert (row["task"], row["group"], row["mean"]) == (f"'{task}", f"'{algorithm}", "-1.0")
    assert table("runs.csv")[0]["final_reward"] == "324.8"


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("nowhere", "no folder nowhere"),
        ("log/a/empty", "no runs in"),
        ("log --at-step 0", "above 0"),
        ("log --metric lenght", "Did you mean length"),
        ("log --baseline dqm", "Did you mean dqn"),
        ("log --figure a.doc", "ends in .pdf"),
        ("log --figure a.pdf --figure-size 900x600", "in inches"),
        ("log --figure-size 3x2", "Add --figure"),
        ("log --out log/a/config.json", "Cannot write"),
    ],
)
def test_mistakes(argv, message):
    (write_run("a", [(10, 1)]) / "empty").mkdir()
    with pytest.raises(SystemExit, match=message):
        main(["report", *argv.split()])


def test_only_what_shapes_the_learning_parts_groups():
    others = [{"device": "cuda:1"}, {"threads": 8, "compile": True}, {"stop_reward": 3, "epoch": 9}]
    for seed, settings in enumerate([*others, {"action_units": None, "action_bounds": []}]):
        write_run(f"a{seed}", [(100, seed)], seed=seed, **settings)
    for epoch in (5, 9):
        write_run(f"b{epoch}", [(100, 0)], lr_decay=True, epoch=epoch)
    file = write_run("own", [(100, 4)], seed=4, patience=3) / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "incidental": ["patience"]}))
    assert {group.label: len(group.runs) for group in compared()[0][0].groups} == {
        "dqn": 5,
        "dqn lr_decay=True epoch=5": 1,
        "dqn lr_decay=True epoch=9": 1,
    }


def test_a_difference_by_hand():
    # Each mean has a variance of 1 / 3, and t with four degrees of freedom has 2.5% beyond 2.7764.
    (gap, low, high), chance, sign = difference([4, 5, 6], [1, 2, 3])
    assert (gap, chance, sign) == (3, 1, 1) and (low, high) == pytest.approx(
        (0.733, 5.267), abs=1e-3
    )
    assert difference([1, 2, 3], [4, 5, 6]).sign == -1
    assert difference([4, 5, 6], [1, 2, 3], rivals=5).sign == 0
    assert difference([2, 3, 4], [1, 2, 3])[1:] == (pytest.approx(7 / 9), 0)
    assert difference([100, 101], [1, 2, 3]).sign == difference([0.1] * 7, [0.1] * 3).sign == 0
    assert [difference([1] * 3, [0] * 3, rivals).sign for rivals in (1, 2)] == [1, 0]


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_equal_groups_are_rarely_said_to_differ(seeds):
    rng = np.random.default_rng(0)
    kinds = {
        "normal": rng.normal,
        "skewed": rng.lognormal,
        "solved or not": lambda size: rng.integers(2, size=size) * 500 + rng.normal(size=size),
    }
    for kind, draw in kinds.items():
        claims = [difference(*pair).sign != 0 for pair in draw(size=(1000, 2, seeds))]
        assert np.mean(claims) <= 0.07, kind


def test_a_baseline_a_metric_a_tag_and_a_figure(capsys):
    for seed in range(3):
        for lr, tag, cost in ((3e-4, None, 50), (1e-3, None, 20), (3e-4, "new reward", 51)):
            folder = write_run(
                f"{cost}-{seed}", [(10, 0)], seed=seed, lr=lr, tag=tag, hidden=[8, 8]
            )
            lines = ["kind,env_step,seconds,return,length,info/cost", "test,0,0,0,5,90"]
            lines += [f"test,10,1,0,5,{cost + seed}", "test,10,1,0,5,"]
            (folder / "episodes.csv").write_text("\n".join(lines))
    write_run("earlier", [(10, 0)], lr=1)
    with pytest.raises(SystemExit, match="fits 2 groups"):
        main(["report", "log", "--metric", "cost", "--baseline", "hidden=8x8,tag=None"])
    flags = "--baseline lr=3e-4 --metric cost:min --figure f.pdf --figure-size 3.25x2"
    main(["report", "log", *flags.split()])
    said = capsys.readouterr().out
    assert "better than the baseline: its cost is lower" in said and "did not log cost" in said
    rows = {row["group"]: row for row in table("groups.csv")}
    assert [rows["dqn lr=0.001"][k] for k in ("difference", "probability_of_improvement")] == [
        "-30.0",
        "1.0",
    ]
    assert "cannot tell" in rows["new reward"]["verdict"] and not rows["dqn lr=0.0003"]["verdict"]
    points = [
        (row["step"], row["mean"]) for row in table("curves.csv") if row["group"] == "new reward"
    ]
    assert points == [("0.0", "90.0"), ("10.0", "52.0")]
    content = Path("f.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 144 ]" in content and b"/Image\n" not in content


def test_the_legend_of_thirty_groups_fits():
    labels = [f"ppo lr=0.000{k} gamma=0.99" for k in range(30)]
    add_legend(figure := Figure((5.5, 3), layout="constrained"), labels, 8, may_grow=False)
    across, down = figure.legends[0].get_window_extent().size / figure.dpi
    assert across <= 5.5 and down <= 1.5 and len({str(style_of(k)) for k in range(30)}) == 30
    with pytest.raises(ValueError, match="do not fit"):
        add_legend(Figure((2, 2), layout="constrained"), labels, 8, may_grow=False)
