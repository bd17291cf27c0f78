"""Loading a run's best policy, ready to act."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data.collect import intake
from mylib.data.collect.actor import Actor
from mylib.data.tables.schema import Schema
from mylib.env.space_json import space_from_json
from mylib.env.vector.envs import stack_obs
from mylib.evaluation.targets import actions_of
from mylib.net.weights_file import load_checked, read_state_dict
from mylib.policy import BasePolicy
from mylib.run.shipping.blueprint import build
from mylib.run.shipping.export import export
from mylib.run.shipping.manifest import AGENT_NAME, read_manifest
from mylib.run.shipping.migration import migrate
from mylib.run.shipping.senses import Senses
from mylib.run.shipping.stalls import Stalls
from mylib.run.weights import WEIGHTS_NAME, normalizer_in

_USUAL_FIRE = 1
_ENV = np.zeros(1, int)  # the ids of the only one


class Agent:
    """Plays one env as the run's tests did. `load_agent` makes one.

    Args:
        manifest: the content of agent.json.
        deterministic, preprocess_fn: as for `load_agent`.

    Attributes:
        policy: in eval mode. Its `set_eps`, if it has one, changes the tests' ε.
        observation_space: of observations that have been preprocessed, but not normalised.
        action_space: the env's.
        table: the columns and labels of the table that it learned from, if it did.
    """

    def __init__(
        self,
        policy: BasePolicy,
        manifest: dict[str, Any],
        deterministic: bool = False,
        preprocess_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.policy = policy.eval()
        self.observation_space = space_from_json(manifest["observation_space"])
        self.action_space = space_from_json(manifest["action_space"])
        steps = manifest["preprocessing"]
        self._senses = Senses(steps, self.observation_space, self.action_space)
        self.table, self._preprocess_fn = Schema.within(steps), preprocess_fn
        self._normalizes_first = "before" not in steps.get("own_sides", ())
        self._fire = steps.get("fire", _USUAL_FIRE) if steps.get("atari") else None
        self._starts_with_fire, self._stalls = steps.get("starts_with_fire"), Stalls()
        tests = {} if deterministic else manifest.get("tests", {})
        self._explores = bool(tests.get("exploration_noise"))
        self._eps_greedy = policy.epsilon_greedy()
        if self._eps_greedy is not None and (deterministic or tests):
            self._eps_greedy.eps = float(tests.get("eps", 0))
        if deterministic:
            policy.take_likeliest_actions()
        self._actor = Actor(policy, [self.action_space])
        self._last_act: Any = np.zeros(1, int)  # outlives a reset, as in a collector
        self.reset()

    def reset(self, forget: bool = False) -> None:
        """Call it whenever the env has been reset.

        Args:
            forget: also clear the state of a policy that carries it from episode to episode.
        """
        self._senses.reset()
        self._stalls.reset()
        self._reward = 0.0
        if forget or not self.policy.carries_state:
            self._actor.memory = None  # as at the start of a test
        self._actor.begin(_ENV)

    @torch.no_grad()
    def act(self, obs: Any, reward: float | None = None, info: dict[str, Any] | None = None) -> Any:
        """The action to send to the env, given what its latest `reset` or `step` returned.

        An agent that learned from a table also takes a dict of that table's columns. It then
        answers with the value or label of the action's column, or with a dict if it has several.

        Args:
            obs: one observation, raw or preprocessed. Atari's raw screens must come from an env
                that skips no frames; the agent then holds each action for four.
            reward: which recurrent DQN needs after an episode's first step.
            info: which is needed if the run took its action mask from there.
        """
        if self.table and hasattr(obs, "items") and not self._is_encoded(obs):
            return self.table.decode(self.act(self.table.encode(obs)))
        sees_last_step = self.policy.sees_last_step
        if sees_last_step and reward is None and not self._actor.first[0]:
            raise UsageError("this agent remembers rewards: call act(obs, reward)")
        seen = self._senses(obs, info)
        self._reward += float(reward or 0) if sees_last_step or self._preprocess_fn else 0
        if seen is not None:
            rows, infos = self._shown(seen, info or {})
            self._choose(rows, infos)
            if self._fire is not None and self._stalls.has_stalled(seen):
                self._last_act = np.array([self._fire])
        if self._starts_with_fire and self._senses.is_at_first_screen:
            return np.array([self._fire])[0]  # as the reset of the run's envs did
        return self._actor.env_actions(self._last_act, _ENV)[0]

    @torch.no_grad()
    def actions_for(self, obs: Any) -> np.ndarray:
        """The env's actions for a batch of stored observations, each taken by itself."""
        if self._preprocess_fn or self.policy.sees_last_step:
            raise UsageError("this agent's action depends on more than its observation")
        rows = self._senses.moments.norm(obs) if self._senses.moments else obs
        return actions_of(self.policy, rows)

    def export(self) -> torch.export.ExportedProgram:
        """A program from a batch of preprocessed observations to the env's likeliest actions.

        It includes the normalisers, and runs without mylib. That of a recurrent agent also takes
        a state [B, S], which is zeros at an episode's start, and gives the next one as well. That
        of recurrent DQN then takes the last rewards [B] too.
        """
        if self._preprocess_fn:
            raise UsageError("an agent with a preprocess_fn cannot be exported; use Agent.act")
        return export(self.policy, self.observation_space, self.action_space, self._senses.moments)

    def _is_encoded(self, obs: Any) -> bool:
        space = self.observation_space
        is_like = isinstance(space, spaces.Dict) and set(obs.keys()) == set(space.keys())
        return is_like and np.ndim(obs["categories"]) == 1

    def _shown(self, seen: Any, info: dict[str, Any]) -> tuple[Any, Any]:
        """The `obs` and `info` that a collector would give the policy."""
        obs, infos, moments = stack_obs([seen]), intake.info_rows([info]), self._senses.moments
        if moments and self._normalizes_first:
            obs = stack_obs(moments.norm(obs))
        rows = intake.obs_rows(obs, self.observation_space)
        if self._preprocess_fn:
            rows, infos = self._preprocessed(self._preprocess_fn, rows, infos)
        if moments and not self._normalizes_first:
            rows = moments.norm(rows)
        intake.require_finite(rows, "observation", _ENV)
        return rows, infos

    def _preprocessed(self, function: Callable[..., Any], rows: Any, infos: Any) -> tuple[Any, Any]:
        if self._actor.first[0]:
            rows, infos = intake.preprocessed(function, _ENV.copy(), obs=rows, info=infos)
            return rows, infos
        step = {"rew": np.array([self._reward]), "done": np.zeros(1, bool), "act": self._last_act}
        rows, infos, rew, *_ = intake.preprocessed(
            function, _ENV.copy(), obs_next=rows, info=infos, **step, policy={}
        )
        self._reward = float(rew.sum())
        return rows, infos

    def _choose(self, obs: Any, info: Any) -> None:
        self._actor.note_step(_ENV, self._last_act, np.array([self._reward]))
        has_eps = self._eps_greedy is not None and bool(np.any(self._eps_greedy.eps))
        self._last_act = self._actor.choose(obs, info, _ENV, self._explores or has_eps).act
        self._reward = 0.0


def load_agent(
    run_dir: str | os.PathLike[str],
    device: Any = "cpu",
    *,
    policy: BasePolicy | None = None,
    deterministic: bool = False,
    preprocess_fn: Callable[..., Any] | None = None,
) -> Agent:
    """The best policy of a run, with its preprocessing and normalisers. No code in it is run.

    Args:
        run_dir: a run's directory, or one that `save_agent` wrote.
        policy: for a run with classes or functions of your own, a new policy like the run's,
            already on its device. The weights are loaded into it.
        deterministic: always take the likeliest action, as the exported program does, even if
            the tests drew theirs or had an ε.
        preprocess_fn: the one that the run's test collector had. For a vector env wrapper of your
            own, a function of that form that changes observations as the wrapper did.
    """
    if not (file := Path(run_dir, AGENT_NAME)).is_file():
        raise UsageError(f"There is no {file}. Give the directory of a run that trained an agent.")
    manifest, weights_file = read_manifest(file), file.with_name(WEIGHTS_NAME)
    weights = read_state_dict(weights_file)
    if policy is None and (part := manifest.get("own_part")):
        raise UsageError(
            f"The policy of {run_dir} has a part of your own ({part}), which no file may make. "
            "Make the policy yourself, and give it as policy=."
        )
    try:
        most_weights = sum(map(torch.numel, weights.values()))
        migrate(manifest, weights)
        steps = manifest["preprocessing"]
        if "norm_obs" in steps:  # after a kill, only the weights' own is sure to be theirs
            steps["norm_obs"] = normalizer_in(weights) or steps["norm_obs"]
        if policy is None:
            policy = build(manifest["policy"], device, most_weights)
        agent = Agent(policy, manifest, deterministic, preprocess_fn)
    except Exception as error:  # each constructor has its own ways to refuse
        raise UsageError(f"{file} is damaged: {error!r:.300}") from error
    _require_own_steps(steps, preprocess_fn, run_dir)
    load_checked([agent.policy], weights, weights_file, "Use the files and policy of one run.")
    return agent


def _require_own_steps(
    steps: dict[str, Any], given: Callable[..., Any] | None, run_dir: str | os.PathLike[str]
) -> None:
    cause = f"The tests of {run_dir} passed observations through your own {steps.get('own')}"
    if len(steps.get("own_sides", ())) > 1:
        raise UsageError(
            f"{cause}, on both sides of VectorEnvNormObs, which an agent cannot repeat. "
            "Play it with its script's --watch."
        )
    if "own" in steps and given is None:
        raise UsageError(
            f"{cause}, which no file can hold. Give preprocess_fn= a function that does the same, "
            "or `lambda **fields: {}` if the observations were left as they are."
        )
