"""The way from an env of one's own to a shipped agent, through the `mylib` command."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from race import ROOT

from mylib.env import make_env

# Each has its own flags, a score that is far above random play, and what to install.
OTHERS_ENVS = {
    "LunarLander-v3": ("--epoch 40", 100, "Box2D"),
    "highway_env:highway-fast-v0": (
        "--epoch 3 --step-per-epoch 4096 --test-num 5",
        18,
        "highway_env",
    ),
    "games:MinAtar/Breakout-v1": ("--epoch 10", 3, "minatar"),
}
POOR = {"lr": 1e-6, "gamma": 0.5, "ent_coef": 1.0}

pytestmark = pytest.mark.learning


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "test/plant.py", tmp_path)


def mylib(line, program=(sys.executable, "-m", "mylib.cli")):
    """The seconds that it takes."""
    began = time.time()
    subprocess.run([*program, *shlex.split(line)], check=True)
    return time.time() - began


def finals(folder):
    files = sorted(Path(folder).rglob("result.json"))
    return [json.loads(file.read_text())["final_reward"] for file in files]


@pytest.mark.parametrize(("algo", "epochs"), [("ppo", 20), ("sac", 2)])
def test_raw_units_do_as_well_as_scaled_ones(algo, epochs):
    sweep = f"sweep {algo} --task plant:Battery-v0 --seeds 0-4 --epoch {epochs}"
    mylib(f"{sweep} --logdir raw")
    mylib(f"""{sweep} --logdir scaled --env-kwargs '{{"scaled": true}}'""")
    raw, scaled = np.array(finals("raw")), np.array(finals("scaled")) * 1e4
    print(f"{algo}: raw {raw.round()}, scaled by hand {scaled.round()}")
    assert raw.mean() >= 0.95 * scaled.mean() > 0


@pytest.mark.parametrize("task", OTHERS_ENVS)
def test_others_envs_are_learned_without_a_recipe(task, monkeypatch):
    flags, least, module = OTHERS_ENVS[task]
    pytest.importorskip(module)
    Path("games.py").write_text("import minatar.gym\nminatar.gym.register_envs()\n")
    monkeypatch.syspath_prepend(".")
    seconds = mylib(f"train --task {task} {flags}")
    random = statistics.mean(random_return(make_env(task), seed) for seed in range(30))
    print(f"{task}: {finals('log')[0]:.1f} in {seconds:.0f} s; random play {random:.1f}")
    assert finals("log")[0] >= least > random


def random_return(env, seed):
    env.reset(seed=seed)
    env.action_space.seed(seed)
    total, ends = 0.0, [False]
    while not any(ends):
        _, reward, *ends, _ = env.step(env.action_space.sample())
        total += reward
    return total


def test_tuning_mends_poor_settings():
    Path("poor.json").write_text(json.dumps({"settings": {"task": "Acrobot-v1", **POOR}}))
    seconds = mylib("tune ppo --config poor.json --epoch 18")
    mylib("sweep --config search/best/config.json --seeds 0-4 --logdir check")
    print(f"After {seconds:.0f} s: {finals('check')}, from {finals('search/finalists/start')}")
    assert seconds <= 600 and statistics.mean(finals("check")) >= -100


def test_a_sweep_uses_both_cores():
    flags = "ppo --task plant:Battery-v0 --epoch 4"
    mylib(f"train {flags} --epoch 1 --logdir compiled")
    in_turn = sum(mylib(f"train {flags} --seed {seed} --logdir turns") for seed in range(8))
    together = mylib(f"sweep {flags} --seeds 0-7")
    print(f"{together:.1f} s, against {in_turn:.1f} s in turn")
    assert together <= 0.6 * in_turn and finals("log") == finals("turns")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_tutorial_works_in_a_fresh_environment(source):
    subprocess.run([sys.executable, "-m", "venv", "fresh"], check=True)
    pip = [(programs := Path("fresh/bin").resolve()) / "pip", "--quiet"]
    address = f"git+file://localhost{ROOT.resolve()}"  # older pips insist on a host
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", address], check=True)
        address = next(Path().glob("*.whl")).resolve().as_uri()
    wanted = [f"mylib[tune,onnx] @ {address}", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([*pip, "install", *wanted], check=True)
    page = (ROOT / "docs/tutorials/own-env.md").read_text("utf-8")
    Path("plant.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    pong = "train qrdqn --task PongNoFrameskip-v4 --epoch 1 --step-per-epoch 640 --test-num 1"
    for line in [*re.findall(r"^mylib (.*)", page, re.MULTILINE), pong]:
        print(f"{line}: {mylib(line, [programs / 'mylib']):.0f} s")
    assert all(Path(name).stat().st_size for name in ("episode.gif", "figure.pdf", "agent.onnx"))
