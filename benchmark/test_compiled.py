"""Updates through torch's real compiler, which needs a C++ one and is too slow for the tests."""

import copy
import shutil
import time

import numpy as np
import pytest
import torch

from mylib.data import ReplayBuffer
from mylib.net.atari import QRDQN
from mylib.policy import QRDQNPolicy

ROWS, UPDATES = 500, 40
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.skipif(not (shutil.which("g++") or shutil.which("cl")), reason="needs a C++ compiler")
def test_a_compiled_update_beside_a_plain_one(rounds):
    rng, never = np.random.default_rng(0), np.zeros(ROWS, bool)
    obs = rng.integers(256, size=(ROWS, 4, 84, 84), dtype=np.uint8)
    rows = ReplayBuffer.from_data(obs, rng.integers(6, size=ROWS), rng.random(ROWS), never, obs)
    start = QRDQN(4, 84, 84, 6, device=DEVICE).to(DEVICE)

    def updates(how):
        net, buffer = copy.deepcopy(start), copy.deepcopy(rows)
        policy = QRDQNPolicy(net, torch.optim.Adam(net.parameters(), 1e-5), 0.99, 200, 3, 500)
        if how == "compiled":
            policy.compile_updates()
        losses = [policy.to(DEVICE).update(32, buffer)["loss"] for _ in range(5)]
        began = time.perf_counter()
        for _ in range(UPDATES):
            policy.update(32, buffer)
        return {"losses": losses, "updates/s": round(UPDATES / (time.perf_counter() - began), 1)}

    plain, compiled = rounds(updates, ["plain", "compiled"])
    assert compiled["losses"] == pytest.approx(plain["losses"], rel=1e-2)
