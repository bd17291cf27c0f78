"""Whether the kernels will be faster than torch."""

import torch

from mylib.engine.cpu.layers import Weight
from mylib.engine.cpu.watch import Declined

# What torch spends beside each product, in the multiplications that it could have made meanwhile.
_TORCHS_OVERHEAD = 6_000_000
_MOST_WEIGHTS = 2**19  # in a layer; beyond it, a product must be arranged around the caches
_MOST_SAMPLES = 4096


def require_worthwhile(weights: list[Weight], size: int) -> None:
    """For batches of `size` samples."""
    if size <= _MOST_SAMPLES and any(one.value.ndim == 4 for one in weights):
        return  # convolutions are most of the work, and theirs is shared out and arranged well
    layers = [one.value.size for one in weights if one.value.ndim == 2]
    saved_by_threads = size * sum(layers) / len(layers) * (1 - 1 / torch.get_num_threads())
    if max(layers) > _MOST_WEIGHTS or size > _MOST_SAMPLES or saved_by_threads > _TORCHS_OVERHEAD:
        raise Declined("its layers or batches are so large that torch is as fast")
