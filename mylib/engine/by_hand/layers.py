"""Plain stacks of linear layers, ReLUs and tanhs, run without torch's modules or its autograd.

On a small network, the bookkeeping of those two takes longer than the arithmetic.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mylib.core.overrides import runs_as_written
from mylib.core.torch_internals import children_of, has_gradient_hooks, weights_of
from mylib.net.common import MLP, Net


class Dense(NamedTuple):
    weight: Tensor
    bias: Tensor
    activation: type[nn.Module] | None


def parts_of(net: Any) -> list[list[Dense]] | None:
    """A `Net`'s trunk, then any value and advantage heads, if all are plain."""
    if not runs_as_written(net, Net) or net.softmax or net.num_atoms > 1 or net.has_encoder:
        return None
    names = ("model", "V", "Q") if net.use_dueling else ("model",)
    parts: Any = [layers_of(children_of(net)[name]) for name in names]
    return parts if all(parts) else None


def layers_of(mlp: Any) -> list[Dense] | None:
    """An `MLP`'s layers, if they are all trained, unhooked, in float32 and on the CPU."""
    if not (runs_as_written(mlp, MLP) and mlp.flatten_input):
        return None
    if not runs_as_written(stack := children_of(mlp)["model"], nn.Sequential):
        return None
    layers: list[Dense] = []
    for module in children_of(stack).values():
        if runs_as_written(module, nn.Linear):
            weight, bias = map(weights_of(module).get, ("weight", "bias"))
            if weight is None or bias is None or not (_is_plain(weight) and _is_plain(bias)):
                return None
            layers.append(Dense(weight, bias, None))
        elif runs_as_written(module, nn.ReLU, nn.Tanh) and layers and not layers[-1].activation:
            layers[-1] = layers[-1]._replace(activation=type(module))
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


def _is_plain(leaf: Tensor) -> bool:
    is_usual = type(leaf) is nn.Parameter and leaf.is_cpu and leaf.dtype is torch.float32
    return is_usual and leaf.requires_grad and not has_gradient_hooks(leaf)
