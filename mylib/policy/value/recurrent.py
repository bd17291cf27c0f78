"""Recurrent Q-learning from replayed windows, as in R2D2 (Kapturowski et al. 2019)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.torch_internals import device_of
from mylib.data import Batch, ReplayBuffer, to_numpy, tree
from mylib.data.batch import wrap
from mylib.data.store.windows import flattened
from mylib.data.transitions import Transitions
from mylib.exploration import WorldModel
from mylib.losses import rescale, unscale, window_returns
from mylib.net.masks import features_and_mask, features_of, mask_of, masked
from mylib.net.recurrent import RecurrentQ
from mylib.optim import Loss, Objective
from mylib.policy.parts.rewards import drawn_bonus
from mylib.policy.value.dqn import DQNPolicy

_WORST_SHARE = 0.9  # of a window's priority; its mean error has the rest


@stock
@recorded
class RecurrentDQNPolicy(DQNPolicy):
    """`DQNPolicy` with a memory. `update`'s size counts windows, and its loss sums over time.

    `set_eps` also takes an array, with an ε for each env. A `WorldModel`'s bonus is part of the
    reward that the network is shown; any other is only learned from. Other arguments are those
    of `DQNPolicy`.

    Args:
        burn_in: steps at a window's start that only set the state.
        unroll: steps after them that are learned from.
        window_stride: windows start only at every so many rows of the buffer.
        stored_state: start a window from the state that the actor had there, and not from zeros.
        carry_state: keep the state from one episode to the next.
        value_rescaling: learn `losses.rescale` of the values.
        truncation_is_terminal: give no value to a state in which time ran out.

    Examples:
        >>> net = RecurrentQ(make_encoder(gym.spaces.Box(0, 1, (4,))), action_count=2)
        >>> policy = RecurrentDQNPolicy(net, torch.optim.Adam(net.parameters()), burn_in=8)
        >>> policy(Batch(obs=torch.zeros(5, 4), info={})).state.hidden.shape
        torch.Size([5, 128])
    """

    model: RecurrentQ
    sees_last_step = True

    def __init__(
        self,
        model: RecurrentQ,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        estimation_step: int = 1,
        target_update_freq: int = 1,
        *,
        tau: float = 0.05,
        burn_in: int = 16,
        unroll: int = 32,
        window_stride: int = 1,
        stored_state: bool = True,
        carry_state: bool = False,
        value_rescaling: bool = True,
        truncation_is_terminal: bool = False,
        max_grad_norm: float | None = 40.0,
        **kwargs: Any,
    ) -> None:
        if not isinstance(model, RecurrentQ):
            raise UsageError(f"the model must be a RecurrentQ, not a {type(model).__name__}")
        if burn_in < 0 or min(unroll, window_stride) < 1:
            raise UsageError("burn_in must be 0 or more, and unroll and window_stride 1 or more")
        super().__init__(
            model,
            optim,
            discount_factor,
            estimation_step=estimation_step,
            target_update_freq=target_update_freq,
            tau=tau,
            **kwargs,
        )
        if self._advantage_learning:
            raise UsageError("RecurrentDQNPolicy has no advantage learning: leave it at 0")
        if self._reward_unit is not None:
            raise UsageError("RecurrentDQNPolicy has value_rescaling in place of scale_rewards")
        self.max_action_num, self._max_grad_norm = model.action_count, max_grad_norm
        self._burn_in, self._unroll, self._stride = burn_in, unroll, window_stride
        self._stores_state, self.carries_state = stored_state, carry_state
        self._rescales, self._truncation_is_terminal = value_rescaling, truncation_is_terminal
        self._acts_with_bonus = isinstance(self._bonus, WorldModel)
        if isinstance(self._bonus, WorldModel) and self._bonus.carry_state != carry_state:
            raise UsageError("give the policy and its WorldModel the same carry_state")

    def forward(  # type: ignore[override]
        self, batch: Batch, state: Any = None, **kwargs: Any
    ) -> Batch:
        """Given a `state`, `batch` needs a collector's `last_act`, `last_rew` and `first`."""
        obs, mask = features_and_mask(batch)
        device, after = device_of(self), {}
        if state is not None and "last_act" not in batch:
            raise UsageError("with a state, the batch must have last_act, last_rew and first")
        given = batch if "last_act" in batch else _first_steps(len(batch.obs))
        first, act, rew = (sent(given[key], device) for key in ("first", "last_act", "last_rew"))
        if isinstance(self._bonus, WorldModel):
            world = None if state is None else state.world
            earned, after["world"] = self._bonus.follow(batch.obs, act, first, world)
            rew = rew + earned
        act, rew = torch.where(first, -1, act)[:, None], torch.where(first, 0, rew)[:, None]
        net: Any = self._network(None)
        hidden = None if state is None else state.hidden
        after["hidden"] = net(obs, act, rew, self._resets(first)[:, None], hidden)[:, 0]
        q = net.values(after["hidden"])
        act = self._fetched(masked(q, mask).argmax(1), "obs")
        return wrap({"logits": q, "act": act, "state": after})

    def compile_updates(self, **options: Any) -> None:
        self._engine.compile(self, options, can=False)

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """A window's first row is there to say what led to the second, and with which state."""
        if batch.rew.ndim > 2:
            raise UsageError("RecurrentDQNPolicy needs each reward to be one number")
        shown = batch.rew if self._acts_with_bonus else buffer.rew[indices]
        rows = wrap(tree.take({key: batch[key] for key in _WINDOW_FIELDS}, np.s_[:, 1:]))
        rows.shown_rew = shown[:, 1:]
        rows.last_act = np.where(rows.starts, -1, batch.act[:, :-1])
        rows.last_rew = np.where(rows.starts, 0, shown[:, :-1])
        rows.update({"weight": batch.weight} if "weight" in batch else {})
        if self._stores_state and "hidden" in batch.policy:  # random play stores none
            rows.state = sent(batch.policy.hidden[:, 0], device_of(self))
        return rows

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        super().post_process_fn(batch, buffer, indices[:, 0])

    def _draw_batch(self, size: int, buffer: ReplayBuffer) -> tuple[Batch, np.ndarray]:
        length = self._burn_in + self._unroll + self._n_step
        return buffer.sample_windows(size, length, self._stride)

    def list_objectives(self) -> list[Objective]:
        return [Objective("loss", self.loss_of, self.optim, max_norm=self._max_grad_norm)]

    def loss_of(self, t: Transitions) -> Loss:
        batch = t.batch()
        steps = {key: batch[key] for key in (*_WINDOW_FIELDS, "shown_rew", "last_act", "last_rew")}
        early, rows = (
            wrap(tree.take(steps, np.s_[:, part]))
            for part in (np.s_[: self._burn_in], np.s_[self._burn_in :])
        )
        q, next_q = self._through(self.model, early, rows, batch.get("state"))
        with torch.no_grad():
            valued = next_q
            if self._target:
                _, valued = self._through(self.model_old, early, rows, batch.get("state"))
            targets = self._targets(rows, next_q if self._is_double else valued, valued)
        taken = sent(rows.act, q.device, torch.long)[..., None]
        errors = (q.gather(2, taken)[:, : self._unroll, 0] - targets).abs()
        losses = errors.square()
        if self._clip_loss_grad:
            losses = torch.where(errors < 1, losses / 2, errors - 0.5)
        priority = torch.lerp(errors.mean(1), errors.amax(1), _WORST_SHARE)
        return Loss(t.mean(losses.sum(1)), priority)

    def _through(self, net: Any, early: Batch, rows: Batch, state: Any) -> tuple[Tensor, Tensor]:
        """The values [B, T, A] of the `obs` of `rows` and, without a gradient, of `obs_next`."""

        def states_of(part: Batch, state: Any) -> Tensor:
            obs = features_of(flattened(part.obs))
            return net(obs, part.last_act, part.last_rew, self._resets(part.starts), state)

        if self._burn_in:
            with torch.no_grad():
                state = states_of(early, state)[:, -1]
        states = states_of(rows, state)
        q = net.values(states)
        with torch.no_grad():
            # No row follows these, so their next observations take a step of their own.
            ends = rows.done & ~rows.terminated
            ends[:, -1] = True
            obs = features_of(rows.obs_next[ends])
            act, rew = rows.act[ends][:, None], rows.shown_rew[ends][:, None]
            next_q, where = q.roll(-1, 1), tuple(sent(k, q.device) for k in ends.nonzero())
            after = net(obs, act, rew, np.zeros(act.shape, bool), states[where])
            next_q[where] = net.values(after[:, 0])
        return q, next_q

    def _targets(self, rows: Batch, chooser: Tensor, valued: Tensor) -> Tensor:
        mask = mask_of(flattened(rows.obs_next))
        best = masked(chooser.flatten(0, 1), mask).argmax(1).view(*rows.act.shape, 1)
        value, device = valued.gather(2, best)[..., 0], valued.device
        terminal = rows.done if self._truncation_is_terminal else rows.terminated
        value = (unscale(value) if self._rescales else value).masked_fill(sent(terminal, device), 0)
        rew, done = sent(rows.rew, device, value.dtype), sent(rows.done, device)
        returns = window_returns(rew, value, done, self._gamma, self._n_step)
        return rescale(returns) if self._rescales else returns

    def _resets(self, starts: Any) -> Any:
        return starts & (not self.carries_state)

    def annotate_rows(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> None:
        if not self._acts_with_bonus:
            super().annotate_rows(rows, env_ids, first)
        state = vars(rows.policy).pop("hidden_state", None)
        if state is not None and self._stores_state:
            rows.policy.hidden = to_numpy(state.hidden)

    def _add_bonus(
        self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
    ) -> tuple[ReplayBuffer, dict[str, float]]:
        assert self._bonus is not None
        earned, means = drawn_bonus(self._bonus, buffer, indices)
        batch.rew = batch.rew + earned
        return buffer, means


def _first_steps(count: int) -> Batch:
    return Batch(
        first=np.ones(count, bool), last_act=np.zeros(count, int), last_rew=np.zeros(count)
    )


_WINDOW_FIELDS = ("obs", "act", "rew", "terminated", "done", "obs_next", "starts")
