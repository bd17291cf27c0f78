import copy

import numpy as np
import pytest
import torch
from torch import nn

from mylib.core import NonFiniteError
from mylib.data import Batch
from mylib.net.common import MLP, Net
from mylib.policy import DQNPolicy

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
    "another activation": lambda net: net.model.model.__setitem__(1, nn.Tanh()),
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
