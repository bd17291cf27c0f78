import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Table, row

from mylib.data import Batch, ReplayBuffer
from mylib.data.transitions import Transitions
from mylib.losses import cql_gap, crr_weight
from mylib.net.common import MLP, Net
from mylib.net.continuous import Perturbation
from mylib.net.discrete import Actor, Critic
from mylib.policy import (
    BCQPolicy,
    CQLPolicy,
    DiscreteBCQPolicy,
    DiscreteCQLPolicy,
    DiscreteCRRPolicy,
    DiscreteIQLPolicy,
    ImitationPolicy,
    IQLPolicy,
    TD3BCPolicy,
)

LN3 = math.log(3)


class Values(Table):
    def forward(self, obs):
        return super().forward(obs)[0]


def sgd(*nets, lr=0.0):
    return torch.optim.SGD(torch.nn.ModuleList(nets).parameters(), lr=lr)


def holding(*rows):
    buffer = ReplayBuffer(len(rows))
    for one in rows:
        buffer.add(one)
    return buffer


def test_the_cql_gap_of_equal_values_is_the_log_of_their_number():
    gap = cql_gap(torch.tensor([[5.0, 5, 5], [0, LN3, -1e9]]), torch.tensor([1, 0]))
    assert gap.tolist() == pytest.approx([LN3, math.log(4)])


@pytest.mark.parametrize(
    ("mode", "weights"), [("exp", [1 / 3, 1, 5]), ("binary", [0, 0, 1]), ("all", [1, 1, 1])]
)
def test_crr_weights(mode, weights):
    advantage = torch.tensor([-2 * LN3, 0, 200], requires_grad=True)
    found = crr_weight(advantage, mode, 2.0, 5.0)
    assert found.tolist() == pytest.approx(weights) and not found.requires_grad


def test_cql_by_hand():
    net = Table([[[0, 1], [2, 4]]])
    batch = Batch(obs=[0], act=[0], returns=torch.tensor([[0.5, 3]]))
    losses = DiscreteCQLPolicy(net, sgd(net), num_quantiles=2).learn(batch)
    assert losses == pytest.approx({"loss": 26.69515, "loss/qr": 0.90625, "loss/cql": 2.57889})
    assert batch.weight.item() == 2.125


def test_cql_ignores_illegal_actions():
    net = Table([[[0, 0], [9, 9], [0, 0]]])
    batch = Batch(obs={"obs": [0], "mask": [[1, 0, 1]]}, act=[0], returns=torch.zeros(1, 2))
    losses = DiscreteCQLPolicy(net, sgd(net), num_quantiles=2).learn(batch)
    assert losses["loss/cql"] == pytest.approx(math.log(2))


def test_bcq_by_hand():
    net, imitator = Table([[1, 2]]), Table([[0, 1]])
    policy = DiscreteBCQPolicy(net, imitator, sgd(net, imitator))
    losses = policy.learn(Batch(obs=[0], act=[0], returns=torch.tensor([[3.0]])))
    expected = {"loss": 2.81826, "loss/q": 1.5, "loss/i": 1.31326, "loss/reg": 0.5}
    assert losses == pytest.approx(expected, abs=1e-5)


def test_bcq_acts_on_and_bootstraps_from_the_best_likely_action():
    net, imitator = Table([[0, 1, 9, 20]]), Table([[-9, 0, 0, -9]])
    policy = DiscreteBCQPolicy(net, imitator, sgd(net, imitator), 0.5)
    assert policy(Batch(obs=[0])).act.tolist() == [2]
    assert policy(Batch(obs={"obs": [0], "mask": [[1, 0, 0, 1]]})).act.tolist() == [3]
    policy.model_old.rows.data = torch.tensor([[7.0, 8, 4, 50]])
    buffer = holding(row(0, rew=1, obs_next=0))
    assert policy.process_fn(buffer[:], buffer, np.array([0])).returns.item() == 1 + 0.5 * 4


def test_crr_by_hand():
    """π is (1/4, 3/4) and Q is (0, 4), so V is 3 and the two advantages are -3 and 1."""
    actor, critic = Table([[0, LN3]]), Values([[0, 4]])
    policy = DiscreteCRRPolicy(actor, critic, sgd(actor, critic), 0.5, min_q_weight=2)
    losses = policy.update(
        0,
        holding(row(0, 1, truncated=True, obs_next=0), row(0, 1, True, act=1, obs_next=0)),
    )
    expected = {
        "loss/actor": (math.exp(-3) * math.log(4) + math.e * math.log(4 / 3)) / 2,
        "loss/critic": ((1 + 0.5 * 3 - 0) ** 2 + (1 - 4) ** 2) / 4,  # a truncated row bootstraps
        "loss/cql": math.log(1 + math.exp(4)) - 2,
    }
    expected["loss"] = sum(expected.values()) + expected["loss/cql"]
    assert losses == pytest.approx(expected)


def test_crr_draws_from_its_actor_and_copies_its_targets_on_time():
    actor, critic = Table([[0, LN3]]), Values([[0, 4]])
    optim = sgd(actor, critic, lr=0.1)
    policy = DiscreteCRRPolicy(actor, critic, optim, target_update_freq=2, deterministic_eval=True)
    many = Batch(obs=np.zeros(4000))
    assert policy(many).act.mean() == pytest.approx(0.75, abs=0.03)
    assert policy.eval()(many).act.all()
    seen, buffer = [], holding(row(0, 1, obs_next=0))
    for _ in range(3):
        before = critic.rows.clone()
        policy.update(0, buffer)
        seen.append(torch.equal(policy.critic_old.rows, before))
    assert seen == [True, False, True]


def test_crr_has_the_keys_of_tianshous():
    trunk = Net(3, hidden_sizes=[4])
    actor, critic = Actor(trunk, 2, softmax_output=False), Critic(trunk, last_size=2)
    keys = set(DiscreteCRRPolicy(actor, critic, sgd(actor, critic)).state_dict())
    assert {key.split(".")[0] for key in keys} == {"actor", "actor_old", "critic", "critic_old"}
    assert {"actor.preprocess.model.model.0.weight", "critic.last.model.0.bias"} <= keys


@pytest.mark.parametrize(
    ("space", "act", "loss"),
    [(spaces.Discrete(2), [0], math.log(4)), (spaces.Box(-2, 2, (2,)), [[1, LN3]], 0.5)],
)
def test_imitation_by_hand(space, act, loss):
    net = Table([[0, LN3]])
    policy = ImitationPolicy(net, sgd(net), action_space=space)
    assert policy.learn(Batch(obs=[0], act=act)) == pytest.approx({"loss": loss})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda net: ImitationPolicy(net, sgd(net)), "action_space="),
        (lambda net: DiscreteBCQPolicy(net, net, sgd(net), target_update_freq=0), "target network"),
        (lambda net: DiscreteBCQPolicy(net, net, sgd(net), unlikely_action_threshold=1), "in \\[0"),
        (lambda net: DiscreteCRRPolicy(net, net, sgd(net), 0.9, "max"), "exp, binary or all"),
    ],
)
def test_wrong_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make(Table([[0, 1]]))


class Plane(torch.nn.Module):
    """A critic: `offset + slope × action`."""

    def __init__(self, offset, slope=0.0):
        super().__init__()
        self.offset, self.slope = torch.nn.Parameter(torch.tensor(offset)), slope

    def forward(self, obs, act=None):
        by_action = 0 if act is None else self.slope * torch.as_tensor(act).float()
        return self.offset + torch.zeros(len(obs), 1) + by_action


def with_optims(*nets, lr=0.0):
    return [part for net in nets for part in (net, sgd(net, lr=lr))]


def test_iql_by_hand():
    """Q is min(2a, 1 + 2a) and V is 1, so the two actions have the advantages -1 and 1."""
    nets = with_optims(Table([[0.5]]), Plane(0.0, 2), Plane(1.0, 2), Plane(1.0))
    policy = IQLPolicy(*nets, expectile=0.9, beta=LN3, max_weight=2, gamma=0.5)
    steps = dict(obs=0, rew=1, terminated=False, truncated=True, obs_next=0)
    buffer = holding(Batch(act=[0.0], **steps), Batch(act=[1.0], **steps))
    assert policy.update(0, buffer) == pytest.approx(
        {
            "loss/value": (0.1 + 0.9) / 2,
            "loss/actor": (1 / 3 + 2) / 2 * 0.5**2 / 2,
            "loss/critic1": (1.5**2 + 0.5**2) / 2,  # the target is 1 + 0.5 V
            "loss/critic2": (0.5**2 + 1.5**2) / 2,
        }
    )


def test_discrete_iql_by_hand():
    nets = with_optims(Table([[0, LN3]]), Values([[0, 3]]), Values([[0, 5]]), Plane(1.0))
    policy = DiscreteIQLPolicy(*nets, beta=LN3 / 2, normalize_advantages=False)
    losses = policy.learn(Batch(obs=[0], act=[1], returns=torch.tensor([[4.0]])))
    assert list(losses.values()) == pytest.approx([0.7 * 4, 3 * math.log(4 / 3), 1, 1])
    assert policy(Batch(obs={"obs": [0], "mask": [[1, 0]]})).act.tolist() == [0]


@pytest.mark.parametrize(("options", "shift"), [({}, 2.5 * 3 / 600), ({"pull": 0.4}, 0.4)])
def test_how_far_td3bc_moves_from_the_data_where_values_are_large(options, shift):
    actor, *critics = Table([[0.0]]), Plane(-300.0, 3), Plane(-300.0, 3)
    policy = TD3BCPolicy(*with_optims(actor, lr=0.5), *with_optims(*critics), **options)
    policy.learn(Batch(obs=[0], act=[[0.0]], returns=torch.zeros(1, 1)))
    assert next(actor.parameters()).item() == pytest.approx(shift)  # one step reaches the optimum


def test_continuous_cql_by_hand():
    """With a flat critic, the soft maximum over K uniform actions of density 1/2 is Q + log 2K."""

    class Wide(Table):
        def forward(self, obs, **_):
            mu = super().forward(obs)[0]
            return (mu, torch.full_like(mu, 1e-9)), None  # whose dense actions add nothing

    nets = with_optims(Wide([[0.0]]), Plane(1.0), Plane(2.0))
    options = dict(gamma=0, cql_weight=2, lagrange_threshold=5, num_repeat_actions=4)
    policy, penalty = CQLPolicy(*nets, **options), 2 * math.log(8)
    losses = policy.update(0, holding(Batch(obs=0, act=[0.0], rew=4, done=True, obs_next=0)))
    found = [losses[f"loss/{name}"] for name in ("critic1", "critic2", "cql_alpha")]
    assert found == pytest.approx([9 + penalty - 5, 4 + penalty - 5, 5 - penalty], abs=1e-5)
    assert policy.cql_log_alpha.item() < 0  # the penalty was below its threshold


def test_continuous_bcq_takes_the_best_proposal_and_mixes_its_critics():
    class Codes(torch.nn.Linear):
        latent_dim = 1

        def decode(self, obs, codes):
            return codes

    actor = Perturbation(MLP(2, 1), max_action=1.0, phi=0)
    policy = BCQPolicy(
        *with_optims(actor, Plane(0.0, 2), Plane(4.0, 2), Codes(1, 1)), num_sampled_action=50
    )
    assert policy.eval()(Batch(obs=np.zeros((2, 1)))).act.tolist() == [[0.5], [0.5]]
    value = policy.next_value_of(Transitions(None, None, None, {}, np.zeros((1, 1))))
    assert value.tolist() == [0.75 * 1 + 0.25 * 5]
