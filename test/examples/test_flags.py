"""Every flag of every example takes effect or is refused."""

import inspect
import io
import json
import re
import runpy
import shlex
import tempfile
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
import torch
from toys import ROOT, load_example

from mylib.data import Collector
from mylib.run import Role, RunSettings, parse_settings, run_script
from mylib.run.settings.roles import role_of, unmet_need

EXAMPLES = {file.stem: file for file in sorted(ROOT.glob("examples/*/*.py"))}
# fmt: off
TINY = dict(
    device="cpu", epoch=1, step_per_epoch=16, step_per_collect=8, training_num=2, test_num=1,
    max_test_steps=3, warmup_steps=24, buffer_size=60, batch_size=4, update_per_step=0.5,
    update_per_epoch=4, repeat_per_collect=2, hidden_sizes=(8,), hidden_size=8, world_size=4,
    bonus_width=4, burn_in=1, unroll=2, window_stride=1, pretrain_updates=1, pretrain_window=3,
    pretrain_batch_size=2, encoder_updates=1, encoder_batch_size=4, steps=40, updates=1,
    interval=20, max_frames=2, shown_episodes=0, workers=1,
)
# fmt: on
OWN = {
    "classic_offline": dict(task="CartPole-v1", load_buffer_name="CartPole-v1.hdf5"),
    "atari_cql": dict(task="PongNoFrameskip-v4", load_buffer_name="pong.hdf5"),
    "atari_encoders": dict(max_test_steps=40, batch_size=8, steps=80),
    "minigrid_ppo": dict(view="partial-rgb", warp=True),
    "subspaces": dict(map="four_state", dimension=1, lr=1e-3),
    "value_iteration": dict(map="four_state"),
}
# What a choice needs beside it.
WITH = {
    "td3bc": dict(task="Pendulum-v1", load_buffer_name="Pendulum-v1.hdf5"),
    "bdq": dict(task="Pendulum-v1"),
    "gail": dict(expert="CartPole-v1.hdf5"),
    ("classic_ppo", "vae"): dict(task="mylib/Maze-v0"),
    "symbolic": dict(warp=False, network="fitted"),
    "full": dict(warp=False, network="fitted"),
    "cpc": dict(warmup_steps=80, buffer_size=100),
    "encoded": dict(network="fitted"),
}
# These choose the others' defaults, and test_settings.py has their tests.
READ_BY_THE_PARSER = {"config", "preset"}
READ_BY_REPORTS = {"tag"}
# Tianshou's documented command gives this. It states a fact that the file itself shows.
STATEMENTS = {"buffer_from_rl_unplugged"}
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


def load(name):
    return load_example(EXAMPLES[name].relative_to(ROOT / "examples"))


def tiny(name, **changes):
    cls = load(name).Settings
    names = {field.name for field in fields(cls)}
    return cls(**{k: v for k, v in (TINY | OWN.get(name, {}) | changes).items() if k in names})


def choices(name):
    """Each other value of each setting that picks an algorithm, a network or the like."""
    cfg = tiny(name)
    for setting, hint in get_type_hints(type(cfg)).items():
        for value in get_args(hint) if get_origin(hint) is Literal else ():
            if value != getattr(cfg, setting) and value != "wandb" and not unmet_need(cfg, setting):
                yield {setting: value}


def scenarios():
    for name in EXAMPLES:
        is_quick = not name.startswith("atari")
        yield pytest.param(name, {}, id=name, marks=() if is_quick else pytest.mark.thorough)
        for choice in choices(name):
            if not is_quick and "bonus" in choice:  # MiniGrid's scripts try each, and sooner
                continue
            if not is_quick and "engine" in choice:  # `Run` reads it, whatever the script
                continue
            marks = () if name.startswith("classic") and "algo" in choice else pytest.mark.thorough
            yield pytest.param(name, choice, id=f"{name} {choice}", marks=marks)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("dd"))


def record(cfg):
    """Make the file that an offline script reads."""
    if file := vars(cfg).get("load_buffer_name") or vars(cfg).get("expert"):
        name = {"CartPole-v1": "classic_dqn", "Pendulum-v1": "classic_sac"}.get(cfg.task)
        name = name or "atari_qrdqn"
        load(name).main(tiny(name, epoch=0, eps_test=1.0, save_buffer_name=file, logdir="maker"))


class LocalWorkers(Collector):
    """In place of a `RayCollector`, whose start takes longer than this whole sweep."""

    def __init__(self, policy, envs_fn, buffer, workers, **options):
        super().__init__(policy, envs_fn(), buffer)

    def close(self):
        self.env.close()


def idle_settings(main, cfg, monkeypatch):
    """Run `main`. Gives the settings that it never read, and whose flags it would have accepted."""
    used = READ_BY_THE_PARSER | READ_BY_REPORTS | STATEMENTS

    def read(self, name):
        caller = inspect.currentframe().f_back.f_globals["__name__"]
        if caller != "dataclasses":  # which reads all, to save them
            used.add(name)
        return object.__getattribute__(self, name)

    with monkeypatch.context() as patch:
        patch.setattr(type(cfg), "__getattribute__", read)
        patch.setattr(RunSettings, "refuse", lambda _, *names, needs: used.update(names))
        main(cfg)
    return {f.name for f in fields(cfg) if f.name not in used and not unmet_need(cfg, f.name)}


@pytest.mark.parametrize(("name", "choice"), list(scenarios()))
def test_a_setting_that_a_run_never_reads_has_its_flag_refused(name, choice, monkeypatch):
    value = next(iter(choice.values()), None)
    script, cfg = load(name), tiny(name, **WITH.get((name, value), WITH.get(value, {})) | choice)
    if name == "atari_apex":
        script.connect, script.RayCollector = lambda address: None, LocalWorkers
    record(cfg)
    assert not idle_settings(script.main, cfg, monkeypatch)
    if not choice and isinstance(cfg, RunSettings) and cfg.trains():
        (weights,) = Path("log").rglob("policy.pth")
        watching = replace(cfg, watch=True, resume_path=str(weights))
        assert not idle_settings(script.main, watching, monkeypatch)


def test_the_sweep_finds_a_flag_that_nothing_reads(monkeypatch):
    def main(cfg):
        return cfg.make_env(), cfg.gamma, cfg.solver, cfg.values_image_file

    assert idle_settings(main, tiny("value_iteration"), monkeypatch) == {"tol"}


# Changes that show within a tiny run, where doubling the value would not.
# fmt: off
CHANGED = dict(
    buffer_size=20, target_update_freq=3, lr_final=0.0, target_kl=1e-9, max_grad_norm=1e-3,
    eps_clip=1e-5, critic_lr=0.1, noise_clip=0.01, eps_decay_steps=1, eps_test=0.9, eps_train=0.1,
    eps_train_final=1.0, step_per_collect=4, n_step=2, wrappers=("TimeLimit(2)",),
    memory_size=4, env_kwargs='{"max_episode_steps": 2}', max_test_steps=2, bonus="rnd",
)
SHORT_SCHEDULES = dict(
    step_per_epoch=48, eps_decay_steps=20, target_update_freq=5, lr=0.05, lr_final=0.01,
    lr_decay_start=4, lr_decay_end=20, beta_steps=20,
)
# fmt: on
NEED_ANOTHER_ENV_OR_FILE = {
    *("task", "mask_key", "truncation_is_terminal", "resume_path", "load_buffer_name"),
    *("action_units", "action_bounds", "her"),
}


def outcome(name, cfg):
    """What a run learned and played."""
    folder = Path(tempfile.mkdtemp(dir="."))
    load(name).main(replace(cfg, run_dir=str(folder)))
    weights = torch.load(folder / "policy-0001.pth", weights_only=True)
    result = json.loads((folder / "result.json").read_text()) | {"seconds": None}
    return {key: value.tolist() for key, value in weights.items()}, result


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("classic_dqn", dict(algo="rainbow", prioritized=True, **SHORT_SCHEDULES)),
        ("classic_sac", dict(algo="td3")),
        ("classic_ppo", dict(task="Pendulum-v1", lr=0.05)),
        ("classic_offline", dict(algo="crr")),
    ],
)
def test_each_setting_that_is_accepted_changes_what_is_learned(name, base):
    cfg = tiny(name, **base, snapshot_epochs=1, max_test_steps=30)
    record(cfg)
    usual, unchanged = outcome(name, cfg), set()
    assert outcome(name, cfg) == usual
    for setting, value in vars(cfg).items():
        if role_of(type(cfg), setting) is not Role.LEARNING or unmet_need(cfg, setting):
            continue
        if setting in NEED_ANOTHER_ENV_OR_FILE | READ_BY_REPORTS or setting == "algo":
            continue
        if outcome(name, replace(cfg, **{setting: another(cfg, setting, value)})) == usual:
            unchanged.add(setting)
    assert not unchanged


def another(cfg, setting, value):
    if setting in CHANGED:
        return CHANGED[setting]
    if isinstance(value, str):
        return next(one for one in get_args(get_type_hints(type(cfg))[setting]) if one != value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return value / 2 or 0.5
    return value * 2 if value else 5


def parse(command):
    """The settings that an example's own last line reads from a command."""
    name, *argv = shlex.split(command)
    parsed = []

    def stop(settings):
        parsed.append(settings)
        raise StopIteration

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr("sys.argv", [name, *argv])
        patch.setattr("mylib.run.parse_settings", lambda *a, **k: stop(parse_settings(*a, **k)))
        patch.setattr("mylib.run.run_script", lambda cls, main: run_script(cls, stop))
        runpy.run_path(str(EXAMPLES[name]), run_name="__main__")
    return parsed[0]


@pytest.mark.parametrize(
    ("command", "need"),
    [
        ("classic_dqn --num-atoms 51", "--algo c51, qrdqn, fqf or rainbow"),
        ("classic_dqn --algo c51 --no-huber", "--algo dqn, qrdqn, iqn or fqf"),
        ("classic_dqn --no-early-stop --stop_reward=3", "early stopping"),
        ("classic_dqn --lr-final 0", "--lr-decay-start before the last epoch's end"),
        ("classic_ppo --algo a2c --eps-clip 0.1", "--algo ppo or gail"),
        ("classic_ppo --wandb-project mine", "--logger wandb"),
        ("volume_dqn --no-prioritized --alpha 0.3", "--prioritized"),
        ("atari_qrdqn --preset reference --gains 1 1", "--network compact"),
        ("atari_qrdqn --scale-obs 2", "the value 0 or 1"),
        ("minigrid_ppo --bonus count --bonus-lr 0.1", "--bonus icm, rnd, vae or e3b"),
        ("classic_offline --task CartPole-v1 --held-out 0.2", "a run without --task"),
        ("classic_dqn --watch --engine plain", "a run that trains an agent"),
        ("atari_cql --watch --lr 0.1", "a run that trains an agent"),
        ("subspaces --estimator oracle --kappa 1", "--estimator lissa"),
    ],
)
def test_a_refusal_names_the_flag_and_what_it_needs(command, need):
    flag = re.findall(r"--(?:no-)?([\w-]+)", command)[-1].replace("_", "-")
    with pytest.raises(SystemExit) as stop:
        parse(command)
    assert stop.value.code == f"error: --{flag} would have no effect here: it needs {need}."


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--log-std -1", "--log-std .* needs continuous actions"),
        ("--task Taxi-v4 --mask-key action_mask --norm-obs", "--norm-obs .* needs a Box"),
        ("--task Blackjack-v1 --stop-count 2", "--stop-count .* needs --stop-reward"),
    ],
)
def test_a_flag_that_the_env_leaves_idle_is_refused(flags, message):
    cfg = parse(f"classic_ppo --training-num 1 --test-num 1 {flags}")
    with pytest.raises(SystemExit, match=message):
        load("classic_ppo").main(cfg)


TIANSHOUS = """
atari_dqn --task PongNoFrameskip-v4 --batch-size 64
atari_dqn --task BreakoutNoFrameskip-v4 --test-num 100
atari_qrdqn --task BreakoutNoFrameskip-v4 --n-step 1
atari_qrdqn --watch --resume-path policy.pth --eps-test 0.2 --buffer-size 9 --save-buffer-name a.h5
atari_ppo --task SeaquestNoFrameskip-v4 --lr 1e-4
atari_cql --task PongNoFrameskip-v4 --load-buffer-name a.hdf5 --epoch 12 --min-q-weight 50
atari_cql --task PongNoFrameskip-v4 --load-buffer-name a.hdf5 --buffer-from-rl-unplugged
"""


@pytest.mark.thorough
def test_the_commands_in_the_manual_and_in_tianshous_are_accepted():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages).replace("\\\n", "")
    found = re.findall(r"python examples/\w+/(\w+)\.py([^#`\n]*)", text)
    commands = [name + flags for name, flags in found if not re.search("ALGO|SEED", flags)]
    Path("policy.pth").touch()
    for command in [*commands, *TIANSHOUS.strip().splitlines()]:
        assert is_dataclass(parse(re.sub(r"(--resume-path +)\S+", r"\1policy.pth", command)))
    assert len(commands) > 20
