"""The fully parameterised quantile function (Yang et al. 2019)."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.data.batch import wrap
from mylib.data.transitions import Transitions
from mylib.losses import fraction_gradient
from mylib.net.masks import features_and_mask, masked
from mylib.optim import Loss, Objective
from mylib.policy.parts.choices import at_actions, info_of, require_next_action
from mylib.policy.value.qrdqn import QRDQNPolicy


@stock
@recorded
class FQFPolicy(QRDQNPolicy):
    """IQN whose fractions are proposed for each state by a second network.

    Other arguments are those of `QRDQNPolicy`.

    Args:
        model: a `FullQuantileFunction`.
        fraction_model: a `FractionProposalNetwork` of `num_fractions`. `fraction_optim` trains it.
        ent_coef: the weight of the entropy that keeps the fractions apart.
    """

    _stored_keys = {"fraction_optim": "_fraction_optim"}

    def __init__(
        self,
        model: nn.Module,
        optim: Optimizer,
        fraction_model: nn.Module,
        fraction_optim: Optimizer,
        discount_factor: float = 0.99,
        num_fractions: int = 32,
        ent_coef: float = 0.0,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        **kwargs: Any,
    ) -> None:
        steps = estimation_step, target_update_freq, reward_normalization
        super().__init__(model, optim, discount_factor, num_fractions, *steps, **kwargs)
        if self._advantage_learning:
            raise UsageError("FQFPolicy has no advantage learning")
        self.propose_model, self._fraction_optim = fraction_model, fraction_optim
        self._ent_coef = ent_coef

    def forward(
        self,
        batch: Batch,
        state: Any = None,
        model: str | None = None,
        input: str = "obs",
        fractions: Batch | None = None,
        **kwargs: Any,
    ) -> Batch:
        """As DQN's, with the `fractions` and, in training, the `quantiles_tau` at their edges."""
        features, mask = features_and_mask(batch, input)
        (logits, fractions, at_edges), state = self._network(model)(
            features, self.propose_model, fractions=fractions, state=state, info=info_of(batch)
        )
        assert fractions is not None
        q = masked((fractions.taus.diff()[:, None] * logits).detach().sum(2), mask)
        self._note_count(q.shape[1])
        result = {"logits": logits, "fractions": fractions, "quantiles_tau": at_edges}
        return wrap({**result, "act": self._fetched(q.argmax(1), input), "state": state})

    def next_value_of(self, t: Transitions) -> Tensor:
        require_next_action(t)
        online = valued = self(t.following(), model="model", input="obs_next")
        if self._target:
            valued = self(t.following(), None, "model_old", "obs_next", online.fractions)
        return at_actions(valued.logits, (online if self._is_double else valued).act)

    def loss_of(self, t: Transitions) -> Loss:
        output = self(t.batch(), model="model")
        loss, fractions = self._quantile_loss(output, t), output.fractions
        if output.quantiles_tau is None:  # as on held-out rows
            return loss._replace(passed=dict.fromkeys(("distance", "entropy"), loss.value * 0))
        middles, edges = (
            at_actions(x, t.act).detach() for x in (output.logits, output.quantiles_tau)
        )
        distance = (fraction_gradient(middles, edges) * fractions.taus[:, 1:-1]).sum(1).mean()
        return loss._replace(passed={"distance": distance, "entropy": fractions.entropies.mean()})

    def loss_of_fractions(self, t: Transitions) -> Loss:
        """Its gradient is that of the quantiles' Wasserstein distance from the whole curve."""
        distance, entropy = t.extras["distance"], t.extras["entropy"]
        return Loss(distance - self._ent_coef * entropy, figures={"loss/entropy": entropy})

    def list_objectives(self) -> list[Objective]:
        fractions = Objective("loss/fraction", self.loss_of_fractions, self._fraction_optim)
        return [Objective("loss/quantile", self.loss_of, self.optim), fractions]

    def _fractions(self, output: Batch) -> Tensor:
        return output.fractions.tau_hats

    def _reported(self, figures: dict[str, float]) -> dict[str, float]:
        return {"loss": figures["loss/quantile"] + figures["loss/fraction"]} | figures

    def _frozen_target(self) -> None:
        """It is asked at the online network's fractions."""

    def _learning_form(self) -> Any:
        return None
