"""What the first release stored, for every policy and bonus, still loads and trains alike."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
import zoo
from toys import ROOT

from mylib import exploration, policy
from mylib.policy import BasePolicy

DREW_AT_RANDOM = ("random", "iqn", "icm-policy", "ddpg", "td3-prioritized", "td3bc")
STORED = ROOT / "test/files/runs-format-1.tar.xz"
with tarfile.open(STORED) as archive:
    NAMES = [Path(name).parent.name for name in archive.getnames() if name.endswith("/agent.json")]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(STORED) as archive:
        archive.extractall(folder, filter="data")
    return folder / "runs"


@pytest.fixture(autouse=True)
def no_chart(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: Path(to).touch())


def assert_close(found, wanted):
    assert found.keys() == wanted.keys()
    for key, numbers in wanted.items():
        # Contrastive losses do not depend on some biases, so Adam moves those by rounding alone.
        is_adrift = str(key).startswith("_bonus.encoder.") and key.endswith("bias")
        assert found[key] == pytest.approx(numbers, rel=1e-3, abs=1e-2 if is_adrift else 2e-4), key


def test_the_zoo_has_every_policy_and_bonus():
    kinds = {type(part) for make in zoo.SPECIMENS.values() for part in make().modules()}
    public = [getattr(module, name) for module in (policy, exploration) for name in module.__all__]
    modules = {kind for kind in public if isinstance(kind, type) and hasattr(kind, "state_dict")}
    assert modules - kinds == {BasePolicy, exploration.Bonus, exploration.LatentEncoder}


@pytest.mark.parametrize("name", sorted(NAMES))
def test_a_released_run_is_repeated_loaded_and_resumed(name, runs, tmp_path):
    folder, known = runs / name, json.loads((runs / f"{name}.json").read_text())
    (stored := zoo.SPECIMENS[name]()).load_state_dict(torch.load(folder / "policy.pth"))
    assert_close(zoo.digest(zoo.train(name, tmp_path, 1)), zoo.digest(stored))

    actions = zoo.answers(folder, stored if name == "icm-policy" else None)
    if name not in DREW_AT_RANDOM:
        assert_close(dict(enumerate(actions)), dict(enumerate(known["actions"])))

    assert_close(zoo.digest(zoo.train(name, folder, 2)), known["resumed"])
