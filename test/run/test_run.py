"""What a script can declare to `Run`, how it is called, and how it stops before training."""

import json
import signal
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from toys import load_example

from mylib.core import UsageError
from mylib.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.exploration import WorldModel
from mylib.policy import A2CPolicy, PPOPolicy
from mylib.run import DQNSettings, Run, parse_settings
from mylib.run.exits import call_script

lwm, ppo = load_example("labyrinth/labyrinth_lwm.py"), load_example("classic/classic_ppo.py")
# fmt: off
TINY = dict(
    device="cpu", epoch=1, step_per_epoch=16, step_per_collect=8, training_num=2, test_num=1,
    max_test_steps=3, batch_size=2, snapshot_epochs=1, run_dir="run",
)
LWM = lwm.Settings(
    **TINY, warmup_steps=40, burn_in=1, unroll=2, hidden_size=4, world_size=4, pretrain_updates=3,
    pretrain_window=3, pretrain_batch_size=2,
)
# fmt: on
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to: to.touch())


def result_of(folder):
    return json.loads(Path(folder, "result.json").read_text())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    lwm.main(replace(LWM, run_dir=str(folder := tmp_path_factory.mktemp("unbroken"))))
    return folder


def assert_the_command_gives(unbroken):
    assert not list(Path("run").glob("checkpoint-*"))
    lwm.main(LWM)
    again, wanted = (torch.load(f"{folder}/policy-0001.pth") for folder in ("run", unbroken))
    torch.testing.assert_close(again, wanted, rtol=0, atol=0)
    assert result_of("run") | {"seconds": 0} == result_of(unbroken) | {"seconds": 0}


@pytest.mark.parametrize(
    ("owner", "method", "number"),
    [(Collector, "collect", signal.SIGINT), (WorldModel, "pretrain", signal.SIGTERM)],
)
def test_a_signal_before_training_ends_the_program_at_once(
    monkeypatch, owner, method, number, unbroken
):
    def interrupted(*_, **__):
        signal.raise_signal(number)
        pytest.fail("the work went on")

    before = signal.getsignal(number)
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(owner, method, interrupted)
        lwm.main(LWM)
    assert stop.value.code == 128 + number and signal.getsignal(number) is before
    assert result_of("run")["ended_by"] == "interrupt"
    assert_the_command_gives(unbroken)


def test_pretraining_that_ran_out_of_time_is_made_whole_the_next_time(
    capsys, monkeypatch, unbroken
):
    lwm.main(replace(LWM, max_minutes=1e-6))
    assert "Pre-training is cut short" in capsys.readouterr().out
    assert result_of("run").items() >= {"ended_by": "time", "final_episodes": 10}.items()
    train = Run.train

    def train_with_no_stale_policy(run, trainer):
        assert not Path("run/policy.pth").exists()
        train(run, trainer)

    monkeypatch.setattr(Run, "train", train_with_no_stale_policy)
    assert_the_command_gives(unbroken)


def test_a_caller_gets_the_result_and_exceptions_in_place_of_an_exit(monkeypatch):
    cfg = ppo.Settings(**TINY)
    assert call_script(lambda: ppo.main(cfg)) == {"run_dir": "run", **result_of("run")}
    for script, message in [
        (lambda: parse_settings(ppo.Settings, argv=["--lr", "-1"]), "--lr must be"),
        (lambda: ppo.main(replace(cfg, lr=0.5)), "cannot resume"),
        (lambda: ppo.main(replace(cfg, run_dir=None, env_kwargs="[]")), "JSON object"),
    ]:
        with pytest.raises(UsageError, match=message):
            call_script(script)
        with pytest.raises(SystemExit, match=message):
            script()
    monkeypatch.setattr(Collector, "collect", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        call_script(lambda: lwm.main(replace(LWM, run_dir=None)))


def test_settings_declare_their_own_checks_and_finishing_steps():
    played = []

    @dataclass(frozen=True)
    class Settings(ppo.Settings):
        def check_before_starting(self, resumes):
            super().check_before_starting(resumes)
            if self.seed == 13:
                raise UsageError("unlucky")

        def finishing_steps(self):
            return [lambda tests: played.append(tests.collect(n_episode=1)["n/ep"])]

    with pytest.raises(SystemExit, match="unlucky"):
        ppo.main(Settings(**TINY, seed=13))
    ppo.main(cfg := Settings(**TINY))
    ppo.main(replace(cfg, run_dir=None, watch=True, resume_path="run"))
    assert played == [1, 1]


def test_settings_make_the_class_that_a_script_names_if_it_fits_them():
    class MyPolicy(PPOPolicy):
        pass

    class MyBuffer(PrioritizedVectorReplayBuffer):
        pass

    cfg = ppo.Settings(device="cpu")
    env = cfg.make_env()
    actor, critic = ppo.make_networks(cfg, env.observation_space, env.action_space)
    options = dict(action_space=env.action_space)
    assert type(cfg.make_policy(actor, critic, policy_class=MyPolicy, **options)) is MyPolicy
    assert type(cfg.make_policy(actor, critic, **options)) is PPOPolicy
    with pytest.raises(UsageError, match="need a PPOPolicy"):
        cfg.make_policy(actor, critic, policy_class=A2CPolicy, **options)
    prioritized = DQNSettings(prioritized=True, buffer_size=20)
    assert type(prioritized.make_buffer(MyBuffer)) is MyBuffer
    with pytest.raises(UsageError, match="need a PrioritizedVectorReplayBuffer"):
        prioritized.make_buffer(VectorReplayBuffer)
