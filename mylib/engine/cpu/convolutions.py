"""A stack of convolutions as one layer, from patches of frames to a matrix of features."""

from typing import Any, NamedTuple

import numpy as np

from mylib.engine.cpu.frames import Band, Patches
from mylib.engine.cpu.kernels import convolutions as kernels
from mylib.engine.cpu.kernels import elementwise
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.layers import Pass, Weight
from mylib.engine.cpu.tape import Tape, aligned_zeros, in_memory
from mylib.engine.cpu.watch import Declined
from mylib.net.layers.foreground import PATCH, windows_of


class Convolution(NamedTuple):
    """A square one, then ReLU. The first of a stack has a side and a stride of whole patches."""

    weight: Weight
    bias: Weight
    stride: int
    padding: int
    gains: Array | None = None  # of a first one that sees a single patch


class Convolutions(NamedTuple):
    stack: list[Convolution]
    channels_last: bool  # in the order of the features

    def forward(self, tape: Tape, x: Any) -> Pass:
        patches: Patches = x
        packed: list[_Packed] = []
        shape = (*patches.scenery.places.shape[1:], patches.scenery.vectors.shape[1])
        for layer in self.stack:
            packed.append(_Packed(tape, layer, shape, is_first=not packed))
            shape = packed[-1].shape
        cells, channels = shape[0] * shape[1], shape[2]
        out = tape.kept(cells * channels)
        steps = (channels, 1) if self.channels_last else (1, cells)
        scenery, trails = _Trail(tape, packed, patches.scenery), []
        for band in tape.together(patches.bands):
            trails.append(trail := _Trail(tape, packed, band, scenery))
            tape.call(kernels.flatten, trail.maps[-1].vectors, trail.cells, *steps, band.first, out)

        def backward(grad: Array, learns: bool, wants_input: bool) -> None:
            for one in packed[1:]:
                one.pack_for_backward()
            for trail in tape.together(trails):
                trail.clear_gradients()
                first, top = trail.maps[-1].first, trail.grads[-1]
                tape.call(kernels.flatten_backward, top, trail.cells, *steps, first, grad)
                trail.backward()
            scenery.clear_gradients()
            for trail in trails:
                scenery.take_shared_gradients(trail)
            scenery.backward()
            for depth, one in tape.together(list(enumerate(packed))):
                one.unpack([trail.sums[depth] for trail in (scenery, *trails)])
            tape.release(grad)

        return Pass(out, backward, [])


class _Packed:
    """A layer's weights as its kernels read them, and its windows over a map of this `shape`."""

    def __init__(
        self, tape: Tape, layer: Convolution, shape: tuple[int, ...], is_first: bool
    ) -> None:
        self._tape, self.layer = tape, layer
        order, stride = _places_in_memory(layer.weight.value), layer.stride
        outputs, inputs, side, _ = order.shape
        if is_first:  # a patch's pixels become channels
            side, stride = side // PATCH, stride // PATCH
            order = order.reshape(outputs, inputs, side, PATCH, side, PATCH).transpose(
                0, 1, 3, 5, 2, 4
            )
        height, width, channels = shape
        if (
            order.size != outputs * channels * side**2
            or min(height, width) + 2 * layer.padding < side
        ):
            raise Declined("a convolution does not fit its input")
        self._order = order.reshape(outputs, channels, side**2).transpose(2, 1, 0)
        cells = windows_of(height, width, side, stride, layer.padding)
        self.shape = (*cells.shape[:2], outputs)
        self.windows = ((cells.reshape(-1, side**2) + 1) % (height * width + 1)).astype(np.int32)
        self.is_pointwise = (side, stride, layer.padding) == (1, 1, 0)
        self.weight = self._arranged(self._order)
        self._mix(self.weight)

    def pack_for_backward(self) -> None:
        self.transposed = self._arranged(self._order.swapaxes(1, 2))

    def unpack(self, sums: list[Array]) -> None:
        """From the bands' packed gradients, each of the weight and then of the bias."""
        tape, layer, (total, *others) = self._tape, self.layer, sums
        for other in others:
            tape.call(elementwise.add, total, other)
        self._mix(of_weight := total[: self.weight.size])
        back = self._order.ravel().argsort().astype(np.int32)
        tape.call(kernels.rearrange, of_weight, back, in_memory(layer.weight.grad))
        tape.copy(layer.bias.grad, total[self.weight.size :])

    def _arranged(self, order: Array) -> Array:
        out = aligned_zeros((order.size,))
        self._tape.call(kernels.rearrange, in_memory(self.layer.weight.value), order.ravel(), out)
        return out

    def _mix(self, packed: Array) -> None:
        if (gains := self.layer.gains) is not None:
            depth = self.layer.weight.value.shape[1]
            self._tape.call(kernels.mix_frames, packed.reshape(depth, -1), gains)


class _Trail:
    """One band's way through the layers. Making it records the forward pass."""

    def __init__(
        self, tape: Tape, packed: list[_Packed], band: Band, scenery: "_Trail | None" = None
    ) -> None:
        self._tape, self._packed, self._sources, self.maps = tape, packed, list[Array](), [band]
        for depth, one in enumerate(packed):
            below, size = self.maps[-1], len(band.places)
            if scenery and not one.is_pointwise:
                self._copy_shared(scenery.maps[depth], below)
            out = Band.empty(band.first, (size, *one.shape[:2]), one.shape[2], scenery is None)
            sources = np.zeros((len(out.vectors), one.windows.shape[1]), np.int32)
            if one.is_pointwise:
                out = out._replace(places=below.places, span=below.span)
                sources[:, 0] = np.arange(len(sources))
            else:
                maps = [part.places.reshape(size, -1) for part in (below, out)]
                room = aligned_zeros((1 + maps[0].shape[1],), np.int32)
                tape.call(
                    kernels.list_windows, maps[0], one.windows, room, maps[1], out.span, sources
                )
            weights = one.weight, one.layer.bias.value
            tape.call(
                tape.convolving.forward, below.vectors, sources, out.span, *weights, out.vectors
            )
            self.maps.append(out)
            self._sources.append(sources)
        if scenery:
            self._copy_shared(scenery.maps[-1], self.maps[-1])
        self.cells = self.maps[-1].places.reshape(len(band.places), -1)

    def clear_gradients(self) -> None:
        """`grads` has one for each layer's output, and `sums` one for its weight and bias."""
        self.grads = [aligned_zeros(one.vectors.shape) for one in self.maps[1:]]
        self.sums = [aligned_zeros((one.weight.size + one.shape[2],)) for one in self._packed]
        for out, grad, sums in zip(self.maps[1:], self.grads, self.sums):
            self._tape.call(kernels.clear_rows, out.span, grad)
            self._tape.clear(sums)

    def take_shared_gradients(self, trail: "_Trail") -> None:
        for out, own, theirs in zip(self.maps[1:], self.grads, trail.grads):
            self._tape.call(elementwise.add, out.shared(own), out.shared(theirs))

    def backward(self) -> None:
        """Through the band's own rows. What reaches the scenery's is left there."""
        tape, convolving = self._tape, self._tape.convolving
        for depth, one in reversed(list(enumerate(self._packed))):
            below, out = self.maps[depth : depth + 2]
            grad, sources, sums = self.grads[depth], self._sources[depth], self.sums[depth]
            tape.call(kernels.through_relu, out.vectors, out.span, grad, sums[one.weight.size :])
            tape.call(convolving.weight_gradient, below.vectors, sources, out.span, grad, sums)
            if depth:
                kernel = convolving.input_gradient
                tape.call(kernel, self.grads[depth - 1], sources, out.span, one.transposed, grad)

    def _copy_shared(self, source: Band, band: Band) -> None:
        self._tape.copy(band.shared(band.vectors), source.shared(source.vectors))


def _places_in_memory(weight: Array) -> Array:
    places = np.empty_like(weight, np.int32)
    in_memory(places)[:] = np.arange(weight.size)
    return places
