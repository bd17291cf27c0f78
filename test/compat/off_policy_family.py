"""The same few updates in either library. Run with Tianshou 0.5.1, this writes its results."""

import sys
from functools import partial
from importlib import import_module

import numpy as np
import torch


def make_policy(package, name):
    policies, common, discrete, continuous = (
        import_module(f"{package}.{part}")
        for part in ("policy", "utils.net.common", "utils.net.discrete", "utils.net.continuous")
    )
    mlp = partial(common.Net, 3, hidden_sizes=[5])

    def trained(net):
        return net, torch.optim.SGD(net.parameters(), 0.1)

    def critic():
        return trained(continuous.Critic(mlp(action_shape=1, concat=True)))

    shared = dict(tau=0.3, gamma=0.9, estimation_step=2)
    if name == "c51":
        net = mlp(2, softmax=True, num_atoms=5)
        return policies.C51Policy(*trained(net), 0.9, 5, -2, 2, target_update_freq=100)
    if name == "rainbow":
        heads = ({"linear_layer": discrete.NoisyLinear},) * 2
        net = mlp(2, softmax=True, num_atoms=5, dueling_param=heads)
        return policies.RainbowPolicy(*trained(net), 0.9, 5, target_update_freq=100)
    if name == "iqn":
        net = discrete.ImplicitQuantileNetwork(mlp(), 2, [4], num_cosines=3)
        return policies.IQNPolicy(*trained(net), target_update_freq=100)
    if name == "sac":
        actor = continuous.ActorProb(mlp(), 1, unbounded=True, conditioned_sigma=True)
        log_alpha = torch.zeros(1, requires_grad=True)
        alpha = (-1, log_alpha, torch.optim.SGD([log_alpha], 0.1))
        return policies.SACPolicy(
            *trained(actor), *critic(), *critic(), alpha=alpha, **shared
        ).eval()
    actor = trained(continuous.Actor(mlp(), 1, max_action=2))
    if name == "td3":
        return policies.TD3Policy(*actor, *critic(), *critic(), policy_noise=0, **shared)
    return policies.DDPGPolicy(*actor, *critic(), **shared)


def outcome(package, name, weights=None):
    data, policy = import_module(f"{package}.data"), make_policy(package, name)
    weights = weights or {key: value.clone() for key, value in policy.state_dict().items()}
    policy.load_state_dict(weights, strict=True)
    buffer, obs = data.PrioritizedReplayBuffer(6, 0.6, 0.4), np.sin(np.arange(21)).reshape(7, 3)
    for t in range(6):
        act = t % 2 if name in ("c51", "rainbow", "iqn") else [np.cos(t)]
        flags = dict(terminated=t == 2, truncated=t == 4)
        buffer.add(
            data.Batch(obs=obs[t], act=act, rew=t / 4, obs_next=obs[t + 1], info={}, **flags)
        )
    if name in ("rainbow", "iqn"):  # whose updates draw random numbers, each library its own
        torch.manual_seed(0)
        out, _ = policy.model(obs, **({"sample_size": 4} if name == "iqn" else {}))
        return {"weights": weights, "output": (out[0] if name == "iqn" else out).detach()}
    losses = [policy.update(0, buffer) for _ in range(4)]
    return {"weights": weights, "losses": losses, "importance": buffer[:].weight.tolist()}


if __name__ == "__main__":
    names = ("c51", "ddpg", "td3", "sac", "rainbow", "iqn")
    torch.save({name: outcome("tianshou", name) for name in names}, sys.argv[1])
