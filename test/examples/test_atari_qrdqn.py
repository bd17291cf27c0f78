import json

import pytest
import torch
from PIL import Image
from toys import load_example, thorough

from mylib.run import parse_settings

example = load_example("atari/atari_qrdqn.py")
TINY = (
    "--epoch 1 --step-per-epoch 64 --step-per-collect 16 --warmup-steps 32 --training-num 1 "
    "--test-num 1 --max-test-steps 3 --buffer-size 200 --batch-size 4 --device cpu"
)
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


def settings(*argv):
    presets = {"reference": example.REFERENCE}
    return parse_settings(example.Settings, example.RECIPES, presets, list(map(str, argv)))


def train(logdir, *argv):
    example.main(settings(*TINY.split(), "--logdir", logdir, *argv))
    (weights,) = logdir.rglob("policy.pth")
    return weights


@pytest.mark.parametrize(
    "argv",
    [
        [],
        thorough(["--preset", "reference", "--task", "ALE/Breakout-v5"]),
        thorough(["--scale-obs", 1, "--frames-stack", 2, "--num-quantiles", 8, "--no-overlap"]),
    ],
    ids=["recipe", "reference", "other frames"],
)
def test_it_trains_and_is_then_watched_with_no_other_flag(tmp_path, capsys, argv):
    weights = train(tmp_path, *argv)
    assert json.loads(weights.with_name("result.json").read_text())["gradient_step"] >= 4
    film = tmp_path / "film.gif"
    example.main(
        settings("--watch", "--resume-path", weights, "--record", film, "--record-steps", 20)
    )
    assert "Mean reward (over 1 episodes)" in capsys.readouterr().out
    with Image.open(film) as picture:
        assert picture.size == (160, 210) and picture.n_frames > 1


@pytest.mark.thorough
def test_a_seed_repeats_on_two_threads(tmp_path):
    runs = [train(tmp_path / name, "--seed", seed) for name, seed in zip("abc", (1, 1, 2))]
    first, again, other = (torch.load(run, weights_only=True) for run in runs)
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(first["model.head.0.weight"], other["model.head.0.weight"])


def test_the_reference_preset_has_the_published_settings():
    published = {
        **{
            "lr": 1e-4,
            "gamma": 0.99,
            "num_quantiles": 200,
            "target_update_freq": 500,
            "epoch": 100,
        },
        **{"batch_size": 32, "test_num": 10, "frames_stack": 4, "scale_obs": 0, "seed": 0},
        **{"eps_test": 0.005, "eps_train": 1, "eps_train_final": 0.05, "buffer_size": 100_000},
        **{"n_step": 3, "step_per_epoch": 100_000, "step_per_collect": 10, "update_per_step": 0.1},
        **{"training_num": 10, "wandb_project": "atari.benchmark", "network": "nature"},
    }
    assert vars(settings("--preset", "reference")).items() >= published.items()


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--task", "PongNoFramskip-v4"], "Did you mean PongNoFrameskip-v4?"),
        (["--task", "CartPole-v1"], "not an Atari game"),
        (["--buffer-size", 10**8], "100,000,000 rows needs 71"),
    ],
)
def test_a_mistake_ends_in_one_line(tmp_path, argv, message):
    with pytest.raises(SystemExit) as stop:
        train(tmp_path, *argv)
    assert message in stop.value.code and "\n" not in stop.value.code
