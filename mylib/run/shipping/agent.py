"""Loading a run's best policy, ready to act."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mylib.core.errors import UsageError
from mylib.data import Batch, intake, to_numpy
from mylib.data.batch import wrap
from mylib.env.actions import conform
from mylib.env.space_json import space_from_json
from mylib.net.weights import load_checked, read_state_dict
from mylib.policy import BasePolicy
from mylib.run.config_file import read_json
from mylib.run.shipping.blueprint import build
from mylib.run.shipping.manifest import AGENT_NAME
from mylib.run.shipping.senses import Senses
from mylib.run.weights import WEIGHTS_NAME

_MOST_MIB = 64


class Agent:
    """Plays one env as the run's evaluation did, but with no ε. `load_agent` makes one.

    Attributes:
        policy: in eval mode. For random actions now and then, call its `set_eps`.
        observation_space: of observations that have been preprocessed.
        action_space: the env's.
    """

    def __init__(self, policy: BasePolicy, manifest: dict[str, Any]) -> None:
        self.policy = policy.eval()
        self.observation_space = space_from_json(manifest["observation_space"])
        self.action_space = space_from_json(manifest["action_space"])
        self._senses = Senses(manifest["preprocessing"], self.observation_space, self.action_space)
        self._state: Any = None
        self.reset()

    def reset(self) -> None:
        """Call it whenever the env has been reset."""
        self._senses.reset()
        self._is_first, self._reward = True, 0.0
        self._last_act: Any = np.zeros(1, int)
        if not getattr(self.policy, "_carries_state", False):
            self._state = None

    @torch.no_grad()
    def act(self, obs: Any, reward: float | None = None, info: dict[str, Any] | None = None) -> Any:
        """The action to send to the env, given what its latest `reset` or `step` returned.

        Args:
            obs: one observation, raw or preprocessed. Atari's raw screens must come from an env
                that skips no frames; the agent then holds each action for four.
            reward: which recurrent DQN needs after an episode's first step.
            info: which is needed if the run took its action mask from there.
        """
        sees_last_step = getattr(self.policy, "_sees_last_step", False)
        if sees_last_step and reward is None and not self._is_first:
            raise UsageError("this agent remembers rewards: call act(obs, reward)")
        seen = self._senses(obs, info)
        self._reward += float(reward or 0) if sees_last_step else 0
        if seen is not None:
            self._choose(seen, info or {}, sees_last_step)
        actions = self.policy.map_action(self._last_act.copy())
        return (actions if self.action_space is None else conform(actions, self.action_space, 1))[0]

    def export(self) -> torch.export.ExportedProgram:
        """A program from a batch of preprocessed observations to the env's likeliest actions.

        It includes the normalisers, and runs without mylib. A recurrent agent has none.
        """
        from mylib.run.shipping.export import export

        return export(self.policy, self.observation_space, self.action_space, self._senses.moments)

    def _choose(self, seen: Any, info: dict[str, Any], sees_last_step: bool) -> None:
        ids, rows = np.zeros(1, int), intake.obs_rows([seen], self.observation_space)
        intake.require_finite(rows, "observation", ids)
        batch = wrap({"obs": rows, "info": intake.info_rows([info])})
        if sees_last_step:
            last = {"last_act": self._last_act, "last_rew": np.array([self._reward])}
            vars(batch).update(last, first=np.array([self._is_first]), env_id=ids)
        result = self.policy(batch, self._state)
        state = result.get("state")
        self._state = None if state is None else Batch(value=state).value
        self._last_act = self.policy.exploration_noise(to_numpy(result.act), batch)
        self._is_first, self._reward = False, 0.0


def load_agent(
    run_dir: str | os.PathLike[str], device: Any = "cpu", *, policy: BasePolicy | None = None
) -> Agent:
    """The best policy of a run, with its preprocessing and normalisers. No code in it is run.

    Args:
        policy: for a run with classes or functions of your own, a new policy like the run's,
            already on its device. The weights are loaded into it.
    """
    if not (file := Path(run_dir, AGENT_NAME)).is_file():
        raise UsageError(f"There is no {file}. Give the directory of a run that trained an agent.")
    manifest, weights_file = read_json(file, _MOST_MIB), file.with_name(WEIGHTS_NAME)
    weights = read_state_dict(weights_file)
    if policy is None and (part := manifest.get("own_part")):
        raise UsageError(
            f"The policy of {run_dir} has a part of your own ({part}), which no file may make. "
            "Make the policy yourself, and give it as policy=."
        )
    try:
        most = sum(tensor.numel() for tensor in weights.values())
        agent = Agent(policy or build(manifest["policy"], device, most), manifest)
        own_step = manifest["preprocessing"].get("own")
    except Exception as error:  # each constructor has its own ways to refuse
        raise UsageError(f"{file} is damaged: {error!r:.300}") from error
    load_checked([agent.policy], weights, weights_file, "Use the files and policy of one run.")
    if own_step:
        warnings.warn(f"The run also used your {own_step}; apply it yourself.", stacklevel=2)
    return agent
