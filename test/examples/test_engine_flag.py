"""`--engine`, and the first line of a run."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from toys import ROOT, load_example

from mylib.cli.report.records import read_run
from mylib.policy import DQNPolicy
from mylib.run import parse_settings

example = load_example("classic/classic_dqn.py")
TINY = "--epoch 1 --step-per-epoch 20 --warmup-steps 100 --n-step 1 --test-num 1 --batch-size 4"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(flags):
    argv = ["--device", "cpu", *flags.split()]
    example.main(parse_settings(example.Settings, example.RECIPES, argv=argv))


def losses_run(flags):
    """How often `DQNPolicy.loss_of` itself ran. A patch would send the work down the plain path."""
    calls, code, before = [], DQNPolicy.loss_of.__code__, sys.getprofile()

    def note(frame, event, _):
        if event == "call" and frame.f_code is code:
            calls.append(frame.f_lineno)

    sys.setprofile(note)
    try:
        train(flags)
    finally:
        sys.setprofile(before)
    return len(calls)


def test_plain_runs_the_readable_loss_and_may_change_on_resuming(capsys):
    assert losses_run(f"{TINY} --run-dir a --engine plain") == 2
    assert "; engine: plain, as that was asked for; " in capsys.readouterr().out.splitlines()[0]
    assert losses_run("--run-dir a --epoch 2 --engine auto") == 0
    assert "; engine: compiled; " in capsys.readouterr().out.splitlines()[0]


def test_the_first_line_says_why_no_engine_took_the_job(capsys, monkeypatch):
    class Mine(DQNPolicy):
        def process_fn(self, batch, buffer, indices):
            return super().process_fn(batch, buffer, indices)

    monkeypatch.setattr(example, "DQNPolicy", Mine)
    train(f"{TINY} --epoch 0")
    assert "engine: plain, as Mine has its own process_fn;" in capsys.readouterr().out


def test_a_run_says_so_if_the_kernels_turn_its_batches_down(capsys):
    train(TINY)
    assert "The engine is now" not in capsys.readouterr().out
    train(f"{TINY} --epoch 2 --batch-size 5000")
    said = "The engine is now direct, as its layers or batches are so large that torch is as fast."
    assert capsys.readouterr().out.count(said) == 1


@pytest.mark.filterwarnings("ignore:An episode was cut off")
def test_a_run_from_before_the_flag_resumes_with_it_and_is_pooled_with_others():
    old = shutil.copytree(ROOT / "test/files/checkpoint-format-1", Path("old"))
    config = json.loads((old / "config.json").read_text())
    assert "engine" not in config["settings"] and "incidental" not in config
    before = read_run(old)
    train("--run-dir old --engine plain --epoch 2")
    after = read_run(old)
    assert (before.env_step, after.env_step) == (60, 120)
    assert before.settings.items() <= after.settings.items() and "engine" not in after.settings


def test_a_test_does_not_pass_for_a_change_of_engine(tmp_path, capsys):
    script = load_example("classic/classic_sac.py")
    sizes = dict(step_per_epoch=8, warmup_steps=8, batch_size=8, test_num=1, hidden_sizes=(8,))
    script.main(script.Settings(epoch=1, logdir=str(tmp_path), **sizes))
    said = capsys.readouterr().out
    assert "engine: compiled" in said and "The engine is now" not in said
