"""A locked folder of numbered checkpoints, with the blocks of rows that they share."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mylib.core.errors import UsageError
from mylib.data.buffer.checkpointing import LargeArray
from mylib.trainer.checkpoint import file_format
from mylib.trainer.checkpoint.blocks import BlockStore, files_used

_NAME = re.compile(r"checkpoint-(\d+)\.pt")


class Folder:
    """Holds the latest `keep`. The system lets go of `lock` however the process ends."""

    def __init__(self, path: Path, keep: int) -> None:
        self._path, self._keep = path, keep
        self.blocks = BlockStore(path)
        self._files_used: dict[Path, set[int]] = {}  # of blocks, by each checkpoint
        try:
            path.mkdir(parents=True, exist_ok=True)
            self.lock = FileLock(path / ".lock", thread_local=False)
            self.lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(f"Another process is training in {path}. Stop it first.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None

    def numbered(self) -> dict[int, Path]:
        """The checkpoints, with the oldest first."""
        names = {file: _NAME.fullmatch(file.name) for file in self._path.iterdir()}
        return dict(sorted((int(name[1]), file) for file, name in names.items() if name))

    def add(self, content: dict[str, Any], rows: Any, large: dict[str, LargeArray]) -> None:
        number = max(self.numbered(), default=0) + 1
        file = self._path / f"checkpoint-{number:06}.pt"
        try:
            listings = self.blocks.write(number, large)
            saved = {name: listing.to_plain() for name, listing in listings.items()}
            file_format.write(file, content | {"rows": rows, "blocks": saved})
            self.blocks.listings, self._files_used[file] = listings, files_used(saved)
        finally:
            self._prune()

    def _prune(self) -> None:
        """Older checkpoints, the blocks that only they use, and whatever a kill has left."""
        present = [*self.numbered().values()]
        stale = [f".{name}*.partial.*" for name in ("checkpoint-", "rows-")]
        for file in (*present[: -self._keep], *(f for s in stale for f in self._path.glob(s))):
            file.unlink(missing_ok=True)
            self._files_used.pop(file, None)
        for file in {*present[-self._keep :]} - self._files_used.keys():
            with suppress(UsageError, KeyError):  # a damaged one needs no blocks
                self._files_used[file] = files_used(file_format.read(file)["blocks"])
        self.blocks.prune(set().union(*self._files_used.values()))
