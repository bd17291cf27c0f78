"""Which episodes a run learned from or was chosen by, so that an evaluation can leave them out."""

import hashlib
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.data import ReplayBuffer, tree
from mylib.data.store.episodes import find_episodes
from mylib.data.store.sampling import chunks
from mylib.evaluation.logs import MOST_NUMBERS, numbers_in

USED_NAME = "used-episodes.npz"
_LONGEST_CONTEXT = 64  # episodes
_MOST_BYTES = 2**33


class UsedEpisodes(NamedTuple):
    """For each episode of one file, in its order."""

    digests: np.ndarray
    is_used: np.ndarray

    @classmethod
    def of(cls, whole: ReplayBuffer, held_out: ReplayBuffer | None) -> "UsedEpisodes":
        episodes = find_episodes(whole.row_store)
        untouched = held_out.row_store.stored() if held_out else np.empty(0, int)
        return cls(digests_of(whole), ~np.isin(episodes.rows[episodes.starts], untouched))

    def among(self, digests: np.ndarray) -> np.ndarray:
        """Which episodes of some file, be it this one, a part of it or a longer one, were used."""
        found = np.zeros(len(digests), bool)
        ours, theirs = (one.argsort(kind="stable") for one in (self.digests, digests))
        if np.array_equal(self.digests[ours], digests[theirs]):
            found[theirs] = self.is_used[ours]
            return found
        # Short episodes are often equal by chance, so each is known by its neighbours too.
        ours, theirs, span = self.digests, digests, 1
        while len(np.unique(ours)) < len(ours) and 2 * span <= min(
            _LONGEST_CONTEXT, len(digests), len(self.digests)
        ):
            ours, theirs = (_mixed(one[:-span]) + one[span:] for one in (ours, theirs))
            span *= 2
        order = ours.argsort()
        places = order[ours.searchsorted(theirs, sorter=order).clip(max=len(ours) - 1)]
        matches = np.flatnonzero(ours[places] == theirs)
        for offset in range(span):
            found[matches + offset] |= self.is_used[places[matches] + offset]
        return found


def digests_of(buffer: ReplayBuffer) -> np.ndarray:
    """A 64-bit hash of each episode's rewards and, unless they are pictures, its observations."""
    episodes, sums = find_episodes(buffer.row_store), []
    keys = ("rew", "obs")[: 1 + (numbers_in(buffer) <= MOST_NUMBERS)]
    for rows in chunks(episodes.rows):
        total = np.zeros(len(rows), np.uint64)
        for path, leaf in tree.leaves(buffer.read_fields(rows, keys)):
            if (values := tree.as_array(leaf)).dtype.kind in "biuf":
                bits = values.astype(np.float32).reshape(len(rows), -1).view(np.uint32)
                salt = int.from_bytes(hashlib.sha256("/".join(path).encode()).digest()[:4])
                places = (np.arange(bits.shape[1], dtype=np.uint64) + np.uint64(salt)) << np.uint64(
                    32
                )
                total += _mixed(bits + places).sum(1)
        sums.append(total)
    steps = np.arange(len(episodes.rows)) - episodes.starts.repeat(episodes.lengths)
    return np.add.reduceat(_mixed(np.concatenate(sums) + steps.astype(np.uint64)), episodes.starts)


def write_used(folder: Path, files: list[UsedEpisodes]) -> None:
    arrays = {f"{k}-{name}": x for k, one in enumerate(files) for name, x in one._asdict().items()}
    with atomic_path(folder / USED_NAME) as partial:
        np.savez(partial, **arrays)


def read_used(folder: Path) -> list[UsedEpisodes] | None:
    """One for the run's own file, and one for each that the weights it started from had seen."""
    if not (path := folder / USED_NAME).is_file():
        return None
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if sum(entry.file_size for entry in arrays.zip.infolist()) > _MOST_BYTES:
                raise ValueError("it is too large")
            files = range(len(arrays) // 2)
            return [UsedEpisodes(arrays[f"{k}-digests"], arrays[f"{k}-is_used"]) for k in files]
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64 (Steele et al. 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))
