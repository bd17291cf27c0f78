"""Logs of mediocre rules, as tables, and ways to find what a policy really earns."""

import csv

import gymnasium as gym
import numpy as np

from mylib import tabular
from mylib.data import Origin, ReplayBuffer

DEMAND = {"rainy": 2.0, "mild": 4.0, "sunny": 7.0}
ORDERS, SHELF, DAYS = (0, 3, 6, 9, 12), 20, 30


class Shop:
    """Each morning it orders stock. The weather, which tends to last, sets the demand."""

    obs, act, flags = "stock,weather", "order", ["--discrete"]

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def rule(self, row):
        """It ignores the weather, and now and then somebody overrides it."""
        return int(self.rng.choice(ORDERS)) if self.rng.random() < 0.3 else 6 * (row["stock"] < 3)

    def play(self, decide):
        rng, stock, weather = self.rng, int(self.rng.integers(10)), self.rng.choice(list(DEMAND))
        for _ in range(DAYS):
            order = decide(row := {"stock": stock, "weather": str(weather)})
            stock = min(SHELF, stock + order)
            stock -= (sold := min(stock, int(rng.poisson(DEMAND[weather]))))
            yield row | {
                "order": order,
                "reward": 5 * sold - 2 * order - 3 * (order > 0) - stock / 2,
            }
            weather = rng.choice(list(DEMAND)) if rng.random() < 0.3 else weather


class Pendulum:
    obs, act, flags = "cos,sin,speed", "torque", []

    def __init__(self, seed):
        self.rng, self.env = np.random.default_rng(seed), gym.make("Pendulum-v1")
        self.env.reset(seed=seed)

    def rule(self, row):
        """It pumps energy and balances, but too gently, and with much noise."""
        cos, sin, speed = row.values()
        energy = speed**2 / 30 + cos - 1
        push = -4 * sin - speed if cos > 0.85 else -0.7 * np.sign(speed) * np.sign(energy)
        return float(np.clip(0.5 * push + self.rng.normal(0, 1), -2, 2))

    def play(self, decide):
        (obs, _), done = self.env.reset(), False
        while not done:
            torque = decide(row := dict(zip(self.obs.split(","), obs.tolist())))
            obs, reward, _, done, _ = self.env.step([torque])
            yield row | {"torque": torque, "reward": float(reward)}


def write_log(world, path, episodes):
    """Returns the flags that convert it."""
    rows = [{"episode": k, **row} for k in range(episodes) for row in world.play(world.rule)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    columns = ["--episode", "episode", "--obs", world.obs, "--act", world.act]
    return [*columns, "--reward", "reward", *world.flags]


def played(world, decide, episodes, gamma=1.0):
    """The mean return."""
    games = ([row["reward"] for row in world.play(decide)] for _ in range(episodes))
    return float(np.mean([np.polyval(rewards[::-1], gamma) for rewards in games]))


def exact_value(mdp, chances, gamma, horizon):
    values = np.zeros(mdp.num_states)
    for _ in range(horizon):
        values = (chances * mdp.action_values(values, gamma)).sum(1)
    return float(mdp.start @ values)


def log_of(mdp, chances, episodes, horizon, rng, with_propensities, noise=0.3):
    """Episodes of a fixed length, read as a table's are."""

    def draw(rows):
        return (rng.random((len(rows), 1)) > rows.cumsum(1)[:, :-1]).sum(1)

    states, steps, moves = draw(np.tile(mdp.start, (episodes, 1))), [], mdp.transition_probs
    for step in range(horizon):
        act = draw(chances[states])
        reward = mdp.rewards[states, act] + rng.normal(0, noise, episodes)
        steps.append(
            [
                np.arange(episodes),
                np.full(episodes, step),
                states,
                act,
                reward,
                chances[states, act],
            ]
        )
        states = draw(moves[states, act])
    names = ("episode", "time", "obs", "act", "reward", "propensity")
    table = {name: np.concatenate(parts) for name, parts in zip(names, zip(*steps))}
    roles = {name: name for name in names[: 5 + with_propensities]}
    buffer = ReplayBuffer.from_table(table, **roles, action_bounds=(0, mdp.num_actions))
    whole = {"obs": lambda _, x: x[:, 0].astype(int), "act": lambda _, x: x[:, 0].astype(int)}
    view = buffer.view(relabel=whole)
    view.origin = Origin(None, *map(gym.spaces.Discrete, mdp.rewards.shape))
    return view


def random_problem(seed):
    """A log of some size and quality, a policy, and the true values of both."""
    rng = np.random.default_rng(seed)
    sizes = int(rng.integers(3, 25)), int(rng.integers(2, 6))
    make = tabular.random_mdp if rng.random() < 0.5 else tabular.sparse_random_mdp
    mdp, gamma = make(*sizes, seed=rng), float(rng.choice([0.8, 0.9, 0.99]))
    best = tabular.value_iteration(mdp, gamma).action_values

    def blurred(blur):
        return best + rng.normal(0, blur, best.shape)

    logged = tabular.epsilon_greedy(
        blurred(rng.choice([0.1, 0.5, 5])), rng.choice([0, 0.1, 0.3, 0.6, 1])
    )
    policy = tabular.epsilon_greedy(blurred(rng.choice([0, 0.2, 1])), rng.choice([0, 0, 0.2]))
    episodes, horizon = int(rng.choice([15, 50, 200, 1000])), int(rng.choice([1, 5, 20, 50]))
    buffer = log_of(mdp, logged, episodes, horizon, rng, with_propensities=rng.random() < 0.5)
    values = [exact_value(mdp, one, gamma, horizon) for one in (policy, logged)]
    is_ample = episodes * horizon * logged.min() >= 10 * mdp.num_states
    return buffer, policy, gamma, *values, is_ample
