import json
from dataclasses import dataclass

import pytest

from mylib.run import Fraction, GymSettings, NonNegative, Positive, parse_settings
from mylib.run.config_file import write_config


@dataclass(frozen=True)
class Settings(GymSettings):
    task: str = "Easy-v0"
    lr: NonNegative[float] = 1.0
    hidden_sizes: tuple[Positive[int], ...] = (1,)
    eps_test: Fraction = 0.0
    stop_reward: float | None = None


def parse(*argv):
    recipes = {"Easy-v0": {"lr": 2.0}, "Hard-v0": {"lr": 3.0, "hidden_sizes": (3, 3)}}
    return parse_settings(Settings, recipes, {"reference": {"lr": 4.0}}, list(map(str, argv)))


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
