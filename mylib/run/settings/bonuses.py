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
_ForBonus = Annotated[Training[_Type], Needs("a --bonus", lambda s: s.bonus != "none")]
_ForItsUpdates = Annotated[Training[_Type], _LEARNED]


@dataclass(frozen=True)
class BonusSettings(RunSettings):
    """A setting that is left as None takes the chosen bonus's own default."""

    bonus: Literal["none", "count", "icm", "rnd", "vae", "e3b"] = "none"  # a reward for novelty
    bonus_scale: _ForBonus[NonNegative[float] | None] = None  # its weight
    # how it is normalised before that
    bonus_normalize: _ForBonus[Literal["none", "std", "standard", "return"] | None] = None
    # how repeats in an episode count
    bonus_episodic: _ForBonus[Literal["none", "gate", "sqrt"] | None] = None
    bonus_lr: _ForItsUpdates[NonNegative[float] | None] = None  # its networks' learning rate
    bonus_width: Annotated[Positive[int] | None, _LEARNED] = None  # the number of their features
    bonus_batch_size: _ForItsUpdates[Positive[int] | None] = None  # rows in each gradient step
    # the share of rows that they learn from
    bonus_proportion: _ForItsUpdates[Positive[Fraction] | None] = None
    # where the vae's error is measured
    vae_mode: Annotated[Literal["pixel", "latent"], needs("bonus", "vae")] = "pixel"

    def make_bonus(
        self, observations: spaces.Space[Any], actions: spaces.Space[Any], newest: int = 0
    ) -> Bonus | None:
        """The chosen bonus. For stacks of frames, `newest` is the channels in a frame."""
        if self.bonus == "none":
            return None
        options = _given(
            scale=self.bonus_scale, normalize=self.bonus_normalize, episodic=self.bonus_episodic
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
        return VAE(
            observations, **options, **_given(latent_size=width), mode=self.vae_mode, newest=newest
        )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
