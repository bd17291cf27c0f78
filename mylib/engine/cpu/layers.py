"""The layers of a network, each able to record its forward pass and then its backward one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from mylib.engine.cpu.kernels import elementwise, layers
from mylib.engine.cpu.kernels.calling import Array, Kernel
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
        bias = tape.zero if self.bias is None else self.bias.value
        tape.call(
            tape.products.product, weight, 0, x, bias, 0.0 if self.with_relu else -np.inf, out
        )

        def backward(grad: Array, learns: bool, wants_input: bool) -> Array | None:
            if self.with_relu:
                tape.call(elementwise.relu_backward, grad.ravel(), out.ravel())
            if learns:
                of_bias = np.zeros(len(out), np.float32) if self.bias is None else self.bias.grad
                tape.call(tape.products.weight_gradient, grad, x, self.weight.grad, of_bias)
            below = tape.matrix(len(x)) if wants_input else None
            if wants_input:
                tape.call(tape.products.product, weight, 1, grad, tape.zero, -np.inf, below)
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

    def forward(self, tape: Tape, x: Array) -> Pass:
        (q, value), inner, held = self.heads.forward(tape, x)
        tape.call(layers.dueling, q.reshape(-1, value.size), value.ravel())

        def backward(grad: Array, learns: bool, wants_input: bool) -> Any:
            of_value = tape.matrix(len(value))
            tape.call(layers.dueling_backward, grad.reshape(-1, value.size), of_value.ravel())
            return inner((grad, of_value), learns, wants_input)

        return Pass(q, backward, held)
