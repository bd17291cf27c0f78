"""The jobs in Tianshou 2."""

import math

import gymnasium as gym
import networks
import priorities
import work
from tianshou.algorithm import DQN, PPO, QRDQN, SAC, DiscreteCQL
from tianshou.algorithm.algorithm_base import policy_within_training_step
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.qrdqn import QRDQNPolicy
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.modelfree.sac import AutoAlpha, SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic
from torch import distributions, nn
from work import ENVS, Work

FRAMES = dict(stack_num=4, ignore_obs_next=True, save_only_last_obs=True)
GAME = gym.spaces.Discrete(work.ACTIONS)

prioritize = priorities.prioritize
adams = []  # every optimiser of this process's one job


class ListedAdam(AdamOptimizerFactory):
    """Lists the optimisers that it makes, which Tianshou keeps private."""

    def create_instances(self, module):
        optim, scheduler = super().create_instances(module)
        adams.append(optim)
        return optim, scheduler


def repeated(algorithm, count, step, units, updates=True) -> Work:
    """Its trainer's steps without its trainer, which can only flatter it."""

    def advance():
        with policy_within_training_step(algorithm.policy):
            for _ in range(count):
                step()

    return Work(advance, units, adams if updates else ())


def collector_for(algorithm, env_fn, count, buffer):
    collector = Collector(algorithm, DummyVectorEnv([env_fn] * count), buffer, True)
    collector.collect(n_step=32 * count, reset_before_collect=True)
    return collector


def training(algorithm, env_fn, buffer, steps, batch_size) -> Work:
    collector = collector_for(algorithm, env_fn, ENVS, buffer)

    def step():
        collector.collect(n_step=ENVS)
        algorithm.update(buffer=buffer, sample_size=batch_size)

    return repeated(algorithm, steps // ENVS, step, steps)


def quantile_learner(kind, **options):
    policy = QRDQNPolicy(model=networks.OwnQRDQN(), action_space=GAME, eps_training=0.1)
    optim = ListedAdam(lr=1e-4)
    return kind(
        policy=policy, optim=optim, num_quantiles=work.QUANTILES, target_update_freq=500, **options
    )


def reference() -> Work:
    algorithm = quantile_learner(QRDQN, n_step_return_horizon=3)
    buffer = VectorReplayBuffer(100_000, ENVS, **FRAMES)
    return training(algorithm, work.pong, buffer, work.PONG_STEPS, 32)


def dqn(net, actions):
    return DQN(
        policy=DiscreteQLearningPolicy(model=net, action_space=actions, eps_training=0.1),
        optim=ListedAdam(lr=1e-3),
        n_step_return_horizon=3,
        target_update_freq=100 if isinstance(net, Net) else 0,
        is_double=False,
        huber_loss_delta=1.0,
    )


def small_dqn():
    return dqn(Net(state_shape=4, action_shape=2, hidden_sizes=work.HIDDEN), gym.spaces.Discrete(2))


def cartpole() -> Work:
    buffer = VectorReplayBuffer(20_000, ENVS)
    return training(small_dqn(), work.cartpole, buffer, work.CARTPOLE_STEPS, work.DQN_BATCH)


def ppo() -> Work:
    trunks = [Net(state_shape=4, hidden_sizes=work.PPO_HIDDEN, activation=nn.Tanh) for _ in "ac"]
    policy = ProbabilisticActorPolicy(
        actor=DiscreteActor(preprocess_net=trunks[0], action_shape=2, softmax_output=False),
        dist_fn=lambda logits: distributions.Categorical(logits=logits),
        action_space=gym.spaces.Discrete(2),
        action_scaling=False,
    )
    critic, optim = DiscreteCritic(preprocess_net=trunks[1]), ListedAdam(3e-4, eps=1e-5)
    algorithm = PPO(policy=policy, critic=critic, optim=optim, **work.PPO_LOSS)
    buffer = VectorReplayBuffer(work.ROLLOUT, work.PPO_ENVS)
    collector = collector_for(algorithm, work.cartpole, work.PPO_ENVS, buffer)

    def step():
        collector.reset_buffer(keep_statistics=True)
        collector.collect(n_step=work.ROLLOUT)
        algorithm.update(buffer=buffer, batch_size=work.MINIBATCH, repeat=work.PASSES)

    return repeated(algorithm, 1, step, work.ROLLOUT)


def sac(width, batch_size) -> Work:
    trunk = dict(state_shape=3, hidden_sizes=[width] * 2)
    actor = ContinuousActorProbabilistic(
        preprocess_net=Net(**trunk), action_shape=1, unbounded=True, conditioned_sigma=True
    )
    one, two = (
        ContinuousCritic(preprocess_net=Net(**trunk, action_shape=1, concat=True)) for _ in range(2)
    )
    optim, actions = ListedAdam(lr=work.SAC_LR), work.pendulum().action_space
    algorithm = SAC(
        policy=SACPolicy(actor=actor, action_space=actions, action_scaling=False),
        policy_optim=optim,
        critic=one,
        critic_optim=optim,
        critic2=two,
        critic2_optim=optim,
        alpha=AutoAlpha(work.TARGET_ENTROPY, math.log(work.FIRST_ALPHA), optim),
        tau=work.TAU,
        gamma=work.GAMMA,
    )
    buffer = ReplayBuffer(work.SAC_ROWS)
    collector = Collector(algorithm, DummyVectorEnv([work.pendulum]), buffer)
    collector.collect(n_step=work.SAC_WARMUP, random=True, reset_before_collect=True)

    def step():
        collector.collect(n_step=1)
        algorithm.update(buffer=buffer, sample_size=batch_size)

    return repeated(
        algorithm, work.pendulum_steps(batch_size), step, work.pendulum_steps(batch_size)
    )


def collect() -> Work:
    algorithm, count, steps = small_dqn(), work.COLLECTING_ENVS, work.CARTPOLE_STEPS
    collector = collector_for(algorithm, work.cartpole, count, VectorReplayBuffer(20_000, count))
    return repeated(algorithm, 1, lambda: collector.collect(n_step=steps), steps, updates=False)


def filled(rows):
    buffer = VectorReplayBuffer(rows, ENVS, **FRAMES)
    for step in work.atari_rows(rows):
        buffer.add(Batch(step, info={}), list(range(ENVS)))
    return buffer


def draw(rows) -> Work:
    algorithm, buffer = dqn(networks.Worthless(), GAME), filled(rows)

    def step():
        batch, indices = buffer.sample(32)
        algorithm._preprocess_batch(batch, buffer, indices)  # noqa: SLF001

    return repeated(algorithm, work.DRAWS, step, work.DRAWS, updates=False)


def cql() -> Work:
    algorithm, buffer = quantile_learner(DiscreteCQL, min_q_weight=10), filled(work.OFFLINE_ROWS)
    return repeated(
        algorithm,
        work.UPDATES,
        lambda: algorithm.update(buffer=buffer, sample_size=32),
        work.UPDATES,
    )
