import csv
import json
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from toys import ROOT

import mylib
from mylib.cli import main
from mylib.core import UsageError
from mylib.env.checking import check_env
from mylib.experiments.catalogue import ENTRIES
from mylib.experiments.choosing import choose
from mylib.experiments.command import Command, modules_from

BATTERY = "works:Battery-v0"
TINY = dict(epoch=1, step_per_epoch=96, test_num=1, training_num=2, hidden_sizes=(8,))
TINY_FLAGS = "--epoch 1 --step-per-epoch 96 --test-num 1 --training-num 2 --step-per-collect 96"


@pytest.fixture(autouse=True)
def charts_are_not_rendered(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: Path(to).touch())


def command(line):
    main(shlex.split(line))


def episodes(folder):
    with Path(folder, "episodes.csv").open() as file:
        return list(csv.DictReader(file))


def test_an_env_in_the_current_folder_is_wrapped_trained_logged_and_watched(capsys):
    before = list(sys.path), list(sys.argv)
    result = mylib.train(
        "ppo", task=BATTERY, env_kwargs={"days": 1}, wrappers=["works:Bonus(size=2)"], **TINY,
        log_info="cost:sum, violations:max,violations:mean", step_per_collect=96, norm_obs=False,
    )  # fmt: skip
    run = Path(result.pop("run_dir"))
    assert (
        result == json.loads((run / "result.json").read_text()) and (sys.path, sys.argv) == before
    )
    rows = episodes(run)
    assert {row["kind"] for row in rows} == {"train", "test", "final"}
    for row in rows:
        assert float(row["return"]) == pytest.approx(2 * 24 - float(row["info/cost"]))
        assert float(row["info/violations_max"]) == (float(row["info/violations_mean"]) > 0)
    assert result["final_info"]["cost"] == pytest.approx(48 - result["final_reward"])
    command("watch log --record episode.gif")
    assert "Mean cost: " in capsys.readouterr().out and Image.open("episode.gif").size == (32, 16)


def test_measures_resume_within_an_episode_and_leave_out_the_warm_ups():
    options = dict(
        TINY, task=BATTERY, env_kwargs={"levels": 3}, log_info="cost:sum", warmup_steps=20
    )
    options["step_per_epoch"] = 130
    mylib.train("dqn", **options, run_dir="run")
    with pytest.raises(UsageError, match="has --log-info cost:sum"):
        mylib.train(run_dir="run", epoch=2, log_info="cost:max")
    assert mylib.train(run_dir="run", epoch=2)["env_step"] == 260
    rows = [row for row in episodes("run") if row["kind"] == "train"]
    assert [row["info/cost"] for row in rows[:2]] == ["", ""] and len(rows) == 4
    assert [-float(row["info/cost"]) for row in rows[2:]] == pytest.approx(
        [float(row["return"]) for row in rows[2:]]
    )


@pytest.mark.parametrize(
    ("algorithm", "flags", "script", "said"),
    [
        (None, f"--task {BATTERY}", "classic/classic_sac.py", "Chose sac"),
        (
            None,
            f'--task {BATTERY} --env-kwargs {{"levels":3}}',
            "classic/classic_ppo.py",
            "Chose ppo",
        ),
        (None, "--task ALE/Pong-v5", "atari/atari_qrdqn.py", "Chose qrdqn"),
        (None, "--task CartPole-v1 --algo iqn", "classic/classic_dqn.py", ""),
        ("QRDQN", "--task=PongNoFrameskip-v4", "atari/atari_qrdqn.py", ""),
        ("qrdqn", "", "classic/classic_dqn.py", ""),
        ("a2c", "--task MiniGrid-Empty-5x5-v0", "minigrid/minigrid_ppo.py", ""),
        ("ppo", "--task mylib/Volume-v0", "classic/classic_ppo.py", ""),
        (None, f"--config {ROOT}/test/files/run-format-1", "classic/classic_dqn.py", ""),
    ],
)
def test_the_script_follows_from_the_algorithm_and_the_task(algorithm, flags, script, said, capsys):
    with modules_from(Path()):
        assert choose(algorithm, flags.split()).script == script
    assert capsys.readouterr().out.partition(",")[0] == said


def test_the_catalogue_has_each_scripts_own_algorithms():
    for script in {entry.script for entry in ENTRIES}:
        kind = type(Command(script).settings())
        choices = {one.choice for one in ENTRIES if one.script == script and one.choice}
        for name in {"algo", "agent"} & kind.__dataclass_fields__.keys():
            offered = set(kind.__dataclass_fields__[name].type.__args__) - {"random"}
            assert choices == {(name, value) for value in offered}


def test_a_copy_has_the_algorithm_and_task_and_is_run_only_when_named(capsys):
    command(f"new a2c --task {BATTERY}")
    command("new td3 other.py")
    assert Command(str(Path("other.py").resolve())).settings().algo == "td3"
    command(f"train train_a2c.py {TINY_FLAGS} --run-dir run")
    assert f"Training a2c on {BATTERY}" in capsys.readouterr().out
    assert json.loads(Path("run/config.json").read_text())["settings"]["optimizer"] == "rmsprop"
    with pytest.raises(SystemExit, match=r"trained by 'train_a2c.py'.*--script"):
        command("watch run")
    command("watch run --script train_a2c.py")
    with pytest.raises(SystemExit, match="exists"):
        command("new a2c")


def test_watching_imports_nothing_from_the_runs_own_folder(monkeypatch):
    command(f"train ppo --task {BATTERY} {TINY_FLAGS} --run-dir run")
    Path("works.py").rename("run/works.py")
    del sys.modules["works"]
    monkeypatch.chdir("run")
    with pytest.raises(SystemExit, match="Cannot import 'works'"):
        command("watch .")


def test_an_env_may_be_registered_by_the_calling_script(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Own", Faulty, raising=False)
    monkeypatch.setitem(
        gym.registry, "Own-v0", gym.envs.registration.EnvSpec("Own-v0", "__main__:Own")
    )
    assert mylib.train("ppo", task="Own-v0", step_per_collect=96, **TINY)["final_reward"] == 5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian ppo", "Did you mean train?"),
        ("train", "Say what to train on"),
        ("train pop", "Did you mean ppo?"),
        ("train sac --task PongNoFrameskip-v4", "Choose from: qrdqn, dqn"),
        ("train ppo --algo a2c", "two algorithms"),
        ("train mine.py", "no script mine.py"),
        ("train ppo --task work:Battery-v0", "Did you mean works?"),
        ("train ppo --task works:Batery-v0", "Did you mean Battery-v0?"),
        ("train ppo --gama 0.9", "Did you mean --gamma?"),
        ("train ppo --lr fast", "--lr: could not convert"),
        ("train ppo --activation rellu", "relu"),
        ("train ppo --wrappers FlattenObs", "Did you mean FlattenObservation?"),
        ("train ppo --wrappers os:system", "os has no wrapper system"),
        ("train ppo --wrappers TimeLimit(exit())", "must be numbers"),
        ("train ppo --wrappers TimeLimit", "does not fit"),
        ("train ppo --wrappers NormalizeObservation", "Use --norm-obs"),
        ("train ppo --log-info cost:summ", "Did you mean sum?"),
        (f"train ppo --task {BATTERY} --log-info cots:sum --test-num 1", "Did you mean cost?"),
        ("sweep ppo --gird lr=1,2", "Did you mean --grid?"),
        ("sweep ppo --grid gama=1,2", "Did you mean gamma?"),
        ("sweep ppo --grid lr", "NAME=VALUES"),
        ("sweep ppo --grid lr=1,-1", "--lr must be 0 or more"),
        ("sweep ppo --grid norm_obs=1,0", "true or false"),
        ("sweep ppo --seed 3", "A sweep takes --seeds"),
        ("sweep ppo --record a.gif", "for a single run"),
        ("sweep ppo --seeds 4-0", "Write --seeds"),
        ("sweep ppo --seeds 0-99999999", "10,000 seeds"),
        ("sweep ppo --jobs 0", "--jobs must be above 0"),
        ("tune ppo --search lr=lgo:1:2", "Did you mean log?"),
        ("tune ppo --search lr=log:0:1", "above 0"),
        ("tune ppo --search gamma=0.5:2", "--gamma must be from 0 to 1"),
        ("tune ppo --trials 0", "--trials must be"),
        ("tune ppo --trials many", "invalid int"),
        ("watch nowhere", "no run"),
        ("export . agent.onnx", "no run"),
        ("report . --baselin x", "no runs"),
        ("report . --basline x", "Did you mean --baseline?"),
    ],
)
def test_a_mistake_ends_in_a_line_or_two(line, message):
    with pytest.raises(SystemExit) as ending:
        command(line)
    assert message in ending.value.code and len(ending.value.code.splitlines()) <= 2


@pytest.mark.parametrize(
    "options", [dict(lrr=1), dict(lr="fast"), dict(lr=-1), dict(task="Nope-v0")]
)
def test_the_function_raises_and_does_not_exit(options):
    with pytest.raises(UsageError):
        mylib.train("ppo", **options)


class Faulty(gym.Env):
    observation_space = gym.spaces.Dict(
        level=gym.spaces.Box(0, 1, (2,)), mode=gym.spaces.Discrete(2)
    )
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=5, reward=1.0, **changes):
        self.length, self.reward, self.changes = length, reward, changes

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"level": np.float32([0, 1]), "mode": 0}, {}

    def step(self, action):
        self.time += 1
        obs = {"level": np.float32([0, 1]), "mode": 1} | (self.changes if self.time == 3 else {})
        return obs, self.reward, self.time == self.length, False, {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(level=[0, 1.5]), r"step 3 of an episode, obs\['level'\]\[1\] was 1.5.* from 0 to 1"),
        (dict(level=[np.nan, 0], length=3), r"\[0\] was nan"),
        (dict(level=[0]), r"shape \(1,\), but its space has \(2,\)"),
        (dict(mode=2), r"outside Discrete\(2\)"),
        (dict(extra=0), "had the keys"),
        (dict(reward=np.inf), "reward was inf"),
        (dict(reward=None), "reward was None"),
        (dict(length=None), "had not ended after 1,000 random steps.*max_episode_steps"),
    ],
)
def test_the_usual_mistakes_in_an_env_are_explained(options, message):
    with pytest.raises(UsageError, match=message):
        check_env(Faulty(**options), longest=1000)


def test_an_env_may_round_and_may_leave_its_bounds_to_terminate():
    assert check_env(Faulty(level=[0.0, 1 + 1e-7]), 1000) is None
    assert check_env(Faulty(level=[0, 9], length=3), 1000) is None


@pytest.mark.filterwarnings("ignore:.*not within the observation space")
def test_the_check_comes_before_training_and_can_be_skipped(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Own-v0", lambda: Faulty(level=np.float32([0, 9])))
    monkeypatch.setitem(gym.registry, "Own-v0", spec)
    with pytest.raises(SystemExit, match=r"was 9.*\n.*--no-check"):
        command("train ppo --task Own-v0")
    assert not Path("log").exists()
    command(f"train ppo --task Own-v0 --no-check {TINY_FLAGS}")
    assert Path("log").exists()


def test_an_env_for_old_gym_is_explained():
    (old := Faulty()).step = lambda action: (0, 0.0, False, {})
    with pytest.raises(UsageError, match="step must return"):
        check_env(gym.wrappers.TimeLimit(old, 5), 1000)
    old.reset = lambda: 0
    with pytest.raises(UsageError, match="reset must take seed"):
        check_env(old, 1000)


def test_a_script_of_another_kind_is_refused_before_it_runs():
    Path("other.py").write_text("raise RuntimeError")
    with pytest.raises(UsageError, match="does not call parse_settings"):
        mylib.train("other.py")


def test_raw_units_are_handled_by_default_but_not_in_a_run_from_before_that():
    options = dict(TINY, task=BATTERY, warmup_steps=8, batch_size=8, update_per_step=0.25)
    mylib.train("sac", **options, run_dir="new")
    assert "_reward_unit.size" in mylib.load_agent("new").policy.state_dict()
    mylib.train("sac", **options, norm_obs=False, scale_rewards=False, run_dir="old")
    config = json.loads((file := Path("old/config.json")).read_text())
    del config["script"], config["settings"]["norm_obs"], config["settings"]["scale_rewards"]
    file.write_text(json.dumps(config))
    with pytest.raises(UsageError, match="has --norm-obs False"):
        mylib.train(run_dir="old", epoch=2, norm_obs=True)
    assert mylib.train(run_dir="old", epoch=2)["epoch"] == 2
    assert "_reward_unit.size" not in mylib.load_agent("old").policy.state_dict()
