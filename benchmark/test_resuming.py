"""Runs that real signals end, and new processes take up. `make learning` runs these."""

import json
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parent.parent / "examples"
SHORT = "--no-early-stop --epoch 3 --test-num 2"
DQN = "classic/classic_dqn.py --prioritized --no-early-stop --test-num 2"

pytestmark = pytest.mark.learning


def start(command, folder):
    script, *flags = command.split()
    argv = [sys.executable, EXAMPLES / script, "--run-dir", folder, *flags]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)


def finish(command, folder):
    out, _ = (process := start(command, folder)).communicate()
    assert process.returncode == 0
    return out


def wait_for(process, beginning):
    return next(line for line in process.stdout if line.startswith(beginning))


def newest(folder):
    return max(folder.glob("checkpoint-*.pt"))


def steps_played(file):
    steps = re.findall(r"train,(\d+),", file.read_text()) if file.exists() else []
    return max(map(int, steps), default=0)


def assert_same_weights(*folders):
    weights = [torch.load(newest(folder))["weights"] for folder in folders]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    "command",
    [
        f"{DQN} --epoch 3",
        f"classic/classic_ppo.py --task Pendulum-v1 {SHORT} --step-per-epoch 4096",
        f"classic/classic_sac.py {SHORT} --step-per-epoch 200",
        f"offline/classic_offline.py --task CartPole-v1 {SHORT} --load-buffer-name ROWS",
    ],
    ids=["dqn", "ppo", "sac", "cql"],
)
def test_sigterm_and_a_new_process_change_nothing(tmp_path, command):
    if "ROWS" in command:
        finish(
            f"{DQN} --epoch 0 --eps-test 1 --save-buffer-name {tmp_path}/a.hdf5", tmp_path / "rows"
        )
        command = command.replace("ROWS", f"{tmp_path}/a.hdf5")
    finish(command, tmp_path / "whole")
    wait_for(process := start(command, tmp_path / "broken"), "Epoch #1")
    process.terminate()
    process.communicate()
    assert process.returncode == 143 and "Epoch #3" in finish(
        command.split()[0], tmp_path / "broken"
    )
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_twenty_kills(rounds, tmp_path):
    period, folder, rng = 0.2, tmp_path / "broken", random.Random(0)
    # No periodic save is made during a test, so the tests are kept far shorter than the period.
    command = f"{DQN} --max-test-steps 5 --checkpoint-seconds {period} --epoch"
    wait_for(first := start(f"{command} 99", folder), "Epoch #1")
    first.kill()
    first.communicate()

    def kill(during_a_save):
        before = newest(folder)
        process = start(f"{command} 99", folder)
        assert before.name in wait_for(process, "Resuming from")
        time.sleep(2 * period + rng.random() / 2)
        while during_a_save and not any(folder.glob(f".[cr]*.{process.pid}.partial.*")):
            assert process.poll() is None
        process.kill()
        lost = time.time() - newest(folder).stat().st_mtime
        process.communicate()
        assert newest(folder) > before
        return {"seconds_lost": round(lost, 2), "left_a_part": any(folder.glob(".*.partial.*"))}

    kills = rounds(kill, [True, False] * 10)
    assert any(one["left_a_part"] for one in kills)
    assert max(one["seconds_lost"] for one in kills) < period + 0.3  # for the save itself
    epochs = torch.load(newest(folder))["parts"]["trainer"]["counters"][0] + 1
    for each in (folder, tmp_path / "whole"):
        finish(f"{command} {epochs}", each)
    assert_same_weights(folder, tmp_path / "whole")


def test_pong_resumes_with_its_buffer_after_a_kill_and_is_won(rounds, tmp_path):
    def run(step):
        process = start(command := "atari/atari_qrdqn.py --stop-reward 19", tmp_path)
        while steps_played(tmp_path / "episodes.csv") < step:
            assert process.poll() is None
            time.sleep(1)
        process.kill()
        process.communicate()
        saved = {
            "rows_saved": torch.load(newest(tmp_path))["data"]["length"],
            "megabytes": sum(file.stat().st_size for file in tmp_path.glob("rows-*")) / 1e6,
        }
        out = finish(command, tmp_path)
        saving, whole = (
            float(re.search(rf"'{key}': '(.*)s'", out)[1])
            for key in ("checkpoint_time", "duration")
        )
        result = json.loads((tmp_path / "result.json").read_text())
        notes = re.search("Resuming from.*", out)[0]
        return {**result, **saved, "share_saving": saving / whole, "notes": notes}

    (result,) = rounds(run, [128_000])
    assert "The buffer was restored." in result["notes"] and result["rows_saved"] > 10_000
    assert result["best_reward"] >= 19 and result["share_saving"] < 0.02
