from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mylib.core import UsageError
from mylib.env import make_env

TASK = "mylib/Labyrinth-v0"
MOVES = [(-1, 0), (0, 1), (1, 0), (0, -1)]


def maze(env):
    """The agent's cell and each cell's open ways, read from the text alone."""
    marks = np.array([list(line) for line in env.render().split("\n")])
    cells = product(range(len(marks) // 2), repeat=2)
    ways = {
        (x, y): [int(marks[2 * x + 1 + dx, 2 * y + 1 + dy] != "#") for dx, dy in MOVES]
        for x, y in cells
    }
    return tuple(np.argwhere(marks == "@")[0] // 2), ways


def distances(ways, start):
    found, waiting = {start: 0}, [start]
    for x, y in waiting:
        for is_open, (dx, dy) in zip(ways[x, y], MOVES):
            if is_open and (x + dx, y + dy) not in found:
                found[x + dx, y + dy] = found[x, y] + 1
                waiting.append((x + dx, y + dy))
    return found


def test_gymnasiums_checker_passes_it():
    check_env(make_env(TASK, render_mode="ansi").unwrapped)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_a_maze_is_a_spanning_tree_and_is_seen_as_it_is_drawn(size):
    env = make_env(TASK, size=size, render_mode="ansi")
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        cell, ways = maze(env)
        assert len(distances(ways, cell)) == size**2 == np.sum([*ways.values()]) // 2 + 1
        assert sum(ways[0, 0]) == 1
        assert sum(mark in " @" for mark in env.render()) == 2 * size**2 - 1
        best, visited = 2 * (size**2 - 1) - max(distances(ways, cell).values()), {cell}
        for steps, action in enumerate(np.random.randint(4, size=1000), 1):
            assert obs.tolist() == ways[cell]
            cell = tuple(np.add(cell, MOVES[action])) if obs[action] else cell
            visited.add(cell)
            obs, reward, terminated, truncated, _ = env.step(action)
            assert (reward, terminated, truncated) == (-1, len(visited) == size**2, steps == 1000)
            if terminated:
                break
        assert maze(env)[0] == cell and steps >= best


def test_the_anchors_of_size_3():
    env, mazes, starts, lengths = make_env(TASK, render_mode="ansi"), set(), set(), []
    for seed in range(600):
        obs, _ = env.reset(seed=seed)
        mazes.add(env.render().replace("@", " "))
        starts.add(env.render().index("@"))
        steps, action, done = 0, np.random.randint(4), False
        while not done:  # a hand on the wall walks a tree depth first
            action = next(a % 4 for a in range(action + 1, action - 3, -1) if obs[a % 4])
            obs, _, done, _, _ = env.step(action)
            steps += 1
        lengths.append(steps)
    assert (len(mazes), len(starts)) == (14, 9) and np.mean(lengths) == pytest.approx(11.7, abs=0.4)


def test_it_is_drawn_in_the_terminal_once_a_step_and_as_a_picture(capsys):
    env = make_env(TASK, render_mode="human")
    env.reset(seed=0)
    for _ in range(2):
        env.step(0)
        env.render()
    assert capsys.readouterr().out.count("@") == 2
    (env := gym.make(TASK, size=4, render_mode="rgb_array")).reset()
    assert env.render().shape == (279, 279, 3)


def test_mistakes_are_named():
    for size in (1, 10**6, 3.5):
        with pytest.raises(UsageError, match="size is from 2 to 100"):
            make_env(TASK, size=size)
    (env := make_env(TASK).unwrapped).reset()
    for action in (-1, 4):
        with pytest.raises(UsageError, match="not in Discrete"):
            env.step(action)
