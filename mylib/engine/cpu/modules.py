"""Reading torch's own layers as those of the kernels, or declining them."""

from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from torch import Tensor, nn

from mylib.core.overrides import is_from
from mylib.core.torch_internals import children_of
from mylib.engine.cpu.kernels import elementwise
from mylib.engine.cpu.layers import RELU, Activation, Layer, LayerNorm, Linear, Weight
from mylib.engine.cpu.watch import Declined, Watch

_ACTIVATIONS: dict[type, Callable[[Any], Activation | None]] = {
    nn.ReLU: lambda _: RELU,
    nn.Tanh: lambda _: Activation(elementwise.tanh, (1,)),
    nn.Sigmoid: lambda _: Activation(elementwise.sigmoid),
    nn.LeakyReLU: lambda one: Activation(elementwise.leaky_relu, (one.negative_slope,)),
    nn.ELU: lambda one: Activation(elementwise.elu, (one.alpha,)),
    nn.SiLU: lambda _: Activation(elementwise.silu),
    nn.Mish: lambda _: Activation(elementwise.mish),
    nn.GELU: lambda one: Activation(elementwise.gelu) if one.approximate == "none" else None,
}
_FUNCTIONS = ["linear", "conv2d", "layer_norm", "relu", "leaky_relu", "elu", "silu", "mish", "gelu"]


class Modules:
    """Reads the layers of one policy's networks.

    Attributes:
        weights: all that have been read, in order.
    """

    def __init__(self, watch: Watch) -> None:
        self.watch, self.weights, self._addresses = watch, list[Weight](), set[int]()
        watch.entries(vars(nn.functional), _FUNCTIONS)
        for name in _FUNCTIONS:
            function = getattr(nn.functional, name)
            if not (isinstance(function, BuiltinFunctionType) or is_from(function, "torch")):
                raise Declined(f"torch's {name} has been replaced")

    def in_order(self, sequence: Any) -> list[nn.Module]:
        """The modules that an `nn.Sequential` calls, and those of any within it."""
        self.watch.module(sequence, nn.Sequential)
        parts = children_of(sequence).values()
        nested = (self.in_order(one) if isinstance(one, nn.Sequential) else [one] for one in parts)
        return [module for inner in nested for module in inner]

    def layers(self, modules: list[nn.Module]) -> list[Layer]:
        return [layer for module in modules if (layer := self._layer(module))]

    def weight(self, tensor: Tensor) -> Weight:
        self.weights.append(weight := Weight(tensor, self.watch.array(tensor)))
        if tensor.data_ptr() in self._addresses or not tensor.numel():
            raise Declined("two layers share a weight, or one is empty")
        self._addresses.add(tensor.data_ptr())
        return weight

    def _layer(self, module: Any) -> Layer | None:
        self.watch.module(module, nn.Linear, nn.LayerNorm, nn.Identity, *_ACTIVATIONS)
        if isinstance(module, nn.Linear):
            bias = None if module.bias is None else self.weight(module.bias)
            return Linear(self.weight(module.weight), bias)
        if isinstance(module, nn.LayerNorm) and module.bias is not None:
            return LayerNorm(self.weight(module.weight), self.weight(module.bias), module.eps)
        if isinstance(module, nn.Identity):
            return None
        if type(module) not in _ACTIVATIONS or not (found := _ACTIVATIONS[type(module)](module)):
            raise Declined(f"there are no kernels for {module}")
        return found
