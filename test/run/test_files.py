import pytest
import torch

from mylib.run.directory import make_run_directory
from mylib.run.weights import load_weights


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
