"""Sorting more rows than memory holds."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mylib.core.files import writing

_RUN_BYTES = 2**24
_BLOCKS_IN_A_RUN = 256


def in_order(tables: Iterable[pa.Table], keys: list[str]) -> Iterator[pa.Table]:
    """The rows of `tables`, sorted by `keys`, in which no two of them may be equal.

    Sorted runs go to a temporary file in blocks. Those are read back in the order of their first
    rows, and whatever comes before the next block's first row is complete.
    """
    order = [(key, "ascending") for key in keys]
    runs: Iterator[pa.Table] = (run.sort_by(order) for run in _gathered(tables))
    if (first := next(runs, None)) is None:
        return
    if (second := next(runs, None)) is None:
        yield first
        return
    with tempfile.TemporaryFile() as file:
        heads = []
        with writing(tempfile.gettempdir()), pa.ipc.new_file(file, first.schema) as spill:
            runs, first, second = chain([first, second], runs), None, None
            for run in runs:
                blocks = run.combine_chunks().to_batches(-(-len(run) // _BLOCKS_IN_A_RUN))
                for block in blocks:
                    spill.write_batch(block)
                heads.append(run.select(keys).take(np.cumsum([0, *map(len, blocks[:-1])])))
        starts, blocks = pa.concat_tables(heads), pa.ipc.open_file(file)
        queue, left = pc.sort_indices(starts, order).to_pylist(), list[pa.Table]()
        for at in range(0, len(queue), _BLOCKS_IN_A_RUN):
            group, later = queue[at : at + _BLOCKS_IN_A_RUN], queue[at + _BLOCKS_IN_A_RUN :][:1]
            rows = pa.concat_tables([*left, pa.Table.from_batches(map(blocks.get_batch, group))])
            bound = [starts.slice(block, 1) for block in later]
            ranks = pc.sort_indices(pa.concat_tables([rows.select(keys), *bound]), order).to_numpy()
            cut = ranks.argmax() if later else len(ranks)
            yield rows.take(ranks[:cut])
            left = [rows.take(ranks[cut + 1 :])]


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        held.append(table)
        if (size := size + table.nbytes) >= _RUN_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)
