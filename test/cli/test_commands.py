import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from toys import ROOT, row

from mylib.cli import main
from mylib.data import Origin, ReplayBuffer

FILES = ROOT / "test/files"


def mylib(*argv):
    main(list(map(str, argv)))


@pytest.fixture(autouse=True)
def in_a_folder_with_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    buffer = ReplayBuffer(10)
    buffer.origin = Origin("Maze-v0", action_space=spaces.Discrete(3))
    for t in range(8):
        frame = np.full((2, 20, 30), [[[255]], [[10 * t]]], np.uint8)
        buffer.add(row(frame, rew=t, terminated=t in (2, 6), act=2 * (t < 2)))
    buffer.save_hdf5("maze.hdf5")


def test_inspect_gives_the_figures():
    command = [sys.executable, "-m", "mylib.cli", "inspect", "maze.hdf5"]
    out = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert set(lines) >= {
        "task Maze-v0",
        "rows 8 of 10, from 1 env(s)",
        "episodes 2 whole, 1 partial",
        "returns mean 10.50, deviation 7.50, from 3 to 18",
        "action shares 0: 75.0%, 1: 0.0%, 2: 25.0%",
        "obs uint8 (2, 20, 30) 12.0 kB",
    }


def test_inspect_draws_and_films_the_newest_frames():
    mylib("inspect", "maze.hdf5", "--plot", "a.PNG", "--film", "a.gif", "--episode", 1)
    with Image.open("a.PNG") as chart, Image.open("a.gif") as film:
        assert chart.width > 500 and (film.n_frames, film.size) == (4, (240, 160))
        assert film.convert("L").getpixel((0, 0)) == 30


@pytest.mark.parametrize(
    "source", ["tianshou/0.4.8-vector.hdf5", "minari/arrow/rich-v0", "buffer-format-1.pkl", None]
)
def test_inspect_takes_every_kind_of_source(source, capsys):
    ReplayBuffer(3).save_hdf5("empty.h5")
    mylib("inspect", FILES / source if source else "empty.h5", "--plot", "a.png")
    assert "episodes" in capsys.readouterr().out


def test_a_files_text_stays_text(capsys):
    buffer = ReplayBuffer(1)
    buffer.origin = Origin("\x1b[2J\nrows")
    buffer.add(row(0, info={"$\\frac$\x1b": np.ones(9)}))
    buffer.save_hdf5("$\\odd$.h5" if sys.platform != "win32" else "odd.h5")
    mylib("inspect", "$\\odd$.h5" if sys.platform != "win32" else "odd.h5", "--plot", "a.png")
    out = capsys.readouterr().out
    assert "\\x1b[2J rows" in out and "\x1b" not in out


def test_convert_joins_files_of_different_kinds(capsys):
    sets = [FILES / "minari" / kind / "cartpole-v0" for kind in ("hdf5", "parquet")]
    mylib("convert", sets[0], "one.h5")
    mylib("convert", "one.h5", *sets, "three.h5", "--task", "CartPole-v1")
    assert capsys.readouterr().out.endswith("Wrote 60 rows to three.h5\n")
    mylib("convert", "three.h5", "one.h5", "one.h5", "--force")
    assert len(ReplayBuffer.load_hdf5("one.h5")) == 80


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["inspect", "none.h5"], "none.h5: there is no such file"),
        (["inspect", "maze.hdf5", "--film", "a.mp4"], "ends in .gif"),
        (["inspect", "maze.hdf5", "--episode", 1], "Add --film"),
        (["inspect", "maze.hdf5", "--plot", "maze.hdf5"], "ends in .png"),
        (["inspect", "maze.hdf5", "--film", "a.gif", "--episode", 3], "no episode 3"),
        (["inspect", FILES / "buffer-format-1.hdf5", "--film", "a.gif"], "not pictures"),
        (["convert", FILES / "buffer-format-1.hdf5", "maze.hdf5"], "add --force"),
        (["convert", "maze.hdf5", "a.pkl"], "end its name in .hdf5"),
        (["convert", "maze.hdf5", "a.h5", "--task", "CartPole-v1"], "recorded on 'Maze-v0'"),
        (
            ["convert", FILES / "tianshou/0.4.8-plain.hdf5", "a.h5", "--task", "CartPole-v1"],
            "action 2",
        ),
        (["convert", "maze.hdf5", FILES / "tianshou/0.4.8-plain.hdf5", "a.h5"], "obs has shape"),
    ],
)
def test_a_mistake_ends_in_one_line_and_writes_nothing(tmp_path, argv, message):
    with pytest.raises(SystemExit) as stop:
        mylib(*argv)
    assert message in stop.value.code and "\n" not in stop.value.code
    assert [path.name for path in tmp_path.iterdir()] == ["maze.hdf5"]
    assert len(ReplayBuffer.load_hdf5("maze.hdf5")) == 8
