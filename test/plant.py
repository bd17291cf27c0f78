"""A battery that buys and sells power, as an engineer would write it: in raw units."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CAPACITY_WH, POWER_W = 4e5, 1e5


def box(low, high):
    return spaces.Box(low, high, (1,), np.float32)


class Battery(gym.Env):
    """Power is cheap at night. `scaled` brings each number near 1, and `levels` are actions."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}

    def __init__(self, days=2, scaled=False, levels=0, render_mode=None):
        self.hours, self.levels, self.render_mode = 24 * days, levels, render_mode
        self.units = dict(charge=CAPACITY_WH, price=300.0, hour=24.0, volts=1e4)
        self.units = self.units if scaled else dict.fromkeys(self.units, 1.0)
        self.watts, self.money = (POWER_W, 1e4) if scaled else (1.0, 1.0)
        highs = dict(charge=CAPACITY_WH, price=1000, hour=24, volts=2e4)
        self.observation_space = spaces.Dict({k: box(0, highs[k] / self.units[k]) for k in highs})
        most = POWER_W / self.watts
        self.action_space = spaces.Discrete(levels) if levels else box(-most, most)

    def observe(self):
        cycle = -np.cos(2 * np.pi * (self.time - 3) / 24)
        self.price = float(np.clip(200 + 120 * cycle + self.np_random.normal(0, 20), 0, 1000))
        volts = self.np_random.normal(11_000, 50)
        seen = dict(charge=self.charge, price=self.price, hour=self.time % 24, volts=volts)
        return {key: np.float32([value / self.units[key]]) for key, value in seen.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.charge = 0, 0.0
        return self.observe(), {}

    def step(self, action):
        if self.levels:
            asked = (2 * action / (self.levels - 1) - 1) * POWER_W
        else:
            asked = float(action[0]) * self.watts
        bought = float(np.clip(asked, -self.charge, CAPACITY_WH - self.charge))
        cost = (self.price * bought + 5 * abs(bought)) / 1000
        self.time, self.charge = self.time + 1, self.charge + bought
        info = {"cost": cost, "violations": int(bought != asked)}
        return self.observe(), -cost / self.money, False, self.time == self.hours, info

    def render(self):
        picture = np.zeros((16, 32, 3), np.uint8)
        picture[:, : round(32 * self.charge / CAPACITY_WH)] = 255
        return picture


class Bonus(gym.RewardWrapper):
    def __init__(self, env, size):
        super().__init__(env)
        self.size = size

    def reward(self, reward):
        return reward + self.size


gym.register("Battery-v0", Battery)
