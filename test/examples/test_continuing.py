"""`--run-dir`: a run that is stopped or killed, and then goes on."""

import csv
import itertools
import json
import shutil
import subprocess
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import ROOT, load_example, thorough

from mylib.run import Run, parse_settings
from mylib.trainer import Checkpoints
from mylib.trainer.checkpoint import file_format

STEPS = "--epoch 2 --step-per-epoch 60 --test-num 2 --training-num 2 --max-test-steps 20"
OFF_POLICY = f"{STEPS} --warmup-steps 20 --step-per-collect 4 --update-per-step 0.25 --batch-size 8"
DQN = f"{OFF_POLICY} --hidden-sizes 8 --target-update-freq 4 --buffer-size 70"
ON_POLICY = f"{STEPS} --step-per-collect 16 --batch-size 8 --repeat-per-collect 2"
CASES = {
    "prioritised dqn": ("classic/classic_dqn", f"{DQN} --prioritized"),
    "rainbow": ("classic/classic_dqn", f"{DQN} --algo rainbow --task Blackjack-v1"),
    "sac": ("classic/classic_sac", f"{OFF_POLICY} --hidden-sizes 8"),
    "ppo": (
        "classic/classic_ppo",
        f"{ON_POLICY} --task Pendulum-v1 --norm-obs --scale-rewards --stop-reward 1",
    ),
    "ppo compiled": ("classic/classic_ppo", ON_POLICY),
    "ppo with memory": ("classic/classic_ppo", f"{ON_POLICY} --memory-size 4"),
    "ppo with a bonus": (
        "minigrid/minigrid_ppo",
        f"{ON_POLICY} --bonus e3b --bonus-width 4 --hidden-size 4 --bonus-warmup 2",
    ),
    "world model": (
        "labyrinth/labyrinth_lwm",
        f"{STEPS} --warmup-steps 40 --step-per-collect 8 --burn-in 1 --unroll 2 --batch-size 2 "
        "--pretrain-updates 1 --hidden-size 4 --world-size 4 --stored-state --alpha 0.5",
    ),
    "cql": (
        "offline/classic_offline",
        "--epoch 2 --update-per-epoch 6 --batch-size 4 --load-buffer-name rows.hdf5",
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def main(name, flags):
    script = load_example(f"{name}.py")
    argv, algos = ["--device", "cpu", *flags.split()], getattr(script, "ALGOS", None)
    script.main(parse_settings(script.Settings, script.RECIPES, {}, argv, algos=algos))


def latest(folder):
    return file_format.read(max(folder.glob("checkpoint-*.pt")))


def episodes(folder, *kinds):
    with (folder / "episodes.csv").open() as file:
        return [row | {"seconds": None} for row in csv.DictReader(file) if row["kind"] in kinds]


def assert_same_run(first, second, halted=False):
    close = dict(rtol=0, atol=0)
    torch.testing.assert_close(latest(first)["weights"], latest(second)["weights"], **close)
    results = [json.loads((one / "result.json").read_text()) for one in (first, second)]
    if halted and (results[1]["best_reward"] or 0) > (results[0]["best_reward"] or 0):
        # The test after a halt, which an unbroken run does not make, has found a better policy.
        assert episodes(first, "train", "test") == episodes(second, "train", "test")
        return
    torch.testing.assert_close(
        *(torch.load(one / "policy.pth") for one in (first, second)), **close
    )
    assert results[0] | {"seconds": 0} == results[1] | {"seconds": 0}
    assert episodes(first, "train", "test", "final") == episodes(second, "train", "test", "final")


@pytest.mark.parametrize(
    "case",
    [
        thorough(case) if case in ("rainbow", "ppo with memory", "world model") else case
        for case in CASES
    ],
)
def test_a_run_that_is_stopped_twice_ends_as_an_unbroken_one(tmp_path, monkeypatch, case):
    name, flags = CASES[case]
    if case == "cql":
        main("classic/classic_dqn", f"{DQN} --epoch 0 --eps-test 1 --save-buffer-name rows.hdf5")
    main(name, f"{flags} --run-dir whole")
    for steps, given in ((1, flags), (4, "")):
        with monkeypatch.context() as patch:
            calls = itertools.count(1)
            patch.setattr(Run, "should_halt", lambda _, n=steps, calls=calls: next(calls) >= n)
            main(name, f"{given} --run-dir broken")
    assert latest(tmp_path / "broken")["parts"]["trainer"]["steps_in_epoch"] is not None
    main(name, "--run-dir broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken", halted=True)


@pytest.mark.thorough
def test_a_killed_process_leaves_no_lock_and_no_step_backwards(tmp_path):
    name, flags = CASES["prioritised dqn"]
    flags += " --epoch 6 --step-per-epoch 160 --device cpu"
    command = [sys.executable, ROOT / f"examples/{name}.py", *flags.split(), "--run-dir", "killed"]
    with subprocess.Popen(
        [*command, "--checkpoint-seconds", "0.2"], stdout=subprocess.PIPE
    ) as child:
        next(line for line in child.stdout if line.startswith(b"Epoch #2"))
        with pytest.raises(SystemExit, match="Another process is training"):
            main(name, "--run-dir killed")
        child.kill()
    assert not (tmp_path / "killed/result.json").exists()
    main(name, f"{flags} --run-dir whole")
    main(name, "--run-dir killed")
    assert_same_run(tmp_path / "whole", tmp_path / "killed")
    logs = [EventAccumulator(name).Reload() for name in ("whole", "killed")]
    for tag in ("test/reward", "update/loss"):
        whole, killed = ([(one.step, one.value) for one in log.Scalars(tag)] for log in logs)
        assert whole == killed


def test_more_epochs_are_taken_but_other_settings_are_not(tmp_path, capsys):
    name, _ = CASES["prioritised dqn"]
    main(name, f"{DQN} --run-dir a --snapshot-epochs 2")
    main(name, "--run-dir a")  # it has nothing left to do
    main(name, "--run-dir a --epoch 4")
    main(name, f"{DQN} --run-dir b --epoch 4")
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert "at step 120. The buffer was restored." in capsys.readouterr().out
    assert {file.name for file in tmp_path.glob("a/policy-*")} == {
        "policy-0002.pth",
        "policy-0004.pth",
    }
    assert len(list(tmp_path.glob("a/checkpoint-*"))) == 2
    main(name, "--watch --resume-path a/policy-0002.pth")


@pytest.mark.thorough
def test_ales_envs_start_anew_and_the_buffer_is_restored(tmp_path, capsys):
    flags = "--training-num 2 --test-num 1 --max-test-steps 2 --step-per-epoch 16 --warmup-steps 20"
    main(
        "atari/atari_qrdqn",
        f"{flags} --buffer-size 6000 --step-per-collect 16 --epoch 1 --run-dir a",
    )
    main("atari/atari_qrdqn", "--run-dir a --epoch 2")
    out = capsys.readouterr().out
    assert "2 envs could not be restored" in out and "buffer was restored" in out
    assert json.loads((tmp_path / "a/result.json").read_text())["env_step"] == 32


@pytest.mark.parametrize(("most_bytes", "name"), [(100, "events.out"), (None, "episodes.csv")])
def test_a_full_disk_names_the_log_that_it_stops(tmp_path, monkeypatch, most_bytes, name):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(run):
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes or 1, before[1]))
        try:
            if most_bytes:
                run.logger.write("step", 1, {"tag": 1.0})
            else:
                run.logger.note("train", {"rews": [1.0], "lens": [1]}, 1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    monkeypatch.setattr(Run, "should_halt", fill)
    with pytest.raises(SystemExit, match=f"error: Cannot write .*{name}.*File too large"):
        main("classic/classic_dqn", f"{DQN} --run-dir a")


def rename_the_algorithm(checkpoint):
    file = checkpoint.with_name("config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"algorithm": "other"}))


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[content.index(torch.load(file)["random"]["torch"].numpy().tobytes()) + 99] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-100]), "", "is damaged"),
        (flip_a_bit, "", "a checksum is wrong"),
        (lambda file: torch.save({"format": 1, "code": print}, file), "", "is damaged"),
        (lambda file: torch.save({"format": 99}, file), "", "upgrade mylib"),
        (lambda file: torch.save({"format": 1}, file), "", "does not fit"),
        (lambda file: file.unlink(), "", "results, but no checkpoint"),
        (lambda file: None, "--lr 0.5", "has --lr 0.003, and cannot resume with 0.5"),
        (rename_the_algorithm, "", "trains other, and cannot resume as dqn"),
        (lambda file: None, "--watch", "give it as --resume-path"),
    ],
)
def test_what_cannot_go_on_is_refused_and_left_as_it_was(tmp_path, spoil, flags, message):
    def contents():
        kept = [file for file in folder.iterdir() if not file.name.startswith((".", "events"))]
        return {file.name: file.read_bytes() for file in kept}

    folder = shutil.copytree(ROOT / "test/files/checkpoint-format-1", tmp_path / "a")
    spoil(max(folder.glob("checkpoint-*")))
    before = contents()
    with pytest.raises(SystemExit, match=message):
        main("classic/classic_dqn", f"--run-dir a {flags}")
    assert contents() == before
    for file in folder.glob("checkpoint-*"):
        file.unlink()
    Checkpoints(folder).close()  # the lock was let go


def test_a_best_policy_from_after_a_checkpoint_of_format_1_is_kept(tmp_path):
    folder = shutil.copytree(ROOT / "test/files/checkpoint-format-1", tmp_path / "a")
    with (folder / "episodes.csv").open("a") as file:
        file.write("test,64,1.0,400.0,400\ntest,64,1.0,500.0,500\ntrain,6")
    before = (folder / "policy.pth").read_bytes()
    for epochs in (2, 3):
        main("classic/classic_dqn", f"--run-dir a --epoch {epochs}")
    assert json.loads((folder / "result.json").read_text())["best_reward"] == 450
    assert (folder / "policy.pth").read_bytes() == before


def test_a_checkpoint_of_format_1_goes_on(tmp_path, capsys):
    folder = shutil.copytree(ROOT / "test/files/checkpoint-format-1", tmp_path / "a")
    before = latest(folder)
    main("classic/classic_dqn", "--run-dir a --epoch 2")
    assert "at step 60. The buffer was restored." in capsys.readouterr().out
    after = latest(folder)
    assert (before["parts"]["policy"]["_iter"], after["parts"]["policy"]["updates"]) == (15, 30)
    assert after["parts"]["policy"]["optim"]["state"][0]["step"] == 30


def test_a_lost_policy_is_put_back_from_a_checkpoint_of_format_1(tmp_path):
    folder = shutil.copytree(ROOT / "test/files/checkpoint-format-1", tmp_path / "a")
    before = torch.load(folder / "policy.pth")
    (folder / "policy.pth").unlink()
    main("classic/classic_dqn", "--run-dir a")
    torch.testing.assert_close(torch.load(folder / "policy.pth"), before, rtol=0, atol=0)


def test_an_unknown_key_in_the_runs_own_state_is_named(tmp_path):
    folder = shutil.copytree(ROOT / "test/files/checkpoint-format-1", tmp_path / "a")
    content = latest(folder)
    content["extras"]["run"]["stray"] = 1
    file_format.write(folder / "checkpoint-000003.pt", content)
    with pytest.raises(SystemExit, match=r"the run's state has the unknown \['stray'"):
        main("classic/classic_dqn", "--run-dir a")
