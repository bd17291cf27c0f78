"""Convolving only the filled parts of volumes that are mostly empty, with the same result."""

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.devices import is_traced
from mylib.core.overrides import runs_as_written

_MOST_FILLED = 0.02  # above this share of the voxels, listing them costs more than it saves


def convolve_filled(conv: nn.Module, volumes: Tensor, white: float) -> Tensor | None:
    """`conv(volumes / white)`, or None unless its kernels tile mostly empty volumes on a CPU."""
    if not _tiles(conv) or not volumes.is_cpu or volumes.requires_grad:
        return None
    assert isinstance(conv, nn.Conv3d) and conv.bias is not None
    size, voxels = conv.stride[0], volumes.numpy()
    cells = (len(voxels), *(side // size for side in voxels.shape[2:]))
    voxels = voxels[..., : cells[1] * size, : cells[2] * size, : cells[3] * size]
    if np.count_nonzero(is_filled := voxels != 0) > _MOST_FILLED * voxels.size:
        return None
    row, channel, *place = where = np.unravel_index(np.flatnonzero(is_filled), voxels.shape)
    cell, within = np.divmod(place, size)
    filled, patch = np.unique(np.ravel_multi_index((row, *cell), cells), return_inverse=True)
    patches = np.zeros((len(filled), *conv.weight.shape[1:]), np.float32)
    patches[patch, channel, *within] = voxels[where] / white
    sums = torch.from_numpy(patches).flatten(1) @ conv.weight.flatten(1).T
    out = sums.new_zeros(conv.out_channels, np.prod(cells))
    out = out.index_copy_(1, torch.from_numpy(filled), sums.T) + conv.bias[:, None]
    return out.view(-1, *cells).transpose(0, 1)


def _tiles(conv: nn.Module) -> bool:
    return (
        isinstance(conv, nn.Conv3d)
        and len({*conv.kernel_size, *conv.stride}) == 1
        and (conv.padding, conv.dilation, conv.groups) == ((0, 0, 0), (1, 1, 1), 1)
        and conv.bias is not None
        and runs_as_written(conv, nn.Conv3d)
        and not is_traced()
    )
