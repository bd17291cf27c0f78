"""The bounds of continuous actions, as a user lists them."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError


def box_of(bounds: Sequence[float], shape: tuple[int, ...]) -> spaces.Box | None:
    """From a low and a high, or every low and then every high. None if there are none."""
    if not len(bounds):
        return None
    if len(bounds) not in (2, 2 * (size := int(np.prod(shape)))):
        raise UsageError(
            f"--action-bounds takes LOW HIGH or, for actions of {size} numbers, every low and then "
            f"every high; got {len(bounds)} numbers"
        )
    low, high = (np.resize(side, shape) for side in np.array(bounds, np.float32).reshape(2, -1))
    if not (np.isfinite(bounds).all() and (low <= high).all()):
        raise UsageError(f"--action-bounds must be finite, with the lows first; got {list(bounds)}")
    return spaces.Box(low, high)
