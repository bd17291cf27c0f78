"""Other libraries' files. Those in test/files were written by the versions that they name.

In Tianshou's, step t of env k has the observation [k, t], the action t % 3 and the reward t / 2.
Step 2 terminates and step 5 is truncated. Minari's were written by Minari 0.5.4.
"""

import json
import shutil

import gymnasium as gym
import h5py
import numpy as np
import psutil
import pyarrow
import pytest
from gymnasium import spaces
from pyarrow import feather
from toys import ROOT, assert_same, row, tiny_buffer

from mylib.core import MylibError
from mylib.data import Origin, PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer
from mylib.data.files import AssumptionWarning, convert, load_buffer

TIANSHOU, MINARI = ROOT / "test/files/tianshou", ROOT / "test/files/minari"
pytestmark = pytest.mark.filterwarnings("ignore::mylib.data.files.AssumptionWarning")


@pytest.fixture(autouse=True)
def no_unpickling(monkeypatch):
    for name in ("loads", "load", "Unpickler"):
        monkeypatch.setattr(f"pickle.{name}", lambda *_: pytest.fail("a file was unpickled"))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "name", ["0.4.8-plain", "0.5.1-plain", "0.5.1-saved-again", "0.5.1-prioritized"]
)
def test_tianshous_plain_buffers(name, lazy):
    buffer = ReplayBuffer.load_hdf5(TIANSHOU / f"{name}.hdf5", lazy=lazy)
    rows, t = buffer[:], np.arange(7)
    assert (len(buffer), buffer.maxsize) == (7, 10)
    np.testing.assert_equal([rows.obs[:, 1], rows.obs_next[:, 1]], [t, t + 1])
    np.testing.assert_equal([rows.act, rows.rew], [t % 3, t / 2])
    np.testing.assert_equal([rows.terminated, rows.truncated], [t == 2, t == 5])
    if not lazy:  # the open episode goes on
        added = buffer.add(row(np.zeros(2), rew=1, terminated=True))
        assert np.ravel(added).tolist() == [7, 4, 2, 6]


@pytest.mark.parametrize("version", ["0.4.8", "0.5.1"])
def test_tianshous_vector_buffers(version):
    with pytest.warns(AssumptionWarning, match="no next observations, so the 3 rows"):
        buffer = ReplayBuffer.load_hdf5(TIANSHOU / f"{version}-vector.hdf5")
    assert type(buffer) is VectorReplayBuffer and buffer.last_index.tolist() == [1, 6, 10]
    # Row 2 has lost the first frame of its stack.
    assert buffer.sample_indices(0).tolist() == [3, 4, 0, 1, 5, 6]
    assert buffer[:].obs[..., 1].tolist() == [[3, 3], [3, 4], [4, 5], [6, 6], [0, 0], [0, 1]]
    assert buffer[4].obs_next.tolist() == [[0, 4], [0, 5]]


def test_what_is_left_out_of_tianshous_files_is_said():
    with pytest.warns(AssumptionWarning) as caught:
        buffer = ReplayBuffer.load_hdf5(TIANSHOU / "0.5.1-prioritized.hdf5")
    said = " ".join(str(warning.message) for warning in caught)
    assert "'info.odd' is pickled" in said and "priorities are pickled" in said
    assert list(buffer.info.keys()) == ["lives"]
    assert isinstance(buffer, PrioritizedReplayBuffer) and buffer[:].weight.tolist() == [1] * 7


def test_a_pickled_observation_is_refused(tmp_path):
    path = shutil.copy(TIANSHOU / "0.5.1-plain.hdf5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["_meta/obs"].attrs["__data_type__"] = "pickled_ndarray"
    with pytest.raises(ValueError, match="'obs' is pickled"):
        ReplayBuffer.load_hdf5(path)


def flat(path, **changes):
    fields = {
        "observations": np.arange(6.0)[:, None],
        "actions": [0, 1, 2, 0, 1, 2],
        "rewards": np.ones((6, 1), np.float32),
        "terminals": [0.0, 1, 0, 0, 0, 0],
        **changes,
    }
    with h5py.File(path, "w") as file:
        file.update(fields)
    return path


@pytest.mark.parametrize("lazy", [False, True])
def test_a_full_flat_file_needs_no_assumption(tmp_path, lazy, recwarn):
    following = np.array([[1.0], [9], [3], [8], [5], [6]])
    extras = {"timeouts": np.arange(6) == 3, "infos/qpos": np.ones((6, 2)), "infos/name": "x"}
    path = flat(tmp_path / "a.h5", next_observations=following, **extras)
    rows = ReplayBuffer.load_hdf5(path, lazy=lazy)[:]
    np.testing.assert_equal(rows.obs_next, following)
    assert rows.rew.tolist() == [1] * 6 and rows.info.qpos.shape == (6, 2)
    assert (rows.terminated.argmax(), rows.truncated.argmax(), rows.done.sum()) == (1, 3, 2)
    assert not recwarn


def test_a_bare_flat_file_says_what_was_assumed(tmp_path):
    with pytest.warns(AssumptionWarning) as caught:
        rows = ReplayBuffer.load_hdf5(flat(tmp_path / "a.h5"))[:]
    assert rows.obs_next.ravel().tolist() == [1, 1, 3, 4, 5, 5]
    assert ["no timeouts" in str(warning.message) for warning in caught] == [True, False]


def test_an_unmarked_end_is_not_crossed(tmp_path):
    path = flat(tmp_path / "a.h5", next_observations=np.array([[1.0], [9], [3], [8], [5], [6]]))
    with pytest.warns(AssumptionWarning, match="1 rows are not continued"):
        assert ReplayBuffer.load_hdf5(path).next([2, 3]).tolist() == [3, 3]


def test_shuffled_rows_never_continue_each_other(tmp_path):
    path = flat(tmp_path / "a.h5", next_observations=np.arange(10.0, 16)[:, None])
    with pytest.warns(AssumptionWarning, match="not in time order"):
        buffer = ReplayBuffer.load_hdf5(path)
    assert buffer.next(np.arange(6)).tolist() == list(range(6))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"rewards": [0, 0, np.nan, 0, 0, 0]}, "rew is nan in row 2"),
        ({"observations": [0, 0, 0, 0, np.inf, 0]}, "obs is inf in row 4"),
        ({"actions": [0, -1, 0, 0, 0, 0]}, "the action -1"),
        ({"actions": [0, 1]}, "'actions' has 2 rows, not 6"),
        ({"terminals": [0, 2, 0, 0, 0, 0]}, "each 0 or 1"),
        ({"next_observations": np.zeros((6, 2))}, "differ in shape"),
    ],
)
def test_impossible_values_are_refused(tmp_path, changes, reason):
    with pytest.raises(MylibError, match=rf"a\.h5: .*{reason}"):
        ReplayBuffer.load_hdf5(flat(tmp_path / "a.h5", **changes))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_a_minari_dataset_replays_in_its_env(data_format, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(MINARI))
    buffer = ReplayBuffer.from_minari(f"{data_format}/cartpole-v0")
    assert (len(buffer), buffer.origin.task) == (20, "CartPole-v1")
    env = gym.make("CartPole-v1", max_episode_steps=10)
    for index, step in enumerate(buffer[:]):
        if index % 10 == 0:
            obs, _ = env.reset(seed=index // 10)
        np.testing.assert_equal(step.obs, obs)
        obs, *outcome, _ = env.step(step.act)
        np.testing.assert_equal(step.obs_next, obs)
        assert [step.rew, step.terminated, step.truncated] == outcome


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_images_text_tuples_and_infos(data_format):
    with pytest.warns(AssumptionWarning) as caught:
        rows = load_buffer(MINARI / data_format / "rich-v0")[:]
    said = " ".join(str(warning.message) for warning in caught)
    assert "JPEG" in said and "shifted to start at 0" in said
    assert rows.act.tolist() == [0, 1, 2] and rows.info.t.tolist() == [1, 2, 3]
    assert rows.obs_next.word.tolist() == ["step1", "step2", "step3"]
    assert rows.obs.pair.tolist() == [[0, 1], [1, 2], [2, 3]]
    np.testing.assert_allclose(rows.obs.image.mean((1, 2)), [0, 40, 80], atol=2)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"total_steps": 30}, "declares 30 steps, but holds 20"),
        ({"total_steps": 10}, "declares 10 steps"),
        ({"total_steps": 10**12}, "the limit is"),
        ({"total_episodes": 10**12}, "lacks '/episode_2'"),
        ({"action_space": '{"type": "Discrete", "n": 1}'}, "the action 1"),
    ],
)
def test_a_minari_dataset_that_contradicts_itself_is_refused(tmp_path, changes, reason):
    file = shutil.copytree(MINARI / "hdf5/cartpole-v0", tmp_path / "set") / "data/metadata.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))
    with pytest.raises(ValueError, match=reason):
        ReplayBuffer.from_minari(tmp_path / "set")


@pytest.mark.parametrize(
    "source",
    [TIANSHOU / "0.5.1-vector.hdf5", TIANSHOU / "0.4.8-plain.hdf5", MINARI / "hdf5/rich-v0"],
)
def test_converting_changes_no_row(tmp_path, source):
    convert([source], tmp_path / "ours.hdf5")
    assert_same(load_buffer(tmp_path / "ours.hdf5")[:], load_buffer(source)[:])


@pytest.mark.parametrize(
    "source", [ROOT / "test/files/buffer-format-1.hdf5", TIANSHOU / "0.5.1-vector.hdf5"]
)
def test_joined_files_keep_their_transitions_and_never_run_into_each_other(tmp_path, source):
    convert([source] * 2, tmp_path / "both.hdf5")
    convert([tmp_path / "both.hdf5"] * 2, tmp_path / "both.hdf5")
    one, both = load_buffer(source), load_buffer(tmp_path / "both.hdf5")
    for key in ("obs", "act", "rew", "terminated"):
        np.testing.assert_equal(both[:][key], np.concatenate([one[:][key]] * 4))
    np.testing.assert_equal(both[:].obs_next[:, -1], np.concatenate([one[:].obs_next[:, -1]] * 4))
    rows = one.sample_indices(0)
    ends = np.tile(one.next(rows) == rows, 4)
    np.testing.assert_equal(both.next(both.sample_indices(0)) == both.sample_indices(0), ends)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (Origin("BreakoutNoFrameskip-v4"), "recorded on 'BreakoutNoFrameskip-v4', not on"),
        (Origin(action_space=spaces.Discrete(4)), r"actions are from Discrete\(4\)"),
        (Origin(preprocessing={"scale": True}), "its preprocessing is"),
    ],
)
def test_files_from_different_tasks_are_not_joined(tmp_path, other, reason):
    buffer, pong = tiny_buffer(), Origin("ALE/Pong-v5", None, spaces.Discrete(6), {"scale": False})
    for name, buffer.origin in (("a.h5", pong), ("b.h5", other)):
        buffer.save_hdf5(tmp_path / name)
    with pytest.raises(ValueError, match=rf"b\.h5: .*{reason}"):
        convert([tmp_path / "a.h5", tmp_path / "b.h5"], tmp_path / "c.h5")
    assert not (tmp_path / "c.h5").exists()


def test_minaris_infos_keep_their_shapes_in_arrow_files(tmp_path):
    folder = shutil.copytree(MINARI / "arrow/rich-v0", tmp_path / "set")
    table = feather.read_table(file := folder / "data/0/part-0.arrow")
    infos = {"grid": np.arange(24).reshape(4, 2, 3), "count": np.arange(4)}
    arrays, fields = [], []
    for key, values in infos.items():
        arrays.append(pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values[0].size))
        shape = ",".join(map(str, values.shape[1:]))
        fields.append(pyarrow.field(key, arrays[-1].type, metadata={"shape": shape}))
    column = pyarrow.StructArray.from_arrays(arrays, fields=fields)
    feather.write_feather(table.drop_columns("infos").append_column("infos", column), file)
    info = load_buffer(folder)[:].info
    assert (info.grid.tolist(), info["count"].tolist()) == (infos["grid"][1:].tolist(), [1, 2, 3])


@pytest.mark.parametrize("copies", [1, 2])
def test_a_source_is_closed_before_it_is_replaced(tmp_path, monkeypatch, copies):
    tiny_buffer().save_hdf5(path := tmp_path / "a.h5")
    replace, held = type(path).replace, []

    def checked(partial, target):  # Windows would refuse
        held.extend(one for one in psutil.Process().open_files() if one.path == str(target))
        return replace(partial, target)

    monkeypatch.setattr(type(path), "replace", checked)
    convert([path] * copies, path)
    assert not held and len(load_buffer(path)[:]) == len(tiny_buffer()[:]) * copies
