"""Stacks of convolutions over images and volumes."""

from collections.abc import Sequence

from torch import Tensor, nn

from mylib.core.errors import UsageError

# Those of Mnih et al. 2015.
CHANNELS, KERNELS, STRIDES = (32, 64, 64), (8, 4, 3), (4, 2, 1)

_AXES = ("depth", "height", "width")
_SHORT_SIDE = 8  # `fitted` halves a side only while it is longer than this


def channels_first(rows: Tensor) -> Tensor:
    """A batch of images or volumes as [B, C, ...]. Channels were last if that axis is shorter."""
    if rows.ndim == 3:
        return rows[:, None]
    return rows.movedim(-1, 1) if rows.shape[-1] < rows.shape[1] else rows


def least_side(kernels: Sequence[int], strides: Sequence[int]) -> int:
    side = 1
    for kernel, stride in zip(reversed(kernels), reversed(strides)):
        side = (side - 1) * stride + kernel
    return side


def unpadded(
    shape: Sequence[int], channels: Sequence[int], kernels: Sequence[int], strides: Sequence[int]
) -> nn.Sequential:
    """Convolutions, each with ReLU, for an input of `shape` (C, H, W) or (C, D, H, W)."""
    sizes = [*channels, *kernels, *strides]
    if not len(channels) == len(kernels) == len(strides) > 0 or min(sizes) < 1:
        raise UsageError(
            "each convolution needs a positive number of channels, kernel and stride, "
            f"got {tuple(channels)}, {tuple(kernels)} and {tuple(strides)}"
        )
    least, sides = least_side(kernels, strides), shape[1:]
    for axis, side in zip(_AXES[-len(sides) :], sides):
        if side < least:
            raise UsageError(
                f"The input's {axis} is {side}, but kernels {tuple(kernels)} with strides "
                f"{tuple(strides)} need at least {least}. Use smaller kernels or strides."
            )
    conv = nn.Conv3d if len(sides) == 3 else nn.Conv2d
    layers = nn.Sequential()
    for sizes in map(list, zip((shape[0], *channels), channels, kernels, strides)):
        layers.extend([conv(*sizes[:4]), nn.ReLU(inplace=True)])  # type: ignore[arg-type]
    return layers


def fitted(shape: Sequence[int]) -> nn.Sequential:
    """Mnih et al.'s convolutions if they fit `shape`, and else three padded ones of size 3."""
    sides = list(shape[1:])
    if min(sides) >= least_side(KERNELS, STRIDES):
        return unpadded(shape, CHANNELS, KERNELS, STRIDES)
    conv = nn.Conv3d if len(sides) == 3 else nn.Conv2d
    layers = nn.Sequential()
    for before, width in zip((shape[0], *CHANNELS), CHANNELS):
        strides = tuple(2 if side > _SHORT_SIDE else 1 for side in sides)
        sides = [-(-side // stride) for side, stride in zip(sides, strides)]
        layers.extend([conv(before, width, 3, strides, 1), nn.ReLU(inplace=True)])  # type: ignore[arg-type]
    return layers
