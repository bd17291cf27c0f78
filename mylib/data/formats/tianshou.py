"""Reading the buffers that Tianshou 0.4 and 0.5 saved, without unpickling any part of them."""

import pickletools
from typing import Any

import h5py
import numpy as np

from mylib.data import tree
from mylib.data.formats import guards
from mylib.data.formats.column import FileColumn
from mylib.data.formats.contents import Contents, check_lengths, check_rings
from mylib.data.formats.foreign import read_flags, read_numbers, vet
from mylib.data.origin import Origin

_TAG = "__data_type__"
_MAX_SCALAR_BYTES = 1024


def recognizes(file: h5py.File) -> bool:
    return guards.has_entries(file, "_meta", "options")


def read(file: h5py.File) -> Contents:
    entries = guards.outline(file)

    def scalar(name: str) -> int:
        return int(file.attrs[name]) if name in file.attrs else _pickled_integer(entries[name])

    size, is_vector = scalar("maxsize"), "_offset" in entries
    if is_vector:
        capacity, cursor, length = _vector_rings(entries, size)
    else:  # its `last_index` is wrong if it came from `from_data`
        capacity, cursor, length = size, np.array([scalar("_index")]), np.array([scalar("_size")])
    check_rings(capacity, cursor, length)
    assumptions: list[str] = []
    fields = _columns(entries["_meta"], (), assumptions)
    check_lengths(fields, size)
    if length.any():
        fields["rew"] = read_numbers(fields["rew"], "rewards").astype(float)
        fields |= _endings(fields, assumptions)
    priorities = None
    if "weight" in entries:
        assumptions.append("its priorities are pickled, so its rows start with equal chances")
        has_norm = "_weight_norm" in file.attrs or "_weight_norm" in entries  # from 0.4.3
        settings = {key: float(file.attrs[f"_{key}"]) for key in ("alpha", "beta")}
        settings |= dict(weight_norm=not has_norm or scalar("_weight_norm"), highest=1, lowest=1)
        priorities = settings, np.ones(length.sum())
    oldest_first = [
        k * capacity + (cursor[k] + np.arange(-length[k], 0)) % capacity for k in range(len(length))
    ]
    act = fields.get("act")
    contents = Contents(
        is_vector=is_vector,
        options={
            "stack_num": scalar("stack_num"),
            "ignore_obs_next": not scalar("_save_obs_next"),
            "save_only_last_obs": scalar("_save_only_last_obs"),
            "sample_avail": scalar("_sample_avail"),
        },
        capacity=capacity,
        # A ring that has wrapped has probably lost the start of its oldest episode.
        rings={"cursor": cursor, "length": length, "beheaded": (length == capacity) & (cursor > 0)},
        columns=fields,
        file_rows=np.concatenate(oldest_first),
        priorities=priorities,
        tensor_paths={
            path for path, leaf in tree.leaves(entries["_meta"]) if leaf.attrs.get(_TAG) == "Tensor"
        },
        origin=Origin(maybe_scaled=isinstance(act, FileColumn) and act.dtype.kind == "f"),
        assumptions=assumptions,
    )
    return vet(contents)


def _vector_rings(entries: dict[str, Any], size: int) -> tuple[int, np.ndarray, np.ndarray]:
    guards.require_at_most(len(entries["_lengths"]), guards.MAX_STREAMS, "streams")
    starts, length, newest = (
        read_numbers(FileColumn(entries[key]), key).astype(int)
        for key in ("_offset", "_lengths", "last_index")
    )
    capacity = size // len(length)
    if size % len(length) or not np.array_equal(starts, np.arange(len(length)) * capacity):
        raise ValueError("its sub-buffers are not of equal size")
    return capacity, np.where(length > 0, (newest - starts + 1) % capacity, 0), length


def _columns(datasets: dict[str, Any], path: tree.Path, assumptions: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, entry in datasets.items():
        where = (*path, key)
        if isinstance(entry, dict):
            if children := _columns(entry, where, assumptions):
                fields[key] = children
        elif entry.attrs.get(_TAG) in ("ndarray", "Tensor"):
            fields[key] = FileColumn(entry)
        elif where[0] in ("info", "policy"):
            assumptions.append(f"{'.'.join(where)!r} is pickled, and is left out")
        else:
            raise ValueError(f"{'.'.join(where)!r} is pickled, and unpickling could run code")
    return fields


def _endings(fields: dict[str, Any], assumptions: list[str]) -> dict[str, np.ndarray]:
    done = read_flags(fields["done"], "done flags")
    if "terminated" in fields:
        terminated = read_flags(fields["terminated"], "terminated flags")
        truncated = read_flags(fields["truncated"], "truncated flags") | (done & ~terminated)
    else:  # before 0.4.10
        info = fields.get("info")
        limit = info.get("TimeLimit.truncated") if isinstance(info, dict) else None
        if limit is None:
            assumptions.append(
                "it does not mark time limits, so every episode counts as terminated"
            )
        truncated = done & (False if limit is None else read_flags(limit, "time limits"))
        terminated = done & ~truncated
    return {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}


def _pickled_integer(dataset: h5py.Dataset) -> int:
    """A file that Tianshou loaded and saved again has pickled NumPy scalars for its settings."""
    guards.require_at_most(dataset.nbytes, _MAX_SCALAR_BYTES, f"bytes in {dataset.name!r}")
    # Listing a pickle's instructions runs none of them. The only bytes among them are the value.
    instructions = pickletools.genops(dataset[()].tobytes())
    values = [argument for _, argument, _ in instructions if isinstance(argument, bytes)]
    if len(values) != 1 or dataset.attrs.get(_TAG) not in ("int64", "int32", "bool", "bool_"):
        raise ValueError(f"{dataset.name!r} is not a whole number")
    return int.from_bytes(values[0], "little", signed=True)
