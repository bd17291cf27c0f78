"""Reading the library's networks as layers that the kernels can run, or declining them."""

from collections.abc import Callable
from itertools import zip_longest
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.overrides import is_from
from mylib.core.torch_internals import children_of
from mylib.engine.cpu.inputs import Classes, Input, Joined, Numbers, Observations, Path, Scaled
from mylib.engine.cpu.kernels import elementwise
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.layers import (
    Activation,
    Chain,
    Constant,
    Dueling,
    Fork,
    Layer,
    LayerNorm,
    Linear,
    Pass,
    Softmax,
    Weight,
)
from mylib.engine.cpu.watch import Declined, Watch
from mylib.net import continuous, discrete, encoders
from mylib.net.common import MLP, Net

_RELU = Activation(elementwise.leaky_relu, (0,))
_ACTIVATIONS: dict[type, Callable[[Any], Activation | None]] = {
    nn.ReLU: lambda _: _RELU,
    nn.Tanh: lambda _: Activation(elementwise.tanh, (1,)),
    nn.Sigmoid: lambda _: Activation(elementwise.sigmoid),
    nn.LeakyReLU: lambda one: Activation(elementwise.leaky_relu, (one.negative_slope,)),
    nn.ELU: lambda one: Activation(elementwise.elu, (one.alpha,)),
    nn.SiLU: lambda _: Activation(elementwise.silu),
    nn.Mish: lambda _: Activation(elementwise.mish),
    nn.GELU: lambda one: Activation(elementwise.gelu) if one.approximate == "none" else None,
}
_ACTORS = (Net, discrete.Actor, continuous.Actor, continuous.ActorProb)
_CRITICS = (discrete.Critic, continuous.Critic)
_FUNCTIONS = ["linear", "layer_norm", "relu", "leaky_relu", "elu", "silu", "mish", "gelu"]


class Network(NamedTuple):
    """`trunk`, then `head`. Of a Gaussian it gives mu and log sigma."""

    input: Input
    trunk: list[Layer]
    head: list[Layer]
    weights: list[Weight]
    atoms: int  # outputs for each action
    lacks_softmax: bool = False  # whether it gives the logits of its module's probabilities

    @property
    def width(self) -> int:
        """Of its output."""
        return _width(Chain(self.trunk + self.head))

    @property
    def is_gaussian(self) -> bool:
        return bool(self.head) and isinstance(self.head[-1], Fork)

    def forward(self, obs: Observations, act: Array | None = None) -> Pass:
        tape, x = obs.tape, obs.features(self.input)
        if act is not None:
            joined = tape.kept(len(x) + len(act))
            tape.copy(joined[: len(x)], x)
            tape.copy(joined[len(x) :], act)
            x = joined
        return chained(self.trunk + self.head).forward(tape, x)


class Reader:
    """Reads the networks of one policy. A `Net` that two heads share is read once."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._addresses = watch, set[int]()
        self._nets: dict[nn.Module, tuple[list[Layer], list[Weight]]] = {}
        watch.entries(vars(nn.functional), _FUNCTIONS)
        for name in _FUNCTIONS:
            function = getattr(nn.functional, name)
            if not (isinstance(function, BuiltinFunctionType) or is_from(function, "torch")):
                raise Declined(f"torch's {name} has been replaced")

    def actor(self, module: Any) -> Network:
        """Any network that also gives a state."""
        self._watch.module(module, *_ACTORS)
        return self._network(module, 0)

    def critic(self, module: Any, action_width: int = 0) -> Network:
        self._watch.module(module, *_CRITICS)
        return self._network(module, action_width)

    def _network(self, module: Any, action_width: int) -> Network:
        net = module if isinstance(module, Net) else module.preprocess
        if net not in self._nets:
            self._weights: list[Weight] = []
            self._nets[net] = self._net(net), self._weights
        trunk, self._weights = self._nets[net][0], list(self._nets[net][1])
        head = [] if net is module else self._head(module)
        first = _first_linear(chained(trunk + head))
        if head:
            _first_linear(Chain(head))
        takes_action = isinstance(module, continuous.Critic) and action_width > 0
        has_encoder = net.state_encoder is not None
        if takes_action != (action_width > 0) or (has_encoder and net.takes_action != takes_action):
            raise Declined(f"a {type(module).__name__} is not given what it was made for")
        width = first.weight.value.shape[1] - action_width
        wanted = self._input(net.state_encoder, ()) if has_encoder else Numbers((), width)
        found = Network(wanted, trunk, head, self._weights, net.num_atoms)
        if not 0 < width == wanted.width or found.width % found.atoms or (head and found.atoms > 1):
            raise Declined("a network's parts do not fit together")
        return found

    def _net(self, net: Any) -> list[Layer]:
        self._watch.module(net, Net)
        layers = self._mlp(net.model)
        if net.use_dueling:
            heads = Fork(_branch(self._mlp(net.Q)), _branch(self._mlp(net.V)))
            if _width(heads.second) != net.num_atoms:
                raise Declined("a dueling network's value head is of an unusual width")
            layers.append(Dueling(heads))
        return layers + [Softmax(net.num_atoms if net.num_atoms > 1 else None)] * bool(net.softmax)

    def _head(self, head: Any) -> list[Layer]:
        if not isinstance(head, continuous.ActorProb):
            layers = self._mlp(head.last)
            if isinstance(head, continuous.Actor):
                layers.append(Activation(elementwise.tanh, (self._max_action(head),)))
            has_softmax = isinstance(head, discrete.Actor) and head.softmax_output
            return layers + [Softmax(None)] * bool(has_softmax)
        mu = self._mlp(head.mu)
        if head.squashes_mean:
            mu.append(Activation(elementwise.tanh, (self._max_action(head),)))
        if not head.conditions_sigma:
            sigma: Layer = Constant(self._weight(head.sigma_param))
        else:
            bounded = Activation(elementwise.clamp, continuous.LOG_SIGMA_BOUNDS)
            sigma = _branch([*self._mlp(head.sigma), bounded])
        if _width(sigma) != _width(Chain(mu)):
            raise Declined("mu and sigma differ in width")
        return [Fork(_branch(mu), sigma)]

    def _mlp(self, mlp: Any) -> list[Layer]:
        self._watch.module(mlp, MLP)
        self._watch.module(mlp.model, nn.Sequential)
        if not mlp.flatten_input:
            raise Declined("an MLP does not flatten its input")
        return [one for part in children_of(mlp.model).values() for one in self._layers(part)]

    def _layers(self, module: Any) -> list[Layer]:
        self._watch.module(module, nn.Linear, nn.LayerNorm, nn.Identity, *_ACTIVATIONS)
        if isinstance(module, nn.Linear):
            bias = None if module.bias is None else self._weight(module.bias)
            return [Linear(self._weight(module.weight), bias)]
        if isinstance(module, nn.LayerNorm) and module.bias is not None:
            return [LayerNorm(self._weight(module.weight), self._weight(module.bias), module.eps)]
        if isinstance(module, nn.Identity):
            return []
        if type(module) not in _ACTIVATIONS or not (found := _ACTIVATIONS[type(module)](module)):
            raise Declined(f"there are no kernels for {module}")
        return [found]

    def _weight(self, tensor: Tensor) -> Weight:
        self._weights.append(weight := Weight(tensor, self._watch.array(tensor)))
        if tensor.data_ptr() in self._addresses or not tensor.numel():
            raise Declined("two layers share a weight, or one is empty")
        self._addresses.add(tensor.data_ptr())
        return weight

    def _max_action(self, head: Any) -> float:
        if not isinstance(head.max_action, int | float | np.number):
            raise Declined("max_action is not one number")
        self._watch.reading(_plain_max_action, head)
        return float(head.max_action)

    def _input(self, one: Any, path: Path) -> Input:
        kinds = (encoders.Vector, encoders.OneHot, encoders.Joined, encoders.Standardize)
        self._watch.module(one, *kinds)
        width = one.output_dim
        if isinstance(one, encoders.Standardize):
            mean, std = self._watch.array(one.mean), self._watch.array(one.std)
            return Scaled(self._input(one.encoder, path), width, mean, std)
        if isinstance(one, encoders.OneHot):
            start, counts = tuple(one.start.tolist()), tuple(one.counts.tolist())
            return Classes(path, width, one.shape, start, counts)
        if isinstance(one, encoders.Joined):
            self._watch.table(children_of(one.parts))
            parts = (self._input(part, (*path, key)) for key, part in zip(one.keys, one.parts))
            return Joined(tuple(parts), width)
        plain, white = Numbers(path, width, one.shape), np.full(width, one.white, np.float32)
        return plain if one.white == 1 else Scaled(plain, width, np.zeros_like(white), white)


def chained(layers: list[Layer]) -> Chain:
    """A ReLU becomes part of the product before it, if the next layer leaves its input alone."""
    fused: list[Layer] = []
    for layer, following in zip_longest(layers, layers[1:]):
        is_kept = isinstance(following, Linear | Fork | Dueling)
        if layer is _RELU and is_kept and fused and isinstance(fused[-1], Linear):
            fused[-1] = fused[-1]._replace(with_relu=True)
        else:
            fused.append(layer)
    return Chain(fused)


def followers(
    watch: Watch, target: nn.Module, source: nn.Module
) -> list[tuple[Array, Array, bool]]:
    """Each tensor of a target network, the one that it follows, and whether that is learned."""
    found = []
    for listed, is_learned in ((nn.Module.parameters, True), (nn.Module.buffers, False)):
        for own, theirs in zip_longest(listed(target), listed(source)):
            if own is None or theirs is None or own.shape != theirs.shape:
                raise Declined("a target network differs from the one that it follows")
            if own.dtype == torch.float32 and own.numel():
                found.append((watch.array(own).ravel(), watch.array(theirs).ravel(), is_learned))
    return found


def _plain_max_action(head: Any) -> float | None:
    """A space's bound is one of NumPy's numbers, which a `Watch` does not note by itself."""
    return float(head.max_action) if isinstance(head.max_action, int | float | np.number) else None


def _width(layer: Layer) -> int:
    """Of its output, or 0 if that is the input's."""
    if isinstance(layer, Chain):
        return next(filter(None, map(_width, reversed(layer.layers))), 0)
    if isinstance(layer, Dueling | Fork):
        return _width(layer.heads if isinstance(layer, Dueling) else layer.first)
    if isinstance(layer, Constant):
        return layer.weight.value.size
    return len(layer.weight.value) if isinstance(layer, Linear) else 0


def _branch(layers: list[Layer]) -> Chain:
    _first_linear(chain := chained(layers))
    return chain


def _first_linear(layer: Layer) -> Linear:
    """Any other layer would work in place, on an input that others read too."""
    if isinstance(layer, Chain) and layer.layers:
        return _first_linear(layer.layers[0])
    if isinstance(layer, Dueling | Fork):
        return _first_linear(layer.heads if isinstance(layer, Dueling) else layer.first)
    if not isinstance(layer, Linear):
        raise Declined("a network does not start with a linear layer")
    return layer
