"""Deep Q-learning (Mnih et al. 2015), with double Q (van Hasselt et al. 2016)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, mse_loss

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.engine.plans import ActingForm, ValueForm
from mylib.net.masks import mask_of, masked
from mylib.optim import Loss, Objective
from mylib.policy.parts.choices import at_actions, require_next_action
from mylib.policy.value.base import ValuePolicy


@stock
@recorded
class DQNPolicy(ValuePolicy):
    """Learns Q(s, a) from n-step targets, and acts greedily on it.

    An observation with the keys `obs` and `mask` feeds `obs` to the model and limits every choice
    of action to the mask. If the model has `NoisyLinear` layers, each update redraws their noise.

    Args:
        model: `model(obs, state=, info=)` gives the values [B, A] and a state.
        estimation_step: the n of the n-step targets.
        target_update_freq: updates between copies to the target network; 0 means none is used.
        is_double: the online network picks the next action, and the target network values it.
        clip_loss_grad: use the Huber loss in place of the squared error.
        tau: the fraction of the way that a copy moves the target network. For soft updates, give
            a small one and `target_update_freq=1`.
        average_updates: if above 0, eval mode acts with a moving average of the weights over
            about this many updates, which is free of the last few steps' noise.
        advantage_learning: lower each target by this fraction of how far the action taken is
            valued below the best (Bellemare et al. 2016). That widens the gaps between actions,
            and leaves the best one and its value as they were.

    Examples:
        >>> net = Net(state_shape=4, action_shape=2, hidden_sizes=[64])
        >>> optim = torch.optim.Adam(net.parameters(), lr=1e-3)
        >>> policy = DQNPolicy(net, optim, estimation_step=3, target_update_freq=100)
        >>> policy(Batch(obs=torch.zeros(5, 4), info={})).act.shape
        (5,)
    """

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        is_double: bool = True,
        clip_loss_grad: bool = False,
        *,
        tau: float = 1.0,
        average_updates: int = 0,
        advantage_learning: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            model,
            optim,
            target_update_freq,
            tau,
            average_updates,
            gamma=discount_factor,
            n_step=estimation_step,
            reward_normalization=reward_normalization,
            **kwargs,
        )
        if not 0 <= advantage_learning < 1:
            raise UsageError(f"advantage_learning must be in [0, 1), got {advantage_learning}")
        self._is_double, self._clip_loss_grad = is_double, clip_loss_grad
        self._advantage_learning = advantage_learning

    def next_value_of(self, t: Transitions) -> Tensor:
        """The target network's output for the best next action."""
        require_next_action(t)
        rows = t.following()
        valued = self(rows, model="model_old" if self._target else "model", input="obs_next")
        double = self._is_double and self._target
        chooser = self(rows, model="model", input="obs_next") if double else valued
        return at_actions(valued.logits, chooser.act)

    def loss_of(self, t: Transitions) -> Loss:
        """How far Q(s, a) is from `t.returns`, which are `reward + discount * next value`."""
        logits = self(t.batch(), model="model").logits
        q = at_actions(logits, t.act).flatten()
        returns = sent(self._returns(t, logits), q.device, q.dtype).flatten()
        distance = huber_loss if self._clip_loss_grad else mse_loss
        return Loss(t.mean(distance(q, returns, reduction="none")), priority=returns - q)

    def list_objectives(self) -> list[Objective]:
        return [Objective("loss", self.loss_of, self.optim)]

    def _returns(self, t: Transitions, logits: Tensor) -> Tensor:
        """`t.returns`, less what advantage learning takes off them."""
        if not self._advantage_learning:
            return t.returns
        q = self.compute_q_value(logits.detach(), None)
        gap = masked(q, mask_of(t.obs)).amax(1) - at_actions(q, t.act)
        returns = sent(t.returns, q.device, q.dtype).reshape(len(q), -1)
        return returns - self._advantage_learning * gap[:, None]

    def _learning_form(self) -> ValueForm:
        return ValueForm(
            written_for=DQNPolicy,
            model=self.model,
            optim=self.optim,
            target=self.model_old if self._target else None,
            target_period=self._freq,
            tau=self._copied_share,
            average=self.model_average if self._average_updates else None,
            average_updates=self._average_updates,
            double=self._is_double,
            huber=self._clip_loss_grad,
            advantage_learning=self._advantage_learning,
        )

    def _acting_form(self) -> ActingForm:
        methods, net = ("forward", "compute_q_value", "_run", "_fetched"), self._network(None)
        return ActingForm(DQNPolicy, methods, net, "greedy", note_count=self._note_count)
