"""Torch's layers that, in training mode, draw at random or depend on the rest of the batch."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from torch import nn

from mylib.core.torch_internals import modules_in

_UNSTEADY = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d, nn.modules.lazy.LazyModuleMixin),
    *(nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout),
    *(nn.FeatureAlphaDropout, nn.RReLU),
)
_MAY_DROP_OUT = (nn.RNNBase, nn.MultiheadAttention)


def unsteady_layers(nets: Iterable[nn.Module]) -> list[nn.Module]:
    """Those that are in training mode now."""
    layers: list[Any] = modules_in(nets)
    suspects = [one for one in layers if _may_be_unsteady(one.__class__) and one.training]
    return [one for one in suspects if not isinstance(one, _MAY_DROP_OUT) or one.dropout > 0]


@cache  # as every collect asks
def _may_be_unsteady(kind: type) -> bool:
    return issubclass(kind, _UNSTEADY + _MAY_DROP_OUT)
