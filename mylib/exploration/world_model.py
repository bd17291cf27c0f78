"""The bonus of Latent World Models (Ermolov and Sebe 2020)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.data.batch import wrap
from mylib.data.store import windows
from mylib.data.transitions import weighted_mean
from mylib.exploration.bonus import Bonus
from mylib.exploration.latents import LatentEncoder, action_count, with_actions
from mylib.net.encoders import Encoder
from mylib.net.layers.gru import WindowGRU
from mylib.optim import descend

_LEAST_STD = 1e-6  # of the mean error, as the latents' scale is free


@stock
@recorded
class WorldModel(Bonus):
    """How badly a GRU predicts the next latent, standardised by moving averages.

    Its state remembers the episode, and its weights the whole run. For `RecurrentDQNPolicy` the
    bonus is found anew in each drawn window. Other policies get the one found while collecting.

    Args:
        encoder: gives the latents. A `LatentEncoder` is trained too; any other is left as it is.
        embedding_size: of the layer before the GRU.
        flags: the latents are 0 or 1. That layer then has a ReLU, the output is a sigmoid, and the
            loss is a mean over time and not a sum.
        momentum: of the averages of the error's mean and deviation.
        clip: the largest size of the bonus, before `scale`.
        carry_state: keep the state from one episode to the next.
        batch_size, window: of the windows that it draws itself, to pre-train or for other policies.
        encoder_interval: updates for each of the encoder's. With 0 it is only pre-trained.
    """

    mean: Tensor
    std: Tensor

    _stored_keys = {
        "optim": "optim",
        "updates": "_updates",
        "env_states": "_env_states",
        "encoder": "encoder",
    }
    _optional_keys = ("optim",)

    def __init__(
        self,
        encoder: Encoder,
        action_space: spaces.Space[Any],
        hidden_size: int = 256,
        embedding_size: int = 128,
        *,
        flags: bool = False,
        lr: float = 5e-4,
        momentum: float = 0.999,
        scale: float = 1.0,
        clip: float | None = 10.0,
        carry_state: bool = False,
        batch_size: int = 16,
        window: int = 100,
        encoder_interval: int = 1,
    ) -> None:
        super().__init__(scale)
        if not (lr >= 0 and 0 <= momentum <= 1 and encoder_interval >= 0):
            raise UsageError("lr and encoder_interval must be 0 or more, and momentum from 0 to 1")
        self.encoder, self.carry_state = encoder, carry_state
        self._actions, width = action_count(action_space), encoder.output_dim
        self.embed = nn.Sequential(nn.Linear(width + self._actions, embedding_size))
        self.gru = WindowGRU(embedding_size, hidden_size)
        last = nn.Linear(hidden_size, width)
        self.predict = nn.Sequential(
            nn.Linear(hidden_size, hidden_size), nn.ReLU(inplace=True), last
        )
        if flags:
            self.embed.append(nn.ReLU())
            self.predict.append(nn.Sigmoid())
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("std", torch.zeros(()))  # 0 until it is known
        self._flags, self._lr, self._momentum, self._clip = flags, lr, momentum, clip
        self._batch_size, self._window = batch_size, window
        self._encoder_interval, self._updates = encoder_interval, 0
        self._env_states = np.zeros((0, hidden_size), np.float32)
        self._drawn: list[tuple[ReplayBuffer, Tensor | None]] = []  # from `on_draw`, for `learn`

    @cached_property
    def optim(self) -> torch.optim.Adam:
        parts = nn.ModuleList([self.embed, self.gru, self.predict])
        return torch.optim.Adam(parts.parameters(), self._lr)

    def forward(self, rows: Batch) -> np.ndarray:
        """The errors with nothing remembered."""
        before, after = self._latents(rows.obs), self._latents(rows.obs_next)
        return to_numpy(self._step(before, rows.act, after, None)[0]).astype(float)

    def follow(
        self, obs: Any, last_act: Any, first: Any, state: Batch | None
    ) -> tuple[Tensor, Batch]:
        """For a policy that is acting: the bonus [B] for having reached `obs`, and a new state."""
        latent = self._latents(obs)
        if state is None:
            blank = latent.new_zeros(latent.shape[0], self.gru.hidden_size)
            return blank[:, 0], wrap({"latent": latent, "hidden": blank})
        errors, hidden = self._step(state.latent, last_act, latent, state.hidden)
        hidden = hidden * sent(~self._resets(first)[:, None], hidden.device)
        return self.scale * self._scores(errors), wrap({"latent": latent, "hidden": hidden})

    def on_draw(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        """Given windows [B, T], their errors as they are now, which also move the averages."""
        if indices.ndim < 2:
            self._drawn = [(buffer, None)]
            return super().on_draw(buffer, indices)
        self._drawn = [(buffer, errors := self._window_errors(buffer, indices))]
        return to_numpy(errors).astype(float)

    def learn(self, batch: Batch) -> dict[str, float]:
        if not self._drawn:
            raise UsageError("a WorldModel learns from windows of a buffer: call its pretrain")
        buffer, errors = self._drawn.pop()
        losses = self._learn_alone(buffer) if errors is None else self._descend(errors, batch)
        self._updates += 1
        is_due = self._encoder_interval and self._updates % self._encoder_interval == 0
        if is_due and isinstance(self.encoder, LatentEncoder):
            losses |= self.encoder.update(buffer)
        return losses

    def pretrain(
        self, buffer: ReplayBuffer, encoder_updates: int, updates: int
    ) -> Iterator[dict[str, float]]:
        """Train the encoder and then the model. Iterate it: it yields each step's losses."""
        if isinstance(self.encoder, LatentEncoder):
            yield from (self.encoder.update(buffer) for _ in range(encoder_updates))
        yield from (self._learn_alone(buffer) for _ in range(updates))

    def normalized(self, raw: np.ndarray) -> np.ndarray:
        return self._scores(torch.as_tensor(raw)).numpy()

    def _scores(self, errors: Tensor) -> Tensor:
        mean, std = (sent(one, errors.device, errors.dtype) for one in (self.mean, self.std))
        scores = torch.where(std > 0, (errors - mean) / std, 0)
        return scores if self._clip is None else scores.clip(-self._clip, self._clip)

    def _novelty_on_step(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> np.ndarray:
        if (missing := env_ids.max() + 1 - len(self._env_states)) > 0:
            self._env_states = np.pad(self._env_states, [(0, missing), (0, 0)])
        self._env_states[env_ids[self._resets(first)]] = 0
        before, after = self._latents(rows.obs), self._latents(rows.obs_next)
        state = sent(self._env_states[env_ids], before.device)
        errors, state = self._step(before, rows.act, after, state)
        self._env_states[env_ids] = to_numpy(state)
        return to_numpy(errors).astype(float)

    @torch.no_grad()
    def _latents(self, obs: Any) -> Tensor:
        return self.encoder.encode(self._seen(obs))

    @torch.no_grad()
    def _step(
        self, before: Tensor, act: Any, after: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        state = self.gru(self.embed(with_actions(before, act, self._actions)), state)
        return (self.predict(state) - after).square().mean(1), state

    def _window_errors(self, buffer: ReplayBuffer, indices: np.ndarray) -> Tensor:
        rows = windows.read(buffer.row_store, indices, ("obs", "act", "obs_next", "done"))
        before, after = windows.along_windows(self._latents, rows)
        inputs = self.embed(with_actions(before, rows.act, self._actions))
        states = self.gru.unroll(inputs, self._resets(rows.starts))
        errors = (self.predict(states) - after).square().mean(2)
        self._count(errors.detach())
        return errors

    def _count(self, errors: Tensor) -> None:
        mean, std = errors.mean(), errors.std(correction=int(errors.numel() > 1))
        if std.isfinite():  # or else the loss is about to be refused
            share = 1 - self._momentum if self.std else 1.0
            self.mean.lerp_(mean, share)
            self.std.lerp_(std.maximum(_LEAST_STD * mean), share)

    def _learn_alone(self, buffer: ReplayBuffer) -> dict[str, float]:
        length = max(1, min(self._window, windows.longest(buffer.row_store)))
        indices = windows.draw(buffer.row_store, self._batch_size, length)
        return self._descend(self._window_errors(buffer, indices), Batch())

    def _descend(self, errors: Tensor, batch: Batch) -> dict[str, float]:
        loss = weighted_mean(errors.mean(1) if self._flags else errors.sum(1), batch.get("weight"))
        return descend(self.optim, {"loss/world": loss}, batch)()

    def _resets(self, starts: Any) -> Any:
        return starts & (not self.carry_state)
