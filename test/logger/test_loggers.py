import argparse
import json
import os
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from mylib.logger import LazyLogger, TensorboardLogger, WandbLogger
from mylib.logger.wandb import require_login

EPISODE = {"n/ep": 1, "rew": 2.0, "len": 3, "rew_std": 0.0, "len_std": 0.0}


def scalars(directory):
    log = EventAccumulator(str(directory)).Reload()
    return {tag: [(e.step, e.value) for e in log.Scalars(tag)] for tag in log.Tags()["scalars"]}


@pytest.fixture
def writer(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        yield writer


def test_each_series_keeps_to_its_interval(writer, tmp_path):
    logger = TensorboardLogger(writer, train_interval=10, test_interval=1, update_interval=3)
    for step in range(20):
        logger.log_train_data({**EPISODE, "n/ep": step % 2 == 0}, step)
        logger.log_update_data({"loss": step}, step // 3)
    logger.log_test_data(EPISODE, 0)
    logged = scalars(tmp_path)
    assert logged["train/reward"] == [(10, 2)] and logged["update/loss"] == [(2, 6), (5, 15)]
    tests = {"env_step", "reward", "length", "reward_std", "length_std"}
    assert {tag[5:] for tag in logged if tag.startswith("test/")} == tests


def test_counters_are_restored_exactly_and_no_series_runs_backwards(writer, tmp_path):
    logger, saved, step = TensorboardLogger(writer, 1, save_interval=2), [], 2**24 + 1
    assert logger.restore_data() == (0, 0, 0)
    for epoch in (1, 2, 3, 4):
        logger.save_data(epoch, step * epoch, epoch, lambda *counters: saved.append(counters[0]))
        logger.log_train_data(EPISODE, step * epoch)
    resumed = TensorboardLogger(writer, 1)
    assert saved == [1, 3] and resumed.restore_data() == (3, 3 * step, 3)
    resumed.log_train_data(EPISODE, 3 * step + 5)
    assert [at // step for at, _ in scalars(tmp_path)["train/reward"]] == [1, 2, 3, 4]
    twin = TensorboardLogger(writer)
    twin.set_state(resumed.get_state())
    assert twin.last_log_train_step == 4 * step


def test_the_lazy_logger_still_calls_the_checkpoint_hook():
    saved = []
    LazyLogger().save_data(1, 2, 3, lambda *counters: saved.append(counters))
    assert saved == [(1, 2, 3)]


def wandb_records(directory):
    from wandb.proto.wandb_internal_pb2 import Record

    # A 7-byte file header, then records with 7-byte headers of their own; this log fills no block.
    (file,) = directory.glob("wandb/offline-run-*/*.wandb")
    data, records = file.read_bytes()[7:], []
    while data:
        end = 7 + int.from_bytes(data[4:6], "little")
        records.append(Record.FromString(data[7:end]))
        data = data[end:]
    return records


def test_wandb_gets_every_scalar_with_its_axis_and_the_checkpoint(wandb, writer, tmp_path):
    def checkpoint(*_):
        (tmp_path / "checkpoint.pth").write_text("weights")
        return tmp_path / "checkpoint.pth"

    logger = WandbLogger(1, 1, 1, 1, project="toy", run_id="abc", config=argparse.Namespace(lr=0.5))
    with pytest.raises(ValueError, match="load"):
        logger.write("train/env_step", 0, {"train/eps": 1})
    logger.load(writer)
    logger.log_train_data(EPISODE, 500)
    logger.log_update_data({"loss": 0.25}, 7)  # a smaller step, on another axis
    logger.save_data(1, 500, 7, checkpoint)
    assert logger.restore_data() == (1, 500, 7) and logger.wandb_run.config["lr"] == 0.5
    logger.wandb_run.finish()

    records = wandb_records(tmp_path)
    history = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    assert history[0].items() >= {"train/reward": 2, "train/env_step": 500}.items()
    assert history[1].items() >= {"update/loss": 0.25, "update/gradient_step": 7}.items()
    axes = {record.metric.name: record.metric.step_metric for record in records}
    assert axes["update/loss"] == "update/gradient_step"
    (artifact,) = [record.artifact for record in records if record.HasField("artifact")]
    assert artifact.name == "run_abc_checkpoint"
    assert json.loads(artifact.metadata)["save/env_step"] == 500
    assert scalars(tmp_path)["train/reward"] == [(500, 2)]


def test_wandb_without_a_login_is_refused_at_once(tmp_path):
    env = {key: value for key, value in os.environ.items() if not key.startswith("WANDB_")}
    env |= {
        "HOME": str(tmp_path),
        "NETRC": str(tmp_path / "none"),
        "WANDB_ERROR_REPORTING": "false",
    }
    code = "from mylib.logger.wandb import require_login; require_login()"
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "not logged in. Run `wandb login`" in done.stderr


def test_a_login_to_a_server_with_a_port_is_found(tmp_path, monkeypatch):
    import wandb

    (tmp_path / "logins").write_text(f"machine localhost:8080 login user password {'a' * 40}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "logins"))
    settings = argparse.Namespace(mode="online", api_key=None, identity_token_file=None)
    monkeypatch.setattr(wandb, "setup", lambda: argparse.Namespace(settings=settings))
    settings.base_url = "http://localhost:8080"
    require_login()
    settings.base_url = "http://localhost:9090"
    with pytest.raises(ValueError, match="not logged in"):
        require_login()


def test_an_open_wandb_run_takes_the_settings_or_refuses_them(wandb):
    run = WandbLogger(project="toy", run_id="abc").wandb_run
    assert WandbLogger(project="toy", name="late", config={"lr": 2}).wandb_run is run
    assert (run.name, run.config["lr"]) == ("late", 2)
    for options, reason in (({"run_id": "xyz"}, "'xyz' cannot"), ({"monitor_gym": True}, "gym")):
        with pytest.raises(ValueError, match=reason):
            WandbLogger(**options)
    run.finish()
