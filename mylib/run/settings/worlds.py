"""The settings of scripts that take a grid world."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym

from mylib.core.errors import UsageError
from mylib.env import make_env, read_map
from mylib.env.grid.maps import FLOOR, GOAL, NAMED_MAPS
from mylib.env.registry import GRID_WORLDS
from mylib.run.settings.roles import Fraction, Needs, NonNegative, Positive, no_effect

_ONLY_FOR_MAPS = ("goal", "start", "stochasticity", "episodic", "custom_rewards")
_ON_A_MAP = Needs("a run on a grid world", lambda s: s.uses_map())
_STOCK = Needs("a MiniGrid id as --map", lambda s: s.is_minigrid_task())


@dataclass(frozen=True)
class WorldSettings:
    """Put this before `RunSettings` among a script's bases, or use it alone with `run_script`."""

    # classic_fourrooms, dayan, mirrored_rooms, four_state, openroom, a file, or a MiniGrid id
    map: str = "classic_fourrooms"
    # the goal's column and row, in place of the map's goals
    goal: Annotated[tuple[int, int] | None, _ON_A_MAP] = None
    start: Annotated[tuple[int, int] | None, _ON_A_MAP] = None  # the start's column and row
    stochasticity: Annotated[Fraction, _ON_A_MAP] = 0.0  # the chance that a move slips
    episodic: Annotated[bool, _ON_A_MAP] = True  # end the episode at a goal
    # column, row and reward, for each goal that does not pay 1
    custom_rewards: Annotated[tuple[float, ...], _ON_A_MAP] = ()
    # the most steps in an episode; by default 100, or a MiniGrid task's own limit
    max_steps: Positive[int] | None = None
    # the seed of a MiniGrid task's layout
    layout_seed: Annotated[NonNegative[int], _ON_A_MAP, _STOCK] = 0
    # the most states that are searched for in a MiniGrid task
    max_states: Annotated[Positive[int], _ON_A_MAP, _STOCK] = 50_000

    def uses_map(self) -> bool:
        """Whether the script makes the world that these settings describe."""
        return True

    def is_minigrid_task(self) -> bool:
        """Whether `map` is the id of a task, and not a map's name or file."""
        name = GRID_WORLDS.get(self.map, self.map)
        looks_like_id = name.startswith(("MiniGrid", "BabyAI")) or name[-3:-1] == "-v"
        return name not in NAMED_MAPS and looks_like_id and not Path(name).is_file()

    def make_env(self, needs_goal: bool = False, **options: Any) -> gym.Env[Any, Any]:
        """The world. With `needs_goal`, a map that has none gets one on its last floor cell."""
        options |= {"max_steps": self.max_steps} if self.max_steps else {}
        if self.is_minigrid_task():
            return self._stock_env(options)
        if len(numbers := self.custom_rewards) % 3:
            raise UsageError("--custom-rewards takes a column, a row and a reward for each goal.")
        layout, goal = read_map(GRID_WORLDS.get(self.map, self.map)), self.goal
        if needs_goal and goal is None and GOAL not in layout.cells:
            free = map(tuple, layout.positions[layout.holds(FLOOR)][::-1].tolist())
            goal = next((cell for cell in free if cell != self.start), None)
        if not self.episodic and goal is None and GOAL not in layout.cells:
            raise no_effect("no_episodic", f"a goal, and {self.map} has none: add --goal X Y")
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
