"""Conservative Q-learning (Kumar et al. 2020), on top of QR-DQN."""

from typing import Any

import torch
from torch import nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.engine.plans import ValueForm
from mylib.losses import cql_gap
from mylib.net.masks import mask_of
from mylib.optim import Loss
from mylib.policy.parts.choices import (
    as_indices,
)
from mylib.policy.value.qrdqn import QRDQNPolicy


@stock
@recorded
class DiscreteCQLPolicy(QRDQNPolicy):
    """QR-DQN that also pushes down the values of the actions that the data did not take.

    Args:
        min_q_weight: the weight of that term. The quantile loss is a sum over `num_quantiles`
            targets, so scale this with them: 10 at 200 quantiles is 1.6 at 32.

    Examples:
        >>> obs, act, ends = torch.randn(9, 4).numpy(), [0, 1] * 4, [False] * 7 + [True]
        >>> buffer = ReplayBuffer.from_data(obs[:8], act, rew=[1] * 8, done=ends, obs_next=obs[1:])
        >>> net = Net(state_shape=4, action_shape=2, hidden_sizes=[64], num_atoms=8)
        >>> policy = DiscreteCQLPolicy(net, torch.optim.Adam(net.parameters()), num_quantiles=8)
        >>> sorted(policy.update(sample_size=4, buffer=buffer))
        ['loss', 'loss/cql', 'loss/qr']
    """

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        num_quantiles: int = 200,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        min_q_weight: float = 10.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            model,
            optim,
            discount_factor,
            num_quantiles,
            estimation_step=estimation_step,
            target_update_freq=target_update_freq,
            reward_normalization=reward_normalization,
            **kwargs,
        )
        self._min_q_weight = min_q_weight

    def loss_of(self, t: Transitions) -> Loss:
        output = self(t.batch(), model="model")
        q = self.compute_q_value(output.logits, mask_of(t.obs))
        qr, cql = self._quantile_loss(output, t), cql_gap(q, as_indices(t.act, q)).mean()
        figures = {"loss/qr": qr.value, "loss/cql": cql}
        return Loss(qr.value + self._min_q_weight * cql, qr.priority, figures)

    def _learning_form(self) -> ValueForm:
        form = super()._learning_form()
        return form._replace(written_for=DiscreteCQLPolicy, conservatism=self._min_q_weight)
