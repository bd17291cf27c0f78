"""Masks, integer bounds and pictures of any type."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from toys import Counter, Fixed, row

from mylib.cli import main
from mylib.core import UsageError
from mylib.data import Collector, ReplayBuffer
from mylib.env import (
    DummyVectorEnv,
    MaskFromInfo,
    VectorEnvNormObs,
    make_minigrid_env,
    wrap_deepmind,
)
from mylib.env.actions import conform, sample_legal
from mylib.env.space_json import space_from_json, space_to_json
from mylib.net.encoders import make_encoder
from mylib.run.outputs.video import film

PAIR = [spaces.Discrete(2), spaces.Discrete(3, start=5)]


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (spaces.Discrete(4, start=-2), [1, 0, 0, 1], {(-2,), (1,)}),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), ([0, 1], [1, 0, 1]), {(1, 5), (1, 7)}),
        (spaces.MultiDiscrete([[2], [2]]), [[0, 1], [1, 1]], {(1, 0), (1, 1)}),
        (spaces.MultiBinary(3), [0, 1, 0], {(0, 0, 0), (0, 1, 0)}),
        (spaces.Tuple(PAIR), ([0, 1], [1, 0, 1]), {(1, 5), (1, 7)}),
    ],
)
def test_a_mask_from_info_governs_random_actions(space, mask, legal):
    class Masked(Counter):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": mask}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": mask}

    env = Masked()
    env.action_space = space
    (envs := DummyVectorEnv([lambda: MaskFromInfo(env)])).seed(0)
    Collector(Fixed(), envs).collect(n_step=20, random=True)
    assert {tuple(np.ravel(action).tolist()) for action in env.actions} == legal


def test_a_dict_of_masks_governs_a_dict_of_actions():
    env = Counter()
    env.observe = lambda: {"obs": 0, "mask": {"gear": np.int8([0, 0, 1])}}
    env.action_space = spaces.Dict(gear=PAIR[1], pedal=spaces.Box(0, 1))
    Collector(Fixed(), DummyVectorEnv([lambda: env])).collect(n_step=9, random=True)
    assert [action["gear"] for action in env.actions] == [7] * 9


def test_a_mask_of_another_size_is_refused():
    with pytest.raises(UsageError, match=r"has 3 entries, but Discrete\(2\) has 2"):
        sample_legal(spaces.Discrete(2), np.ones(3))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_bounds_at_the_ends_of_an_integer_type(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    box = spaces.Box(low, high, (3,), dtype, seed=0)
    assert conform(np.array([[-1e30, 2.6, 1e30]]), box, 1).tolist() == [[low, 3, high]]
    assert conform(np.array([[low, 3, high - 1]], dtype), box, 1).tolist() == [[low, 3, high - 1]]
    assert len({*sample_legal(box, None).tolist()}) == 3
    assert space_from_json(json.loads(json.dumps(space_to_json(box)))).high.tolist() == [high] * 3


def test_classes_that_reach_the_end_of_a_narrow_type():
    for space, last in (
        (spaces.Discrete(100, start=28, dtype=np.int8), 127),
        (spaces.MultiDiscrete([200, 200], np.uint8, start=[56, 0]), [255, 199]),
    ):
        assert conform(np.array([last]), space, 1).tolist() == [last]
        assert make_encoder(space)(np.array([last], space.dtype))[0][0, -1] == 1
        assert space_from_json(space_to_json(space)) == space


@pytest.mark.parametrize("shape", [(5,), (6, 6), (10, 10, 4)])
def test_booleans_are_encoded_as_0_and_1(shape):
    space = spaces.Box(0, 1, shape, bool, seed=0)
    encoder, obs = make_encoder(space), space.sample()[None]
    assert torch.equal(encoder(obs)[0], encoder(obs.astype(np.float32))[0])
    assert space_from_json(space_to_json(space)) == space


def corners(path):
    with Image.open(path) as video:
        grey = np.asarray(video.convert("RGB"), int)[..., 0]
    return [grey[0, 0], grey[-1, -1]]


def lit(shape, dtype, white):
    """Black, but for its last row."""
    frame = np.zeros(shape, dtype)
    frame[-1] = white
    return frame


FRAMES = {
    "floats to 1": lit((8, 8, 3), float, 1),
    "floats to 255": lit((8, 8, 3), np.float32, 255),
    "grey": lit((8, 8), np.float32, 1),
    "one channel": lit((8, 8, 1), np.uint8, 255),
    "RGBA": lit((8, 8, 4), np.uint8, 255) | np.uint8([0, 0, 0, 255]),
    "int64": lit((8, 8, 3), int, 255),
    "uint16": lit((8, 8), np.uint16, 4000),
    "signed": lit((8, 8), float, 6) - 3,
    "booleans": lit((8, 8), bool, True),
}


def painting(frame):
    def make(render_mode):
        env = Counter()
        env.render = lambda: frame
        return env

    return make


@pytest.mark.parametrize("name", FRAMES)
def test_frames_of_any_type_make_a_video(name, tmp_path):
    frame, like = FRAMES[name], Collector(Fixed(), DummyVectorEnv([Counter]))
    film(like, painting(frame), 0, tmp_path / "played.gif", 9)
    (buffer := ReplayBuffer(1)).add(row(frame, terminated=True, obs_next=frame))
    buffer.save_hdf5(tmp_path / "rows.hdf5")
    main(["inspect", str(tmp_path / "rows.hdf5"), "--film", str(tmp_path / "stored.gif")])
    assert corners(tmp_path / "played.gif") == corners(tmp_path / "stored.gif") == [0, 255]


def test_a_video_is_played_through_the_runs_normaliser_and_needs_pictures(tmp_path):
    like = Collector(policy := Fixed(), envs := VectorEnvNormObs(DummyVectorEnv([Counter])))
    envs.set_state({"mean": [0, 0, -4], "var": [1, 1, 4], "count": 9})
    film(like, painting(FRAMES["grey"]), 0, tmp_path / "a.gif", 9)
    assert [seen.obs[0, 2] for seen in policy.seen] == pytest.approx([2, 2.5, 3])
    with pytest.raises(UsageError, match="gave a NoneType"):
        film(like, painting(None), 0, tmp_path / "a.gif", 9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_minigrid_env("MiniGrid-Empty-5x5-v0", tile_size=4), "needs an RGB view"),
        (lambda: make_minigrid_env("MiniGrid-Empty-5x5-v0", grey=False), "needs warp=True"),
        (lambda: wrap_deepmind("ALE/Pong-v5", warp_frame=False, frame_size=64), "warp_frame=True"),
    ],
)
def test_an_option_that_could_have_no_effect_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()
