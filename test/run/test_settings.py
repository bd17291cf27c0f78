import io
import json
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

from mylib.run import (
    Fraction,
    GymSettings,
    NonNegative,
    Positive,
    Role,
    Training,
    needs,
    parse_settings,
)
from mylib.run.settings.config_file import (
    learning_changes,
    learning_settings,
    read_json,
    write_config,
)
from mylib.run.settings.roles import role_of


@dataclass(frozen=True)
class Settings(GymSettings):
    task: str = "Easy-v0"
    lr: Training[NonNegative[float]] = 1.0
    hidden_sizes: tuple[Positive[int], ...] = (1,)
    eps_test: Fraction = 0.0  # ε in tests
    stop_reward: float | None = None
    algo: Literal["plain", "twin", "noisy"] = "plain"
    noise: Annotated[float, needs("algo", "noisy")] = 0.0
    gains: tuple[float, float] = (1.0, 1.0)
    lr_decay: bool = False
    save_buffer_name: str | None = None


def parse(*argv):
    recipes = {"Easy-v0": {"lr": 2.0}, "Hard-v0": {"lr": 3.0, "hidden_sizes": (3, 3)}}
    recipes["Far-v0"] = {"stop_reward": 9.0}
    presets, algos = {"reference": {"lr": 4.0}}, {"noisy": {"noise": 0.5}}
    return parse_settings(Settings, recipes, presets, list(map(str, argv)), algos=algos)


def refusal(*argv):
    with pytest.raises(SystemExit) as stop:
        parse(*argv)
    assert stop.value.code.count("\n") <= 1
    return stop.value.code


def test_flags_override_presets_which_replace_recipes():
    assert [parse(*argv).lr for argv in ([], ["--task=Hard-v0"], ["--task", "New-v0"])] == [2, 3, 1]
    assert parse("--task", "Hard-v0", "--lr", 9) == Settings("Hard-v0", lr=9, hidden_sizes=(3, 3))
    preset = parse("--task", "Hard-v0", "--preset", "reference", "--no-early-stop")
    assert (preset.lr, preset.hidden_sizes, preset.early_stop) == (4, (1,), False)
    assert "Choose from: reference" in refusal("--preset", "fast")


@pytest.fixture
def run_dir(tmp_path):
    saved = Settings("Hard-v0", 7, device="cuda:3", max_minutes=5.0, lr=0.5, hidden_sizes=(8, 8))
    write_config(tmp_path, saved, "dqn")
    (tmp_path / "policy.pth").touch()
    return tmp_path


def test_a_config_repeats_a_runs_settings_on_this_machine(run_dir):
    for path in (run_dir, run_dir / "config.json"):
        settings = parse("--config", path, "--seed", 8)
        assert (settings.task, settings.hidden_sizes, settings.lr) == ("Hard-v0", (8, 8), 0.5)
        assert (settings.seed, settings.max_minutes, settings.device) == (8, 5, Settings().device)


def test_weights_bring_the_settings_saved_beside_them(run_dir):
    settings = parse("--watch", "--resume-path", run_dir / "policy.pth")
    assert (settings.task, settings.hidden_sizes, settings.max_minutes) == ("Hard-v0", (8, 8), None)
    assert "no weights file" in refusal("--resume-path", run_dir / "other.pth")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_an_editor_saves_it(run_dir, encoding):
    file = run_dir / "config.json"
    expected = parse("--config", file)
    file.write_bytes(("\n" + file.read_text().replace("\n", "\r\n")).encode(encoding))
    assert parse("--config", file) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Cannot read"),
        ("[" * 100_000, "Cannot read"),
        (" " * 2**21, "larger than 1 MiB"),
        ('{"settings": {"lr": 1, "lr": 2}}', "given twice"),
        ("[]", "not a run's file"),
        ('{"settings": {"lr": NaN}}', "lr must be a finite number"),
        (json.dumps({"format": 2, "settings": {}}), "upgrade mylib"),
        (json.dumps({"settings": {"hidden_size": [1]}}), "Did you mean 'hidden_sizes'"),
        (json.dumps({"settings": {"lr": "fast"}}), "lr is 'fast'"),
        (json.dumps({"settings": {"seed": 1.5}}), "seed is 1.5"),
        (json.dumps({"settings": {"early_stop": "false"}}), "early_stop is 'false'"),
        (json.dumps({"settings": {"lr": 10**400}}), "lr is 1000"),
        (json.dumps({"settings": {"gains": [1, 2, 3]}}), "expected a list of 2"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    assert message in refusal("--config", tmp_path)


@pytest.mark.parametrize(
    "argv",
    [
        ("--test-num", 0),
        ("--hidden-sizes", 4, 0),
        ("--lr", "nan"),
        ("--lr", -1),
        ("--eps-test", 2),
        ("--seed", -1),
    ],
)
def test_a_number_out_of_range_is_refused_by_its_flag(argv):
    assert f"{argv[0]} must be" in refusal(*argv)


def test_rewards_may_be_negative_and_env_keywords_are_json():
    settings = parse("--stop-reward", -90, "--env-kwargs", '{"size": 5}')
    assert settings.stop_reward == -90 and settings.env_options() == {"size": 5}
    with pytest.raises(ValueError, match="JSON object"):
        parse("--env-kwargs", "size=5").env_options()


def saved(folder, *argv):
    """A run directory, as these flags would leave it."""
    folder.mkdir(exist_ok=True)
    write_config(folder, parse(*argv), "dqn")
    (folder / "policy.pth").touch()
    return folder


def test_a_subclass_that_changes_a_default_keeps_the_role_and_the_need():
    @dataclass(frozen=True)
    class Copy(Settings):
        threads: int | None = 1
        noise: float = 0.2

    assert (role_of(Copy, "threads"), role_of(Copy, "noise")) == (Role.INCIDENTAL, Role.LEARNING)
    with pytest.raises(SystemExit, match="it needs --algo noisy"):
        parse_settings(Copy, argv=["--noise", "0.2"])


def test_only_a_flag_is_refused_for_having_no_effect(tmp_path):
    write_config(tmp_path, Settings(noise=0.3, lr=0.5, save_buffer_name="mine.hdf5"), "dqn")
    (tmp_path / "policy.pth").touch()
    assert parse("--config", tmp_path).noise == parse("--run-dir", tmp_path).noise == 0.3
    watch = ("--watch", "--resume-path", tmp_path)
    assert parse(*watch, "--lr", 0.5, "--noise", 0.3).save_buffer_name is None
    assert "--lr would have no effect" in refusal(*watch, "--lr", 0.6)


@pytest.mark.parametrize("source", ["--config", "--resume-path", "--resume_path"])
def test_another_algorithm_over_a_saved_run_gives_no_hybrid(run_dir, source):
    assert "--algo noisy comes with other values" in refusal(source, run_dir, "--algo=noisy")
    assert parse(source, run_dir, "--algo", "noisy", "--noise", 0.1).noise == 0.1
    assert parse(source, run_dir, "--algo", "twin").lr == 0.5  # which has no values of its own


def test_a_partial_config_gets_its_algorithms_values(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"settings": {"algo": "noisy"}}))
    assert parse("--config", tmp_path).noise == 0.5


def test_another_task_does_not_get_the_recipe_or_goal_of_the_saved_one(tmp_path):
    hard = saved(tmp_path / "a", "--task", "Hard-v0", "--stop-reward", 1)
    assert "for --lr, --hidden-sizes and --stop-reward" in refusal(
        "--config", hard, "--task=Far-v0"
    )
    tuned = parse("--resume-path", hard, "--task", "Far-v0")
    assert (tuned.hidden_sizes, tuned.stop_reward) == ((3, 3), 9)
    untuned = saved(tmp_path / "b", "--task", "New-v0", "--lr", 7)
    assert parse("--config", untuned, "--task", "Newer-v0").lr == 7


def test_a_preset_beside_saved_weights_keeps_their_task_and_flags(run_dir):
    settings = parse("--resume-path", run_dir, "--preset", "reference")
    assert (settings.task, settings.hidden_sizes, settings.lr) == ("Hard-v0", (8, 8), 4)


def test_nothing_is_dropped_beside_a_run_that_has_begun(run_dir):
    other = saved(run_dir / "other", "--task", "Hard-v0", "--lr", 6, "--epoch", 3)
    for flags in (["--preset", "reference"], ["--algo", "twin"], ["--resume-path", other]):
        assert f"cannot resume with {flags[0]}" in refusal("--run-dir", run_dir, *flags)
    settings = parse("--run-dir", run_dir, "--config", other)
    changes = learning_changes(read_json(run_dir / "config.json")["settings"], settings)
    assert settings.epoch == 3
    assert changes == {"seed": (7, 0), "lr": (0.5, 6), "hidden_sizes": ([8, 8], [3, 3])}
    preset = saved(run_dir / "preset", "--preset", "reference", "--seed", 2)
    assert parse("--run-dir", preset, "--preset", "reference").seed == 2


def test_a_resumed_run_chooses_its_device_afresh(run_dir):
    assert parse("--run-dir", run_dir).device == Settings().device


def test_a_setting_that_a_saved_run_lacks_cannot_change_on_resuming():
    assert learning_changes({}, Settings(lr=2.0, epoch=1, device="cuda:3")) == {"lr": (1, 2)}


@pytest.mark.parametrize("is_old", [False, True])
def test_the_device_and_the_stopping_rule_do_not_shape_the_learning(tmp_path, is_old):
    def learning(*argv):
        config = read_json(saved(tmp_path, *argv) / "config.json")
        return learning_settings({"settings": config["settings"]} if is_old else config)

    others = ("--device", "cpu:0", "--threads", 3, "--stop-reward", 1, "--epoch", 7)
    assert learning() == learning(*others) != learning("--lr", 5)
    assert learning("--lr-decay") != learning("--lr-decay", "--epoch", 7)


@pytest.mark.parametrize("applied", [False, True])
def test_an_old_run_has_norm_obs_only_if_its_policy_had(tmp_path, applied):
    @dataclass(frozen=True)
    class Normalising(Settings):
        norm_obs: bool = True

    policy = [{"call": "mylib.policy.PPOPolicy", "with": {"norm_obs": applied}}]
    (tmp_path / "agent.json").write_text(json.dumps({"preprocessing": {}, "policy": policy}))
    (tmp_path / "config.json").write_text(json.dumps({"settings": {"norm_obs": True}}))
    assert parse_settings(Normalising, argv=["--run-dir", str(tmp_path)]).norm_obs == applied


def test_help_is_shown_in_a_code_page_without_greek(monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit) as stop:
        parse("--help")
    out.flush()
    assert not stop.value.code and b"? in tests" in out.buffer.getvalue()
