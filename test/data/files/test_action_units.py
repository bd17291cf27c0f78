"""Recorded actions keep their meaning, or the file is refused."""

import shutil

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toys import ROOT, row

from mylib.cli import main
from mylib.core import UsageError
from mylib.data import Origin, ReplayBuffer
from mylib.data.files import convert, load_buffer
from mylib.run.datasets import load_for

pytestmark = pytest.mark.filterwarnings("ignore::mylib.data.files.AssumptionWarning")
UNIT, PLANT = Box(-1, 1, (1,)), Box(-500, 500, (1,))
AS_REGISTERED = {"env_kwargs": {}, "wrappers": []}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flat(actions, obs=None):
    count = len(actions)
    with h5py.File("flat.h5", "w") as file:
        file.update(observations=np.zeros((count, 2)) if obs is None else obs, actions=actions)
        file.update(rewards=np.zeros(count), terminals=np.ones(count))
    return "flat.h5"


def ours(actions, origin):
    buffer = ReplayBuffer(9)
    buffer.origin = origin
    for act in actions:
        buffer.add(row([0.0, 0.0], terminated=True, act=[act]))
    buffer.save_hdf5("ours.h5")
    return "ours.h5"


def tianshous(action):
    shutil.copy(ROOT / "test/files/tianshou/0.5.1-plain.hdf5", "tianshou.h5")
    with h5py.File("tianshou.h5", "r+") as file:
        del file["_meta/act"]
        file["_meta/act"] = np.full((10, 1), action, np.float32)
        file["_meta/act"].attrs["__data_type__"] = "ndarray"
    return "tianshou.h5"


def meant(path, task_space=None, **stated):
    """The actions that a policy which imitates the rows would give its env."""
    buffer = load_for(path, None, Origin(action_space=task_space), **stated)
    low, high, act = buffer.origin.action_space.low, buffer.origin.action_space.high, buffer[:].act
    assert np.abs(act).max() <= 1
    return pytest.approx((low + (high - low) * (act + 1) / 2).ravel().tolist(), rel=1e-5)


@pytest.mark.parametrize(
    "actions",
    [[[400.0]] * 3, [0.0, 200.0, 400.0], [[-3.5, 7], [2, 7]], [[0.001], [0.002]], [[-400], [9]]],
)
def test_without_bounds_the_data_give_them(actions):
    actions = np.array(actions, float)
    assert actions.ravel().tolist() == meant(flat(actions))


def test_numbered_choices_stay_discrete_even_as_floats():
    assert load_for(flat([0.0, 2, 1]), None, Origin()).origin.action_space == Discrete(3)
    assert meant(flat([0, 2, 1]), action_units="env") == [0, 2, 1]
    with pytest.raises(UsageError, match="may be choices"):
        meant(flat([[0, 1], [2, 0]]))


@pytest.mark.parametrize(
    ("stored", "origin", "expected"),
    [
        (0.8, Origin(action_space=UNIT, env_action_space=PLANT), 400),
        (0.8, Origin(action_space=UNIT, env_action_space=UNIT), 0.8),
        (400, Origin(action_space=PLANT), 400),
        (0.8, Origin("Pendulum-v1", None, UNIT, AS_REGISTERED), 1.6),  # as first released
    ],
)
def test_our_own_files_need_no_task(stored, origin, expected):
    assert meant(ours([stored], origin)) == [expected]


def test_scaled_actions_of_an_unknown_env_need_its_bounds():
    path = ours([0.8], Origin("unknown_module:Plant-v0", None, UNIT, AS_REGISTERED))
    with pytest.raises(UsageError, match="--action-bounds"):
        meant(path)
    assert meant(path, PLANT) == [400] and meant(path, action_bounds=(-500, 500)) == [400]
    assert meant(path, action_units="env") == [0.8]


@pytest.mark.parametrize(
    ("stated", "reason"),
    [
        ({"task_space": Box(-9, 9, (1,))}, "its actions are for Box"),
        ({"action_units": "env"}, "leave out --action-units"),
        ({"action_bounds": (1, 2, 3)}, "got 3 numbers"),
        ({"action_bounds": (5, -5)}, "lows first"),
    ],
)
def test_what_contradicts_the_file_is_refused(stated, reason):
    with pytest.raises(UsageError, match=reason):
        meant(ours([0.8], Origin(action_space=UNIT, env_action_space=PLANT)), **stated)


def test_tianshous_actions_need_their_units_stated_unless_only_one_reading_is_possible():
    convert([tianshous(0.8)], "converted.h5")
    for path in ("tianshou.h5", "converted.h5"):
        for task_space in (PLANT, None):
            with pytest.raises(UsageError, match="--action-units"):
                meant(path, task_space)
    assert meant(path, PLANT, action_units="scaled") == [400] * 7
    assert meant(path, Box(-2, 2, (1,)), action_units="env") == [0.8] * 7
    assert meant(path, UNIT) == [0.8] * 7 and meant(tianshous(400), PLANT) == [400] * 7


def test_stated_units_are_recorded():
    stated = ["--action-units", "scaled", "--action-bounds", "-500", "500"]
    main(["convert", tianshous(0.8), "converted.h5", *stated])
    assert meant("converted.h5") == [400] * 7
    origin = load_buffer("tianshou.h5", action_units="scaled", action_bounds=(-500, 500)).origin
    assert (origin.action_space, origin.env_action_space) == (UNIT, PLANT)


def test_files_in_different_units_are_not_joined():
    scaled = ours([0.8], Origin(action_space=UNIT, env_action_space=PLANT))
    for sources in ([scaled, flat([[400.0]])], ["flat.h5", scaled], ["flat.h5", tianshous(0.8)]):
        with pytest.raises(UsageError, match=r"its actions are from|--action-units"):
            convert(sources, "joined.h5")


@pytest.mark.parametrize(
    ("task", "obs", "actions", "reason"),
    [
        ("MountainCar-v0", np.zeros((2, 4)), [0, 1], r"shape \(4,\)"),
        ("MountainCar-v0", np.zeros((2, 2), np.uint8), [0, 1], "are uint8"),
        ("MountainCar-v0", np.zeros((2, 2)), [0, 0.5], "the action 0.5"),
        ("Pendulum-v1", np.zeros((2, 3)), [[400.0], [0]], "action 400, which lies outside"),
        ("Pendulum-v1", np.zeros((2, 3)), np.zeros((2, 2)), r"shape \(2,\), not \(1,\)"),
        ("FrozenLake-v1", [16, 0], [0, 1], "do not fit"),
        ("FrozenLake-v1", [0.5, 0], [0, 1], "do not fit"),
        ("PongNoFrameskip-v4", np.zeros((2, 4)), [0, 1], r"shape \(4,\)"),
    ],
)
def test_convert_refuses_rows_that_the_task_could_not_give(tmp_path, task, obs, actions, reason):
    with pytest.raises(SystemExit, match=reason):
        main(["convert", flat(actions, obs), "out.h5", "--task", task])
    assert not (tmp_path / "out.h5").exists()


def test_convert_takes_a_games_preprocessed_frames():
    source = flat([0, 5], np.zeros((2, 4, 84, 84), np.uint8))
    main(["convert", source, "out.h5", "--task", "PongNoFrameskip-v4"])
    assert load_buffer("out.h5").origin == Origin("PongNoFrameskip-v4", None, Discrete(6))
