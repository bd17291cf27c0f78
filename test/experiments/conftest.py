import shutil
import sys

import gymnasium as gym
import pytest
from toys import ROOT


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    """It holds an env's module, under a name that can be found only there."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "test/plant.py", "works.py")
    gym.registry.pop("Battery-v0", None)  # which other tests have registered from elsewhere
    yield
    sys.modules.pop("works", None)
    gym.registry.pop("Battery-v0", None)
