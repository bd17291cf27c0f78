"""The settings of scripts that take `--bonus`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from gymnasium import spaces

from mylib.exploration import E3B, ICM, RND, VAE, Bonus, Counts
from mylib.run.settings.base import RunSettings
from mylib.run.settings.offpolicy import OffPolicySettings
from mylib.run.settings.roles import Fraction, Needs, NonNegative, Positive, Training, needs

_Type = TypeVar("_Type")
_LEARNED = needs("bonus", "icm", "rnd", "vae", "e3b")
_BONUS = Needs("a --bonus", lambda s: s.bonus != "none")
_ForBonus = Annotated[Training[_Type], _BONUS]
_ForItsUpdates = Annotated[Training[_Type], _LEARNED]
# A learned error has no size of its own. With a mean of 0, putting off the goal earns nothing.
_FOR_LEARNED = (0.05, "standard")


@dataclass(frozen=True)
class BonusSettings(RunSettings):
    """A setting that is left as None takes the chosen bonus's own default."""

    # an exploration bonus, which rewards novelty
    bonus: Literal["none", "count", "icm", "rnd", "vae", "e3b"] = "none"
    # the weight of the bonus; auto is 0.05 for a learned bonus, and 0.005 for count
    bonus_scale: _ForBonus[NonNegative[float] | Literal["auto"] | None] = "auto"
    # how the bonus is normalised; auto is standard for a learned bonus, and none for count
    bonus_normalize: _ForBonus[Literal["auto", "none", "std", "standard", "return"] | None] = "auto"
    # how the bonus shrinks for observations that the episode has already visited
    bonus_episodic: _ForBonus[Literal["none", "gate", "sqrt"] | None] = None
    # the learning rate of the bonus's networks
    bonus_lr: _ForItsUpdates[NonNegative[float] | None] = None
    # the number of features in the bonus's networks
    bonus_width: Annotated[Positive[int] | None, _LEARNED] = None
    # transitions in each of the bonus's minibatches
    bonus_batch_size: _ForItsUpdates[Positive[int] | None] = None
    # the share of transitions that the bonus's networks learn from
    bonus_proportion: _ForItsUpdates[Positive[Fraction] | None] = None
    # whether the VAE's error is measured in pixels or in its latent space
    vae_mode: Annotated[Literal["pixel", "latent"], needs("bonus", "vae")] = "pixel"
    # the weight of the VAE's KL term; lower it if states differ in only a few numbers
    vae_kl_weight: Annotated[Training[NonNegative[float]], needs("bonus", "vae")] = 1.0

    def make_bonus(
        self, observations: spaces.Space[Any], actions: spaces.Space[Any], newest: int = 0
    ) -> Bonus | None:
        """The chosen bonus. For stacks of frames, `newest` is the channels in a frame."""
        if self.bonus == "none":
            return None
        scale, normalize = (0.005, "none") if self.bonus == "count" else _FOR_LEARNED
        options = _given(
            scale=scale if self.bonus_scale == "auto" else self.bonus_scale,
            normalize=normalize if self.bonus_normalize == "auto" else self.bonus_normalize,
            episodic=self.bonus_episodic,
        )
        if self.bonus == "count":
            return Counts(**options, newest=newest)
        options |= _given(
            lr=self.bonus_lr,
            batch_size=self.bonus_batch_size,
            update_proportion=self.bonus_proportion,
        )
        width = self.bonus_width
        if self.bonus in ("icm", "e3b"):  # an action shows in the motion, so these see the stack
            kind = ICM if self.bonus == "icm" else E3B
            return kind(observations, actions, **options, **_given(features=width))
        if self.bonus == "rnd":
            return RND(observations, **options, **_given(width=width), newest=newest)
        # An off-policy script updates hundreds of times for each rollout of an on-policy one.
        options["picture_interval"] = 1000 if isinstance(self, OffPolicySettings) else 10
        options |= _given(latent_size=width, mode=self.vae_mode, kl_weight=self.vae_kl_weight)
        return VAE(observations, **options, newest=newest)


@dataclass(frozen=True)
class RolloutBonusSettings(BonusSettings):
    """For scripts that learn from rollouts."""

    # give the bonus a value head of its own, with this discount factor
    bonus_discount: Annotated[Fraction | None, _BONUS] = None
    # rollouts of random play that train only the bonus
    bonus_warmup: _ForBonus[NonNegative[int]] = 0

    def second_discount(self) -> float | None:
        """That of the bonus's own value head, if there is a bonus and it has one."""
        return None if self.bonus == "none" else self.bonus_discount

    def warmup_rollouts(self) -> int:
        return 0 if self.bonus == "none" else self.bonus_warmup


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
