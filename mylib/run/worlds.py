"""The settings of scripts that take a grid world."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from mylib.core.errors import UsageError
from mylib.env import make_env, read_map
from mylib.env.gridmap import FLOOR, GOAL, NAMED_MAPS
from mylib.env.registry import GRID_WORLDS
from mylib.run.settings import Fraction, NonNegative, Positive

_ONLY_FOR_MAPS = ("goal", "start", "stochasticity", "episodic", "custom_rewards")


@dataclass(frozen=True)
class WorldSettings:
    """Put this before `RunSettings` among a script's bases, or use it alone with `run_script`."""

    # classic_fourrooms, dayan, mirrored_rooms, four_state, openroom, a file, or a MiniGrid id
    map: str = "classic_fourrooms"
    goal: tuple[int, int] | None = None  # its column and row, in place of the map's goals
    start: tuple[int, int] | None = None  # the same for the start
    stochasticity: Fraction = 0.0  # the chance that a move slips
    episodic: bool = True  # a goal ends the episode
    custom_rewards: tuple[
        float, ...
    ] = ()  # column, row and reward, for each goal that does not pay 1
    max_steps: Positive[int] | None = (
        None  # in an episode; by default 100, or a MiniGrid task's own
    )
    layout_seed: NonNegative[int] = 0  # picks a MiniGrid task's layout
    max_states: Positive[int] = 50_000  # the most that a MiniGrid task is searched for

    def make_env(self, needs_goal: bool = False, **options: Any) -> gym.Env[Any, Any]:
        """The world. With `needs_goal`, a map that has none gets one on its last floor cell."""
        options |= {"max_steps": self.max_steps} if self.max_steps else {}
        name = GRID_WORLDS.get(self.map, self.map)
        looks_like_id = name.startswith(("MiniGrid", "BabyAI")) or name[-3:-1] == "-v"
        if name not in NAMED_MAPS and looks_like_id and not Path(name).is_file():
            return self._stock_env(options)
        if len(numbers := self.custom_rewards) % 3:
            raise UsageError("--custom-rewards takes a column, a row and a reward for each goal.")
        layout, goal = read_map(name), self.goal
        if needs_goal and goal is None and GOAL not in layout.cells:
            free = map(tuple, layout.positions[layout.holds(FLOOR)][::-1].tolist())
            goal = next((cell for cell in free if cell != self.start), None)
        return make_env(
            "mylib/GridWorld-v0",
            layout=layout,
            stochasticity=self.stochasticity,
            episodic=self.episodic,
            custom_rewards=[numbers[k : k + 3] for k in range(0, len(numbers), 3)],
            agent_pos=self.start,
            goal_pos=goal,
            **options,
        )

    def _stock_env(self, options: dict[str, Any]) -> gym.Env[Any, Any]:
        from mylib.tabular import NumberedMiniGrid

        for name in _ONLY_FOR_MAPS:
            if getattr(self, name) != getattr(WorldSettings, name):
                raise UsageError(f"--{name.replace('_', '-')} is for maps, not for {self.map}.")
        return NumberedMiniGrid(self.map, self.layout_seed, self.max_states, **options)
