"""The examples on grid worlds."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from toys import load_example

from mylib.run import parse_settings, run_script

SCRIPTS = {
    name: load_example(f"gridworld/{name}.py")
    for name in ("value_iteration", "play", "subspaces", "dqn_vs_exact")
}
STOCK = "MiniGrid-DoorKey-5x5-v0"


@pytest.fixture(autouse=True)
def in_a_folder_with_a_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("#####\n#S.G#\n#.%##\n#####\n")


def main(name, flags=""):
    script = SCRIPTS[name]
    if name == "dqn_vs_exact":
        script.main(parse_settings(script.Settings, argv=["--device", "cpu", *flags.split()]))
    else:
        run_script(script.Settings, script.main, flags.split())


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ("", "its sum is 41.567396"),
        ("--map mylib/FourRooms-v0 --stochasticity 0.1 --solver policy", "its sum is 36.843405"),
        ("--map a.txt --custom-rewards 3 1 10", "V* is 9 at the start"),
        ("--map four_state --start 2 2", "V* is 1 at the start"),
        (f"--map {STOCK} --values-image-file v.png", "V* is 0.348678 at the start"),
    ],
)
def test_value_iteration(tmp_path, capsys, flags, printed):
    main("value_iteration", flags)
    assert printed in capsys.readouterr().out and (tmp_path / "v.png").exists() == ("png" in flags)


@pytest.mark.parametrize(
    ("flags", "typed", "steps", "printed"),
    [
        ("--map a.txt", "x\nD\nd w\n", 2, "*>.g*|'x' is not a key|step 1: state 1|Return 1 in 2"),
        ("--map a.txt", "w", 1, "*^.g*|Return 0 in 1"),
        (f"--map {STOCK}", "wpwwdtddss", 10, "*K*.*|*.d>*|Return 1 in 10"),
        ("--random --max-frames 3", "", 3, "Return 0 in 3"),
    ],
)
def test_play(tmp_path, capsys, monkeypatch, flags, typed, steps, printed):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    main("play", f"{flags} --frames frames")
    out = capsys.readouterr().out
    assert all(part.replace(".", " ") in out for part in printed.split("|"))
    assert {file.name for file in tmp_path.glob("frames/*")} == {
        f"obs_{k + 1}.png" for k in range(steps)
    }
    with pytest.raises(SystemExit, match="already has frames"):
        main("play", f"{flags} --frames frames")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--map a.txt --tasks random-policies", marks=pytest.mark.charts),
        "--map sparse_random --tasks random-rewards --estimator naive++ --adam",
        pytest.param("--tasks synthetic --estimator explicit --lr 100", marks=pytest.mark.charts),
    ],
)
def test_subspaces_saves_plain_arrays_and_plots_even_after_an_overflow(tmp_path, flags):
    if overflows := "--lr" in flags:
        with pytest.raises(SystemExit, match="overflowed"):
            main("subspaces", f"{flags} --dimension 1")
    else:
        main("subspaces", f"{flags} --dimension 1 --steps 4 --interval 2")
    (result,) = tmp_path.rglob("result.json")
    with np.load(result.with_name("arrays.npz"), allow_pickle=False) as arrays:
        assert arrays["step"].tolist() == ([0] if overflows else [0, 2, 4])
        assert arrays["features"].shape == arrays["singular_vectors"].shape
        assert arrays["dot_product"][-1] == json.loads(result.read_text())["dot_product"]
    assert {file.name for file in result.parent.glob("*.png")} == {"curves.png", "features.png"}


@pytest.mark.charts
def test_dqn_finds_the_exact_values_of_a_slippery_world(tmp_path, capsys):
    flags = "--epoch 1 --step-per-epoch 4000 --lr 0.01 --target-update-freq 10 --test-num 1"
    main("dqn_vs_exact", f"--task a.txt --stochasticity 0.2 --hidden-sizes 32 {flags}")
    (values,) = tmp_path.rglob("values.npz")
    with np.load(values) as q, Image.open(values.with_suffix(".png")) as picture:
        assert np.abs(q["learned"] - q["exact"]).max() < 0.1 and picture.width > picture.height
    trained = capsys.readouterr().out.splitlines()[-1]
    main("dqn_vs_exact", f"--watch --resume-path {values.parent} --record a.gif")
    assert capsys.readouterr().out.splitlines()[-1] == trained and (tmp_path / "a.gif").exists()


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("value_iteration", "--map fourrooms", "or one of classic_fourrooms"),
        ("value_iteration", "--map MiniGrid-Emty-5x5-v0", "Did you mean MiniGrid-Empty-5x5-v0"),
        ("value_iteration", "--map CartPole-v1", "not a MiniGrid task"),
        ("value_iteration", f"--map {STOCK} --goal 1 1", "--goal is for maps"),
        ("value_iteration", "--values-image-file no/v.png", "Cannot write no/v.png"),
        ("value_iteration", "--custom-rewards 1 1", "a column, a row and a reward"),
        ("play", "--frames a.txt", "a.txt"),
        ("subspaces", "--map random --dimension 11", "from 1 to 10"),
        ("subspaces", "--interval 0", "above 0"),
        ("dqn_vs_exact", "--gamma 1", "under 1"),
    ],
)
def test_a_mistake_ends_in_a_line(name, flags, message):
    with pytest.raises(SystemExit) as stop:
        main(name, flags)
    assert message in stop.value.code and "\n" not in stop.value.code
