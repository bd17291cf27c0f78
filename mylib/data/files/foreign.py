"""What the readers of other libraries' HDF5 files share."""

from typing import Any

import numpy as np

from mylib.core.resources import require_memory
from mylib.data import columns, tree
from mylib.data.checks import LEARNED_FROM, require_actions_in_range, require_finite
from mylib.data.files.column import blocks
from mylib.data.files.contents import Contents


def read_numbers(column: Any, name: str) -> np.ndarray:
    """A whole column, without the axis that an [N, 1] one has to spare."""
    if isinstance(column, dict) or column.dtype.kind not in "biuf":
        raise ValueError(f"its {name} are not numbers")
    require_memory(len(column) * columns.row_bytes(column) * 8, f"Reading its {name}", "")
    values = column[:]
    return values[:, 0] if values.shape[1:] == (1,) else values


def read_flags(column: Any, name: str) -> np.ndarray:
    values = read_numbers(column, name)
    if values.ndim > 1 or not np.isin(values, (0, 1)).all():
        raise ValueError(f"its {name} are not one flag a row, each 0 or 1")
    return values.astype(bool)


def vet(contents: Contents) -> Contents:
    """Check the values of an import, and note what its missing next observations imply."""
    fields, rows = contents.columns, np.sort(contents.file_rows)
    if not len(rows):
        return contents
    for path, leaf in tree.leaves(fields):
        if path[0] in LEARNED_FROM and leaf.dtype.kind == "f":
            for part in blocks(leaf, len(rows)):
                require_finite(leaf[rows[part]], path, rows[part])
    if not isinstance(fields["act"], dict) and fields["act"].ndim == 1:
        require_actions_in_range(fields["act"][rows], None)
    if contents.options["ignore_obs_next"]:
        newest = contents.file_rows[contents.rings["length"].cumsum() - 1]
        cut = np.union1d(rows[fields["truncated"][rows]], newest)
        if count := int((~fields["terminated"][cut]).sum()):
            contents.assumptions.append(
                f"it has no next observations, so the {count:,} rows at which an episode or the "
                "data is cut off are followed by their own observation"
            )
    return contents
