"""Several agents that take turns, each with a policy of its own or a shared one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from mylib.core.construction import note_call, recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.data.batch import wrap
from mylib.data.collect.actor import log_prob_under
from mylib.data.turns import Turns
from mylib.engine import EngineName
from mylib.env.multiagent import PettingZooEnv
from mylib.policy.base import BasePolicy


class _Team(nn.ModuleList):
    """Each policy once."""

    def get_state(self) -> list[Any]:
        return [policy.get_state() for policy in self]  # type: ignore[operator]

    def set_state(self, state: list[Any]) -> None:
        for policy, own in zip(self, state, strict=True):
            policy.set_state(own)  # type: ignore[operator]


@stock
@recorded
class MultiAgentPolicyManager(BasePolicy):
    """Gives each observation of a `PettingZooEnv` to the policy of the agent whose turn it is.

    An agent's transition runs from its turn to its next turn, and earns all of its own rewards in
    between, those of the game's last move included.

    Args:
        policies: one for each agent, in order. For self-play, give the same one several times.
        env: the `PettingZooEnv`, or its agents' names.
    """

    _stored_keys = {"team": "team"}

    def __init__(
        self, policies: Sequence[BasePolicy], env: PettingZooEnv | Sequence[Any], **kwargs: Any
    ) -> None:
        agents = list(env if isinstance(env, Sequence) else env.agents)
        if not isinstance(env, Sequence):
            kwargs.setdefault("action_space", env.action_space)
        super().__init__(**kwargs)
        if len(policies) != len(agents):
            raise UsageError(f"the {len(agents)} agents need a policy each, not {len(policies)}")
        self.agent_idx = {agent: place for place, agent in enumerate(agents)}
        self.policies: dict[Any, BasePolicy] = {}
        for agent, policy in zip(agents, policies):
            self.replace_policy(policy, agent)
        note_call(self, type(self), policies=list(policies), env=agents, **kwargs)

    def replace_policy(self, policy: BasePolicy, agent_id: Any) -> None:
        if agent_id not in self.agent_idx:
            raise UsageError(f"there is no agent {agent_id!r} among {list(self.agent_idx)}")
        if policy.exploration_bonus is not None or policy.sees_last_step:
            raise UsageError("a policy with a bonus or a memory cannot be one of several agents")
        policy.set_agent_id(agent_id)
        self.policies[agent_id] = policy
        self.team = _Team(dict.fromkeys(self.policies.values()))

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """`act` for every row, and as `out` what each agent's policy gave for its own rows."""
        out, acts = {}, []
        for agent, policy, rows in self._turns(batch):
            own = batch[rows]
            if np.ndim(own.get("rew", 0)) > 1:
                own.rew = own.rew[:, self.agent_idx[agent]]
            out[str(agent)] = result = policy(batch=own, state=None, **kwargs)
            if result.get("state") is not None:
                raise UsageError("a recurrent policy cannot be one of several agents")
            acts.append((rows, to_numpy(result.act)))
        order = np.concatenate([rows for rows, _ in acts]).argsort()
        return wrap(
            {"act": np.concatenate([act for _, act in acts])[order], "out": out, "state": None}
        )

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        for _, policy, rows in self._turns(batch):
            act[rows] = policy.exploration_noise(act[rows], batch[rows])
        return act

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        found = np.empty(len(act))
        for agent, policy, rows in self._turns(batch):
            found[rows] = log_prob_under(
                policy, act[rows], result.out[str(agent)], batch[rows], explored
            )
        return found

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """For each agent, what its policy's `process_fn` makes of its own transitions."""
        parts, self._drawn = Batch(), {}
        for agent, policy, rows in self._turns(batch):
            turns = Turns(buffer, agent, self.agent_idx[agent])
            rows = rows[turns.is_complete(indices[rows])]
            if len(own := indices[rows]):
                part = turns[own]
                if "weight" in batch:
                    part.weight = batch.weight[rows]
                vars(parts)[str(agent)] = policy.process_fn(part, turns, own)
                self._drawn[agent] = own
        return parts

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        """Each policy's figures, under names such as "player_1/loss"."""
        found = {
            agent: policy.learn(batch=batch[str(agent)], **kwargs)
            for agent, policy in self.policies.items()
            if str(agent) in batch
        }
        return {
            f"{agent}/{key}": x for agent, figures in found.items() for key, x in figures.items()
        }

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        for agent, own in self._drawn.items():
            if self.policies[agent].list_objectives():  # else its weights are still importance ones
                self.policies[agent].post_process_fn(batch[str(agent)], buffer, own)

    @contextmanager
    def one_update(self) -> Iterator[None]:
        with ExitStack() as updates, super().one_update():
            for policy in dict.fromkeys(self.policies.values()):
                updates.enter_context(policy.one_update())
            yield

    def take_likeliest_actions(self) -> None:
        for policy in self.policies.values():
            policy.take_likeliest_actions()

    def use_engine(self, name: EngineName) -> None:
        for policy in self.policies.values():
            policy.use_engine(name)

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        for policy in self.policies.values():
            policy.check_action_space(space)

    def _turns(self, batch: Batch) -> list[tuple[Any, BasePolicy, np.ndarray]]:
        """Each agent that has rows in `batch`, with its policy and those rows."""
        if not (isinstance(batch.obs, Batch) and "agent_id" in batch.obs):
            raise UsageError("observations must have an agent_id, as those of a PettingZooEnv do")
        ids = batch.obs.agent_id
        found = [(agent, one, np.flatnonzero(ids == agent)) for agent, one in self.policies.items()]
        if sum(len(rows) for *_, rows in found) < len(ids):
            raise UsageError(f"an observation is for none of the agents {list(self.policies)}")
        return [turn for turn in found if len(turn[2])]
