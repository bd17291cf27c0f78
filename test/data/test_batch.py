import copy
import pickle

import numpy as np
import pytest
import torch
from toys import assert_same

from mylib.data import Batch, to_numpy, to_torch, to_torch_as


def test_values_are_converted_on_the_way_in():
    array, other = np.zeros(2), object()
    batch = Batch({"a": array}, n=1, d={"x": [1, 2]}, s="hi", o=other, none=None)
    batch.tensors = [torch.ones(2), torch.zeros(2)]
    batch["rows"] = [{"x": 1}, {"x": 2, "y": "b"}]
    assert batch.a is array and batch.o is other and batch.s == "hi" and batch.none is None
    assert batch.n.shape == () and batch.d.x.tolist() == [1, 2]
    assert batch.tensors.tolist() == [[1, 1], [0, 0]]
    assert batch.rows.x.tolist() == [1, 2] and batch.rows.y.tolist() == [None, "b"]
    assert Batch(a=array, copy=True).a is not array
    assert Batch(np.array([{"x": 1}, {"x": 2}])).x.tolist() == [1, 2]


@pytest.mark.parametrize(
    "values", [[[1], [2, 3]], [1, "a"], ["a", "long"], [None, 1], [2**60 + 1, 0.5], [2**63 + 1, -1]]
)
def test_lists_that_fit_no_dense_array_keep_their_values(values):
    stored = Batch(a=values).a
    assert stored.dtype == object and stored.tolist() == values


def test_keys_behave_like_a_dicts():
    batch = Batch(a=1, b=2)
    batch.update({"c": [3]}, d=4)
    assert "a" in batch and not hasattr(batch, "z") and batch.get("z", 7) == 7
    assert batch.pop("a") == 1 and list(batch.keys()) == ["b", "c", "d"]
    with pytest.raises(KeyError):
        batch["z"]
    with pytest.raises(TypeError, match="string keys"):
        Batch({1: 2})


def test_a_key_may_share_a_methods_name():
    batch = Batch.cat([Batch(items=[1], keys=[2], is_empty=[3])] * 2)
    assert batch[1:]["items"].tolist() == [1] and len(batch) == 2


def test_indexing_applies_to_every_leaf():
    batch = Batch(a=np.arange(4), b={"c": torch.arange(4)}, reserved=Batch())
    batch[1:3].a[:] = 9
    assert batch.a.tolist() == [0, 9, 9, 3]
    assert batch[[3, 0]].b.c.tolist() == [3, 0] and batch[0].reserved.is_empty()
    assert [row.a for row in batch] == [0, 9, 9, 3]
    with pytest.raises(IndexError):
        Batch()[0]


def test_assigning_rows_blanks_missing_keys_and_refuses_new_ones():
    batch = Batch(a=[1, 2], b={"c": [3, 4]}, s=["x", "y"])
    batch[0] = {"a": 7}
    assert (batch.a.tolist(), batch.b.c.tolist(), batch.s.tolist()) == ([7, 2], [0, 4], [None, "y"])
    with pytest.raises(ValueError, match="new"):
        batch[1] = {"a": 0, "new": 1}
    assert batch.a[1] == 2


def test_sizes():
    batch = Batch(a=np.zeros((3, 5)), b={"c": np.zeros((4, 2, 6))})
    assert len(batch) == 3 and batch.shape == [3, 2] and Batch().shape == []
    assert Batch(a=Batch()).is_empty(recurse=True) and not Batch(a=Batch()).is_empty()
    for unsized in (Batch(), Batch(a=1, b=[1])):
        with pytest.raises(TypeError):
            len(unsized)


def test_cat_pads_missing_keys():
    joined = Batch.cat(
        [{"a": [1, 2], "n": {"t": torch.ones(2)}}, Batch(), {"a": [0.5], "s": ["x"]}]
    )
    assert joined.a.tolist() == [1, 2, 0.5] and joined.n.t.tolist() == [1, 1, 0]
    assert joined.s.tolist() == [None, None, "x"]
    joined.cat_(Batch(a=[4]))
    assert len(joined) == 4
    with pytest.raises(ValueError, match="scalars"):
        Batch.cat([Batch(a=1), Batch(a=2)])


def test_stack():
    assert Batch.stack([{"a": 1}, {}, {"b": 2}]).b.tolist() == [0, 2]
    assert Batch.stack([{"a": [1, 2]}, {"a": [3, 4]}], axis=1).a.tolist() == [[1, 3], [2, 4]]
    with pytest.raises(ValueError, match="axis 1"):
        Batch.stack([{"a": [1]}, {"b": [2]}], axis=1)
    with pytest.warns(UserWarning, match="unequal shapes"):
        assert Batch.stack([{"a": [1]}, {"a": [1, 2]}]).a.dtype == object
    batch = Batch(a=1)
    batch.stack_([Batch(a=2)])
    assert batch.a.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("size", "merge_last", "sizes"),
    [(4, False, [4, 4, 2]), (4, True, [4, 6]), (5, True, [5, 5]), (12, True, [10])],
)
def test_split(size, merge_last, sizes):
    chunks = list(Batch(a=np.arange(10)).split(size, merge_last=merge_last))
    assert [len(chunk) for chunk in chunks] == sizes
    order = Batch.cat(chunks).a.tolist()
    assert order != sorted(order) == list(range(10))


def test_arithmetic_pairs_by_key():
    total = Batch(a=[1], b={"c": [10]}) + Batch(b={"c": [20]}, a=[2])
    assert_same((total + 1) * 2 / 4, Batch(a=[2], b={"c": [15.5]}))
    array = total.a
    total += 1
    assert array.tolist() == [4]


def test_emptying():
    batch = Batch(a=[1, 2], s=["x", "y"])
    assert_same(Batch.empty(batch, 0), Batch(a=[0, 2], s=[None, "y"]))
    assert batch.a[0] == 1 and batch.empty_().a.tolist() == [0, 0]


def test_pickle_and_deepcopy():
    batch = Batch(a=[1, 2], b={"s": ["x", "y"]}, reserved=Batch())
    assert_same(pickle.loads(pickle.dumps(batch)), batch)
    assert copy.deepcopy(batch).a is not batch.a


def test_converters():
    source = Batch(a=np.arange(3)[::-1], b={"c": torch.ones(2, requires_grad=True)})
    assert to_torch(source).a.tolist() == [2, 1, 0] and isinstance(source.a, np.ndarray)
    assert isinstance(to_numpy(source).b.c, np.ndarray) and torch.is_tensor(source.b.c)
    assert to_torch([1, 2]).dtype == torch.int64 and to_numpy(3).shape == ()
    assert to_torch_as({"a": [1]}, torch.ones(1).double()).a.dtype == torch.float64
    for text in ("text", ["a"], np.array([None])):
        with pytest.raises(TypeError, match="not numeric"):
            to_torch(text)
