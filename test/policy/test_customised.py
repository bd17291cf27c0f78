"""A network or policy that its user has changed is trained as it is written."""

import copy
import threading
import types

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn.utils import parametrizations, spectral_norm
from toys import Counter

from mylib.core.devices import is_traced
from mylib.data import Batch, Collector, ReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.atari import DQN, CompactDQN
from mylib.net.common import MLP, ActorCritic, Net
from mylib.net.discrete import Actor, Critic, NoisyLinear
from mylib.net.layers.gru import WindowGRU
from mylib.net.memory import Memory
from mylib.policy import DQNPolicy, PPOPolicy


def rows(shape=(3,), count=12):
    obs = np.random.randn(count + 1, *shape).astype(np.float32)
    never = np.zeros(count, bool)
    act, rew = np.arange(count) % 2, np.random.randn(count)
    return ReplayBuffer.from_data(obs[:-1], act, rew, never, never, never, obs[1:])


def tripled(method):
    def replacement(self, *args, **kwargs):
        result = method(self, *args, **kwargs)
        return (3 * result[0], *result[1:]) if isinstance(result, tuple) else 3 * result

    return replacement


PATCHES = [(Net, "forward"), (Net, "_by_action"), (MLP, "forward")]
PATCHES += [(kind, "forward") for kind in (nn.Sequential, nn.Linear, nn.ReLU)]


@pytest.mark.parametrize("on_class", [True, False])
@pytest.mark.parametrize(("kind", "name"), PATCHES)
def test_dqns_gradient_is_that_of_the_patched_network(kind, name, on_class, monkeypatch):
    net, buffer = Net(3, 2, [5]), rows()
    replacement = tripled(getattr(kind, name))
    if on_class:
        monkeypatch.setattr(kind, name, replacement)
    else:
        part = next(one for one in net.modules() if type(one) is kind)
        setattr(part, name, types.MethodType(replacement, part))
    batch = buffer[:]
    with nn.modules.module.register_module_forward_hook(lambda *_: None):  # every call is made
        errors = net(batch.obs)[0][range(12), batch.act] - torch.tensor(batch.rew).float()
    wanted = torch.autograd.grad(errors.square().mean(), list(net.parameters()))
    DQNPolicy(net, torch.optim.SGD(net.parameters(), 0), discount_factor=0).update(0, buffer)
    torch.testing.assert_close([weight.grad for weight in net.parameters()], list(wanted))


def ppo(trunk, **options):
    actor, critic = Actor(trunk, 2, softmax_output=False), Critic(trunk)
    optim = torch.optim.SGD(ActorCritic(actor, critic).parameters(), 0)
    return PPOPolicy(actor, critic, optim, action_space=spaces.Discrete(2), **options)


def test_ppo_values_states_through_a_patched_critic(monkeypatch):
    policy, buffer = ppo(Net(3, 0, [5]), discount_factor=0), rows()
    monkeypatch.setattr(Critic, "forward", tripled(Critic.forward))
    errors = policy.critic(buffer[:].obs).detach().numpy().ravel() - buffer[:].rew
    result = policy.update(0, buffer, batch_size=12, repeat=1)
    assert result["loss/vf"] == pytest.approx([np.square(errors).mean()], rel=1e-5)


def test_a_memory_is_trained_through_its_hooks():
    policy = ppo(memory := Memory(Net(3, 0, [5]), 4))
    memory.register_forward_hook(lambda _, given, output: (0 * output[0], output[1]))
    (collector := Collector(policy, DummyVectorEnv([Counter]), ReplayBuffer(8))).collect(n_step=8)
    policy.update(0, collector.buffer, batch_size=8, repeat=1)
    assert not any(weight.grad.any() for weight in memory.parameters())


@pytest.mark.parametrize("normalize", [spectral_norm, parametrizations.spectral_norm])
@pytest.mark.parametrize("layer", ["patches.conv", "convolutions.0"])
def test_the_compact_network_follows_a_spectral_norm(normalize, layer):
    net, frames = CompactDQN(2, 16, 16, 3, gains=(0.5, 2)), np.zeros((3, 2, 16, 16), np.uint8)
    frames[:, 0, 5, 5] = 200
    plain, conv = copy.deepcopy(net), normalize(net.get_submodule(layer))
    found = net(frames)[0]
    conv.eval()
    plain.get_submodule(layer).weight.data.copy_(conv.weight)
    torch.testing.assert_close(found, plain(frames)[0], atol=1e-5, rtol=1e-4)
    found.square().sum().backward()
    assert all(weight.grad.any() for weight in conv.parameters())


def test_the_nature_network_follows_a_patched_convolution(monkeypatch):
    net, frames = DQN(1, 36, 36, 2), np.random.randint(255, size=(2, 1, 36, 36), dtype=np.uint8)
    monkeypatch.setattr(nn.Conv2d, "forward", tripled(nn.Conv2d.forward))
    torch.testing.assert_close(net(frames)[0], net(frames.astype(np.float32))[0])


def test_a_gru_with_a_hook_is_called_for_each_step():
    gru, inputs, starts = WindowGRU(2, 3), torch.randn(2, 4, 2), np.eye(2, 4, 1, bool)
    wanted, calls = gru.unroll(inputs, starts), []
    gru.register_forward_pre_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(gru.unroll(inputs, starts), wanted)
    assert len(calls) == 4


@pytest.mark.parametrize("fused", [None, True])
def test_adams_moments_follow_a_change_of_layout(fused):
    def weights_after(**options):
        torch.manual_seed(0)
        np.random.seed(0)
        net, buffer = Net(3, 2, [5]), rows()
        policy = DQNPolicy(net, torch.optim.Adam(net.parameters(), 0.1, **options))
        for step in range(6):
            if step == 3:
                weight = net.model.model[0].weight
                weight.data = weight.data.t().contiguous().t()
            policy.update(0, buffer)
        return list(net.parameters())

    torch.testing.assert_close(weights_after(fused=fused), weights_after(foreach=False))


def test_batch_norm_and_dropout_rest_while_acting_and_noise_does_not():
    net = Net(3, 2, [5], nn.BatchNorm1d, None, nn.Dropout, linear_layer=NoisyLinear)
    policy, batch = DQNPolicy(net, None), Batch(obs=np.ones((1, 3)))
    linear, norm, *_ = net.model.model
    with policy.acting():
        assert torch.equal(policy(batch).logits, policy(batch).logits)
        assert policy.training and linear.training
    assert norm.num_batches_tracked == 0 and all(part.training for part in net.modules())


def test_ppos_old_probabilities_are_those_that_were_acted_on():
    policy, buffer = ppo(Net(3, 0, [50], activation=nn.Dropout)), rows()
    batch, indices = buffer.sample(0)
    found = policy.process_fn(batch, buffer, indices).logp_old
    torch.testing.assert_close(found, policy.eval()(batch).dist.log_prob(torch.tensor(batch.act)))


def test_one_threads_compiling_is_not_anothers():
    def backend(graph, inputs):
        (other := threading.Thread(target=lambda: seen.append(is_traced()))).start()
        other.join()
        return graph

    seen = []
    assert torch.compile(lambda x: x + is_traced(), backend=backend)(torch.zeros(())) == 1
    assert seen == [False]
