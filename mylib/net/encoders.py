"""Networks that turn observations into features, chosen by the observations' space.

An encoder is called as any network is, gives features [B, output_dim], and passes the state on.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.construction import note_call, recorded
from mylib.core.devices import is_traced, sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.env.normalize import Path, standardized_leaves
from mylib.net.layers import convolutions
from mylib.net.moments import Moments

__all__ = ["Encoder", "Standardize", "make_encoder"]

_MOST_CLASSES = 2**20
_MOST_NESTING = 32
_LEAST_STD = 1e-3


@stock
@recorded
class Encoder(nn.Module, ABC):
    """Subclasses set `output_dim` and write `encode`. Move one with `.to`; inputs follow it."""

    output_dim: int
    _here: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_here", torch.empty(0), persistent=False)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        return self.encode(obs), state

    @abstractmethod
    def encode(self, obs: Any) -> Tensor: ...

    def _tensor(self, obs: Any, shape: tuple[int, ...]) -> Tensor:
        if isinstance(obs, np.ndarray) and obs.dtype == object:  # a part of a ragged tuple
            obs = np.array(obs.tolist())
        rows = sent(obs, self._here.device)
        if rows.shape[1:] != shape or not rows.ndim:
            raise UsageError(
                f"this encoder takes a batch of observations of shape {shape}, "
                f"but was given the shape {tuple(rows.shape)}"
            )
        return rows


def make_encoder(
    space: spaces.Space[Any], scale_bytes: bool = True, *, norm_obs: bool = False
) -> Encoder:
    """An encoder that fits the observations of `space`. Give it to `Net` in place of a shape.

    Vectors stay as they are, images and volumes are convolved, discrete values become one-hot, and
    the parts of a Dict or Tuple are joined. Of `obs` and `mask`, only `obs` is encoded.

    Args:
        scale_bytes: divide a Box of bytes by its upper bound. Turn it off if they are codes.
        norm_obs: standardise each vector, and clip it to ±10. A policy that holds the encoder
            measures the mean and deviation in its buffer, and saves them with its weights.

    Examples:
        >>> space = gym.spaces.Dict(speed=gym.spaces.Box(0, 1, (2,)), gear=gym.spaces.Discrete(5))
        >>> make_encoder(space).output_dim
        7
    """
    if isinstance(space, spaces.Dict) and space.spaces.keys() >= {"obs", "mask"}:
        space = space["obs"]  # which is all that a policy passes on
    encoder = _encoder(space, scale_bytes, norm_obs, ())
    note_call(encoder, make_encoder, space=space, scale_bytes=scale_bytes, norm_obs=norm_obs)
    return encoder


@stock
class Vector(Encoder):
    def __init__(self, shape: tuple[int, ...], white: float = 1.0) -> None:
        super().__init__()
        self.shape, self.white, self.output_dim = shape, white, int(np.prod(shape))

    def encode(self, obs: Any) -> Tensor:
        rows = self._tensor(obs, self.shape).float().reshape(-1, self.output_dim)
        return rows if self.white == 1 else rows / self.white


@stock
class NormalizedVector(Encoder):
    """The vector at `path` in an observation, standardised by its `moments`."""

    def __init__(self, shape: tuple[int, ...], path: Path) -> None:
        super().__init__()
        self.shape, self.path, self.output_dim = shape, path, int(np.prod(shape))
        self.moments = Moments(shape)

    def encode(self, obs: Any) -> Tensor:
        return self.moments(self._tensor(obs, self.shape)).reshape(-1, self.output_dim)

    def own_part(self, obs: Any) -> np.ndarray:
        """Of a batch of whole observations."""
        for key in self.path:
            obs = _part(obs, key)
        return self._tensor(obs, self.shape).numpy(force=True)


@stock
@recorded
class Standardize(Encoder):
    """Another encoder's features less their mean, over their deviation. Both are saved.

    Args:
        encoder: one from `make_encoder`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.output_dim = encoder, encoder.output_dim
        self.register_buffer("mean", torch.zeros(self.output_dim))
        self.register_buffer("std", torch.ones(self.output_dim))

    @torch.no_grad()
    def fit(self, obs: Any) -> None:
        """Take the mean and deviation from a batch of observations."""
        std, mean = torch.std_mean(self.encoder.encode(obs), 0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std + _LEAST_STD)

    def encode(self, obs: Any) -> Tensor:
        return (self.encoder.encode(obs) - self.mean) / self.std


@stock
class OneHot(Encoder):
    start: Tensor
    counts: Tensor

    def __init__(self, counts: np.ndarray, start: np.ndarray) -> None:
        super().__init__()
        self.shape, self.output_dim = counts.shape, int(counts.sum())
        for name, values in (("start", start), ("counts", counts)):
            self.register_buffer(name, torch.tensor(values.ravel()).long(), persistent=False)

    def encode(self, obs: Any) -> Tensor:
        classes = self._tensor(obs, self.shape).long().reshape(-1, len(self.start)) - self.start
        can_look = classes.is_cpu and not is_traced()
        if can_look and ((classes < 0) | (classes >= self.counts)).any():
            raise UsageError("an observation lies outside the discrete space that its env declares")
        places = classes + (self.counts.cumsum(0) - self.counts)
        return self._here.new_zeros(places.shape[0], self.output_dim).scatter_(1, places, 1)


@stock
class Convolved(Encoder):
    def __init__(self, shape: tuple[int, ...], white: float) -> None:
        super().__init__()
        self.shape, self.white = shape, white
        blank = convolutions.channels_first(torch.zeros(1, *shape))
        self.net = convolutions.fitted(blank.shape[1:]).append(nn.Flatten())
        with torch.no_grad():
            self.output_dim = self.net(blank).shape[1]

    def encode(self, obs: Any) -> Tensor:
        rows = convolutions.channels_first(self._tensor(obs, self.shape))
        return self.net(rows.float() / self.white)


@stock
class Joined(Encoder):
    def __init__(self, parts: Mapping[Any, Encoder]) -> None:
        super().__init__()
        self.keys, self.parts = list(parts), nn.ModuleList(parts.values())
        self.output_dim = sum(part.output_dim for part in parts.values())

    def encode(self, obs: Any) -> Tensor:
        parts = (part(_part(obs, key))[0] for key, part in zip(self.keys, self.parts))
        return torch.cat(list(parts), 1)


def _part(obs: Any, key: str | int) -> Any:
    if isinstance(obs, tuple):  # a batch as a tuple of tensors, as in an exported program
        return obs[int(key)]
    is_array = isinstance(obs, np.ndarray | Tensor)
    if isinstance(key, int):
        return (np.array(obs.tolist(), object) if obs.ndim == 1 else obs)[:, key]
    if is_array and obs.dtype == object:  # dicts within a tuple
        return np.fromiter((row[key] for row in obs), object)
    if is_array or key not in obs:
        raise UsageError(
            f"this encoder takes observations with the key {key!r}. If one of their keys is "
            "'obs', a policy passes on only that part: rename it."
        )
    return obs[key]


def _encoder(space: spaces.Space[Any], scale_bytes: bool, norm_obs: bool, path: Path) -> Encoder:
    where = ".".join(map(str, ("obs", *path)))
    if len(path) >= _MOST_NESTING:
        raise UsageError(f"{where} is nested more than {_MOST_NESTING} deep")
    name: Any = str if isinstance(space, spaces.Dict) else int  # as a `Batch` is indexed
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        parts: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return Joined(
            {name(k): _encoder(v, scale_bytes, norm_obs, (*path, name(k))) for k, v in parts}
        )
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        if counts.sum(dtype=float) > _MOST_CLASSES:
            raise UsageError(f"{where} has more than {_MOST_CLASSES:,} classes to make one-hot")
        return OneHot(counts, np.asarray(space.start))
    if isinstance(space, spaces.MultiBinary):
        return Vector(space.shape)
    if isinstance(space, spaces.Box) and len(shape := space.shape) <= 4:
        is_bytes = space.dtype == np.uint8
        white = max(1.0, float(space.high.max())) if is_bytes and scale_bytes else 1.0
        if len(shape) + is_bytes > 2:
            return Convolved(shape, white)
        if norm_obs and standardized_leaves(space, path):
            return NormalizedVector(shape, path)
        return Vector(shape, white)
    raise UsageError(f"There is no encoder for {where}, which is from {space}. Leave it out.")
