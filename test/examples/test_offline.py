"""Recording with the online examples, and learning from that with the offline ones."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from toys import ROOT, assert_same, load_example, row, thorough

from mylib.core import UsageError
from mylib.data import Origin, ReplayBuffer
from mylib.data.files import convert, load_buffer
from mylib.env import make_env
from mylib.run import parse_settings
from mylib.run.datasets import load_for

SCRIPTS = {
    "dqn": load_example("classic/classic_dqn.py"),
    "sac": load_example("classic/classic_sac.py"),
    "qrdqn": load_example("atari/atari_qrdqn.py"),
    "classic": load_example("offline/classic_offline.py"),
    "atari": load_example("offline/atari_cql.py"),
}
TINY = "--epoch 2 --update-per-epoch 3 --batch-size 4 --test-num 1 --max-test-steps 4"
PONG = "PongNoFrameskip-v4"
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


def settings(name, *argv):
    script = SCRIPTS[name]
    presets = {"reference": getattr(script, "REFERENCE", {})}
    return parse_settings(script.Settings, getattr(script, "RECIPES", {}), presets, map(str, argv))


def main(name, *argv):
    SCRIPTS[name].main(settings(name, "--device", "cpu", *argv))


def train(name, file, logdir, *argv):
    main(name, "--load-buffer-name", file, "--logdir", logdir, *argv)
    (result,) = logdir.rglob("result.json")
    return result.parent, json.loads(result.read_text())


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    """A folder with a run of DQN, which ended by recording expert.hdf5."""
    folder = tmp_path_factory.mktemp("cartpole")
    flags = ("--stop-reward", 200, "--buffer-size", 6000, "--test-num", 5, "--logdir", folder)
    main("dqn", *flags, "--max-test-steps", 210, "--save-buffer-name", folder / "expert.hdf5")
    (result,) = (json.loads(file.read_text()) for file in folder.rglob("result.json"))
    assert result["ended_by"] == "goal" and result["final_reward"] > 120
    return folder


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pong")
    flags = "--epoch 0 --warmup-steps 0 --training-num 1 --test-num 2 --max-test-steps 2"
    main("qrdqn", *flags.split(), "--logdir", folder)
    (weights,) = folder.rglob("policy.pth")
    flags = ("--eps-test", 0.2, "--buffer-size", 120, "--save-buffer-name", folder / "expert.H5")
    main("qrdqn", "--watch", "--resume-path", weights, *flags)
    return folder / "expert.H5"


@pytest.mark.parametrize("algo", ["cql", *map(thorough, ["bcq", "crr", "bc"])])
def test_each_method_learns_from_a_recording(cartpole, tmp_path, algo, capsys):
    flags = ("--task", "CartPole-v1", "--algo", algo, "--stop-reward", 150, "--test-num", 5)
    flags += ("--update-per-epoch", 100, "--max-test-steps", 170)
    run, result = train("classic", cartpole / "expert.hdf5", tmp_path, *flags)
    assert result["ended_by"] == "goal" and result["final_reward"] > 100
    main("classic", "--watch", "--resume-path", run / "policy.pth", "--max-test-steps", 5)
    assert "Mean reward (over 5 episodes)" in capsys.readouterr().out


def test_a_pickle_and_a_streamed_file_hold_the_same_recording(cartpole, tmp_path, capsys):
    (weights,) = cartpole.rglob("policy.pth")
    before = (cartpole / "expert.hdf5").stat().st_mtime_ns
    for name in ("a.hdf5", "a.PKL"):
        flags = ("--eps-test", 1, "--buffer-size", 992, "--save-buffer-name", tmp_path / name)
        main("dqn", "--watch", "--resume-path", weights, *flags)
    streamed = load_buffer(tmp_path / "a.hdf5")
    assert_same(streamed[:], load_buffer(tmp_path / "a.PKL")[:])
    assert len(streamed) == 995 and streamed.origin.task == "CartPole-v1"
    assert f"Mean reward (over {streamed.done.sum()} episodes)" in capsys.readouterr().out
    main("dqn", "--watch", "--resume-path", weights, "--test-num", 1)  # this must not record again
    assert (cartpole / "expert.hdf5").stat().st_mtime_ns == before


@pytest.mark.charts
def test_without_a_task_it_reports_the_held_out_loss_and_an_estimated_value(cartpole, tmp_path):
    file = cartpole / "expert.hdf5"
    run, result = train("classic", file, tmp_path / "a", *TINY.split(), "--gamma", 0.5)
    assert run.relative_to(tmp_path / "a").parts[:2] == ("expert", "cql")
    assert result["held_out_loss"] > 0 and result["final_reward"] is None
    with Image.open(run / "curve.png") as curve:
        assert curve.width > 500
    assert result["estimated_value"] == pytest.approx(2, abs=0.01)  # 1 for each step, halving
    with pytest.raises(SystemExit, match="add --task"):
        main("classic", "--watch", "--resume-path", run)
    main("classic", "--watch", "--resume-path", run, "--task", "CartPole-v1")


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """Half random play, and half that of an actor that has not learned."""
    file = tmp_path_factory.mktemp("pendulum") / "mixed.hdf5"
    flags = "--epoch 0 --warmup-steps 0 --test-num 2 --buffer-size 1200 --random-share 0.5"
    flags += " --max-test-steps 5"
    main("sac", *flags.split(), "--logdir", file.parent, "--save-buffer-name", file)
    return file


def test_a_recording_may_open_with_random_play(pendulum):
    act = load_buffer(pendulum)[:].act.reshape(2, 2, 300)  # by env, half and step
    assert act[:, 0].std() == pytest.approx(3**-0.5, 0.1) and act[:, 1].std() < 0.3


@pytest.mark.parametrize("algo", ["td3bc", "bc"])
@pytest.mark.parametrize("task", [["--task", "Pendulum-v1"], []], ids=["task", "no task"])
def test_continuous_actions_are_learned_and_watched(pendulum, tmp_path, algo, task):
    run, result = train("classic", pendulum, tmp_path, *TINY.split(), "--algo", algo, *task)
    assert np.isfinite(result["final_reward" if task else "held_out_loss"])
    main("classic", "--watch", "--resume-path", run, "--task", "Pendulum-v1")


@pytest.mark.parametrize("lazy", [False, True])
def test_continuous_actions_are_scaled_once_whatever_units_the_file_has(pendulum, tmp_path, lazy):
    rows, env = load_buffer(pendulum)[:50], make_env("Pendulum-v1")
    wanted = Origin("Pendulum-v1", env.observation_space, env.action_space)
    with h5py.File(flat := tmp_path / "flat.h5", "w") as file:  # in the env's own units
        file.update(observations=rows.obs, actions=rows.act * 2, rewards=rows.rew)
        file.update(next_observations=rows.obs_next, terminals=rows.terminated)
    for source in (pendulum, flat):
        convert([source], tmp_path / "b.hdf5", Origin("Pendulum-v1", None, env.action_space))
        for file in (source, tmp_path / "b.hdf5"):
            np.testing.assert_allclose(load_for(file, lazy, wanted)[:50].act, rows.act, atol=1e-6)


def test_wide_actions_are_scaled_from_a_lazy_file_whose_space_has_another_type(tmp_path):
    buffer, act = ReplayBuffer(5), np.arange(8.0) + 1
    buffer.origin = Origin(action_space=spaces.Box(0, 8, (8,), np.float64))
    buffer.add(row([0.0], act=act, obs_next=[0.0]))
    buffer.save_hdf5(file := tmp_path / "a.hdf5")
    loaded = load_for(file, True, Origin(action_space=spaces.Box(0, 8, (8,))))
    assert loaded[:].act.tolist() == [(act / 4 - 1).tolist()]
    for wrong in (spaces.Box(0, 9, (8,)), spaces.Box(0, 8, (7,))):
        with pytest.raises(UsageError, match="its actions are from Box"):
            load_for(file, True, Origin(action_space=wrong))


def test_masks_and_discrete_observations_go_through_a_file(tmp_path):
    task, file = ("--task", "Taxi-v4", "--mask-key", "action_mask"), tmp_path / "taxi.hdf5"
    flags = "--epoch 1 --step-per-epoch 20 --test-num 2 --buffer-size 800 --eps-test 0.5"
    flags += " --warmup-steps 20 --max-test-steps 10"
    main("dqn", *task, *flags.split(), "--logdir", tmp_path / "a", "--save-buffer-name", file)
    assert load_buffer(file)[:].rew.min() == -1  # an illegal pick-up would cost 10
    assert train("classic", file, tmp_path / "b", *TINY.split(), *task)[1]["final_reward"] == -4
    assert train("classic", file, tmp_path / "c", *TINY.split())[1]["held_out_loss"] > 0
    with pytest.raises(SystemExit, match="do not fit"):
        train("classic", file, tmp_path / "d", *task[:2])


def test_a_files_priorities_are_not_used(capsys):
    buffer = load_for(ROOT / "test/files/prioritized-format-1.hdf5", False, Origin())
    assert "weight" not in buffer.sample(1)[0] and "priorities" in capsys.readouterr().err


def test_what_an_import_assumes_is_shown_plainly(tmp_path, capsys):
    file = ROOT / "test/files/tianshou/0.5.1-vector.hdf5"
    train("classic", file, tmp_path, *TINY.split())
    notes = capsys.readouterr().err
    assert f"note: {file}: it has no next observations" in notes
    assert "note: taking the actions to be 0 to 2" in notes and "Warning" not in notes


@pytest.mark.thorough
@pytest.mark.parametrize(
    "argv", ["", *map(thorough, ["--algo bc", "--preset reference", "--algo bc --network nature"])]
)
def test_the_atari_example_trains_and_is_watched(pong, tmp_path, argv):
    run, result = train("atari", pong, tmp_path, *TINY.split(), "--task", PONG, *argv.split())
    assert (result["gradient_step"], result["final_episodes"]) == (6, 10)
    assert result["last_reward"] is not None
    main("atari", "--watch", "--resume-path", run)


@pytest.mark.thorough
def test_learning_lazily_gives_the_same_weights(pong, tmp_path):
    flags = {"a": [], "b": ["--lazy"], "c": ["--no-overlap"]}
    runs = [train("atari", pong, tmp_path / k, *TINY.split(), *flags[k])[0] for k in flags]
    first, *others = (torch.load(run / "policy.pth") for run in runs)
    torch.testing.assert_close([first] * 2, others, rtol=0, atol=0)


def test_an_atari_recording_says_how_it_was_made(pong):
    buffer = load_buffer(pong)
    assert (len(buffer), buffer.obs.shape[1:], buffer.origin.task) == (120, (84, 84), PONG)
    assert buffer.origin.preprocessing.items() >= {"clip_rewards": False, "frame_skip": 4}.items()


def test_the_reference_preset_has_the_published_settings():
    published = dict(lr=1e-4, num_quantiles=200, target_update_freq=500, epoch=100, batch_size=32)
    published |= dict(seed=1626, eps_test=0.001, n_step=1, min_q_weight=10, update_per_epoch=10_000)
    flags = "--preset reference --buffer-from-rl-unplugged"
    assert vars(settings("atari", *flags.split())).items() >= published.items()


def test_a_config_never_leads_to_a_pickle(cartpole, tmp_path):
    run, _ = train("classic", cartpole / "expert.hdf5", tmp_path, *TINY.split(), "--gamma", 0)
    assert settings("classic", "--config", run).load_buffer_name.endswith("expert.hdf5")
    config = run / "config.json"
    config.write_text(config.read_text().replace("expert.hdf5", "expert.Pkl"))
    with pytest.raises(SystemExit, match=r"never taken from a config\.json"):
        main("classic", "--config", config)


def test_mistakes_end_in_one_line_before_any_run_starts(cartpole, pong, tmp_path):
    carts = cartpole / "expert.hdf5"
    with h5py.File(tmp_path / "flat.h5", "w") as file:
        file.update(observations=np.zeros((2, 4)), actions=[0, 2], rewards=[0, 0], terminals=[0, 1])
    with h5py.File(shutil.copy(tmp_path / "flat.h5", tmp_path / "real.h5"), "r+") as file:
        file["actions"] = file.pop("actions")[:] / 3
    for name, file, flags, message in [
        ("atari", pong, "--task ALE/Breakout-v5", f"expert.H5: it was recorded on '{PONG}', not"),
        ("atari", pong, f"--task {PONG} --frames-stack 2", "of shape (4, 84, 84), but the task's"),
        ("atari", pong, f"--task {PONG} --scale-obs 1", "its observations are uint8"),
        ("atari", carts, "", "needs stacks of frames"),
        ("atari", tmp_path / "none.hdf5", "", "none.hdf5: there is no such file"),
        ("classic", carts, "--task Acrobot-v1", "not on 'Acrobot-v1'"),
        ("classic", carts, "--algo td3bc", "cannot learn actions that are from Discrete(2)"),
        ("classic", carts, "--held-out 1", "between 0 and 1"),
        ("classic", tmp_path / "flat.h5", "--task CartPole-v1", "has the action 2"),
        ("classic", tmp_path / "flat.h5", "", "Use --held-out 0"),
        ("classic", tmp_path / "real.h5", "--held-out 0 --algo crr", "crr is for discrete ones"),
    ]:
        with pytest.raises(SystemExit) as stop:
            train(name, file, tmp_path / "log", *flags.split())
        assert message in stop.value.code and "\n" not in stop.value.code
    for name in ("dqn", "qrdqn"):
        with pytest.raises(SystemExit, match=r"Cannot write .*missing"):
            main(
                name, "--logdir", tmp_path / "log", "--save-buffer-name", tmp_path / "missing/a.h5"
            )
    assert not (tmp_path / "log").exists()
