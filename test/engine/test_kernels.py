"""Single kernels against float64, on ranges and shapes that a whole step does not reach."""

from collections import Counter
from functools import partial
from inspect import getmembers, isfunction

import numpy as np
import pytest
import torch
from torch.nn import functional

from mylib.engine.cpu.kernels import (
    actor_losses,
    batches,
    convolutions,
    elementwise,
    frames,
    gradient_losses,
    layers,
    optimizers,
    products,
    value_losses,
)
from mylib.engine.cpu.kernels.machine import WIDTH
from mylib.engine.cpu.layers import Activation, LayerNorm, Softmax, Weight
from mylib.engine.cpu.products import multiply, weight_gradient
from mylib.engine.cpu.tape import Tape

GUARD = 512


class Fenced:
    """Arrays between NaNs, so that a stray read spoils a result and a stray write is seen."""

    def __init__(self):
        self._fences = []

    def __call__(self, values):
        room = np.full(values.size + 2 * GUARD, np.nan, np.float32)
        self._fences += [room[:GUARD], room[-GUARD:]]
        (inner := room[GUARD:-GUARD].reshape(values.shape))[:] = values
        return inner

    def are_whole(self):
        return np.isnan(self._fences).all()


def widths():
    usual = {WIDTH, max(4, WIDTH // 2)}
    return [
        pytest.param(width, checks, marks=[] if width in usual and not checks else slow)
        for width in (4, 8, 16)
        for checks in (False, True)
        for slow in [pytest.mark.thorough]
    ]


@pytest.mark.parametrize(("width", "checks_bounds"), widths())
def test_the_products_equal_numpys_and_stay_within_their_arrays(width, checks_bounds):
    rng, sides = np.random.default_rng(width), [1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 31, 64, 101, 528]
    for _ in range(120):
        (outputs, inputs), size = rng.choice(sides, 2), int(rng.choice([*sides, 81, 300, 2000]))
        tape, fenced = Tape(size, width, checks_bounds), Fenced()
        lanes, floor = tape.lanes, float(rng.choice([0, -np.inf]))
        shapes = (outputs, inputs), (inputs, lanes), (outputs, lanes), rng.choice([1, outputs])
        weight, x, grad, bias = (fenced(rng.normal(size=shape)) for shape in shapes)
        like = grad, x, weight, np.zeros(outputs)
        out, below, of_weight, of_bias = (fenced(one * np.nan) for one in like)
        multiply(tape, weight, x, out, bias if len(bias) == outputs else None, floor)
        multiply(tape, weight.T, grad, below)
        weight_gradient(tape, grad, x, of_weight, of_bias)
        tape.play()
        weight, grad = weight.astype(float), grad.astype(float)
        close = partial(np.testing.assert_allclose, atol=3e-4, rtol=1e-5)
        close(out, np.maximum(weight @ x + bias[:, None] * (len(bias) == outputs), floor))
        close(below, weight.T @ grad)
        close(of_weight, grad @ x.T)
        close(of_bias, grad.sum(1))
        assert fenced.are_whole()


def assert_equals_autograd(layer, formula, x, weights=(), tolerance=2e-6):
    """x is [N, B], and `formula` takes it as [B, N]."""
    tape, grad = Tape(x.shape[1]), np.random.default_rng(0).normal(size=x.shape)
    given, back = tape.kept(len(x)), tape.kept(len(x))
    given[:, : tape.size], back[:, : tape.size] = x, grad
    exact = [torch.tensor(one.astype(float), requires_grad=True) for one in (x.T, *weights)]
    forward = layer.forward(tape, given)
    below = forward.backward(back, True, True)
    tape.play()
    (wanted := formula(*exact)).backward(torch.tensor(grad.T))
    close = partial(np.testing.assert_allclose, atol=tolerance, rtol=tolerance)
    close(forward.out[:, : tape.size].T, wanted.detach())
    close(below[:, : tape.size].T, exact[0].grad)
    return [one.grad for one in exact[1:]]


ELEMENTWISE = {
    "tanh": (elementwise.tanh, (2,), lambda x: 2 * x.tanh()),
    "sigmoid": (elementwise.sigmoid, (), torch.sigmoid),
    "relu": (elementwise.leaky_relu, (0,), torch.relu),
    "leaky_relu": (elementwise.leaky_relu, (0.3,), lambda x: functional.leaky_relu(x, 0.3)),
    "elu": (elementwise.elu, (0.7,), lambda x: functional.elu(x, 0.7)),
    "silu": (elementwise.silu, (), functional.silu),
    "mish": (elementwise.mish, (), functional.mish),
    "gelu": (elementwise.gelu, (), functional.gelu),
    "clamp": (elementwise.clamp, (-20, 2), lambda x: x.clamp(-20, 2)),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_activation_equals_autograd_from_tiny_to_huge(name):
    kernel, numbers, formula = ELEMENTWISE[name]
    sizes = np.r_[0, 2, 20, np.linspace(0, 100, 2001), np.geomspace(1e-20, 1e15, 500)]
    x = np.float32([sizes, -sizes])
    assert_equals_autograd(Activation(kernel, numbers), formula, x, tolerance=1e-5)


def test_a_squashed_action_is_rounded_correctly_near_its_bounds():
    mu, tape = np.float32([sizes := np.linspace(4, 10, 4096), -sizes]), Tape(4096)
    tape.call(actor_losses.squash, mu, tape.kept(2), tape.kept(2), out := tape.kept(2), tape.row())
    tape.play()
    wanted = np.tanh(mu.astype(float))
    assert np.abs(out - wanted).max() < 0.51 * np.finfo(np.float32).epsneg


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_activation_hides_no_nan(name):
    (x := (tape := Tape(3)).kept(1))[:] = np.nan
    out = Activation(*ELEMENTWISE[name][:2]).forward(tape, x).out
    tape.play()
    assert np.isnan(out).all()


@pytest.mark.parametrize("scale", [0, 1, 300])
@pytest.mark.parametrize(("groups", "count", "size"), [(1, 1, 1), (1, 7, 17), (3, 51, 33)])
def test_softmax_equals_autograd(groups, count, size, scale):
    x = np.float32(np.random.default_rng(0).normal(50, scale, (groups * count, size)))
    softmax = Softmax(count if groups > 1 else None)
    assert_equals_autograd(softmax, lambda x: x.unflatten(1, (-1, count)).softmax(2).flatten(1), x)


@pytest.mark.parametrize(("mean", "scale"), [(0, 0), (0, 1e-3), (30, 1), (0, 1e6)])
@pytest.mark.parametrize(("count", "size"), [(1, 1), (7, 17), (130, 33)])
def test_layer_norm_equals_autograd(count, size, mean, scale):
    rng = np.random.default_rng(0)
    x, values = np.float32(rng.normal(mean, scale, (count, size))), rng.random((2, count), "f")
    weights = [Weight(torch.tensor(one), one, np.zeros_like(one)) for one in values]

    def formula(x, weight, bias):
        return functional.layer_norm(x, (count,), weight, bias, 1e-3)

    grads = assert_equals_autograd(LayerNorm(*weights, 1e-3), formula, x, values, 2e-4)
    np.testing.assert_allclose([one.grad for one in weights], np.stack(grads), atol=3e-4)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_checking_bounds_catches_a_read_past_the_end():
    tape, room = Tape(1, checks_bounds=True), np.zeros(8, np.float32)
    tape.call(elementwise.add, room[:4], room[4:7])
    with pytest.raises(RuntimeError, match="the kernel add failed"):
        tape.play()


def test_a_play_leaves_tiny_numbers_alone_afterwards():
    (tape := Tape(1)).clear(tape.row())
    tape.play()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_no_two_kernels_share_the_name_by_which_they_are_cached():
    modules = actor_losses, batches, elementwise, gradient_losses, layers, optimizers, value_losses
    modules += convolutions, frames, products
    kernels = {one for module in modules for _, one in getmembers(module, isfunction)}
    assert max(Counter(one.__name__ for one in kernels).values()) == 1
