"""The classic example, and through it what every example gets from `mylib.run`."""

import csv
import json
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import ROOT, Counter, Scripted, load_example

from mylib.run import Run, parse_settings
from mylib.trainer import test_episode as play_test

example = load_example("classic/classic_dqn.py")
TINY = "--epoch 2 --step-per-epoch 100 --warmup-steps 50 --test-num 2 --hidden-sizes 8 --device cpu"


def main(*argv):
    presets = {"reference": example.REFERENCE}
    options = dict(argv=list(map(str, argv)), algos=example.ALGOS)
    example.main(parse_settings(example.Settings, example.RECIPES, presets, **options))


def train(logdir, *argv):
    main(*TINY.split(), "--logdir", logdir, *argv)
    return only_run(logdir)


def only_run(logdir):
    (config,) = logdir.rglob("config.json")
    return config.parent


def result_of(run):
    return json.loads((run / "result.json").read_text())


def episodes_of(run, kind):
    with (run / "episodes.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["kind"] == kind]


@pytest.mark.parametrize("algo", ["dqn", "c51", "qrdqn", "iqn", "rainbow"])
def test_each_method_trains_with_every_option_and_is_watched(tmp_path, algo, capsys):
    options = "--prioritized --noisy-std 0.3 --tau 0.1 --target-update-freq 1 --no-double"
    options += "" if algo in ("c51", "rainbow") else " --huber"
    run = train(tmp_path, "--algo", algo, "--task", "Blackjack-v1", *options.split())
    assert run.parts[-3] == algo and result_of(run)["gradient_step"] == 20
    main("--watch", "--resume-path", run)
    assert f"Watching {algo} on Blackjack-v1" in capsys.readouterr().out


def test_the_last_hundred_games_are_logged_every_thousand_updates(tmp_path):
    flags = "--epoch 1 --step-per-epoch 2500 --update-per-step 0.4 --batch-size 2 --lr 0"
    run = train(tmp_path, *flags.split(), "--eps-train-final", 1)
    returns = [float(row["return"]) for row in episodes_of(run, "train")]
    (event,) = EventAccumulator(str(run)).Reload().Scalars("update/reward_100")
    assert len(returns) > 100 and (event.step, event.value) == pytest.approx(
        (1000, np.mean(returns[-100:]))
    )


@pytest.mark.charts
def test_what_a_run_leaves_behind(tmp_path, capsys):
    run = train(tmp_path, "--record", tmp_path / "film.GIF")
    lines = capsys.readouterr().out.splitlines()
    where = "dqn on CartPole-v1, seed 0, cpu"
    assert lines[0] == f"Training {where}; engine: compiled; results go to {run}"
    assert {path.name.split(".")[0] for path in run.glob("[!.]*")} == {
        *("config", "curve", "episodes", "events", "policy", "result"),
        *("agent", "checkpoint-000001", "checkpoint-000002"),
        *("best-score", "rows-000001", "rows-000002"),
    }
    result, finals = result_of(run), [float(row["return"]) for row in episodes_of(run, "final")]
    assert (result["env_step"], result["ended_by"], len(finals)) == (200, "epochs", 10)
    assert result["final_reward"] == pytest.approx(np.mean(finals)) and result["seconds"] > 0
    assert f"Mean reward (over 10 episodes): {result['final_reward']}" in lines
    tests = np.array([float(row["return"]) for row in episodes_of(run, "test")]).reshape(3, 2)
    assert result["best_reward"] == tests.mean(1).max()
    assert json.loads((run / "config.json").read_text())["versions"]["torch"] == torch.__version__
    with Image.open(tmp_path / "film.GIF") as film, Image.open(run / "curve.png") as curve:
        assert film.n_frames > 3 and film.size == (600, 400) and curve.width > 500


def test_a_config_repeats_the_run(tmp_path):
    first = train(tmp_path / "a", "--seed", 4)
    main("--config", first / "config.json", "--logdir", tmp_path / "b", "--device", "cpu")
    other_seed = train(tmp_path / "c")

    def returns(run):
        return [row["return"] for kind in ("train", "final") for row in episodes_of(run, kind)]

    assert returns(only_run(tmp_path / "b")) == returns(first) != returns(other_seed)


def test_the_final_reward_is_the_saved_policys(tmp_path, monkeypatch):
    def weights_at_evaluation(policy, *args):
        saved = torch.load(only_run(tmp_path) / "policy.pth", weights_only=True)
        torch.testing.assert_close(policy.state_dict(), saved, rtol=0, atol=0)
        evaluated.append("saved")
        return play_test(policy, *args)

    def train_with_falling_scores(run, trainer):
        trainer.reward_metric = lambda returns: 0 * returns - trainer.epoch
        run_train(run, trainer)
        assert trainer.best_epoch == 0 < trainer.gradient_step

    evaluated, run_train = [], Run.train
    monkeypatch.setattr("mylib.run.finishing.test_episode", weights_at_evaluation)
    monkeypatch.setattr(Run, "train", train_with_falling_scores)
    train(tmp_path)
    assert evaluated == ["saved"]


def test_a_run_directory_of_format_1_is_watched_with_no_other_flag(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main("--watch", "--resume-path", ROOT / "test/files/run-format-1/policy.pth")
    assert float(capsys.readouterr().out.split()[-1]) > 100
    assert not list(tmp_path.iterdir())


def test_watching_needs_weights():
    with pytest.raises(SystemExit, match="add --resume-path"):
        main("--watch")


def test_watching_in_a_window(capsys):
    weights = ROOT / "test/files/run-format-1"
    with pytest.warns(UserWarning, match="cut off"):
        main(
            "--watch",
            "--resume-path",
            weights,
            "--render",
            1e-4,
            "--test-num",
            1,
            "--max-test-steps",
            5,
        )
    assert "Mean reward (over 1 episodes): 5.0" in capsys.readouterr().out


def test_no_early_stop_spends_the_whole_budget(tmp_path):
    assert result_of(train(tmp_path / "a", "--stop-reward", 1))["env_step"] == 100
    main("--config", only_run(tmp_path / "a"), "--no-early-stop", "--logdir", tmp_path / "b")
    assert result_of(only_run(tmp_path / "b"))["env_step"] == 200


def test_max_minutes_ends_the_run_with_all_its_outputs(tmp_path):
    run = train(tmp_path, "--epoch", 10**6, "--max-minutes", 0.001)
    assert result_of(run)["ended_by"] == "time" and result_of(run)["final_episodes"] == 10
    assert (run / "curve.png").exists()


def test_the_reference_preset_runs(tmp_path):
    assert result_of(train(tmp_path, "--preset", "reference"))["gradient_step"] == 20


def test_an_env_of_your_own_with_keywords(tmp_path, monkeypatch):
    code = "import gymnasium, toys; gymnasium.register('Mine-v0', toys.Counter)"
    (tmp_path / "my_envs.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    run = train(tmp_path, "--task", "my_envs:Mine-v0", "--env-kwargs", '{"lengths": [4]}')
    assert result_of(run)["final_reward"] == 10


def test_logging_to_wandb(wandb, tmp_path):
    run = train(tmp_path, "--logger", "wandb")
    assert wandb.run is None and list(run.glob("wandb/offline-run-*/*.wandb"))
    main("--run-dir", run, "--epoch", 3, "--device", "cpu")
    ids = [file.stem.removeprefix("run-") for file in run.glob("wandb/offline-run-*/*.wandb")]
    assert ids == [(run / "wandb-id.txt").read_text().strip()] * 2 and result_of(run)["epoch"] == 3


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--task", "CartPol-v1"], "Did you mean CartPole-v1?"),
        (["--task", "Pendulum-v1"], "needs a task with Discrete actions"),
        (["--device", "cuda:99"], "Use --device cpu"),
        (["--device", "gpu"], "Unknown device"),
        (["--resume-path", "nowhere.pth"], "no weights file nowhere.pth"),
        (["--resume-path", ROOT / "test/files/run-format-1", "--hidden-sizes", 3], "has shape"),
        (["--record", "film.mp4"], "ends in .gif"),
        (["--record", "nowhere/film.gif"], "Cannot write nowhere/film.gif"),
        (["--env-kwargs", '{"colour": 1}'], "does not take"),
    ],
)
def test_a_mistake_ends_in_a_line_or_two_and_leaves_nothing(tmp_path, argv, message):
    with pytest.raises(SystemExit) as stop:
        train(tmp_path, *argv)
    assert message in stop.value.code and stop.value.code.count("\n") <= 1
    assert not list(tmp_path.iterdir())


def test_a_nan_reward_ends_the_run_and_keeps_its_best_policy(tmp_path):
    def edit(env, obs, rew, *rest):
        return obs, np.nan if env.episode == 7 else rew, *rest

    gym.register("Spoiled-v0", lambda: Scripted(edit), disable_env_checker=True)
    with pytest.raises(SystemExit, match="env 0 gave a non-finite reward"):
        train(tmp_path, "--task", "Spoiled-v0")
    run = only_run(tmp_path)
    assert (result_of(run)["ended_by"], result_of(run)["best_reward"]) == ("error", 6)
    assert (run / "policy.pth").exists()


def test_an_endless_test_episode_is_cut_off(tmp_path):
    gym.register("Endless-v0", lambda: Counter([10**9]))
    with pytest.warns(UserWarning, match="cut off at 4 steps"):
        run = train(tmp_path, "--task", "Endless-v0", "--max-test-steps", 4)
    assert result_of(run)["final_reward"] == 10


@pytest.mark.parametrize(("presses", "final_episodes"), [(1, 10), (2, 0)])
def test_ctrl_c_ends_a_run_and_a_second_skips_the_last_tests(
    tmp_path, monkeypatch, presses, final_episodes
):
    def interrupted(run):
        for _ in range(0 if should_halt(run) else presses):
            signal.raise_signal(signal.SIGINT)
        return should_halt(run)

    before = signal.getsignal(signal.SIGINT)  # a shell's background job ignores it
    should_halt = Run.should_halt
    monkeypatch.setattr(Run, "should_halt", interrupted)
    with pytest.raises(SystemExit) as stop:
        train(tmp_path)
    run = only_run(tmp_path)
    assert stop.value.code == 130 and (run / "policy.pth").exists()
    assert (
        result_of(run).items()
        >= {"ended_by": "interrupt", "final_episodes": final_episodes}.items()
    )
    assert (result_of(run)["final_reward"] is None) == (presses == 2)
    assert signal.getsignal(signal.SIGINT) is before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send this signal")
def test_a_copy_runs_anywhere_and_sigterm_leaves_the_policy_and_result(tmp_path):
    (tmp_path / "copy_of_it.py").write_bytes(
        (ROOT / "examples/classic/classic_dqn.py").read_bytes()
    )
    command = [
        sys.executable,
        "copy_of_it.py",
        *TINY.split(),
        "--epoch",
        "99999",
        "--no-early-stop",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch #1:"))
        process.terminate()
        process.communicate(timeout=120)
    run = only_run(tmp_path)
    assert process.returncode == 128 + signal.SIGTERM
    assert result_of(run)["ended_by"] == "interrupt" and result_of(run)["final_reward"] > 0
    assert "model.model.model.0.weight" in torch.load(run / "policy.pth", weights_only=True)
