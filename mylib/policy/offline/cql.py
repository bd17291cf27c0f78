"""Conservative Q-learning (Kumar et al. 2020), on top of QR-DQN."""

from typing import Any

import torch
from torch import Tensor, nn

from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.losses import cql_gap
from mylib.policy.choices import as_indices, mask_of
from mylib.policy.value.qrdqn import QRDQNPolicy


@stock
class DiscreteCQLPolicy(QRDQNPolicy):
    """QR-DQN that also pushes down the values of the actions that the data did not take.

    Args:
        min_q_weight: the weight of that term. The quantile loss is a sum over `num_quantiles`
            targets, so scale this with them: 10 at 200 quantiles is 1.6 at 32.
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
        schedule = (estimation_step, target_update_freq, reward_normalization)
        super().__init__(model, optim, discount_factor, num_quantiles, *schedule, **kwargs)
        self._min_q_weight = min_q_weight

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        output = self._output(batch, "model")
        q = self.compute_q_value(output.logits, mask_of(batch.obs))
        qr, cql = self._mean_td_loss(output, batch), cql_gap(q, as_indices(batch.act, q)).mean()
        return {"loss": qr + self._min_q_weight * cql, "loss/qr": qr, "loss/cql": cql}
