"""First layers for frames of bytes, which are fast because they work on 4 × 4 patches."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from mylib.core.devices import is_traced
from mylib.core.overrides import is_from, stock
from mylib.net.layers.foreground import PATCH, Foreground, is_usual


@stock
class NatureConv(nn.Conv2d):
    """An 8 × 8 convolution of stride 4, which takes bytes too. Over patches, it is 2 × 2."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 2 * PATCH, stride=PATCH)

    def forward(self, input: Tensor) -> Tensor:
        if input.dtype != torch.uint8:
            return super().forward(input)
        fits = input.ndim == 4 and not (input.shape[2] % PATCH or input.shape[3] % PATCH)
        if not (fits and self._is_as_built()):
            return super().forward(input.float())
        return conv2d(
            _as_patches(input), nn.functional.pixel_unshuffle(self.weight, PATCH), self.bias
        )

    def _is_as_built(self) -> bool:
        shape = (self.stride, self.padding, self.dilation, self.groups)
        return shape == ((PATCH, PATCH), (0, 0), (1, 1), 1) and is_from(nn.Conv2d.forward, "torch")


@stock
class Patches(nn.Module):
    """A 4 × 4 convolution of stride 4 over `(frames - background) * scale`, then ReLU.

    `gains` multiply the frames' mean, and then each frame's difference from that.
    """

    background: Tensor
    gains: Tensor

    def __init__(
        self, c: int, h: int, w: int, channels: int, scale: float, gains: tuple[float, float]
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c, channels, PATCH, stride=PATCH)
        self.register_buffer("background", torch.zeros(h, w))
        self.register_buffer("gains", torch.tensor(gains, dtype=torch.float32))
        self.scale = scale

    def forward(self, frames: Tensor) -> Tensor:
        if not self._tiles():
            (still, moving), x = self.gains.unbind(), (frames - self.background) * self.scale
            return self.conv(moving * x + (still - moving) * x.mean(1, keepdim=True)).relu()
        background = _as_patches(self.background.expand(1, *frames.shape[1:]))
        patches = _as_patches(frames).sub_(background)
        return conv2d(patches, self._weight()[..., None, None], self.conv.bias).relu_()

    def foreground(self, frames: Tensor) -> Foreground | None:
        """The same result, if the frames are bytes that mostly show the background."""
        if frames.dtype != torch.uint8 or not _is_in_numpys_reach(frames) or not len(frames):
            return None
        if not self._tiles():
            return None
        found = Foreground.of_patches(frames.contiguous().numpy(), self.background.numpy())
        return found and found.mapped(self._weight(), self.conv.bias)

    def _tiles(self) -> bool:
        """Whether the convolution is still the one that was built, and need not be called."""
        conv, side = self.conv, (PATCH, PATCH)
        return is_usual(conv) and conv.kernel_size == conv.stride == side and not conv.padding[0]

    def _weight(self) -> Tensor:
        """With the scale and the gains, as it has far fewer numbers than the frames."""
        (still, moving), weight = self.gains.unbind(), self.conv.weight
        weight = moving * weight + (still - moving) * weight.mean(1, keepdim=True)
        return weight.flatten(1) * self.scale


def _as_patches(frames: Tensor) -> Tensor:
    """`pixel_unshuffle` into channels-last floats, where the convolution is 1 × 1 and fast."""
    if frames.dtype != torch.uint8:
        patches = nn.functional.pixel_unshuffle(frames.float(), PATCH)
        return patches.contiguous(memory_format=torch.channels_last)
    count, c, h, w = frames.shape
    rows, columns = h // PATCH, w // PATCH
    # The four pixels in a row of a patch move as one int32, in two copies that torch does quickly.
    words = frames.contiguous().view(torch.int32).view(count, c, rows, PATCH, columns)
    strips = words.transpose(1, 2).reshape(count * rows, c * PATCH, columns, 1)
    patches = strips.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1)
    return _as_floats(patches.view(torch.uint8).view(count, rows, columns, -1)).permute(0, 3, 1, 2)


def _as_floats(pixels: Tensor) -> Tensor:
    if _is_in_numpys_reach(pixels):  # which casts bytes several times as fast
        return torch.from_numpy(pixels.numpy().astype(np.float32))
    return pixels.float()


def _is_in_numpys_reach(frames: Tensor) -> bool:
    return frames.is_cpu and not is_traced()
