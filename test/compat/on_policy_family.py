"""The same few updates in either library. Run with Tianshou 0.5.1, this writes its results."""

import sys
from importlib import import_module

import numpy as np
import torch
from torch.distributions import Categorical, Independent, Normal


def make_policy(package, name):
    policies, common, discrete, continuous = (
        import_module(f"{package}.{part}")
        for part in ("policy", "utils.net.common", "utils.net.discrete", "utils.net.continuous")
    )
    trunk = common.Net(3, hidden_sizes=[5])
    actor, critic, dist_fn = discrete.Actor(trunk, 2), discrete.Critic(trunk), Categorical
    if name == "gaussian":
        actor, critic = continuous.ActorProb(trunk, 2), continuous.Critic(common.Net(3, 0, [4]))

        def dist_fn(mu, sigma):
            return Independent(Normal(mu, sigma), 1)

    optim = torch.optim.SGD(common.ActorCritic(actor, critic).parameters(), 0.5)
    options = dict(discount_factor=0.9, reward_normalization=True)
    if name == "pg":
        return policies.PGPolicy(actor, optim, dist_fn, **options)
    options |= dict(gae_lambda=0.8, max_grad_norm=0.5)
    if name == "a2c":
        return policies.A2CPolicy(actor, critic, optim, dist_fn, **options)
    if name == "ppo":
        options |= dict(dual_clip=1.05, value_clip=True, recompute_advantage=True)
    policy = policies.PPOPolicy(actor, critic, optim, dist_fn, 0.03, **options)
    if name != "icm":
        return policy
    model = discrete.IntrinsicCuriosityModule(common.MLP(3, 4, [5]), 4, 2, [5])
    return policies.ICMPolicy(policy, model, torch.optim.SGD(model.parameters(), 0.1), 2, 3, 0.2)


def outcome(package, name, weights=None):
    data, policy = import_module(f"{package}.data"), make_policy(package, name)
    weights = weights or {key: value.clone() for key, value in policy.state_dict().items()}
    policy.load_state_dict(weights, strict=True)
    buffer, obs = data.ReplayBuffer(6), np.sin(np.arange(21)).reshape(7, 3)
    for t in range(6):
        act = [np.cos(t), t / 9] if name == "gaussian" else t % 2
        flags = dict(terminated=t == 2, truncated=t == 4)
        buffer.add(
            data.Batch(obs=obs[t], act=act, rew=t / 4, obs_next=obs[t + 1], info={}, **flags)
        )
    results = [policy.update(0, buffer, batch_size=6, repeat=3) for _ in range(3)]
    losses = [{key: one[key] for key in one if key.startswith("loss")} for one in results]
    return {"weights": weights, "losses": losses}


if __name__ == "__main__":
    names = ("pg", "a2c", "ppo", "gaussian", "icm")
    torch.save({name: outcome("tianshou", name) for name in names}, sys.argv[1])
