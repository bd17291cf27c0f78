"""Torch's layers that, in training mode, draw at random or depend on the rest of the batch."""

from collections.abc import Iterable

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
    return [one for one in modules_in(nets) if one.training and _is_unsteady(one)]


def _is_unsteady(layer: nn.Module) -> bool:
    return isinstance(layer, _UNSTEADY) or (isinstance(layer, _MAY_DROP_OUT) and layer.dropout > 0)
