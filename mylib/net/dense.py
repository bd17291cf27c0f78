"""Plain stacks of linear layers and ReLUs, run without torch's modules or its autograd.

On a small network, the bookkeeping of those two takes longer than the arithmetic.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mylib.core.overrides import has_hooks


class Dense(NamedTuple):
    weight: Tensor
    bias: Tensor
    relu: bool


def plain_layers(stack: nn.Module) -> list[Dense] | None:
    """The layers, or None if `stack` holds anything else or anyone has hooked into it."""
    if type(stack) is not nn.Sequential or has_hooks(stack):
        return None
    layers: list[Dense] = []
    for module in stack:
        if has_hooks(module):
            return None
        weight, bias = module._parameters.get("weight"), module._parameters.get("bias")
        if type(module) is nn.Linear and weight is not None and bias is not None:
            layers.append(Dense(weight, bias, False))
        elif type(module) is nn.ReLU and layers:
            layers[-1] = Dense(layers[-1].weight, layers[-1].bias, True)
        else:
            return None
    return layers


def activations(layers: list[Dense], x: Tensor) -> list[Tensor]:
    """`x`, then each layer's output."""
    values = [x]
    for weight, bias, relu in layers:
        x = nn.functional.linear(x, weight, bias)
        values.append(x.relu_() if relu else x)
    return values


def backpropagate(layers: list[Dense], values: list[Tensor], gradient: Tensor) -> Tensor:
    """Add to each `grad`, given the `activations` and the output's gradient [B, width].

    Returns the gradient of the first layer's sums. Call it with autograd off.
    """
    for depth in reversed(range(len(layers))):
        weight, bias, relu = layers[depth]
        if relu:
            gradient = torch.ops.aten.threshold_backward.default(gradient, values[depth + 1], 0)
        for leaf, part in ((weight, gradient.t().mm(values[depth])), (bias, gradient.sum(0))):
            leaf.grad = part if leaf.grad is None else leaf.grad + part
        if depth:
            gradient = gradient.mm(weight)
    return gradient
