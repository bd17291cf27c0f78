"""What the readers of other libraries' HDF5 files share."""

from typing import Any

import numpy as np

from mylib.core.resources import require_memory
from mylib.data import tree
from mylib.data.formats.column import blocks
from mylib.data.formats.contents import Contents
from mylib.data.store import columns
from mylib.data.store.checks import LEARNED_FROM, require_actions_in_range, require_finite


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
    """Check the values of an import, and end its episodes wherever its rows break off."""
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
                "data is cut off are never drawn"
            )
    elif "obs_next" in fields:
        _close_breaks(contents)
    return contents


def _close_breaks(contents: Contents) -> None:
    """Truncate the rows of open episodes whose `obs_next` the following row does not show."""
    fields, order = contents.columns, contents.file_rows
    obs, obs_next = fields["obs"], fields["obs_next"]
    if tree.row_shapes(obs) != tree.row_shapes(obs_next):
        raise ValueError("its observations and next observations differ in shape")
    continued = ~fields["done"][order]
    continued[contents.rings["length"].cumsum() - 1] = False  # each ring's newest row
    rows, following = order[continued], np.roll(order, -1)[continued]
    breaks = np.zeros(len(rows), bool)
    for part in blocks(obs, len(rows)):
        promised, shown = tree.take(obs_next, rows[part]), tree.take(obs, following[part])
        breaks[part] = ~columns.rows_equal(promised, shown, len(rows[part]))
    fields["truncated"][rows[breaks]] = fields["done"][rows[breaks]] = True
    if breaks.sum() > len(rows) / 2:
        contents.assumptions.append(
            "its rows are not in time order, so each is an episode of its own"
        )
    elif breaks.any():
        contents.assumptions.append(
            f"{breaks.sum():,} rows are not continued by the next, and count as truncated"
        )
