import copy
import errno

import gymnasium as gym
import pytest
import torch

from mylib.core import MylibError
from mylib.data import Collector, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.common import Net
from mylib.net.pack_file import save_pack
from mylib.policy import DQNPolicy
from mylib.run import Run, RunSettings
from mylib.run.directory import make_run_directory
from mylib.run.weights import load_weights, save_weights
from mylib.trainer import OffpolicyTrainer


def test_runs_started_in_the_same_second_get_their_own_directories(tmp_path, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "260101-000000")
    made = [make_run_directory(tmp_path, "ALE/Pong-v5", "dqn", 3) for _ in range(3)]
    assert [path.name for path in made] == ["260101-000000", "260101-000000-2", "260101-000000-3"]
    assert made[0].parent == tmp_path / "ALE/Pong-v5/dqn/3"


def test_a_task_id_stays_a_folder_name(tmp_path):
    made = make_run_directory(tmp_path, "../my.envs:Maze-v0", "dqn", 0)
    assert made.relative_to(tmp_path).parts[:2] == ("_.", "my.envs_Maze-v0")


def test_a_logdir_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="another --logdir"):
        make_run_directory(tmp_path / "file", "Maze-v0", "dqn", 0)


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda _: {"weight": torch.ones(1, 3)}, r"weight has shape \(1, 3\), not \(1, 2\)"),
        (lambda _: {"weight": torch.ones(1, 2)}, "lacks bias"),
        (lambda _: {**torch.nn.Linear(2, 1).state_dict(), "x": torch.ones(1)}, "extra x"),
        (lambda _: {"weight": torch.ones(1, 2), "bias": torch.tensor([torch.nan])}, "non-finite"),
        (lambda _: {"model": {}}, "not a policy's state_dict"),
        (lambda folder: WritesAFile(folder / "ran"), "holds more than weights"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(tmp_path, monkeypatch, content, message):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    net = torch.nn.Linear(2, 1)
    before = net.weight.clone()
    torch.save(content(tmp_path), tmp_path / "policy.pth")
    with pytest.raises(ValueError, match=message):
        load_weights(net, tmp_path)
    assert torch.equal(net.weight, before) and not (tmp_path / "ran").exists()


def test_truncated_weights_are_refused(tmp_path):
    net, file = torch.nn.Linear(2, 1), tmp_path / "policy.pth"
    torch.save(net.state_dict(), file)
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        load_weights(net, file)


@pytest.mark.parametrize("name", ["policy.pth", "best.pack"])
def test_no_flipped_bit_changes_the_weights_unnoticed(tmp_path, name):
    net, file, refused = torch.nn.Linear(3, 2), tmp_path / name, 0
    wanted = copy.deepcopy(net.state_dict())
    save_weights(net, file) if name == "policy.pth" else save_pack(wanted, file)
    whole = file.read_bytes()
    for place in range(len(whole)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            load_weights(net, file)
        except MylibError:
            refused += 1
        assert all(torch.equal(wanted[key], found) for key, found in net.state_dict().items())
    assert refused >= 4 * 8


def test_weights_without_checksums_still_load(tmp_path):
    saved, net, file = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1), tmp_path / "policy.pth"
    torch.save(saved.state_dict(), file, _use_new_zipfile_serialization=False)
    load_weights(net, file)
    assert torch.equal(net.weight, saved.weight)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save((saved := torch.nn.Linear(2, 1)).state_dict(), file)
    load_weights(net, file)
    assert torch.equal(net.weight, saved.weight)


def untested_run(folder):
    with Run(RunSettings(run_dir=str(folder), device="cpu"), "dqn") as run:
        net, envs = Net(4, 2), DummyVectorEnv([lambda: gym.make("CartPole-v1")])
        run.start(policy := DQNPolicy(net, torch.optim.Adam(net.parameters())), None)
        rows = Collector(policy, envs, VectorReplayBuffer(20, 1))
        run.train(OffpolicyTrainer(policy, rows, None, 1, 4, 4, 1, 2, logger=run.logger))


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("writer", "kept"),
    [
        ("mylib.run.outputs.episodes.EpisodeLogger.note", "policy.pth"),
        ("mylib.run.directory.write_json", "policy.pth"),
        ("mylib.run.saved_policy.save_weights", "result.json"),
        ("matplotlib.figure.Figure.savefig", "result.json"),
    ],
)
def test_a_full_disk_gives_a_message_and_spares_other_outputs(tmp_path, monkeypatch, writer, kept):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to: to.touch())
    monkeypatch.setattr(writer, no_room)
    with pytest.raises(SystemExit, match=r"error: Cannot write .*No space left on device"):
        untested_run(tmp_path)
    assert (tmp_path / kept).stat().st_size


def test_convolutions_are_repeatable_within_a_run_and_as_before_after_it(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    with Run(RunSettings(device="cpu"), "dqn"):
        assert cudnn.deterministic and not cudnn.benchmark
    assert cudnn.benchmark and not cudnn.deterministic
