import subprocess
import sys

import numpy as np
import pytest
import torch
from toys import through_a_file

from mylib.core import LinearSchedule, MemoryLimitError, MovAvg, RunningMeanStd, resources
from mylib.core.arrays import common_dtype, holds_exactly
from mylib.core.plain import from_plain, to_plain
from mylib.core.rng import derive_seeds, new_generator


def test_schedule_holds_then_moves_then_holds():
    schedule = LinearSchedule(1.0, 0.2, until=30, begin=10)
    assert [schedule(step) for step in (0, 10, 20, 30, 99)] == [1.0, 1.0, 0.6, 0.2, 0.2]
    assert LinearSchedule(1.0, 0.2, until=0)(0) == 0.2


def test_moving_average_keeps_the_last_finite_values():
    average = MovAvg(3)
    assert average.get() == average.std() == 0
    average.add([100, 1, float("nan")])
    average.add(torch.tensor([2.0], requires_grad=True))
    assert average.add(6.0) == average.mean() == 3
    assert average.std() == pytest.approx((14 / 3) ** 0.5)


def test_generators_follow_the_global_seed_but_not_each_other():
    def draws():
        np.random.seed(5)
        return new_generator().random(), new_generator().random()

    assert draws() == draws()
    assert len(set(draws())) == 2


def test_env_seeds_overlap_neither_across_purposes_nor_across_runs():
    seeds = [derive_seeds(seed, use, 50) for seed in range(3) for use in ("train", "test")]
    assert len(np.unique(seeds)) == 300
    assert np.max(seeds) < 2**31


@pytest.mark.parametrize(
    ("dtype", "value", "holds"),
    [
        (np.uint8, 255, True),
        (np.uint8, 256, False),
        (np.uint8, -1, False),
        (np.uint64, -1, False),
        (np.int64, 0.5, False),
        (np.float32, 0.1, False),
        (np.float32, float("nan"), True),
        (np.float64, 2**53 + 1, False),
    ],
)
def test_holds_exactly(dtype, value, holds):
    assert holds_exactly(np.dtype(dtype), np.array([value])) == holds


def test_a_huge_int_among_floats_needs_objects():
    assert common_dtype([np.array(7), np.array(0.5)]) == np.float64
    assert common_dtype([np.array(2**53 + 1), np.array(0.5)]) == np.dtype(object)


def test_plain_data_loads_without_unpickling(tmp_path):
    ragged = np.array(["text", np.arange(2), None], object)
    state = {"a": np.arange(6, dtype=np.uint8).reshape(2, 3)[::-1], "b": (np.float32(2), ragged)}
    loaded = from_plain(through_a_file(to_plain(state), tmp_path))
    assert loaded["a"].dtype == np.uint8
    np.testing.assert_equal(loaded["a"], state["a"])
    assert loaded["b"][0] == 2
    np.testing.assert_equal(list(loaded["b"][1]), list(ragged))


def test_what_is_not_plain_is_named_when_saving():
    with pytest.raises(TypeError, match=r"state\.info\.lock holds a set"):
        to_plain({"info": {"lock": {1}}})


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "2000000000", "job/step/cpu.max": "50000 100000"}),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "2000000000",
                "cpu/job/cpu.cfs_quota_us": "50000",
                "cpu/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_container_limits_are_respected(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert resources.usable_cores() == 1
    with pytest.raises(MemoryLimitError, match=r"needs 2\.00 GB"):
        resources.require_memory(2 * 10**9, "A buffer")


def test_slow_packages_load_only_on_use():
    code = """
import sys, mylib.env
assert "torch" not in sys.modules
import mylib.data, mylib.policy, mylib.trainer, mylib.utils, mylib.run
slow = "wandb tensorboard matplotlib ale_py ray tyro pyarrow scipy.sparse scipy.special"
loaded = set(slow.split()) & set(sys.modules)
assert not loaded, loaded
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", [MovAvg, RunningMeanStd])
def test_statistics_refuse_a_state_with_other_keys(kind):
    with pytest.raises(ValueError, match=r"unknown.*median"):
        kind().set_state(kind().get_state() | {"median": 1})
    with pytest.raises(ValueError, match="lacks"):
        kind().set_state({})
