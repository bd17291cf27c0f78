"""The jobs as a Tianshou 0.5.1 script. $PACKAGE says whose classes it imports."""

import math
import os
from functools import partial
from importlib import import_module

import networks
import priorities
import torch
import work
from work import ENVS, QUANTILES, Work

PACKAGE = os.environ["PACKAGE"]
data, env, policies, trainers, nets, heads = (
    import_module(f"{PACKAGE}.{part}")
    for part in ("data", "env", "policy", "trainer", "utils.net.common", "utils.net.discrete")
)
continuous = import_module(f"{PACKAGE}.utils.net.continuous")
FRAMES = dict(stack_num=4, ignore_obs_next=True, save_only_last_obs=True)
QUIET = dict(verbose=False, show_progress=False)

prioritize = priorities.prioritize


def training(policy, envs, buffer, steps, batch_size, **options) -> Work:
    policy.set_eps(0.1)
    collector = data.Collector(policy, envs, buffer, exploration_noise=True)
    collector.collect(n_step=32 * ENVS)
    arguments = (policy, collector, None, 1, steps, ENVS, 1, batch_size, 1 / ENVS)
    advance = partial(trainers.offpolicy_trainer, *arguments, **QUIET, **options)
    return timed(advance, steps, [policy.optim])


def timed(advance, units, optims) -> Work:
    return Work(advance, units, () if PACKAGE == "mylib" else optims)


def reference(net=None, envs=None, **options) -> Work:
    net = net or networks.OwnQRDQN()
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
    return training(small_dqn(), envs, buffer, work.CARTPOLE_STEPS, work.DQN_BATCH)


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
    return timed(advance, work.ROLLOUT, [policy.optim])


def sac(width, batch_size) -> Work:
    hidden, steps = [width] * 2, work.pendulum_steps(batch_size)
    actor = continuous.ActorProb(nets.Net(3, 0, hidden), 1, unbounded=True, conditioned_sigma=True)
    one, two = (continuous.Critic(nets.Net(3, 1, hidden, concat=True)) for _ in range(2))
    log_alpha = torch.tensor([math.log(work.FIRST_ALPHA)], requires_grad=True)
    weights = [actor.parameters(), one.parameters(), two.parameters(), [log_alpha]]
    optims = [torch.optim.Adam(group, lr=work.SAC_LR) for group in weights]
    policy = policies.SACPolicy(
        actor=actor,
        actor_optim=optims[0],
        critic1=one,
        critic1_optim=optims[1],
        critic2=two,
        critic2_optim=optims[2],
        alpha=(work.TARGET_ENTROPY, log_alpha, optims[3]),
        tau=work.TAU,
        gamma=work.GAMMA,
        action_space=work.pendulum().action_space,
        action_scaling=False,
    )
    envs, buffer = env.DummyVectorEnv([work.pendulum]), data.ReplayBuffer(work.SAC_ROWS)
    collector = data.Collector(policy, envs, buffer)
    collector.collect(n_step=work.SAC_WARMUP, random=True)
    counts = dict(max_epoch=1, step_per_epoch=steps, step_per_collect=1, episode_per_test=1)
    counts |= dict(batch_size=batch_size, update_per_step=1)
    advance = partial(trainers.offpolicy_trainer, policy, collector, None, **counts, **QUIET)
    return timed(advance, steps, optims)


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
    buffer, net = filled(rows), networks.Worthless()
    policy = policies.DQNPolicy(net, torch.optim.Adam(net.parameters()), 0.99, 3, is_double=False)

    def advance():
        for _ in range(work.DRAWS):
            batch, indices = buffer.sample(32)
            policy.process_fn(batch, buffer, indices)

    return Work(advance, work.DRAWS)


def cql(net=None, **options) -> Work:
    net = net or networks.OwnQRDQN()
    optim = torch.optim.Adam(net.parameters(), lr=1e-4)
    policy = policies.DiscreteCQLPolicy(net, optim, 0.99, QUANTILES, 1, 500, min_q_weight=10)
    arguments = (policy, filled(work.OFFLINE_ROWS), None, 1, work.UPDATES, 1, 32)
    advance = partial(trainers.offline_trainer, *arguments, **QUIET, **options)
    return timed(advance, work.UPDATES, [policy.optim])
