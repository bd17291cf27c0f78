"""A PettingZoo game in which agents take turns, as one env."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.env.backend import Info

GONE = "agents_terminated"  # in a step's info: for each agent, whether its game is over


class PettingZooEnv:
    """Each step is one agent's move, and gives a reward for every agent.

    An observation has the `agent_id` whose turn it is, its `obs` and, if actions are Discrete, a
    `mask`. The episode ends once no agent is left. `observation_space` is the game's own.

    Args:
        env: an AEC env, whose agents all have the same spaces. For a parallel one, use
            PettingZoo's `parallel_to_aec` first.
    """

    spec = None

    def __init__(self, env: Any) -> None:
        if not hasattr(env, "last"):
            raise UsageError("PettingZooEnv takes an AEC env: use pettingzoo.utils.parallel_to_aec")
        self.env, self.agents = env, list(env.possible_agents)
        self.agent_idx = {agent: place for place, agent in enumerate(self.agents)}
        self.observation_space = env.observation_space(self.agents[0])
        self.action_space = env.action_space(self.agents[0])
        for agent in self.agents:
            own = env.observation_space(agent), env.action_space(agent)
            if own != (self.observation_space, self.action_space):
                raise UsageError(
                    f"{agent} has other spaces than {self.agents[0]}. Pad them to be alike, as "
                    "SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
                )
        self.metadata = getattr(env, "metadata", {})
        self.reset()

    @property
    def num_agents(self) -> int:
        return len(self.agents)

    def reset(self, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], Info]:
        self.env.reset(*args, **kwargs)
        self.rewards = np.zeros(self.num_agents)
        self._terminated = np.zeros(self.num_agents, bool)
        return self._observe()

    def step(self, action: Any) -> tuple[dict[str, Any], np.ndarray, bool, bool, Info]:
        env = self.env
        env.step(action)
        self.rewards = np.array([env.rewards.get(agent, 0) for agent in self.agents], float)
        self._terminated |= [bool(env.terminations.get(agent)) for agent in self.agents]
        has_ended = all(map(self._is_out, env.agents))
        while not has_ended and self._is_out(env.agent_selection):
            env.step(None)  # which is how an agent leaves a game that goes on
        obs, info = self._observe()
        terminated = has_ended and all(env.terminations[agent] for agent in env.agents)
        info[GONE] = self._terminated.copy()
        return obs, self.rewards, terminated, has_ended and not terminated, info

    def seed(self, seed: int | None = None) -> None:
        self.reset(seed=seed)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _is_out(self, agent: Any) -> bool:
        return self.env.terminations[agent] or self.env.truncations[agent]

    def _observe(self) -> tuple[dict[str, Any], Info]:
        seen, *_, info = self.env.last()
        obs = {"agent_id": self.env.agent_selection, "obs": seen}
        if isinstance(seen, dict) and "action_mask" in seen:
            return obs | {"obs": seen["observation"], "mask": seen["action_mask"] != 0}, dict(info)
        if isinstance(self.action_space, spaces.Discrete):
            obs["mask"] = np.asarray(info.get("action_mask", np.ones(self.action_space.n))) != 0
        return obs, dict(info)
