import os
import pickle

import msgpack
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mylib.core import UsageError
from mylib.net.layers.voxels import convolve_filled
from mylib.net.volume import VolumeDQN, load_pack, save_pack

# What msgpack-numpy 0.4.8 writes for {"w": float32 [1, 2]}.
PACKED = bytes.fromhex(
    "81a17785c4026e64c3c40474797065a33c6634c4046b696e64c400c40573686170659102c40464617461"
    "c4080000803f00000040"
)
RECORD = msgpack.unpackb(PACKED)["w"]


def loaded(folder, content):
    (folder / "a.pack").write_bytes(
        content if isinstance(content, bytes) else msgpack.packb(content)
    )
    return load_pack(folder / "a.pack")


def test_the_network_has_the_published_names_and_shapes():
    net = VolumeDQN((2, 36, 44, 64), 6)
    assert {key: tuple(value.shape) for key, value in net.state_dict().items() if "w" in key} == {
        "net.0.0.0.weight": (32, 2, 8, 8, 8),
        "net.0.0.2.weight": (64, 32, 4, 4, 4),
        "net.0.0.4.weight": (64, 64, 3, 3, 3),
        "net.0.1.weight": (512, 64 * 1 * 2 * 4),
        "net.1.weight": (6, 512),
    }
    assert net(np.zeros((3, 2, 36, 44, 64), np.uint8))[0].shape == (3, 6)
    with pytest.raises(UsageError, match=r"\[B, C, D, H, W\]"):
        net(np.zeros((3, 2, 36, 44, 64, 1)))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 35, 36, 36), {}, "depth is 35.*need at least 36"),
        ((1, 36, 36, 8), {}, "width is 8"),
        ((1, 9, 4, 9), dict(channels=[1, 1], kernels=[3, 2], strides=[2, 1]), "height is 4.* 5"),
        ((36, 36, 36), {}, r"\(C, D, H, W\)"),
        ((1, 36, 36, 36), dict(kernels=[3]), "each convolution needs"),
    ],
)
def test_a_volume_that_does_not_fit_is_refused(shape, options, message):
    with pytest.raises(UsageError, match=message):
        VolumeDQN(shape, 6, **options)


def test_moments_give_the_place_of_what_stands_out():
    net = VolumeDQN((1, 6, 10, 4), 3, "cpu", [1], [2], [2], [], pooling="moments")
    torch.nn.init.ones_(net.net[0][0][0].weight)
    torch.nn.init.ones_(net.net[0][0][0].bias)
    volume = np.zeros((1, 1, 6, 10, 4), np.uint8)
    volume[..., 0:2, 6:8, 2:4] = 9
    assert net.net[0](torch.tensor(volume).float())[0].tolist() == pytest.approx([-72, 36, 72])


@pytest.mark.parametrize("kind", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(1, 8, 8, 8), (2, 9, 8, 13)])
def test_visiting_only_filled_voxels_equals_the_plain_convolution(shape, kind):
    def outputs_and_gradients(forward):
        net.zero_grad()
        (values := forward()).square().sum().backward()
        return [values, *(weight.grad for weight in net.parameters())]

    net = VolumeDQN(shape, 3, "cpu", [5, 2], [4, 2], [4, 1], [7], white=3.0)
    volumes = np.random.randint(9, size=(4, *shape)).astype(kind)
    volumes[np.random.random(volumes.shape) > 0.015] = volumes[0] = 0
    assert convolve_filled(net.net[0][0][0], torch.tensor(volumes), 1) is not None
    torch.testing.assert_close(
        outputs_and_gradients(lambda: net(volumes)[0]),
        outputs_and_gradients(lambda: net.net(torch.tensor(volumes).float() / 3)),
    )
    assert net(volumes[:1])[0].shape == (1, 3)
    net.net[0].register_forward_hook(lambda *_: torch.zeros(1, 7))
    assert net(volumes)[0].equal(net.net[1].bias[None])


def test_a_pack_has_what_msgpack_numpy_writes_and_a_checksum(tmp_path):
    save_pack({"w": torch.tensor([1.0, 2.0])}, path := tmp_path / "new/folder/a.pack")
    del (records := msgpack.unpackb(path.read_bytes()))["w"][b"crc32"]
    assert msgpack.packb(records) == PACKED and load_pack(path)["w"].add_(1).tolist() == [2, 3]


def test_every_kind_of_weight_comes_back(tmp_path):
    weights = {
        **VolumeDQN((1, 36, 36, 36), 2).state_dict(),
        "count": torch.tensor(7),
        "turned": torch.arange(6.0, requires_grad=True).view(2, 3).T,
        "none": torch.zeros(0, 2, dtype=torch.bool),
        "größe": torch.ones(2).half(),
    }
    save_pack(weights, tmp_path / "a.pack")
    torch.testing.assert_close(load_pack(tmp_path / "a.pack"), weights, rtol=0, atol=0)


def test_older_and_foreign_records_are_read(tmp_path):
    old = {key: value for key, value in RECORD.items() if key != b"kind"}
    assert loaded(tmp_path, msgpack.packb({"w": old}, use_bin_type=False))["w"].tolist() == [1, 2]
    scalar = {b"nd": False, b"type": ">i2", b"data": b"\x01\x00"}
    assert loaded(tmp_path, {"n": scalar})["n"].item() == 256


def test_an_object_array_is_never_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    record = {**RECORD, b"kind": b"O", b"type": [["", "|O"]], b"data": pickle.dumps(Marker())}
    with pytest.raises(UsageError, match="unpickling it could run code"):
        loaded(tmp_path, {"w": record})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "incomplete"),
        (PACKED[:-1], "incomplete"),
        (PACKED + b"\0", "extra data"),
        (b"\x82" + PACKED[1:] * 2, "twice"),
        (b"\x91" * 5000, "damaged"),
        (b"\xdd\x7f\xff\xff\xff", "exceeds"),
        ([1, 2], "not a map"),
        ({"w": 3}, "'w' is not an array"),
        ({"w": {**RECORD, b"shape": [3]}}, r"do not fill its shape \(3,\)"),
        ({"w": {**RECORD, b"shape": [2**40] * 2}}, "do not fill"),
        ({"w": {**RECORD, b"shape": [-1, -2]}}, "no valid shape"),
        ({"w": {**RECORD, b"type": "|O"}}, "not plain numbers"),
        ({"w": {**RECORD, b"type": "<U1"}}, "not plain numbers"),
        ({"w": {**RECORD, b"kind": b"V"}}, "not plain numbers"),
    ],
)
def test_a_damaged_pack_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(UsageError, match=f"a.pack.*{message}" if message != "damaged" else message):
        loaded(tmp_path, content)


@given(st.integers(0, len(PACKED) - 1), st.integers(0, 255))
def test_any_changed_byte_gives_tensors_or_a_message(tmp_path_factory, place, value):
    (content := bytearray(PACKED))[place] = value
    try:
        assert all(
            map(torch.is_tensor, loaded(tmp_path_factory.getbasetemp(), bytes(content)).values())
        )
    except UsageError as error:
        assert "a.pack" in str(error)


@pytest.mark.parametrize("value", [np.array([None]), np.array(["a"]), torch.ones(1).bfloat16()])
def test_what_is_not_numbers_is_not_saved_and_the_earlier_file_stays(tmp_path, value):
    (path := tmp_path / "a.pack").write_bytes(PACKED)
    with pytest.raises(UsageError, match=r"A \.pack"):
        save_pack({"w": value}, path)
    assert path.read_bytes() == PACKED
    with pytest.raises(UsageError, match="Cannot read"):
        load_pack(tmp_path / "b.pack")
