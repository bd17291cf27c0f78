"""The jobs as a Tianshou 0.5.1 script. $PACKAGE says whose classes it imports."""

import os
from functools import partial
from importlib import import_module

import numpy as np
import torch
import work
from work import ENVS, QUANTILES, Work

PACKAGE = os.environ["PACKAGE"]
data, env, policies, trainers, nets, heads = (
    import_module(f"{PACKAGE}.{part}")
    for part in ("data", "env", "policy", "trainer", "utils.net.common", "utils.net.discrete")
)
FRAMES = dict(stack_num=4, ignore_obs_next=True, save_only_last_obs=True)
QUIET = dict(verbose=False, show_progress=False)


def training(policy, envs, buffer, steps, batch_size, **options) -> Work:
    policy.set_eps(0.1)
    collector = data.Collector(policy, envs, buffer, exploration_noise=True)
    collector.collect(n_step=32 * ENVS)
    arguments = (policy, collector, None, 1, steps, ENVS, 1, batch_size, 1 / ENVS)
    return timed(partial(trainers.offpolicy_trainer, *arguments, **QUIET, **options), steps, policy)


def timed(advance, units, policy) -> Work:
    return Work(advance, units, None if PACKAGE == "mylib" else policy.optim)


def reference(net=None, envs=None, **options) -> Work:
    net = net or work.OwnQRDQN()
    optim = torch.optim.Adam(net.parameters(), lr=1e-4)
    policy = policies.QRDQNPolicy(net, optim, 0.99, QUANTILES, 3, 500)
    envs = envs or env.DummyVectorEnv([work.pong] * ENVS)
    buffer = data.VectorReplayBuffer(100_000, ENVS, **FRAMES)
    return training(policy, envs, buffer, work.PONG_STEPS, 32, **options)


def small_dqn():
    net = nets.Net(4, 2, work.HIDDEN)
    optim = torch.optim.Adam(net.parameters(), lr=1e-3)
    return policies.DQNPolicy(net, optim, 0.99, 3, 100, is_double=False, clip_loss_grad=True)


def cartpole(envs=None) -> Work:
    envs = envs or env.DummyVectorEnv([work.cartpole] * ENVS)
    buffer = data.VectorReplayBuffer(20_000, ENVS)
    return training(small_dqn(), envs, buffer, work.CARTPOLE_STEPS, 64)


def ppo(envs=None, dist_fn=lambda logits: torch.distributions.Categorical(logits=logits)) -> Work:
    trunks = [nets.Net(4, 0, work.PPO_HIDDEN, activation=torch.nn.Tanh) for _ in range(2)]
    actor, critic = heads.Actor(trunks[0], 2, softmax_output=False), heads.Critic(trunks[1])
    optim = torch.optim.Adam(nets.ActorCritic(actor, critic).parameters(), lr=3e-4, eps=1e-5)
    actions = work.cartpole().action_space
    policy = policies.PPOPolicy(
        actor, critic, optim, dist_fn, action_space=actions, action_scaling=False, **work.PPO_LOSS
    )
    envs = envs or env.DummyVectorEnv([work.cartpole] * work.PPO_ENVS)
    buffer = data.VectorReplayBuffer(2 * work.ROLLOUT, work.PPO_ENVS)  # envs' shares may differ
    collector = data.Collector(policy, envs, buffer)
    counts = (1, work.ROLLOUT, work.PASSES, 1, work.MINIBATCH, work.ROLLOUT)
    advance = partial(trainers.onpolicy_trainer, policy, collector, None, *counts, **QUIET)
    return timed(advance, work.ROLLOUT, policy)


def collect(envs=None) -> Work:
    policy, count = small_dqn(), work.COLLECTING_ENVS
    policy.set_eps(0.1)
    envs = envs or env.DummyVectorEnv([work.cartpole] * count)
    buffer = data.VectorReplayBuffer(20_000, count)
    collector = data.Collector(policy, envs, buffer, exploration_noise=True)
    return Work(partial(collector.collect, n_step=work.CARTPOLE_STEPS), work.CARTPOLE_STEPS)


def filled(rows):
    buffer = data.VectorReplayBuffer(rows, ENVS, **FRAMES)
    for step in work.atari_rows(rows):
        buffer.add(data.Batch(step, info={}), list(range(ENVS)))
    return buffer


def draw(rows) -> Work:
    buffer, net = filled(rows), work.Worthless()
    policy = policies.DQNPolicy(net, torch.optim.Adam(net.parameters()), 0.99, 3, is_double=False)

    def advance():
        for _ in range(work.DRAWS):
            batch, indices = buffer.sample(32)
            policy.process_fn(batch, buffer, indices)

    return Work(advance, work.DRAWS)


def prioritize(rows, reads) -> Work:
    """Draws tiny rows with their importance weights, and gives them new priorities."""
    rng, rings = np.random.default_rng(0), np.arange(work.PRIORITIZED_RINGS)
    buffer = data.PrioritizedVectorReplayBuffer(rows, len(rings), alpha=0.6, beta=0.4)
    zeros, going = np.zeros(len(rings)), np.zeros(len(rings), bool)
    for _ in range(rows // len(rings)):
        step = dict(obs=zeros, act=zeros, rew=zeros, terminated=going, truncated=going, info={})
        buffer.add(data.Batch(step), rings)
    buffer.update_weight(np.arange(rows), rng.lognormal(size=rows))
    errors = torch.from_numpy(rng.lognormal(size=(work.DRAWS, 32)).astype(np.float32))

    def advance():
        for error in errors:
            if reads:
                _, indices = buffer.sample(32)
            else:
                buffer.get_weight(indices := buffer.sample_indices(32))
            buffer.update_weight(indices, error)

    return Work(advance, work.DRAWS)


def cql(net=None, **options) -> Work:
    net = net or work.OwnQRDQN()
    optim = torch.optim.Adam(net.parameters(), lr=1e-4)
    policy = policies.DiscreteCQLPolicy(net, optim, 0.99, QUANTILES, 1, 500, min_q_weight=10)
    arguments = (policy, filled(work.OFFLINE_ROWS), None, 1, work.UPDATES, 1, 32)
    advance = partial(trainers.offline_trainer, *arguments, **QUIET, **options)
    return timed(advance, work.UPDATES, policy)
