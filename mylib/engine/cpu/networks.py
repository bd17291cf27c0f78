"""Reading the library's networks as layers that the kernels can run, or declining them."""

from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from mylib.core.torch_internals import children_of
from mylib.engine.cpu import pixels
from mylib.engine.cpu.frames import Frames
from mylib.engine.cpu.inputs import (
    Classes,
    Input,
    Joined,
    Normalized,
    Numbers,
    Observations,
    Path,
    Scaled,
    scores_of,
)
from mylib.engine.cpu.kernels import elementwise
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.layers import (
    Activation,
    Chain,
    Constant,
    Dueling,
    Fork,
    Layer,
    Pass,
    Softmax,
    Weight,
    branch,
    chained,
    first_linear,
    width_of,
)
from mylib.engine.cpu.modules import Modules
from mylib.engine.cpu.tape import in_memory
from mylib.engine.cpu.watch import Declined, Watch
from mylib.net import continuous, discrete, encoders
from mylib.net.common import MLP, Net

_TRUNKS = (Net, *pixels.NETWORKS)
_ACTORS = (discrete.Actor, continuous.Actor, continuous.ActorProb)
_CRITICS = (discrete.Critic, continuous.Critic)


class Network(NamedTuple):
    """`trunk`, then `head`. Of a Gaussian it gives mu and log sigma."""

    input: Input | Frames
    trunk: list[Layer]
    head: list[Layer]
    weights: list[Weight]
    atoms: int  # outputs for each action
    lacks_softmax: bool = False  # whether it gives the logits of its module's probabilities

    @property
    def width(self) -> int:
        """Of its output."""
        return width_of(Chain(self.trunk + self.head))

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


class _Trunk(NamedTuple):
    layers: list[Layer]
    weights: list[Weight]
    atoms: int
    frames: Frames | None  # if it starts with convolutions


class Reader:
    """Reads the networks of one policy. One that two heads share is read once."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._modules = watch, Modules(watch)
        self._trunks: dict[nn.Module, _Trunk] = {}

    def actor(self, module: Any) -> Network:
        """Any network that also gives a state."""
        self._watch.module(module, *_TRUNKS, *_ACTORS)
        return self._network(module, 0)

    def critic(self, module: Any, action_width: int = 0) -> Network:
        self._watch.module(module, *_CRITICS)
        return self._network(module, action_width)

    def _network(self, module: Any, action_width: int) -> Network:
        net = module if isinstance(module, _TRUNKS) else module.preprocess
        if net not in self._trunks:
            self._trunks[net] = self._trunk(net)
        trunk, read_before = self._trunks[net], len(self._modules.weights)
        head = [] if net is module else self._head(module)
        weights = trunk.weights + self._modules.weights[read_before:]
        first = first_linear(chained((trunk.layers + head)[trunk.frames is not None :]))
        if head:
            first_linear(Chain(head))
        if action_width and (trunk.frames or not isinstance(module, continuous.Critic)):
            raise Declined(f"a {type(module).__name__} is not given what it was made for")
        wanted = trunk.frames or self._vectors(net, first.weight.value.shape[1], action_width)
        found = Network(wanted, trunk.layers, head, weights, trunk.atoms)
        if found.width % found.atoms or (head and found.atoms > 1):
            raise Declined("a network's parts do not fit together")
        return found

    def _trunk(self, net: Any) -> _Trunk:
        read_before = len(self._modules.weights)
        if isinstance(net, pixels.NETWORKS):
            frames, layers, atoms = pixels.network(self._modules, net)
            return _Trunk(layers, self._modules.weights[read_before:], atoms, frames)
        self._watch.module(net, Net)
        convolved, atoms = None, net.num_atoms
        if isinstance(net.state_encoder, encoders.Convolved) and not net.takes_action:
            convolved = pixels.encoder(self._modules, net.state_encoder)
        layers = (convolved.layers if convolved else []) + self._mlp(net.model)
        if net.use_dueling:
            layers.append(Dueling(Fork(branch(self._mlp(net.Q)), branch(self._mlp(net.V))), atoms))
        layers += [Softmax(atoms if atoms > 1 else None)] * bool(net.softmax)
        weights = self._modules.weights[read_before:]
        return _Trunk(layers, weights, atoms, convolved.input if convolved else None)

    def _vectors(self, net: Any, inputs: int, action_width: int) -> Input:
        width, encoder = inputs - action_width, net.state_encoder
        if encoder is not None and net.takes_action != (action_width > 0):
            raise Declined("a network is not given what it was made for")
        wanted = Numbers((), width) if encoder is None else self._input(encoder, ())
        if not 0 < width == wanted.width:
            raise Declined("a network's parts do not fit together")
        return wanted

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
            sigma: Layer = Constant(self._modules.weight(head.sigma_param))
        else:
            bounded = Activation(elementwise.clamp, continuous.LOG_SIGMA_BOUNDS)
            sigma = branch([*self._mlp(head.sigma), bounded])
        if width_of(sigma) != width_of(Chain(mu)):
            raise Declined("mu and sigma differ in width")
        return [Fork(branch(mu), sigma)]

    def _mlp(self, mlp: Any) -> list[Layer]:
        self._watch.module(mlp, MLP)
        if not mlp.flatten_input:
            raise Declined("an MLP does not flatten its input")
        return self._modules.layers(self._modules.in_order(mlp.model))

    def _max_action(self, head: Any) -> float:
        if not isinstance(head.max_action, int | float | np.number):
            raise Declined("max_action is not one number")
        self._watch.reading(_plain_max_action, head)
        return float(head.max_action)

    def _input(self, one: Any, path: Path) -> Input:
        kinds = (encoders.Vector, encoders.OneHot, encoders.Joined, encoders.Standardize)
        self._watch.module(one, encoders.NormalizedVector, *kinds)
        width = one.output_dim
        if isinstance(one, encoders.NormalizedVector):
            return Normalized(path, width, one.shape, scores_of(self._watch, one.moments))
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
                follower = watch.array(own, like=theirs)
                found.append((in_memory(follower), in_memory(watch.array(theirs)), is_learned))
    return found


def _plain_max_action(head: Any) -> float | None:
    """A space's bound is one of NumPy's numbers, which a `Watch` does not note by itself."""
    return float(head.max_action) if isinstance(head.max_action, int | float | np.number) else None
