"""The examples of Atari's value methods, of continuous control and of volumes."""

import json

import pytest
import torch
from PIL import Image
from toys import load_example, thorough

from mylib.net.volume import VolumeDQN, load_pack, save_pack
from mylib.run import parse_settings

SCRIPTS = {
    "atari": load_example("atari/atari_dqn.py"),
    "sac": load_example("classic/classic_sac.py"),
    "volume": load_example("volume/volume_dqn.py"),
}
TINY = (
    "--epoch 1 --step-per-epoch 32 --step-per-collect 16 --warmup-steps 16 --training-num 1 "
    "--test-num 1 --max-test-steps 2 --buffer-size 100 --batch-size 4"
)
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


def settings(name, *argv):
    script = SCRIPTS[name]
    presets = getattr(script, "PRESETS", None) or {"reference": script.REFERENCE}
    tables = (script.Settings, script.RECIPES, presets, ["--device", "cpu", *map(str, argv)])
    return parse_settings(*tables, algos=getattr(script, "ALGOS", None))


def main(name, *argv):
    SCRIPTS[name].main(settings(name, *argv))


def train(name, logdir, *argv):
    main(name, *TINY.split(), "--logdir", logdir, *argv)
    (result,) = logdir.rglob("result.json")
    assert json.loads(result.read_text())["gradient_step"] >= 2
    return result.parent


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *(thorough("atari", f"--algo {algo}") for algo in ("dqn", "c51", "iqn", "rainbow")),
        thorough("atari", "--algo rainbow --preset reference"),
        thorough("atari", "--algo dqn --preset reference --dueling --prioritized --tau 0.5"),
        ("sac", "--algo sac"),
        ("sac", "--algo sac --no-auto-alpha --preset reference"),
        ("sac", "--algo td3 --task MountainCarContinuous-v0"),
        ("sac", "--algo ddpg --noise ou"),
        ("volume", ""),
        ("volume", "--preset reference"),
    ],
)
def test_it_trains_and_is_then_watched_with_no_other_flag(tmp_path, capsys, name, flags):
    run, film = train(name, tmp_path, *flags.split()), tmp_path / "film.gif"
    is_filmed = name != "atari" or flags == "--algo dqn"  # loading a game is slow
    main(
        name, "--watch", "--resume-path", run, *("--record", film, "--record-steps", 3) * is_filmed
    )
    assert "Mean reward (over 1 episodes)" in capsys.readouterr().out
    assert not is_filmed or Image.open(film).width > 100


NATURE = {"net.0": (32, 4, 8, 8), "net.2": (64, 32, 4, 4), "net.4": (64, 64, 3, 3)}
PLAIN = {**{f"net.0.{key[-1]}": shape for key, shape in NATURE.items()}, "net.1": (512, 3136)}
TIANSHOUS_LAYERS = {
    "dqn": {**PLAIN, "net.3": (6, 512)},
    "c51": {**PLAIN, "net.3": (306, 512)},
    "rainbow": {
        **NATURE,
        "Q.0": (512, 3136),
        "Q.2": (306, 512),
        "V.0": (512, 3136),
        "V.2": (51, 512),
    },
    "iqn": {
        **{f"preprocess.{key}": shape for key, shape in NATURE.items()},
        **{"last.model.0": (512, 3136), "last.model.2": (6, 512), "embed_model.net.0": (3136, 64)},
    },
}


@pytest.mark.parametrize("algo", TIANSHOUS_LAYERS)
def test_the_reference_networks_have_tianshous_layers(algo):
    cfg = settings("atari", "--preset", "reference", "--algo", algo)
    weights = SCRIPTS["atari"].make_network(cfg, (4, 84, 84), 6).state_dict()
    layers = {key.rsplit(".", 1)[0]: tuple(w.shape) for key, w in weights.items() if w.ndim > 1}
    assert layers == TIANSHOUS_LAYERS[algo]


def test_an_algorithm_goes_on_top_of_a_recipe_or_preset_and_under_flags():
    cfg = settings("atari", "--preset", "reference", "--algo", "rainbow", "--alpha", 0.7)
    assert (cfg.n_step, cfg.dueling, cfg.noisy_std, cfg.lr, cfg.alpha) == (
        3,
        True,
        0.1,
        6.25e-5,
        0.7,
    )
    assert not settings("atari", "--algo", "rainbow", "--no-prioritized").prioritized
    assert (settings("sac").exploration_noise, settings("sac", "--algo=td3").exploration_noise) == (
        0,
        0.1,
    )


def test_the_volume_preset_has_the_published_settings():
    published = dict(training_num=4, gamma=0.99, lr=2.5e-4, batch_size=32, double=False, n_step=1)
    published |= dict(warmup_steps=50_000, eps_train_final=0.1, eps_decay_steps=1_000_000)
    published |= dict(update_per_step=0.25, target_update_freq=10_000, step_per_epoch=40_000)
    published |= dict(kernels=(8, 4, 3), strides=(4, 2, 1), hidden_sizes=(512,), pooling="none")
    assert vars(settings("volume", "--preset", "reference")).items() >= published.items()


def test_a_runs_pack_holds_its_policy_and_starts_another_run(tmp_path):
    first = train("volume", tmp_path / "a")
    policy = torch.load(first / "policy.pth", weights_only=True)
    assert all(w.equal(policy[f"model.{key}"]) for key, w in load_pack(first / "best.pack").items())
    flags = ("--resume-path", first / "last.pack", "--lr", 0, "--seed", 1)
    policy = torch.load(train("volume", tmp_path / "b", *flags) / "policy.pth", weights_only=True)
    for key, weight in load_pack(first / "last.pack").items():
        assert weight.equal(policy[f"model.{key}"]) and weight.equal(policy[f"model_old.{key}"])


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("sac", "--task CartPole-v1 --algo td3", "needs a task with Box actions, not Discrete(2)"),
        ("sac", "--preset nature", "Choose from: reference."),
        ("atari", "--algo c51 --v-min 20", "v_min must be below v_max"),
        ("atari", "--tau 0.5 --target-update-freq 0", "needs a target network"),
        ("volume", "--task Pendulum-v1", "needs a task with Discrete actions"),
        ("volume", "--task CartPole-v1", "(C, D, H, W), but this is (4,)"),
        ("volume", '--preset reference --env-kwargs {"size":32}', "depth is 32, but kernels"),
        ("volume", '--env-kwargs {"size":33}', "whole blocks"),
        ("volume", "--resume-path cut.PACK", "cut.PACK is damaged"),
        ("volume", "--resume-path whole.pack", "whole.pack does not fit this network"),
    ],
)
def test_a_mistake_ends_in_a_line_or_two(tmp_path, monkeypatch, name, flags, message):
    monkeypatch.chdir(tmp_path)
    save_pack(VolumeDQN((1, 36, 36, 36), 6).state_dict(), whole := tmp_path / "whole.pack")
    (tmp_path / "cut.PACK").write_bytes(whole.read_bytes()[:-9])
    with pytest.raises(SystemExit) as stop:
        train(name, tmp_path / "log", *flags.split())
    assert message in stop.value.code and stop.value.code.count("\n") <= 1
    assert not (tmp_path / "log").exists()
