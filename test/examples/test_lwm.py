"""The examples of Latent World Models."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from toys import load_example, thorough

from mylib.run import parse_settings

SCRIPTS = {
    "labyrinth": load_example("labyrinth/labyrinth_lwm.py"),
    "atari": load_example("atari/atari_lwm.py"),
    "encoders": load_example("atari/atari_encoders.py"),
}
AGENT = (
    "--epoch 1 --step-per-epoch 8 --step-per-collect 4 --warmup-steps 24 --buffer-size 60 "
    "--burn-in 1 --unroll 2 --window-stride 2 --batch-size 2 --hidden-size 8 --training-num 2"
)
LWM = f"{AGENT} --pretrain-updates 2 --pretrain-batch-size 2 --pretrain-window 3 --world-size 8"
TINY = {
    "labyrinth": LWM,
    "dqn": AGENT,
    "random": "",
    "atari": f"{LWM} --encoder-updates 2 --encoder-batch-size 4 --encoder-interval 1",
    "encoders": "--steps 80 --updates 2 --batch-size 8 --max-test-steps 40 --training-num 2",
}
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


def main(name, *argv):
    script, argv = SCRIPTS[name], ["--device", "cpu", *map(str, argv)]
    script.main(
        parse_settings(script.Settings, script.RECIPES, {"reference": script.REFERENCE}, argv)
    )


def train(name, logdir, *argv):
    common = ("--test-num", 1, "--max-test-steps", 3, "--logdir", logdir)
    agent = argv[argv.index("--agent") + 1] if "--agent" in argv else name
    main(name, *common, *TINY[agent].split(), *argv)
    (result,) = logdir.rglob("result.json")
    return result.parent


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("labyrinth", "--size 4"),
        ("labyrinth", "--agent dqn --preset reference"),
        ("labyrinth", "--agent random"),
        thorough("atari", "--encoder inverse"),
        thorough("atari", "--preset reference --task MontezumaRevengeNoFrameskip-v4"),
    ],
)
def test_it_trains_and_is_then_watched_with_no_other_flag(tmp_path, capsys, name, flags):
    run, film = train(name, tmp_path, *flags.split()), tmp_path / "film.gif"
    updates = json.loads((run / "result.json").read_text())["gradient_step"]
    assert updates == (0 if "random" in flags else 2)
    assert ("loss/world" in capsys.readouterr().out) == ("--agent" not in flags)
    shown = ("--shown-episodes", 1) if name == "labyrinth" else ()
    main(name, "--watch", "--resume-path", run, "--record", film, "--record-steps", 3, *shown)
    printed = capsys.readouterr().out
    assert "Mean reward (over 1 episodes)" in printed and printed.count("@") == 3 * bool(shown)
    with Image.open(film) as picture:
        assert picture.width > 100


@pytest.mark.thorough
@pytest.mark.charts
def test_the_encoders_are_drawn_scored_and_can_start_an_agent(tmp_path):
    run = train("encoders", tmp_path / "a", "--task", "FreewayNoFrameskip-v4")
    scores = json.loads((run / "encoders.json").read_text())
    assert list(scores) == ["untrained", "wmse", "inverse", "cpc"]
    assert all(-1 <= one <= 1 for one in scores.values()) and (run / "encoders.png").exists()
    frozen = ("--encoder-updates", 0, "--encoder-interval", 0, "--encoder", "cpc")
    agent = train("atari", tmp_path / "b", *frozen, "--encoder-path", run / "encoder-cpc.pth")
    whole = torch.load(agent / "policy.pth", weights_only=True)
    alone = torch.load(run / "encoder-cpc.pth", weights_only=True)
    assert all(weight.equal(whole[f"_bonus.encoder.{key}"]) for key, weight in alone.items())


def test_the_training_envs_share_the_sizes():
    script = SCRIPTS["labyrinth"]
    mixed = script.Settings(size=5, least_size=3, training_num=5)
    assert script.training_sizes(mixed) == [5, 4, 3, 5, 4]
    assert script.training_sizes(script.Settings(size=4, training_num=2)) == [4, 4]


def test_the_correlation_with_time_by_hand():
    correlation = SCRIPTS["encoders"].time_correlation
    assert correlation([np.arange(9.0)[:, None]], 4) == pytest.approx(1)
    assert correlation([np.array([[0.0], [2], [1], [3]])], 2) == pytest.approx(-2 / 3)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("labyrinth", "--size 1", "size is from 2 to 100"),
        ("labyrinth", "--least-size 4", "must be at most --size"),
        ("labyrinth", "--size 5 --least-size 3", "each size needs an env"),
        ("labyrinth", "--unroll 40", "no window of 46 rows"),
        ("atari", "--encoder-path none.pth", "no weights file none.pth"),
        ("encoders", "--record a.gif", "trains no agent"),
    ],
)
def test_a_mistake_ends_in_a_line_or_two(tmp_path, name, flags, message):
    with pytest.raises(SystemExit) as stop:
        train(name, tmp_path, *flags.split())
    assert message in stop.value.code and stop.value.code.count("\n") <= 1
