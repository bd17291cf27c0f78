"""Reading Minari datasets. Minari itself is not used, as it can import code that a file names."""

import io
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from mylib.core.resources import require_memory
from mylib.data import tree
from mylib.data.batch import Batch, wrap
from mylib.data.formats import guards
from mylib.data.formats.contents import check_lengths
from mylib.data.origin import Origin
from mylib.data.store.checks import require_actions_in_range, require_finite
from mylib.data.store.indexing import slices
from mylib.env.space_json import space_from_json

_METADATA = "metadata.json"
_PER_STEP = ("actions", "rewards", "terminations", "truncations")
_CHUNK_ROWS = 256


def find(source: str | Path) -> Path | None:
    """The data folder of a dataset given by its id, its folder or its HDF5 file."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets"))
    path = Path(source)
    if path.is_file():
        folders = [path.parent] if path.name in ("main_data.hdf5", _METADATA) else []
    else:
        folders = [path / "data", path, root / path / "data"]
    return next((folder for folder in folders if (folder / _METADATA).is_file()), None)


@dataclass
class Dataset:
    folder: Path
    data_format: str
    episodes: int
    steps: int
    origin: Origin
    assumptions: dict[str, None]  # grows, without repeats, as the episodes are read

    @property
    def options(self) -> dict[str, Any]:
        """Those of the buffer that suits it: like Minari, it keeps each observation once."""
        return {"stack_num": 1, "save_only_last_obs": False, "ignore_obs_next": True}

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        file = folder / _METADATA
        guards.require_at_most(file.stat().st_size, guards.MAX_HEADER_BYTES, "bytes of metadata")
        metadata = dict(json.loads(file.read_bytes()))
        spec, obs_space, action_space = (
            json.loads(metadata.get(key) or "null")
            for key in ("env_spec", "observation_space", "action_space")
        )
        task = str(spec["id"]) if spec else None
        actions = space_from_json(action_space)
        origin = Origin(task, space_from_json(obs_space), actions, env_action_space=actions)
        episodes, steps = int(metadata["total_episodes"]), int(metadata["total_steps"])
        guards.require_at_most(steps, guards.MAX_ROWS, "rows")
        if not steps:
            raise ValueError("it has no rows")
        return cls(folder, metadata.get("data_format", "hdf5"), episodes, steps, origin, {})

    def chunks(self) -> Iterator[Batch]:
        """Every transition, in order."""
        seen = 0
        for episode in (
            self._hdf5_episodes() if self.data_format == "hdf5" else self._arrow_episodes()
        ):
            for chunk in self._transitions(episode, seen):
                seen += len(chunk.rew)
                yield chunk
        if seen != self.steps:
            raise ValueError(f"it declares {self.steps:,} steps, but holds {seen:,}")

    def _hdf5_episodes(self) -> Iterator[dict[str, Any]]:
        with guards.open_file(self.folder / "main_data.hdf5") as file:
            for number in range(self.episodes):
                yield guards.outline(guards.member(file, f"episode_{number}"))

    def _arrow_episodes(self) -> Iterator[dict[str, Any]]:
        if self.data_format not in ("arrow", "parquet"):
            raise ValueError(f"it has the unknown data format {self.data_format!r}")
        import pyarrow.dataset

        for number in range(self.episodes):
            parts = sorted((self.folder / str(number)).glob(f"part-*.{self.data_format}"))
            if not parts:
                raise KeyError(f"episode {number}")
            dataset = pyarrow.dataset.dataset(list(map(str, parts)), format=self.data_format)
            table = dataset.to_table()
            episode = {key: _from_arrow(table[key].combine_chunks()) for key in table.column_names}
            # These are padded to the length of the observations.
            yield episode | {key: tree.take(episode[key], np.s_[:-1]) for key in _PER_STEP}

    def _transitions(self, episode: dict[str, Any], first_row: int) -> Iterator[Batch]:
        length = len(episode["rewards"])
        check_lengths({key: episode[key] for key in _PER_STEP}, length)
        check_lengths({"observations": episode["observations"]}, length + 1)
        for part in slices(length, _CHUNK_ROWS):
            start, end = part.start, part.stop
            raw = {key: _read(episode[key], start, end) for key in _PER_STEP}
            seen = _read(episode["observations"], start, end + 1)
            obs = self._decoded(seen, self.origin.observation_space)
            rows = {
                "obs": tree.take(obs, np.s_[:-1]),
                "act": self._actions(raw["actions"]),
                "rew": raw["rewards"],
                "terminated": raw["terminations"].astype(bool),
                "truncated": raw["truncations"].astype(bool),
                "obs_next": tree.take(obs, np.s_[1:]),
                "info": _step_infos(episode.get("infos", {}), length, start, end),
            }
            if end == length and not (rows["terminated"][-1] or rows["truncated"][-1]):
                rows["truncated"][-1] = True
                self._assume("episodes that end with neither flag count as truncated")
            require_finite(rows, (), range(first_row + start, first_row + end))
            yield wrap(rows)

    def _actions(self, raw: Any) -> Any:
        space = self.origin.action_space
        act = self._decoded(raw, space)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
            act = act - space.start
            self._assume(f"its actions start at {space.start}, and are shifted to start at 0")
        if isinstance(space, spaces.Box) and ((act < space.low) | (act > space.high)).any():
            self._assume("some actions lie outside their space's bounds, and are kept as they are")
        require_actions_in_range(act, space)
        return act

    def _decoded(self, raw: Any, space: Any) -> Any:
        """Rows in the form that a collector would have stored them."""
        if isinstance(space, spaces.Dict):
            return {key: self._decoded(raw[key], part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            prefix = "_index_" if self.data_format == "hdf5" else ""
            parts = [self._decoded(raw[f"{prefix}{k}"], part) for k, part in enumerate(space)]
            count = len(next(tree.leaves(raw))[1])
            return tree.stack([tuple(tree.take(part, k) for part in parts) for k in range(count)])
        if space is None or space.shape is None:
            return raw
        if raw.dtype == object or raw.size != len(raw) * np.prod(space.shape):
            self._assume("its images are JPEG, so they differ a little from what the env showed")
            return np.stack([_from_jpeg(bytes(frame), space.shape) for frame in raw])
        return raw.reshape(len(raw), *space.shape)

    def _assume(self, assumption: str) -> None:
        self.assumptions[assumption] = None


def _read(entry: Any, start: int, end: int) -> Any:
    def rows_of(leaf: Any) -> np.ndarray:
        require_memory(leaf.nbytes // max(1, len(leaf)) * (end - start), "Reading its rows", "")
        is_text = isinstance(leaf, h5py.Dataset) and h5py.check_string_dtype(leaf.dtype)
        return (leaf.asstr("utf-8") if is_text else leaf)[start:end]

    return tree.map_leaves(rows_of, entry)


def _step_infos(infos: Any, length: int, start: int, end: int) -> Any:
    """The infos that came with steps `start` to `end`. The reset's, if kept, comes before them."""
    if isinstance(infos, dict):
        return {key: _step_infos(entry, length, start, end) for key, entry in infos.items()}
    offset = len(infos) - length if infos.shape else -1
    return _read(infos, start + offset, end + offset) if offset in (0, 1) else {}


def _from_arrow(array: Any, metadata: dict[bytes, bytes] | None = None) -> Any:
    import pyarrow

    if pyarrow.types.is_struct(array.type):
        return {
            part.name: _from_arrow(array.field(part.name), part.metadata) for part in array.type
        }
    if pyarrow.types.is_fixed_size_list(array.type):
        values = _from_arrow(array.flatten())
        if metadata and b"shape" in metadata:  # an info's, which is empty for single numbers
            return values.reshape(
                len(array), *map(int, metadata[b"shape"].replace(b",", b" ").split())
            )
        return values.reshape(len(array), -1, *values.shape[1:])
    return array.to_numpy(zero_copy_only=False)


def _from_jpeg(content: bytes, shape: tuple[int, ...]) -> np.ndarray:
    from PIL import Image

    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        if image.size[::-1] != shape[:2]:
            raise ValueError(f"it has an image of size {image.size}, in a space of shape {shape}")
        return np.asarray(image).reshape(shape)
