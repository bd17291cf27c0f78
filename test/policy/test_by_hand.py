"""One worked case for each method that differs from a relative in its target or its step."""

import math

import numpy as np
import pytest
import torch
import zoo
from gymnasium import spaces
from torch import nn

from mylib import policy as policies
from mylib import tabular
from mylib.data import Batch, Collector, ReplayBuffer
from mylib.data.transitions import Transitions
from mylib.env import DummyVectorEnv
from mylib.losses import fraction_gradient
from mylib.optim.natural import conjugate_gradients

LN3 = math.log(3)
NEXT = Transitions(None, None, None, {}, np.zeros((1, 1)))


class Given(nn.Module):
    """Gives the same for every row, on `axis`. With `stateful`, a state comes too."""

    def __init__(self, values, axis=0, stateful=False):
        super().__init__()
        self.values, self.axis, self.stateful = (
            nn.Parameter(torch.tensor(values) * 1.0),
            axis,
            stateful,
        )

    def forward(self, obs, *_, **__):
        values = torch.stack([self.values] * len(obs), self.axis)
        return (values, None) if self.stateful else values


class Gaussian(Given):
    def forward(self, obs, **_):
        return (mu := super().forward(obs), torch.ones_like(mu)), None


def still(*nets):
    return [part for net in nets for part in (net, torch.optim.SGD(net.parameters(), 0))]


def one_row(act, **others):
    row = dict(obs=[0.0], act=act, rew=1, terminated=False, truncated=True, obs_next=[1.0])
    (buffer := ReplayBuffer(1)).add(Batch(row | others))
    return buffer


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    critics = Given([[1, 2, 9], [3, 7, 8]], axis=1)
    policy = policies.TQCPolicy(*still(Gaussian([0]), critics), dropped_per_critic=1, alpha=0.0)
    assert policy.next_value_of(NEXT).tolist() == [[1, 2, 3, 7]]
    assert policy.loss_of_actor(Transitions(np.zeros((1, 1)), None, None, {})).value.item() == -5


def test_redq_takes_the_least_of_a_drawn_pair():
    policy = policies.REDQPolicy(*still(Gaussian([0]), Given([[1], [2], [4]], 1)), 3, 2, alpha=0.0)
    values = [policy.next_value_of(NEXT).item() for _ in range(150)]
    assert set(values) == {1, 2} and values.count(1) == pytest.approx(100, abs=20)


def test_crossq_normalises_a_row_together_with_its_successor():
    class Critic(nn.BatchNorm1d):
        def forward(self, obs, act):
            return super().forward(torch.as_tensor(obs).float())  # 0 and 1 become -1 and 1

    twins = Critic(1, eps=1e-12), Critic(1, eps=1e-12)
    optim = torch.optim.SGD(nn.ModuleList(twins).parameters(), 0)
    policy = policies.CrossQPolicy(*still(Gaussian([0])), *twins, optim, 0.5, 0.0, actor_delay=1)
    assert policy.update(1, one_row([0.0]))["loss/critics"] == pytest.approx(2 * (-1 - 1.5) ** 2)
    assert twins[0].num_batches_tracked == 1 and twins[0].training


def test_discrete_sac_by_hand():
    nets = still(Given([0, LN3], stateful=True), Given([4, 8]), Given([8, 4]))
    policy, entropy = (
        policies.DiscreteSACPolicy(*nets, gamma=0.5, alpha=2.0),
        math.log(4) - 0.75 * LN3,
    )
    losses, value = policy.update(1, one_row(1)), 4 + 2 * entropy
    assert losses["loss/actor"] == pytest.approx(-value)
    assert losses["loss/critic1"] == pytest.approx((8 - 1 - value / 2) ** 2)


def test_branches_share_the_mean_of_their_best_values_and_map_to_a_box():
    net = Given([[0, 2, 1], [6, 0, 3]], stateful=True)
    net.num_branches, net.action_per_branch = 2, 3
    policy = policies.BranchingDQNPolicy(*still(net), 0.5, action_space=spaces.Box(0, 10, (2,)))
    assert policy.update(1, one_row([0, 2]))["loss"] == (3**2 + 0**2) / 2  # the target is 1 + 4 / 2
    assert policy.map_action(np.array([[1, 2]])).tolist() == [[5, 10]]
    assert policy.map_action_inverse(np.array([[2.4, 2.6]])).tolist() == [[0, 1]]


def test_the_fractions_gradient_is_that_of_the_wasserstein_distance():
    grid = (torch.arange(100_000, dtype=torch.float64) + 0.5) / 100_000

    def distance(edge):  # of the curve τ² from two steps
        return (grid**2 - torch.where(grid < edge, edge / 2, (1 + edge) / 2) ** 2).abs().mean()

    slope = fraction_gradient(torch.tensor([[0.2**2, 0.7**2]]), torch.tensor([[0.4**2]]))
    assert slope.item() == pytest.approx((distance(0.41) - distance(0.39)).item() / 0.02, abs=1e-3)


def test_conjugate_gradients_solve_a_small_system():
    matrix = torch.tensor([[4.0, 1], [1, 3]])
    found = conjugate_gradients(matrix.mv, torch.tensor([1.0, 2]))
    assert found.tolist() == pytest.approx([1 / 11, 7 / 11])


@pytest.mark.parametrize("kind", ["NPGPolicy", "TRPOPolicy"])
def test_the_natural_step_of_a_gaussians_mean(kind):
    """The gradient is mean(advantage × action) = 1, and Fisher's matrix is 1, damped to 1.1."""
    actor, (critic, optim) = Gaussian([0]), still(Given([0]))
    policy = getattr(policies, kind)(actor, critic, optim, action_space=spaces.Box(-9, 9, (1,)))
    log_prob = torch.full((2,), -(1 + math.log(2 * math.pi)) / 2)
    rows = dict(obs=np.zeros((2, 1)), act=[[1.0], [-1]], adv=[1.0, -1], returns=[0.0, 0])
    losses = policy.learn(Batch(rows, logp_old=log_prob), batch_size=2, repeat=1)
    mean = 0.5 / 1.1 if kind == "NPGPolicy" else math.sqrt(2 * 0.01 / 1.1)
    assert (actor.values.item(), *losses["kl"]) == pytest.approx((mean, mean**2 / 2), rel=1e-4)


def test_gail_pays_what_its_discriminator_says_and_not_what_the_env_does():
    policy, buffer = zoo.gail(), one_row(0, obs=[0.0, 0], obs_next=[0.0, 0], rew=99)
    policy.disc_net = Given([LN3])
    assert policy.process_fn(*(buffer[:], buffer, np.arange(1))).rew.tolist() == pytest.approx(
        [math.log(4)]
    )


def test_psrl_finds_the_exact_policy_of_a_chain():
    mdp = tabular.chain_mdp(length=5)
    priors = np.full((5, 2, 5), 0.2), np.zeros((5, 2)), np.ones((5, 2))
    policy, buffer = policies.PSRLPolicy(*priors, 0.9), ReplayBuffer(20)
    (envs := DummyVectorEnv([lambda: tabular.MDPEnv(mdp)])).seed(0)
    collector = Collector(policy, envs, buffer)
    for _ in range(30):
        collector.reset_env()
        collector.collect(n_step=20)
        policy.update(0, buffer)
    best = tabular.value_iteration(mdp, 0.9).policy
    assert (policy.eval()(Batch(obs=np.arange(5))).act == best).all()
    assert policy.model.trans_count.sum() == pytest.approx(10 + 600)
