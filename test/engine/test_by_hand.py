import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from mylib.core import NonFiniteError
from mylib.data import Batch, ReplayBuffer
from mylib.net.common import MLP, Net
from mylib.net.discrete import Actor, Critic
from mylib.policy import DQNPolicy, PPOPolicy

HEADS = [None, ({}, {}), ({"hidden_sizes": [5]}, {"hidden_sizes": [4, 3]})]


def batch():
    returns = 2 * torch.randn(9, 1)
    return Batch(obs=np.random.randn(9, 2, 3), act=np.random.randint(4, size=9), returns=returns)


def learner(net, **options):
    return DQNPolicy(net, torch.optim.SGD(net.parameters(), 0.1), **options)


@pytest.fixture
def backward_calls(monkeypatch):
    calls, backward = [], torch.Tensor.backward
    monkeypatch.setattr(
        torch.Tensor, "backward", lambda x, **kw: calls.append(1) or backward(x, **kw)
    )
    return calls


@pytest.mark.parametrize("heads", HEADS)
@pytest.mark.parametrize("huber", [False, True])
def test_the_gradient_by_hand_equals_autograds(heads, huber, backward_calls):
    net = Net((2, 3), 4, [7, 7, 7], dueling_param=heads)
    net.model.model[4].weight = net.model.model[2].weight  # a shared weight gets both shares
    ours, plain = (learner(one, clip_loss_grad=huber) for one in (net, copy.deepcopy(net)))
    for rows in (batch(), batch()):
        weighted = Batch(rows, weight=np.ones(9))  # which takes autograd
        assert ours.learn(rows) == pytest.approx(plain.learn(weighted))
        torch.testing.assert_close(rows.weight, weighted.weight)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
    assert len(backward_calls) == 2


CHANGES = {
    "another activation": lambda net: net.model.model.__setitem__(1, nn.ELU()),
    "a frozen weight": lambda net: net.model.model[0].weight.requires_grad_(False),
    "a gradient hook": lambda net: net.model.model[0].bias.register_hook(torch.sign),
    "a layer hook": lambda net: net.model.model[1].register_forward_hook(lambda *_: None),
    "a softmax": lambda net: setattr(net, "softmax", True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_to_the_network_brings_autograd_back(change, backward_calls):
    CHANGES[change](net := Net((2, 3), 4, [7]))
    learner(net).learn(batch())
    assert backward_calls


def test_a_nan_or_an_impossible_action_changes_no_weight():
    policy = learner(Net((2, 3), 4, [7]), clip_loss_grad=True)
    before, rows = copy.deepcopy(policy.state_dict()), batch()
    for act in (-1, 4):
        with pytest.raises(IndexError):
            policy.learn(Batch(rows, act=np.full(9, act)))
    rows.obs[3, 0, 0] = np.nan
    with pytest.raises(NonFiniteError, match="obs"):
        policy.learn(rows)
    torch.testing.assert_close(policy.state_dict(), before, rtol=0, atol=0)


def test_an_mlp_equals_its_layers_and_calls_their_hooks():
    mlp, x, seen = MLP(3, 2, [4, 5]), torch.randn(6, 3), []
    assert torch.equal(mlp(x), mlp.model(x))
    mlp.model[2].register_forward_hook(lambda *call: seen.append(call[2].shape))
    mlp(x)
    assert seen == [(6, 5)]


def test_a_hook_on_all_modules_sees_the_layers():
    policy, seen = learner(Net((2, 3), 4, [7])), []
    with nn.modules.module.register_module_forward_hook(lambda one, *_: seen.append(type(one))):
        policy.learn(batch())
    assert seen.count(nn.Linear) == 2


def sgd(nets):
    return torch.optim.SGD(nets.parameters(), 0.3)


def fused_adam(nets):
    """Its large ε makes a step depend on the gradient's length, and so on the clipping."""
    weights = list(nets.parameters())
    groups = [{"params": weights[:3]}, {"params": weights[3:], "lr": 0.1}]
    return torch.optim.Adam(groups, 0.3, eps=1.0, fused=True)


def ppo(shared=False, make_optim=sgd, **options):
    trunks = [Net(3, 0, [7, 5], activation=[nn.Tanh, nn.ReLU]) for _ in range(2)]
    nets = nn.ModuleList([Actor(trunks[0], 4, softmax_output=False), Critic(trunks[not shared])])
    optim = make_optim(nets)
    return PPOPolicy(*nets, optim, action_space=spaces.Discrete(4), eps_clip=0.05, **options)


def rollout(masked=False):
    obs, act, ends = np.random.randn(25, 3), np.random.randint(4, size=24), np.arange(24) % 8 == 7
    if masked:
        mask = np.random.rand(25, 4) < 0.5
        mask[np.arange(25), np.r_[act, 0]] = True
        obs = Batch(obs=obs, mask=mask)
    rew = np.random.randn(24)
    return ReplayBuffer.from_data(obs[:-1], act, rew, ends, ends & False, ends, obs[1:])


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        dict(ent_coef=0.3, vf_coef=0.7),
        dict(ent_coef=0, advantage_normalization=False, max_grad_norm=0.1),
        dict(shared=True, recompute_advantage=True),
        dict(target_kl=1e-3),
    ],
)
def test_ppos_steps_by_hand_equal_autograds(options, masked, backward_calls):
    plain, rows = copy.deepcopy(ours := ppo(**options)), rollout(masked)
    plain.critic.register_forward_hook(lambda *_: None)  # which takes autograd
    found = ours.update(0, rows, batch_size=8, repeat=3)
    assert not backward_calls
    wanted = plain.update(0, rows, batch_size=8, repeat=3)
    assert len(backward_calls) == len(found["loss"]) and list(found) == list(wanted)
    assert len(found["loss"]) < 9 if "target_kl" in options else max(found["clip_fraction"]) > 0
    for key, values in wanted.items():
        assert found[key] == pytest.approx(values, abs=1e-5)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    "options",
    [{}, dict(max_grad_norm=0.1, shared=True), dict(max_grad_norm=0.1, clip_apart=True)],
)
@pytest.mark.parametrize("watched", [False, True])
def test_packed_steps_equal_autograds_and_step_aside_for_a_hook(options, watched):
    plain, rows = copy.deepcopy(ours := ppo(make_optim=fused_adam, **options)), rollout()
    plain.critic.register_forward_hook(lambda *_: None)
    if watched:
        ours.optim.register_step_pre_hook(lambda *_: None)
    for rate in (0.3, 0.05):
        for policy in (ours, plain):
            policy.optim.param_groups[0]["lr"] = rate
            policy.update(0, rows, batch_size=8, repeat=2)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
    torch.testing.assert_close(*([w.grad for w in one.parameters()] for one in (ours, plain)))
    storages = {weight.grad.untyped_storage().data_ptr() for weight in ours.parameters()}
    assert (len(storages) <= 2) != watched


@pytest.mark.parametrize(
    "options",
    [
        dict(dual_clip=2),
        dict(value_clip=True),
        dict(dist_fn=lambda logits: torch.distributions.Categorical(logits=logits)),
    ],
)
def test_other_forms_of_ppos_loss_bring_autograd_back(options, backward_calls):
    ppo(**options).update(0, rollout(), batch_size=8, repeat=1)
    assert len(backward_calls) == 3


@pytest.mark.parametrize("make_optim", [sgd, fused_adam])
def test_a_nan_changes_none_of_ppos_weights(make_optim):
    before, rows = copy.deepcopy((policy := ppo(make_optim=make_optim)).state_dict()), rollout()
    rows.rew[:] = np.nan
    with pytest.raises(NonFiniteError):
        policy.update(0, rows, batch_size=8, repeat=1)
    torch.testing.assert_close(policy.state_dict(), before, rtol=0, atol=0)
