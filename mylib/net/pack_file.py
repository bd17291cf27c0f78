"""Weights in `.pack` files: msgpack-numpy's layout, without its pickles.

Each array also has a checksum, under a key that msgpack-numpy passes over.
"""

import math
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable
from mylib.core.resources import require_memory

_MOST_AXES = 64
_MOST_ARRAYS = 100_000
_MOST_ARRAY_BYTES = 2**32 - 1  # msgpack's own limit
_NUMERIC = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16)")


def save_pack(weights: Mapping[str, Any], path: str | Path) -> None:
    """Write tensors or arrays by name, such as a `state_dict()`. Missing folders are made.

    Args:
        weights: the arrays, by their names.
    """
    import msgpack

    records = {name: _record(name, value) for name, value in weights.items()}
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        require_writable(path)
        with atomic_path(path) as partial:
            partial.write_bytes(msgpack.packb(records))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error


def load_pack(path: str | Path) -> dict[str, Tensor]:
    """The tensors in a file by name, for `load_state_dict`. No code in the file is run."""
    import msgpack

    try:
        require_memory(3 * Path(path).stat().st_size, f"Loading {path}", "")
        limits = {"max_array_len": _MOST_AXES, "max_map_len": _MOST_ARRAYS, "max_ext_len": 0}
        # `raw` reads text as bytes too, which is all that older msgpack could write.
        records = msgpack.unpackb(
            Path(path).read_bytes(), raw=True, object_pairs_hook=_unique_keys, **limits
        )
        if not isinstance(records, dict):
            raise ValueError("it is not a map from names to arrays")
        return {name.decode(): _tensor(name.decode(), one) for name, one in records.items()}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError) as error:
        cause = str(error) or type(error).__name__
        raise UsageError(f"{path} is damaged, or is not a .pack of weights: {cause}.") from error


def _record(name: str, value: Any) -> dict[bytes, Any]:
    try:
        array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
    except TypeError as error:  # a type that NumPy lacks
        raise UsageError(f"A .pack cannot hold {name}, of type {value.dtype}.") from error
    if not isinstance(name, str) or not _NUMERIC.fullmatch(array.dtype.str):
        raise UsageError(f"A .pack holds numbers under names, not {array.dtype} under {name!r}.")
    if array.nbytes > _MOST_ARRAY_BYTES:
        raise UsageError(f"A .pack cannot hold {name}, which takes 4 GiB or more.")
    described = {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape}
    data = array.tobytes()
    return {**described, b"data": data, b"crc32": _checksum(array.dtype.str.encode(), data)}


def _checksum(kind: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(kind))


def _tensor(name: str, record: Any) -> Tensor:
    if not isinstance(record, dict) or not record.keys() >= {b"nd", b"type", b"data"}:
        raise ValueError(f"{name!r:.80} is not an array")
    kind, data = record[b"type"], record[b"data"]
    if record.get(b"kind") or not isinstance(kind, bytes) or not _NUMERIC.fullmatch(kind.decode()):
        raise ValueError(f"{name!r:.80} is not plain numbers, and unpickling it could run code")
    dtype, shape = np.dtype(kind.decode()), record.get(b"shape") if record[b"nd"] else []
    if not isinstance(shape, list) or not all(type(side) is int and side >= 0 for side in shape):
        raise ValueError(f"{name!r:.80} has no valid shape")
    if not isinstance(data, bytes) or len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the bytes of {name!r:.80} do not fill its shape {tuple(shape)}")
    if b"crc32" in record and record[b"crc32"] != _checksum(kind, data):
        raise ValueError(f"the checksum of {name!r:.80} is wrong")
    return torch.from_numpy(
        np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="))
    )


def _unique_keys(pairs: Any) -> dict[bytes, Any]:
    if len(content := dict(pairs := list(pairs))) < len(pairs):
        raise ValueError("it gives a name twice")
    return content
