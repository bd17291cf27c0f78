"""Encoders that learn from a buffer's observations and actions, and from no reward."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.rng import new_generator
from mylib.core.state import Stateful
from mylib.data import Batch, ReplayBuffer
from mylib.data.store.windows import along_windows
from mylib.losses import contrastive, whitened_mse
from mylib.net.encoders import Encoder
from mylib.net.layers.gru import WindowGRU
from mylib.net.layers.heads import width_of
from mylib.net.weights_file import load_checked, read_state_dict
from mylib.optim import descend

_IN_A_POLICY = "_bonus.encoder."


@recorded
class LatentEncoder(Stateful, Encoder):
    """`net`'s features through a linear layer. A subclass says what these latents are trained for.

    Args:
        net: such as an encoder from `make_encoder`.
        batch_size, window: each `update` draws this many windows of this many rows.
    """

    _stored_keys = {"optim": "optim", "rng": "_rng"}
    _optional_keys = ("optim",)

    def __init__(
        self, net: nn.Module, latent_size: int, lr: float, batch_size: int, window: int
    ) -> None:
        super().__init__()
        if not (lr >= 0 and min(latent_size, batch_size, window) >= 1):
            raise UsageError("an encoder needs an lr of 0 or more, and sizes of 1 or more")
        self.net, self.last = net, nn.Linear(width_of(net, None), latent_size)
        self.output_dim, self._lr = latent_size, lr
        self._batch_size, self._window, self._rng = batch_size, window, new_generator()

    @cached_property
    def optim(self) -> torch.optim.Adam:
        return torch.optim.Adam(self.parameters(), self._lr)

    def encode(self, obs: Any) -> Tensor:
        return self.last(self.net(obs.obs if isinstance(obs, Batch) and "obs" in obs else obs)[0])

    def update(self, buffer: ReplayBuffer) -> dict[str, float]:
        """One gradient step, on windows that are drawn uniformly even if there are priorities."""
        batch, _ = buffer.sample_windows(self._batch_size, self._window, uniform=True)
        return descend(self.optim, {"loss/encoder": self._loss(batch).mean()}, batch)()

    def load(self, path: str | Path) -> None:
        """Take the weights of a file that holds such an encoder, alone or in a whole policy."""
        weights = read_state_dict(path)
        inner = {k.removeprefix(_IN_A_POLICY): w for k, w in weights.items() if _IN_A_POLICY in k}
        load_checked([self], inner or weights, path, "Build it as it was built for training.")

    @abstractmethod
    def _loss(self, windows: Batch) -> Tensor: ...


@recorded
class WMSEEncoder(LatentEncoder):
    """Puts observations one or two steps apart close together (Ermolov and Sebe 2020).

    Args:
        shift: roll each image by up to this many pixels along its last two axes. 0 suits vectors.
        shrinkage: see `losses.whiten`.
    """

    def __init__(
        self,
        net: nn.Module,
        latent_size: int = 32,
        lr: float = 5e-4,
        batch_size: int = 256,
        shift: int = 4,
        shrinkage: float = 1e-6,
    ) -> None:
        super().__init__(net, latent_size, lr, batch_size, 2)
        self._shift, self._shrinkage = shift, shrinkage

    def _loss(self, windows: Batch) -> Tensor:
        count = len(windows.act)
        later = self._rng.integers(2, size=count) * ~windows.done[:, 0]
        pairs = (windows.obs[:, 0], windows.obs_next[np.arange(count), later])
        first, second = (self.encode(self._shifted(obs)) for obs in pairs)
        return whitened_mse(first, second, self._shrinkage)

    def _shifted(self, obs: Any) -> Any:
        if not self._shift:
            return obs
        if not isinstance(obs, np.ndarray) or obs.ndim < 3:
            raise UsageError("only images can be shifted: give the encoder shift=0")
        offsets = self._rng.integers(-self._shift, self._shift + 1, (len(obs), 2))
        return np.stack([np.roll(image, by, (-2, -1)) for image, by in zip(obs, offsets)])


@recorded
class InverseEncoder(LatentEncoder):
    """Keeps what tells which action led from one observation to the next (Pathak et al. 2017)."""

    def __init__(
        self,
        net: nn.Module,
        action_space: spaces.Space[Any],
        latent_size: int = 32,
        lr: float = 5e-4,
        batch_size: int = 256,
    ) -> None:
        super().__init__(net, latent_size, lr, batch_size, 1)
        last = nn.Linear(128, action_count(action_space))
        self.guess = nn.Sequential(nn.ReLU(), nn.Linear(2 * latent_size, 128), nn.ReLU(), last)

    def _loss(self, windows: Batch) -> Tensor:
        logits = self.guess(torch.cat(along_windows(self.encode, windows), 2)[:, 0])
        taken = sent(windows.act[:, 0], logits.device, torch.long)
        return nn.functional.cross_entropy(logits, taken, reduction="none")


@recorded
class CPCEncoder(LatentEncoder):
    """Makes each next latent one that a GRU can pick out of a batch (van den Oord et al. 2018)."""

    def __init__(
        self,
        net: nn.Module,
        action_space: spaces.Space[Any],
        latent_size: int = 32,
        lr: float = 5e-4,
        batch_size: int = 32,
        window: int = 32,
        hidden_size: int = 512,
    ) -> None:
        super().__init__(net, latent_size, lr, batch_size, window)
        self._actions = action_count(action_space)
        self.gru = WindowGRU(latent_size + self._actions, hidden_size)
        self.predict = nn.Linear(hidden_size, latent_size)

    def _loss(self, windows: Batch) -> Tensor:
        before, after = along_windows(self.encode, windows)
        inputs = with_actions(before.relu(), windows.act, self._actions)
        predicted = self.predict(self.gru.unroll(inputs, windows.starts))
        return contrastive(after.flatten(0, 1), predicted.flatten(0, 1))


def action_count(space: spaces.Space[Any]) -> int:
    if not isinstance(space, spaces.Discrete):
        raise UsageError(f"Latent World Models need a task with Discrete actions, not {space}.")
    return int(space.n)


def with_actions(latents: Tensor, act: np.ndarray | Tensor, count: int) -> Tensor:
    """latents [..., D], act [...] -> [..., D + count], with the actions one-hot."""
    coded = sent(act, latents.device)[..., None] == torch.arange(count, device=latents.device)
    return torch.cat([latents, coded.to(latents.dtype)], -1)
