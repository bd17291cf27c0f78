"""The examples of PPO and A2C, of MiniGrid, and of the bonuses."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Counter, load_example, thorough

from mylib.run import parse_settings

SCRIPTS = {
    "classic": load_example("classic/classic_ppo.py"),
    "atari": load_example("atari/atari_ppo.py"),
    "grid": load_example("minigrid/minigrid_ppo.py"),
    "grid-dqn": load_example("minigrid/minigrid_dqn.py"),
    "qrdqn": load_example("atari/atari_qrdqn.py"),
}
TINY = (
    "--epoch 1 --step-per-epoch 16 --step-per-collect 8 --training-num 2 --test-num 1 "
    "--max-test-steps 3 --batch-size 4"
)
pytestmark = pytest.mark.filterwarnings("ignore:An episode was cut off")


def settings(name, *argv):
    script = SCRIPTS[name]
    presets = getattr(script, "PRESETS", None) or {"reference": script.REFERENCE}
    tables = (script.Settings, script.RECIPES, presets, ["--device", "cpu", *map(str, argv)])
    return parse_settings(*tables, algos=getattr(script, "ALGOS", None))


def train(name, logdir, *argv):
    off_policy = ["--warmup-steps", 8, "--buffer-size", 50] if "dqn" in name else []
    SCRIPTS[name].main(settings(name, *TINY.split(), *off_policy, "--logdir", logdir, *argv))
    (result,) = logdir.rglob("result.json")
    assert json.loads(result.read_text())["gradient_step"] >= 1
    return result.parent


def weights(run):
    return torch.load(run / "policy.pth", weights_only=True)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("classic", "--algo a2c --task FrozenLake-v1"),
        ("classic", "--task mylib/CartPoleNoVelocity-v0 --noisy-std 0.5"),
        ("classic", "--task Pendulum-v1 --preset wide"),
        thorough("atari", "--bonus e3b --memory-size 4"),
        ("atari", "--preset icm --task MiniGrid-Empty-5x5-v0 --action-repeat 2"),
        thorough(
            "atari", "--preset rnd --bonus-warmup 1 --bonus-width 4 --task BreakoutNoFrameskip-v4"
        ),
        ("grid", "--bonus count --mission encoded --task BabyAI-GoToObj-v0"),
        ("grid", "--preset pixels --bonus icm"),
        ("grid-dqn", "--bonus vae --bonus-width 4"),
        ("grid-dqn", "--network fitted --view symbolic --no-warp --bonus rnd --bonus-width 4"),
        thorough("qrdqn", "--bonus icm --bonus-width 4"),
    ],
)
def test_it_trains_and_is_then_watched_with_no_other_flag(tmp_path, capsys, name, flags):
    run, film = train(name, tmp_path, *flags.split()), tmp_path / "film.gif"
    is_filmed = "--bonus" not in flags or "memory" in flags or "grid" in name
    watch = ("--watch", "--resume-path", run, *("--record", film, "--record-steps", 3) * is_filmed)
    SCRIPTS[name].main(settings(name, *watch))
    assert "Mean reward (over 1 episodes)" in capsys.readouterr().out
    assert not is_filmed or Image.open(film).width > 100
    if "Breakout" in flags:  # every action of the env, and a value for each head
        assert [len(weights(run)[f"{net}.last.model.0.bias"]) for net in ("actor", "critic")] == [
            4,
            2,
        ]


@pytest.mark.charts
def test_a_vae_run_logs_its_parts_and_maps_its_visits(tmp_path):
    visits = tmp_path / "map.PNG"
    flags = ("--preset", "pixels", "--bonus", "vae", "--visits", visits, "--max-steps", 3)
    flags += ("--repeat-per-collect", 25)  # for the 100 gradient steps between logs
    run = train("grid", tmp_path, *flags, "--bonus-width", 4)
    tags = EventAccumulator(str(run)).Reload().Tags()
    names = ("bonus/raw", "bonus/normalized", "loss/vae/reconstruction", "loss/vae/kl", "kl")
    assert {f"update/{name}" for name in names} <= set(tags["scalars"])
    assert tags["images"] == ["update/bonus/picture"]
    with Image.open(visits) as picture:
        assert picture.format == "PNG"


@pytest.mark.parametrize("name", ["classic", "grid", "grid-dqn", "qrdqn"])
@pytest.mark.parametrize(
    ("flags", "scale", "expected"),
    [
        ("icm", 0.05, [-1, 1]),
        ("count", 0.005, [2, 6]),
        ("icm --bonus-scale None --bonus-normalize None", 0.01, [2, 6]),  # as older runs saved
        ("icm --bonus-scale 3 --bonus-normalize std", 3, [1, 3]),
    ],
)
def test_a_bonus_gets_a_scale_and_a_normaliser_that_suit_it(name, flags, scale, expected):
    cfg, raw = settings(name, "--bonus", *flags.split()), np.array([2.0, 6.0])
    bonus = cfg.make_bonus(gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2))
    bonus._normalizer.count(raw, np.arange(2))  # noqa: SLF001
    assert bonus.scale == scale and bonus.normalized(raw) == pytest.approx(expected, rel=1e-3)


def test_a_seed_repeats_with_multi_discrete_actions(tmp_path, monkeypatch):
    def make():
        (env := Counter([5])).action_space = gym.spaces.MultiDiscrete([2, 3], start=[1, -1])
        return env

    monkeypatch.setitem(gym.registry, "Two-v0", gym.envs.registration.EnvSpec("Two-v0", make))
    first, same, other = (
        weights(train("classic", tmp_path / str(k), "--task", "Two-v0", "--seed", seed))
        for k, seed in enumerate((1, 1, 2))
    )
    torch.testing.assert_close(first, same, rtol=0, atol=0)
    assert not first["actor.last.model.0.weight"].equal(other["actor.last.model.0.weight"])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool])
def test_norm_obs_reaches_a_box_within_a_dict_beside_a_mask(tmp_path, monkeypatch, dtype):
    def make():
        parts = dict(level=gym.spaces.Box(0, 1, (2,), dtype), kind=gym.spaces.Discrete(2))
        space = gym.spaces.Dict(obs=gym.spaces.Dict(parts), mask=gym.spaces.MultiBinary(2))
        obs = dict(obs=dict(level=np.array([1, 0], dtype), kind=1), mask=np.ones(2, np.int8))
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: obs, space)

    spec = gym.envs.registration.EnvSpec("Dict-v0", make, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, "Dict-v0", spec)
    run = train("classic", tmp_path, "--task", "Dict-v0", "--norm-obs", "--snapshot-epochs", 1)
    last = torch.load(run / "policy-0001.pth", weights_only=True)
    means = [w.tolist() for key, w in last.items() if "_obs_" in key and key.endswith("mean")]
    assert means == [[1, 0]]


def test_ppo_leaves_unbounded_actions_as_they_are(tmp_path, monkeypatch):
    def make():
        space = gym.spaces.Box(-np.inf, np.inf, (1,))
        return gym.wrappers.TransformAction(gym.make("Pendulum-v1"), sent_on, space)

    def sent_on(act):
        sent.append(abs(act.item()))
        return act.clip(-2, 2)

    sent = []
    monkeypatch.setitem(gym.registry, "Free-v0", gym.envs.registration.EnvSpec("Free-v0", make))
    train("classic", tmp_path, "--task", "Free-v0", "--log-std", 2)
    assert max(sent) > 3


def test_each_rate_is_its_own_and_falls_with_the_steps():
    flags = "--lr 0.4 --critic-lr 0.8 --lr-decay --clip-decay --epoch 2 --step-per-epoch 50"
    cfg = settings("classic", *flags.split())
    observations, actions = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)
    actor, critic = SCRIPTS["classic"].make_networks(cfg, observations, actions)
    policy = cfg.make_policy(actor, critic, action_space=actions)
    clips = []
    policy.set_eps_clip = clips.append
    for step in (50, 75):
        cfg.anneal(policy, step)
    assert [group["lr"] for group in policy.optim.param_groups] == [0.1, 0.2]
    assert policy.optim.param_groups[1]["params"] == list(policy.critic.parameters())
    assert clips == [0.1, 0.05]
    bonus = settings("grid", "--bonus", "icm", "--bonus-lr", 0.3).make_bonus(observations, actions)
    assert bonus.optim.param_groups[0]["lr"] == 0.3


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("classic", "--task Hoper-v5", "Did you mean Hopper-v5?"),
        ("classic", "--gae-lambda 95", "--gae-lambda"),
        ("atari", "--task Pendulum-v1", "Discrete actions, not Box"),
        ("grid", "--task CartPole-v1", "not a MiniGrid task"),
        ("grid", "--visits map.jpg", "ends in .png"),
        ("grid", "--network compact", "needs --warp"),
        ("grid-dqn", "--view symbolic", "needs an RGB view"),
    ],
)
def test_a_mistake_ends_in_a_line_or_two(tmp_path, name, flags, message):
    with pytest.raises(SystemExit) as stop:
        train(name, tmp_path / "log", *flags.split())
    assert message in stop.value.code and stop.value.code.count("\n") <= 1
    assert not (tmp_path / "log").exists()
