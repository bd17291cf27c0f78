"""The settings of scripts for MiniGrid."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import gymnasium as gym

from mylib.core.rng import derive_seeds
from mylib.data import Collector
from mylib.env import make_minigrid_env
from mylib.env.grid.minigrid import View
from mylib.run.outputs.curve import check_picture_path
from mylib.run.outputs.visits import draw_visits
from mylib.run.settings.base import RunSettings, Step
from mylib.run.settings.roles import Fraction, NonNegative, Output, Positive, needs


@dataclass(frozen=True)
class MiniGridSettings(RunSettings):
    """The options of `make_minigrid_env`, and the map of visited cells."""

    # what the agent observes: the cells' codes or a picture, ahead of it or everywhere
    view: View = "symbolic"
    # the number of pixels on a cell's side, in pictures
    tile_size: Annotated[Positive[int], needs("view", "partial-rgb", "full-rgb")] = 8
    warp: bool = False  # resize pictures to 84 x 84
    grey: Annotated[bool, needs("warp")] = True  # drop the colour of resized pictures
    frames_stack: Positive[int] = 1  # resized pictures in an observation
    # use the layout that this seed gives in every episode
    layout_seed: NonNegative[int] | None = None
    absolute_actions: bool = False  # move right, down, left or up, with no need to turn
    sticky: Fraction = 0.0  # chance that the last action is repeated in place of the chosen one
    max_steps: Positive[int] | None = None  # the step limit, if not the task's own
    mission: Literal["drop", "encoded"] = "drop"  # whether the agent is told its mission
    # at the end, draw to this .png where the agent goes in one layout
    visits: Output[str | None] = None

    def make_env(self, **options: Any) -> gym.Env[Any, Any]:
        """One env of the task. `options` override these settings."""
        names = ("tile_size", "warp", "grey", "layout_seed", "absolute_actions", "sticky")
        own = {name: getattr(self, name) for name in (*names, "view", "max_steps", "mission")}
        return make_minigrid_env(self.task, **{**own, "frame_stack": self.frames_stack, **options})

    def frame_channels(self) -> int:
        """How many of an observation's channels are its newest frame, or 0 if it is no stack."""
        return (1 if self.grey else 3) if self.warp and self.mission == "drop" else 0

    def check_before_starting(self, resumes: bool) -> None:
        super().check_before_starting(resumes)
        if self.visits:
            check_picture_path(self.visits, "--visits")

    def finishing_steps(self) -> list[Step]:
        return [*super().finishing_steps(), self._map_visits]

    def _map_visits(self, tests: Collector) -> None:
        if self.visits:
            env = self.make_env(layout_seed=self.layout_seed or 0)
            (seed,) = derive_seeds(self.seed, "visits", 1)
            draw_visits(
                tests, env, seed, self.visits, f"bonus: {asdict(self).get('bonus', 'none')}"
            )
            print(f"Drew the visited cells to {self.visits}", flush=True)
