"""The layers of a network, each able to record its forward pass and then its backward one."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from mylib.engine.cpu.kernels import elementwise, layers
from mylib.engine.cpu.kernels.calling import Array, Kernel
from mylib.engine.cpu.products import multiply, weight_gradient
from mylib.engine.cpu.tape import Tape
from mylib.engine.cpu.watch import Declined

#: Takes the output's gradient, whether to find the weights', and whether to give the input's.
Backward = Callable[[Any, bool, bool], Any]


@dataclass(eq=False)
class Weight:
    tensor: Tensor
    value: Array
    grad: Array = None  # type: ignore[assignment]  # given by the optimiser that trains it


class Pass(NamedTuple):
    out: Any  # a matrix, or a pair of them
    backward: Backward
    held: list[Array]  # to release once neither of those is needed


class Layer(Protocol):
    def forward(self, tape: Tape, x: Array) -> Pass: ...


class Linear(NamedTuple):
    weight: Weight
    bias: Weight | None
    with_relu: bool = False

    def forward(self, tape: Tape, x: Array) -> Pass:
        weight, out = self.weight.value, tape.matrix(len(self.weight.value))
        if weight.shape[1] != len(x):  # the product reads raw memory
            raise Declined(f"a layer of {weight.shape[1]} inputs was given {len(x)}")
        bias = None if self.bias is None else self.bias.value
        multiply(tape, weight, x, out, bias, 0.0 if self.with_relu else -np.inf)

        def backward(grad: Array, learns: bool, wants_input: bool) -> Array | None:
            for part in tape.in_parts(grad.size) if self.with_relu else ():
                tape.call(elementwise.relu_backward, grad.ravel()[part], out.ravel()[part])
            if learns:
                of_bias = np.zeros(len(out), np.float32) if self.bias is None else self.bias.grad
                weight_gradient(tape, grad, x, self.weight.grad, of_bias)
            below = tape.matrix(len(x)) if wants_input else None
            if below is not None:
                multiply(tape, weight.T, grad, below)
            tape.release(grad)
            return below

        return Pass(out, backward, [out])


class Activation(NamedTuple):
    kernel: Kernel
    numbers: tuple[float, ...] = ()

    def forward(self, tape: Tape, x: Array) -> Pass:
        slope = tape.matrix(len(x))
        tape.call(self.kernel, x.ravel(), slope.ravel(), *map(float, self.numbers))

        def backward(grad: Array, learns: bool, wants_input: bool) -> Array:
            tape.call(elementwise.multiply, grad.ravel(), slope.ravel())
            return grad

        return Pass(x, backward, [slope])


RELU = Activation(elementwise.leaky_relu, (0,))


class LayerNorm(NamedTuple):
    weight: Weight
    bias: Weight
    eps: float

    def forward(self, tape: Tape, x: Array) -> Pass:
        weight, out, scales = self.weight.value, tape.matrix(len(x)), tape.row()
        if weight.shape != (len(x),):
            raise Declined(f"a LayerNorm of {weight.shape} was given {len(x)} numbers")
        tape.call(layers.layer_norm, x, weight, self.bias.value, float(self.eps), scales, out)

        def backward(grad: Array, learns: bool, wants_input: bool) -> Array:
            of_weight = self.weight.grad if learns else np.zeros_like(weight)
            of_bias, sums = self.bias.grad if learns else np.zeros_like(weight), tape.kept(2)
            tape.call(layers.layer_norm_backward, grad, x, scales, weight, of_weight, of_bias, sums)
            return grad

        return Pass(out, backward, [out])


class Softmax(NamedTuple):
    count: int | None  # type: ignore[assignment]  # in each group, or None for all rows

    def forward(self, tape: Tape, x: Array) -> Pass:
        shape, probs = (-1, self.count or len(x), tape.lanes), tape.matrix(len(x))
        tape.call(layers.softmax, x.reshape(shape), tape.kept(2))
        tape.copy(probs, x)  # which a loss may spoil

        def backward(grad: Array, learns: bool, wants_input: bool) -> Array:
            tape.call(layers.softmax_backward, grad.reshape(shape), x.reshape(shape), tape.row())
            return grad

        return Pass(probs, backward, [probs])


class Constant(NamedTuple):
    """Learned numbers that do not depend on the input."""

    weight: Weight

    def forward(self, tape: Tape, x: Array) -> Pass:
        out = tape.matrix(self.weight.value.size)
        tape.call(layers.spread, self.weight.value.ravel(), out)

        def backward(grad: Array, learns: bool, wants_input: bool) -> None:
            if learns:
                tape.call(layers.spread_backward, grad, self.weight.grad.ravel())
            tape.release(grad)

        return Pass(out, backward, [out])


class Chain(NamedTuple):
    layers: list[Layer]

    def forward(self, tape: Tape, x: Array) -> Pass:
        passes = []
        for layer in self.layers:
            passes.append(layer.forward(tape, x))
            x = passes[-1].out

        def backward(grad: Any, learns: bool, wants_input: bool) -> Any:
            for depth, one in reversed(list(enumerate(passes))):
                grad = one.backward(grad, learns, wants_input or depth > 0)
            return grad

        return Pass(x, backward, [matrix for one in passes for matrix in one.held])


class Fork(NamedTuple):
    """Two heads on one input. Its output, and so its gradient, is a pair."""

    first: Layer
    second: Layer

    def forward(self, tape: Tape, x: Array) -> Pass:
        first, second = self.first.forward(tape, x), self.second.forward(tape, x)

        def backward(grads: Any, learns: bool, wants_input: bool) -> Array | None:
            total = first.backward(grads[0], learns, wants_input)
            if (
                other := second.backward(grads[1], learns, wants_input)
            ) is not None and wants_input:
                tape.call(elementwise.add, total.ravel(), other.ravel())
                tape.release(other)
            return total

        return Pass((first.out, second.out), backward, first.held + second.held)


class Dueling(NamedTuple):
    heads: Fork  # of the advantages, and of the value
    atoms: int

    def forward(self, tape: Tape, x: Array) -> Pass:
        (q, value), inner, held = self.heads.forward(tape, x)
        if len(value) != self.atoms or len(q) % self.atoms:
            raise Declined("a dueling network's heads are of unusual widths")
        tape.call(layers.dueling, q.reshape(-1, value.size), value.ravel())

        def backward(grad: Array, learns: bool, wants_input: bool) -> Any:
            of_value = tape.matrix(len(value))
            tape.call(layers.dueling_backward, grad.reshape(-1, value.size), of_value.ravel())
            return inner((grad, of_value), learns, wants_input)

        return Pass(q, backward, held)


class JoinedDueling(NamedTuple):
    """For an input that has the value, and then each action's advantage."""

    atoms: int
    actions: int

    def forward(self, tape: Tape, x: Array) -> Pass:
        if len(x) != (1 + self.actions) * self.atoms:
            raise Declined("a dueling network's last layer is of an unusual width")
        value, q = x[: self.atoms], x[self.atoms :]
        tape.call(layers.dueling, q.reshape(-1, value.size), value.ravel())

        def backward(grad: Array, learns: bool, wants_input: bool) -> Array:
            of_value, of_q = np.split(both := tape.matrix(len(x)), [self.atoms])
            tape.copy(of_q, grad)
            tape.call(layers.dueling_backward, of_q.reshape(-1, value.size), of_value.ravel())
            tape.release(grad)
            return both

        return Pass(q, backward, [])


def chained(layers: list[Layer]) -> Chain:
    """A ReLU becomes part of the product before it, if the next layer leaves its input alone."""
    fused: list[Layer] = []
    for layer, following in zip_longest(layers, layers[1:]):
        is_kept = isinstance(following, Linear | Fork | Dueling)
        if layer is RELU and is_kept and fused and isinstance(fused[-1], Linear):
            fused[-1] = fused[-1]._replace(with_relu=True)
        else:
            fused.append(layer)
    return Chain(fused)


def width_of(layer: Layer) -> int:
    """Of its output, or 0 if that is the input's."""
    if isinstance(layer, Chain):
        return next(filter(None, map(width_of, reversed(layer.layers))), 0)
    if isinstance(layer, Dueling | Fork):
        return width_of(layer.heads if isinstance(layer, Dueling) else layer.first)
    if isinstance(layer, JoinedDueling):
        return layer.actions * layer.atoms
    if isinstance(layer, Constant):
        return layer.weight.value.size
    return len(layer.weight.value) if isinstance(layer, Linear) else 0


def branch(layers: list[Layer]) -> Chain:
    first_linear(chain := chained(layers))
    return chain


def first_linear(layer: Layer) -> Linear:
    """Any other layer would work in place, on an input that others read too."""
    if isinstance(layer, Chain) and layer.layers:
        return first_linear(layer.layers[0])
    if isinstance(layer, Dueling | Fork):
        return first_linear(layer.heads if isinstance(layer, Dueling) else layer.first)
    if not isinstance(layer, Linear):
        raise Declined("a network does not start with a linear layer")
    return layer
