"""Reading the library's networks for frames as layers, or declining them."""

from typing import Any, NamedTuple

from torch import nn

from mylib.core.overrides import is_from, method_names
from mylib.engine.cpu.convolutions import Convolution, Convolutions
from mylib.engine.cpu.frames import Background, Frames
from mylib.engine.cpu.layers import Dueling, Fork, JoinedDueling, Layer, Softmax, branch
from mylib.engine.cpu.modules import Modules
from mylib.engine.cpu.watch import Declined
from mylib.net import atari, encoders
from mylib.net.layers.foreground import PATCH, is_usual
from mylib.net.layers.frame_convolutions import NatureConv, Patches

_COMPACT = (atari.CompactFeatures, atari.CompactQRDQN, atari.CompactDQN, atari.CompactC51)
_NATURE = (atari.DQN, atari.QRDQN, atari.C51, atari.Rainbow)
NETWORKS = (*_COMPACT, *_NATURE)
_GEOMETRY = ["kernel_size", "stride", "padding", "dilation"]
_CHANNEL_STEP = 16


class Reading(NamedTuple):
    input: Frames
    layers: list[Layer]
    atoms: int = 1  # outputs for each action


def network(modules: Modules, net: Any) -> Reading:
    modules.watch.module(net, *NETWORKS)
    return (_compact if isinstance(net, atari.CompactFeatures) else _nature)(modules, net)


def encoder(modules: Modules, net: Any) -> Reading:
    modules.watch.module(net, encoders.Convolved)
    modules.watch.entries(vars(net), ["shape"])
    if len(net.shape) != 3 or net.shape[2] < net.shape[0]:
        raise Declined("its observations are not stacks of frames")
    layers = _flattened(modules, modules.in_order(net.net))
    return Reading(Frames(1 / net.white, shape=tuple(net.shape)), layers)


def _compact(modules: Modules, net: Any) -> Reading:
    watch, patches = modules.watch, net.patches
    watch.module(patches, Patches)
    first, gains = _convolution(modules, patches.conv, is_first=True), watch.array(patches.gains)
    if patches.conv.kernel_size[0] != PATCH or gains.shape != (2,):
        raise Declined("the first convolution is not the one that was built")
    stack = [first._replace(gains=gains), *_stack(modules, modules.in_order(net.convolutions))]
    layers = [Convolutions(stack, channels_last=True), *modules.layers(modules.in_order(net.head))]
    frames = Frames(float(patches.scale), Background(watch.array(patches.background)))
    if not isinstance(net, atari.CompactQRDQN):
        return Reading(frames, layers)
    atoms = 1 if isinstance(net, atari.CompactDQN) else _several(net.num_quantiles)
    layers += [JoinedDueling(net.num_quantiles, net.action_num)] * bool(net.dueling)
    return Reading(frames, layers + [Softmax(atoms)] * isinstance(net, atari.CompactC51), atoms)


def _nature(modules: Modules, net: Any) -> Reading:
    layers = _flattened(modules, modules.in_order(net.net))
    if isinstance(net, atari.Rainbow):
        heads = [net.Q, net.V] if net.is_dueling else [net.Q]
        q, *value = (branch(modules.layers(modules.in_order(head))) for head in heads)
        layers.append(Dueling(Fork(q, value[0]), net.num_atoms) if value else q)
        return Reading(
            Frames(), layers + [Softmax(net.num_atoms)] * (net.num_atoms > 1), net.num_atoms
        )
    atoms = _several(net.num_quantiles) if isinstance(net, atari.QRDQN) else 1
    return Reading(Frames(), layers + [Softmax(atoms)] * isinstance(net, atari.C51), atoms)


def _flattened(modules: Modules, parts: list[Any]) -> list[Layer]:
    """Convolutions, `nn.Flatten`, and any layers after that."""
    end = next((k for k, part in enumerate(parts) if isinstance(part, nn.Flatten)), 0)
    modules.watch.module(parts[end] if end else None, nn.Flatten)
    if (parts[end].start_dim, parts[end].end_dim) != (1, -1):
        raise Declined("its features are flattened in an unusual way")
    stack = _stack(modules, parts[:end], is_first=True)
    return [Convolutions(stack, channels_last=False), *modules.layers(parts[end + 1 :])]


def _stack(modules: Modules, parts: list[Any], is_first: bool = False) -> list[Convolution]:
    if len(parts) % 2:
        raise Declined("a convolution is not followed by ReLU")
    for activation in parts[1::2]:
        modules.watch.module(activation, nn.ReLU)
    return [_convolution(modules, one, is_first and not k) for k, one in enumerate(parts[::2])]


def _convolution(modules: Modules, conv: Any, is_first: bool) -> Convolution:
    modules.watch.module(conv, nn.Conv2d, NatureConv)
    modules.watch.methods(nn.Conv2d, method_names(nn.Conv2d))  # which `NatureConv` calls
    if not is_from(nn.Conv2d.forward, "torch"):
        raise Declined("torch's convolution has been replaced")
    modules.watch.entries(vars(conv), _GEOMETRY)
    if not is_usual(conv, type(conv)):
        raise Declined(f"there are no kernels for {conv}")
    shape, stride, padding = conv.weight.shape, conv.stride[0], conv.padding[0]
    fits = conv.bias is not None and conv.bias.shape == shape[:1] and shape[2:] == conv.kernel_size
    if (
        not fits
        or shape[0] % _CHANNEL_STEP
        or (is_first and (shape[2] % PATCH or stride % PATCH or padding))
    ):
        raise Declined(f"there are no kernels for {conv}")
    return Convolution(modules.weight(conv.weight), modules.weight(conv.bias), stride, padding)


def _several(atoms: int) -> int:
    if atoms < 2:
        raise Declined("a network of distributions has only one output for each action")
    return atoms
