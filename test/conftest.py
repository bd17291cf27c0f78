import gc
import os
import random

import numpy as np
import pytest
import torch
from hypothesis import settings

os.environ.update(
    OMP_NUM_THREADS="1",  # for the scripts that tests start
    ORT_DISABLE_TELEMETRY="1",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_SILENT="true",
    SDL_VIDEODRIVER="dummy",
)
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or a tenth of the time goes to searching torch's modules for garbage
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    import wandb

    for name in ("DIR", "DATA_DIR", "CACHE_DIR", "CONFIG_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    yield wandb
    wandb.teardown()
