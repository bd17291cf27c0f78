import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mylib.core import UsageError
from mylib.env import make_env, make_minigrid_env, parse_map, read_map
from mylib.env.registry import GRID_WORLDS
from mylib.tabular import mdp_of

CLEAN = "*****\n*s g*\n* %**\n*****\n"
RIGHT, DOWN, LEFT, UP = range(4)


def world(text=CLEAN, **options):
    return make_env("mylib/GridWorld-v0", layout=parse_map(text), **options)


def walk(env, *actions):
    env.reset(seed=0)
    return [(obs["state"], *rest) for obs, *rest, _ in map(env.step, actions)]


@pytest.mark.filterwarnings("ignore:The system font")
@pytest.mark.parametrize(("task", "states"), list(zip(GRID_WORLDS, (104, 66, 31, 4, 100, 104))))
def test_the_named_maps_pass_the_env_checker(task, states, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = gym.make(task, stochasticity=0.1, image=states < 50).unwrapped
    check_env(env, skip_render_check=states != 4)
    assert env.observation_space["state"].n == states


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        f"\n \n{CLEAN}\n\t\n",
        CLEAN.replace("\n", "  \n"),
        CLEAN.upper(),
        CLEAN.replace("*", "#").replace(" ", "."),
        "  " + CLEAN.replace("\n", "\n  "),
        CLEAN.strip(),
    ],
)
def test_a_map_as_people_save_it_gives_the_same_mdp(tmp_path, content):
    (file := tmp_path / "map.txt").write_bytes(content.encode())
    found, clean = mdp_of(make_env("mylib/GridWorld-v0", layout=file)), mdp_of(world())
    for table in ("transition_probs", "rewards", "terminal", "start"):
        np.testing.assert_array_equal(getattr(found, table), getattr(clean, table))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n****\n* *\n****", "line 4, column 4: this row is 3 wide"),
        ("*****\n*  *\n****", "line 1, column 5: this row is 5 wide"),
        ("***\n* *\n\n***", "line 3, column 1: this row is 0 wide"),
        ("  ****\n  * x*\n  ****", "line 2, column 5: 'x' is not one of"),
        ("****\n*\t *\n****", r"line 2, column 2: '\\t'"),
        ("****\n*  *\n** *", "line 3, column 3: the border is open"),
        ("****\n  s*\n****", "line 2, column 1: the border is open"),
        ("####\n#s..\n####", "line 2, column 4: the border is open"),
        ("****\n*sS*\n****", "line 2, column 3: this is a second start"),
        ("***\n*g*\n***", "no floor"),
        (" \n", "is empty"),
    ],
)
def test_a_fault_in_a_map_is_named_with_its_place(text, message):
    with pytest.raises(UsageError, match=message):
        parse_map(text)


def test_files_that_are_not_maps(tmp_path):
    (tmp_path / "wide.txt").write_text(CLEAN, "utf-16")
    (tmp_path / "large.txt").write_bytes(bytes(2**22 + 1))
    for name, message in (("wide.txt", "not UTF-8"), ("large.txt", "4 MiB"), ("no", "dayan")):
        with pytest.raises(UsageError, match=message):
            read_map(tmp_path / name)


def test_too_many_states_are_refused_before_memory_is_spent():
    text = "\n".join(["*" * 503, *["*" + " " * 501 + "*"] * 500, "*" * 503])
    tracemalloc.start()
    with pytest.raises(UsageError, match="250,500 states, and the most is 250,000"):
        parse_map(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * len(text)


def test_moves_goals_lava_and_the_step_limit():
    assert walk(world(), UP, RIGHT, RIGHT) == [
        (0, 0, False, False),
        (1, 0, False, False),
        (2, 1, True, False),
    ]
    assert walk(world(episodic=False), DOWN, RIGHT)[-1] == (4, 0, True, False)
    assert walk(world(max_steps=2), LEFT, LEFT)[-1] == (0, 0, False, True)
    endless = world(episodic=False, custom_rewards=[(3, 1, -2.5)])
    steps = walk(endless, RIGHT, RIGHT, RIGHT, LEFT, RIGHT)
    assert [step[1:3] for step in steps] == [(r, False) for r in (0, -2.5, 0, 0, -2.5)]


def test_starts_and_goals_are_placed_by_column_and_row():
    env = world(agent_pos=(1, 2), goal_pos=(1, 1), render_mode="ansi")
    assert env.reset()[0] == {"state": 3} and env.render() == "*****\n*g  *\n*>%**\n*****"
    env = world(CLEAN.replace("s", " "))
    assert {env.reset(seed=seed)[0]["state"] for seed in range(30)} == {0, 1, 3}
    goals = [mdp_of(make_env("mylib/OpenRoom-v0", goal_seed=k)).terminal for k in (0, 0, 1)]
    assert goals[0].sum() == 1 and goals[0].argmax() == goals[1].argmax() != goals[2].argmax()


def test_the_image_is_minigrids_with_the_heading_and_no_highlight():
    env = world(image=True, tile_size=5)
    first, second = env.reset()[0]["image"], env.step(DOWN)[0]["image"]
    grid = pickle.loads(pickle.dumps(env.unwrapped)).grid
    np.testing.assert_array_equal(first, grid.render(5, (1, 1), RIGHT))
    np.testing.assert_array_equal(second, grid.render(5, (1, 2), DOWN))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: world(goal_pos=(0, 0)), r"goal must be on free floor, and \(0, 0\)"),
        (lambda: world(agent_pos=(-2, 1)), "start must be on free floor"),
        (lambda: world(goal_pos=(2, 1), goal_seed=0), "not both"),
        (lambda: world(custom_rewards=[(2, 1, 3)]), "must be on a goal"),
        (lambda: world(custom_rewards=[(3, 1, np.nan)]), "not a finite"),
        (lambda: world(stochasticity=1.5), "from 0 to 1"),
        (lambda: walk(world(), 4), "action 4"),
        (lambda: make_minigrid_env("mylib/Dayan-v0"), "not a MiniGrid task"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
