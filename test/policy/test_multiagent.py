import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium import spaces
from pettingzoo import AECEnv
from toys import Table

from mylib.core import UsageError
from mylib.data import Batch, Collector, PrioritizedVectorReplayBuffer, ReplayBuffer
from mylib.data.turns import Turns
from mylib.env import DummyVectorEnv, PettingZooEnv
from mylib.net.common import Net
from mylib.net.discrete import Actor, Critic
from mylib.policy import DQNPolicy, MultiAgentPolicyManager, PPOPolicy, RandomPolicy


def game(ending):
    """Turns go a, b, b, a, b. Step k shows k, and pays a 10^k and b twice that."""
    buffer, turns = ReplayBuffer(9), "abbaba"
    for k in range(5):
        seen = [Batch(agent_id=turns[j], obs=j) for j in (k, k + 1)]
        flags = {name: k == 4 and name == ending for name in ("terminated", "truncated")}
        buffer.add(Batch(obs=seen[0], act=0, rew=[10**k, 2 * 10**k], obs_next=seen[1], **flags))
    return buffer


def returns_of(buffer, n_step=1):
    """With the value of state k at k / 4, and a discount of a half."""
    net = Table(np.arange(6)[:, None] / 4)
    policy = DQNPolicy(net, torch.optim.SGD(net.parameters()), 0.5, n_step)
    parts = MultiAgentPolicyManager([policy] * 2, "ab").process_fn(
        *(buffer[:], buffer, np.arange(5))
    )
    return [parts[agent].returns.ravel().tolist() for agent in "ab"]


def test_a_transition_runs_to_the_agents_next_turn_with_the_last_reward():
    assert returns_of(game("terminated")) == [[111 + 3 / 8, 11_000], [20 + 2 / 8, 2200.5, 20_000]]
    assert returns_of(game("terminated"), n_step=2)[0] == [111 + 11_000 / 2, 11_000]
    assert Turns(game(None), "b", 1).prev(np.array([1, 2, 4])).tolist() == [1, 1, 2]


@pytest.mark.parametrize("ending", ["truncated", None])
def test_a_turn_whose_outcome_is_unknown_is_left_out(ending):
    """The last observation is a's, so it says nothing of b's next turn."""
    assert returns_of(game(ending)) == [[111 + 3 / 8, 11_000 + 5 / 8], [20 + 2 / 8, 2200.5]]
    assert returns_of(game(ending), n_step=2)[1] == [20 + 2200 / 2 + 1 / 4, 2200.5]


class Knockout(AECEnv):
    """Each move pays its maker 1. The first agent is out after move 2, and time is up after 5."""

    possible_agents, metadata = ["a", "b", "c"], {}

    def observation_space(self, agent):
        return spaces.Discrete(9)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = [*self.possible_agents], 0, "a"
        for name in ("rewards", "_cumulative_rewards", "terminations", "truncations"):
            setattr(self, name, dict.fromkeys(self.agents, 0))
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.moves

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += 1
        self.rewards = {agent: int(agent == mover) for agent in self.agents}
        self.agent_selection = "bc"[mover == "b"]
        self.truncations = dict.fromkeys(self.agents, self.moves == 5)
        if self.moves == 2:
            self.terminations["a"] = True
            self._deads_step_first()


def test_a_game_goes_on_when_one_agent_is_out():
    env, buffer = PettingZooEnv(Knockout()), ReplayBuffer(9)
    manager = MultiAgentPolicyManager([RandomPolicy()] * 3, env)
    result = Collector(manager, DummyVectorEnv([lambda: env]), buffer).collect(n_episode=1)
    assert result["rews"].tolist() == [[1, 2, 2]] and "".join(buffer[:].obs.agent_id) == "abcbc"
    assert buffer.truncated[4] and Turns(buffer, "a", 0)[0].terminated


def test_agents_of_several_kinds_play_legal_moves_and_learn():
    net, actor = Net(18, 9), Actor(Net(18), 9, softmax_output=False)
    dqn, critic = DQNPolicy(net, torch.optim.SGD(net.parameters())), Critic(Net(18))
    envs = DummyVectorEnv(
        [lambda: PettingZooEnv(pettingzoo.make("aec", "classic/tictactoe-v3"))] * 2
    )
    manager = MultiAgentPolicyManager([dqn, RandomPolicy()], envs.workers[0].env)
    dqn.set_eps(0.5)
    buffer = PrioritizedVectorReplayBuffer(200, 2, 1, 1)
    Collector(manager, envs, buffer, exploration_noise=True).collect(n_episode=4)
    rows, indices = buffer.sample(0)
    assert rows.obs.mask[np.arange(len(rows)), rows.act].all()
    assert list(manager.update(0, buffer)) == ["player_1/loss"]
    is_dqns = rows.obs.agent_id == "player_1"
    assert (
        np.ptp(buffer.get_weight(indices[is_dqns]))
        > 0
        == np.ptp(buffer.get_weight(indices[~is_dqns]))
    )
    ppo = PPOPolicy(
        actor, critic, torch.optim.SGD(actor.parameters()), action_space=spaces.Discrete(9)
    )
    manager.replace_policy(ppo, "player_2")
    assert "player_2/loss/clip" in manager.update(0, buffer, batch_size=8, repeat=1)
    with pytest.raises(UsageError, match="need a policy each"):
        MultiAgentPolicyManager([dqn], ["a", "b"])
