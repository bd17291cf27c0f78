"""Plain stacks of linear layers, ReLUs and tanhs, run without torch's modules or its autograd.

On a small network, the bookkeeping of those two takes longer than the arithmetic.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mylib.core.overrides import runs_as_written


class Dense(NamedTuple):
    weight: Tensor
    bias: Tensor
    activation: type[nn.Module] | None


def plain_layers(stack: nn.Module) -> list[Dense] | None:
    """The layers, or None if `stack` holds anything else or anyone has hooked into it."""
    if not runs_as_written(stack, nn.Sequential):
        return None
    layers: list[Dense] = []
    for module in stack._modules.values():
        assert module is not None
        if not runs_as_written(module, nn.Linear, nn.ReLU, nn.Tanh):
            return None
        weight, bias = module._parameters.get("weight"), module._parameters.get("bias")
        if type(module) is nn.Linear and weight is not None and bias is not None:
            layers.append(Dense(weight, bias, None))
        elif type(module) in (nn.ReLU, nn.Tanh) and layers and not layers[-1].activation:
            layers[-1] = Dense(layers[-1].weight, layers[-1].bias, type(module))
        else:
            return None
    return layers


def activations(layers: list[Dense], x: Tensor) -> list[Tensor]:
    """`x`, then each layer's output."""
    values = [x]
    for weight, bias, activation in layers:
        x = nn.functional.linear(x, weight, bias)
        if activation:
            x = x.relu_() if activation is nn.ReLU else x.tanh_()
        values.append(x)
    return values


def backpropagate(layers: list[Dense], values: list[Tensor], gradient: Tensor) -> Tensor:
    """Add to each `grad` in place, given the `activations` and the output's gradient [B, width].

    Returns the gradient of the first layer's sums. Call it with autograd off.
    """
    for depth in reversed(range(len(layers))):
        weight, bias, activation = layers[depth]
        if activation is nn.ReLU:
            gradient = torch.ops.aten.threshold_backward.default(gradient, values[depth + 1], 0)
        elif activation:
            gradient = torch.ops.aten.tanh_backward.default(gradient, values[depth + 1])
        if (total := weight.grad) is None:
            weight.grad = gradient.t().mm(values[depth])
        else:
            total.addmm_(gradient.t(), values[depth])
        if (total := bias.grad) is None:
            bias.grad = gradient.sum(0)
        else:
            total.add_(gradient.sum(0))
        if depth:
            gradient = gradient.mm(weight)
    return gradient
