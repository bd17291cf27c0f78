"""Finding the networks that are plain enough for their gradients to be worked by hand."""

from typing import Any

import torch
from torch import Tensor, nn

from mylib.core.overrides import runs_as_written
from mylib.net.common import MLP, Net
from mylib.net.dense import Dense, plain_layers


def parts_of(net: nn.Module) -> list[list[Dense]] | None:
    """A `Net`'s trunk, then any value and advantage heads, if all are plain."""
    if not (isinstance(net, Net) and runs_as_written(net, Net)):
        return None
    if net.softmax or net.num_atoms > 1 or net._encoder is not None:
        return None
    names = ("model", "V", "Q") if net.use_dueling else ("model",)
    parts: Any = [layers_of(net._modules[name]) for name in names]
    return parts if all(parts) else None


def layers_of(mlp: Any) -> list[Dense] | None:
    """An `MLP`'s layers, if they are all trained, unhooked, in float32 and on the CPU."""
    is_plain = runs_as_written(mlp, MLP) and mlp.flatten_input
    if not (layers := is_plain and plain_layers(mlp.model)):
        return None
    return layers if all(_is_plain(one.weight) and _is_plain(one.bias) for one in layers) else None


def _is_plain(leaf: Tensor) -> bool:
    is_hooked = leaf._backward_hooks or leaf._post_accumulate_grad_hooks
    return leaf.requires_grad and leaf.is_cpu and leaf.dtype is torch.float32 and not is_hooked
