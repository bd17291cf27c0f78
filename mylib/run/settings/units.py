"""The settings by which a script that learns from a buffer copes with an env's raw units."""

from dataclasses import dataclass
from typing import Annotated, Any

from mylib.env.normalize import standardized_leaves
from mylib.net.encoders import Encoder, make_encoder
from mylib.run.settings.base import RunSettings
from mylib.run.settings.roles import Formerly

#: For a recipe or preset that was tuned on the task's own units.
RAW_UNITS = dict(norm_obs=False, scale_rewards=False)


@dataclass(frozen=True)
class UnitSettings(RunSettings):
    """Both are measured in the buffer, and saved with the weights."""

    # standardise observations by running statistics, except images, discrete parts and masks
    norm_obs: Annotated[bool, Formerly(False)] = True
    # divide rewards by their typical magnitude
    scale_rewards: Annotated[bool, Formerly(False)] = True

    def make_encoder(self, observations: Any) -> Encoder:
        """`make_encoder`, with `norm_obs`."""
        if self.norm_obs and not standardized_leaves(observations):
            self.refuse("norm_obs", needs=f"a Box among the observations, not {observations}")
        return make_encoder(observations, norm_obs=self.norm_obs)
