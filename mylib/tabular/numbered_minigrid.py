"""Finding every state of a stock MiniGrid layout, by stepping a private copy of the task."""

from contextlib import closing
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from mylib.core.errors import UsageError
from mylib.env.grid.minigrid import require_minigrid
from mylib.env.grid.text import marks_of
from mylib.env.registry import make_env
from mylib.tabular.mdp import MDP, Layout

_State = tuple[int, ...]  # x, y, heading, each door's two flags, each other thing's place
_CARRIED, _OUT_OF_SIGHT = -1, -2  # places beside a cell's number; the second is a box, or gone
_EXPECTED_TO_CHANGE = ("step_count", "agent_dir", "agent_pos", "carrying")


class NumberedMiniGrid(gym.Wrapper[Any, Any, Any, Any]):
    """One layout of a MiniGrid task, observed as `{"state": id}`, in which success pays 1.

    State 0 is the start, and the last is where every ending leads. The actions are the task's.

    Args:
        max_states: the search stops with an error beyond this many.
        kwargs: for the env that is played, such as `render_mode` or `max_steps`.

    Attributes:
        mdp: its exact tables.
    """

    def __init__(
        self, task: str, layout_seed: int = 0, max_states: int = 50_000, **kwargs: Any
    ) -> None:
        require_minigrid(task)
        if unknown := kwargs.keys() - {"render_mode", "max_steps", "tile_size", "highlight"}:
            raise UsageError(
                f"{sorted(unknown)} could change the layout; register a task with them"
            )
        self._numbers, self.mdp = _search(task, layout_seed, max_states)
        super().__init__(make_env(task, **kwargs))
        self._layout_seed = layout_seed
        self.observation_space = gym.spaces.Dict(state=gym.spaces.Discrete(self.mdp.num_states))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=self._layout_seed, options=options)
        self._board = _Board(self.env.unwrapped)
        return {"state": 0}, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, reward, terminated, truncated, info = self.env.step(action)
        state = len(self._numbers) if terminated else self._numbers[self._board.read()]
        return {"state": state}, _timeless(reward), terminated, truncated, info


class _Board:
    """Reads and sets the state of a fresh env in place, as a task may hold on to its objects."""

    def __init__(self, env: Any) -> None:
        self._env, cells = env, env.grid.grid
        self._doors = [cell for cell in cells if cell is not None and cell.type == "door"]
        self._things = [cell for cell in cells if cell is not None and cell.can_pickup()]
        self._fixed = [None if cell in self._things else cell for cell in cells]
        self._things += [env.carrying] if env.carrying else []
        for thing in self._things:  # which grows, for boxes in boxes
            self._things += [thing.contains] if thing.contains else []
        self._known = {id(thing) for thing in self._things}

    def read(self) -> _State:
        env = self._env
        cells = enumerate(zip(env.grid.grid, self._fixed))
        places = {id(cell): k for k, (cell, fixed) in cells if cell is not fixed}
        if not places.keys() <= self._known:
            raise UsageError(f"{env.spec.id} changes its own grid, so it cannot be tabulated.")
        places[id(env.carrying)] = _CARRIED
        flags = [flag for door in self._doors for flag in (door.is_open, door.is_locked)]
        whereabouts = [places.get(id(thing), _OUT_OF_SIGHT) for thing in self._things]
        return (*map(int, env.agent_pos), int(env.agent_dir), *flags, *whereabouts)

    def write(self, state: _State) -> None:
        env, numbers = self._env, iter(state[3:])
        env.agent_pos, env.agent_dir, env.carrying, env.step_count = state[:2], state[2], None, 0
        env.grid.grid = self._fixed.copy()
        for door in self._doors:
            door.is_open, door.is_locked = next(numbers), next(numbers)
        for thing, place in zip(self._things, numbers):
            thing.cur_pos = divmod(place, env.width)[::-1] if place >= 0 else (-1, -1)
            if place >= 0:
                env.grid.grid[place] = thing
            elif place == _CARRIED:
                env.carrying = thing


@lru_cache(maxsize=1)  # the envs of a vector share one search
def _search(task: str, seed: int, max_states: int) -> tuple[dict[_State, int], MDP]:
    with closing(make_env(task)) as wrapped:
        env: Any = wrapped.unwrapped
        if hasattr(env, "gen_mission"):
            raise UsageError(
                f"{task} hides a mission's progress from the state, so it cannot be tabulated."
            )
        env.reset(seed=seed)
        env.gen_obs = dict  # nothing looks, and it is most of a step's time
        board, marks, rest = _Board(env), marks_of(env), _the_rest(env)
        states, steps = [board.read()], []
        numbers = {states[0]: 0}
        for state in states:  # which grows: the search is breadth-first
            for action in range(env.action_space.n):
                board.write(state)
                _, reward, terminated, _, _ = env.step(action)
                after = -1 if terminated else numbers.setdefault(found := board.read(), len(states))
                if after == len(states):
                    states.append(found)
                steps.append((after, _timeless(reward)))
            if _the_rest(env) != rest:
                raise UsageError(
                    f"{task} has random or hidden dynamics, so it cannot be tabulated."
                )
            if len(states) >= max_states:
                raise UsageError(
                    f"{task} has over {max_states:,} states. Raise max_states, or use another."
                )
    return numbers, _as_mdp(states, steps + [(-1, 0.0)] * env.action_space.n, marks)


def _as_mdp(states: list[_State], steps: list[tuple[int, float]], marks: np.ndarray) -> MDP:
    count, (after, rewards) = len(states) + 1, map(np.array, zip(*steps))
    entries = (np.ones(len(steps)), (np.arange(len(steps)), after % count))
    poses, own = np.array([*(state[:3] for state in states), (-1, -1, -1)]), np.arange(count)
    return MDP(
        sparse.coo_array(entries, (len(steps), count)),
        rewards.reshape(count, -1),
        terminal=own == count - 1,
        start=own == 0,
        layout=Layout(marks, poses[:, :2], poses[:, 2]),
    )


def _the_rest(env: Any) -> tuple[Any, ...]:
    """What else a step could depend on: the generator, and the task's own flags and counters."""
    own = {key: value for key, value in vars(env).items() if key not in _EXPECTED_TO_CHANGE}
    plain = {key: value for key, value in own.items() if isinstance(value, int | float | str)}
    return env.np_random.bit_generator.state, plain


def _timeless(reward: Any) -> float:
    """MiniGrid's reward for success falls with time, which is no part of a state."""
    return 1.0 if reward > 0 else float(reward)
