"""A tiny specimen of every policy and every bonus, and a short run that trains it.

The first release wrote files/runs-format-1.tar.xz from the specimens that it had:

    python test/zoo.py runs && tar -cJf runs-format-1.tar.xz runs
"""

import json
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from mylib import exploration as bonuses
from mylib import policy as policies
from mylib.data import (
    Batch,
    Collector,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
)
from mylib.env import DummyVectorEnv
from mylib.net import continuous, discrete
from mylib.net.common import MLP, BranchingNet, EnsembleLinear, Net
from mylib.net.encoders import make_encoder
from mylib.net.memory import Memory
from mylib.net.recurrent import RecurrentQ
from mylib.run import Run, RunSettings, load_agent
from mylib.trainer import OffpolicyTrainer, OnpolicyTrainer

PLANE, MOVES, PUSHES = spaces.Box(-9, 9, (2,)), spaces.Discrete(3), spaces.Box(-2, 2, (1,))
PROBES = np.float32([[0, 0], [1, -2], [-3, 0.5], [4, 4]])


class Drift(gym.Env):
    """A point that is pushed about, and paid for staying near the middle."""

    observation_space = PLANE

    def __init__(self, actions=MOVES, render_mode=None):
        self.action_space = type(actions)(3) if actions is MOVES else spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.at.astype(np.float32), {}

    def step(self, action):
        push = float(action[0]) / 2 if np.ndim(action) else action - 1
        self.at, self.steps = self.at + np.array([push / 2, self.at[0] / 4]), self.steps + 1
        fell = bool(abs(self.at[0]) > 1.5)
        return self.at.astype(np.float32), 1 - abs(self.at[0]), fell, self.steps == 5, {}


def adam(*nets):
    """With a large ε, so that a step does not magnify the rounding of a gradient."""
    return torch.optim.Adam(nn.ModuleList(nets).parameters(), 1e-2, eps=1e-3)


def value(kind, net=None, **options):
    net = net or Net(2, 3, [4], dueling_param=({}, {}))
    policy = kind(net, adam(net), **{"estimation_step": 2, "target_update_freq": 3, **options})
    policy.set_eps(0.3)
    return policy


def rainbow():
    net = Net(2, 3, [4], softmax=True, num_atoms=5, linear_layer=discrete.NoisyLinear)
    return value(policies.RainbowPolicy, net, num_atoms=5)


def recurrent(encoder=None):
    net, options = RecurrentQ(make_encoder(PLANE), 3, 4), dict(burn_in=1, unroll=2)
    if encoder:
        options["bonus"] = bonuses.WorldModel(encoder(make_encoder(PLANE)), MOVES, 4, 4)
    return value(policies.RecurrentDQNPolicy, net, **options)


def bcq():
    net, imitator = Net(2, 3, [4]), Net(2, 3, [4])
    return policies.DiscreteBCQPolicy(net, imitator, adam(net, imitator), 0.9, 2, 3, 0.3)


def crr():
    actor, critic = Net(2, 3, [4]), discrete.Critic(Net(2, 0, [4]), last_size=3)
    optim = adam(actor, critic)
    return policies.DiscreteCRRPolicy(
        actor, critic, optim, target_update_freq=3, deterministic_eval=True
    )


def imitation():
    return policies.ImitationPolicy(net := Net(2, 3, [4]), adam(net), action_space=MOVES)


def actor_critic(kind, critics, head=continuous.Actor, **options):
    nets = [head(Net(2, 0, [4]), 1)]
    nets += [continuous.Critic(Net(2, 1, [4], concat=True)) for _ in range(critics)]
    return kind(*with_adams(*nets), tau=0.1, estimation_step=2, action_space=PUSHES, **options)


def sac():
    log_alpha = torch.zeros(1, requires_grad=True)
    alpha = (-1.0, log_alpha, torch.optim.Adam([log_alpha], 0.1))
    return actor_critic(policies.SACPolicy, 2, continuous.ActorProb, alpha=alpha)


def with_adams(*nets):
    return [part for net in nets for part in (net, adam(net))]


def discrete_twins(kind, *more, **options):
    critics = [discrete.Critic(Net(2, 0, [4]), last_size=size) for size in (3, 3, *more)]
    actor = discrete.Actor(Net(2, 0, [4]), 3, softmax_output=False)
    return kind(*with_adams(actor, *critics), action_space=MOVES, **options)


def iql():
    critics = [continuous.Critic(Net(2, size, [4], concat=size > 0)) for size in (1, 1, 0)]
    nets = with_adams(continuous.ActorProb(Net(2, 0, [4]), 1), *critics)
    return policies.IQLPolicy(*nets, action_space=PUSHES)


def continuous_bcq():
    critics = [continuous.Critic(Net(2, 1, [4], concat=True)) for _ in range(2)]
    vae = continuous.VAE(MLP(3, 0, [4]), MLP(4, 1, [4]), 4, 2, 1.0)
    nets = with_adams(continuous.Perturbation(MLP(3, 1), 1.0), *critics, vae)
    return policies.BCQPolicy(*nets, forward_sampled_times=5, action_space=PUSHES)


def ensemble(kind, outputs, **options):
    linear = partial(EnsembleLinear, 3)
    trunk = Net(2, 1, [4], concat=True, linear_layer=linear)
    critics = continuous.Critic(trunk, linear_layer=linear, flatten_input=False, last_size=outputs)
    nets = with_adams(continuous.ActorProb(Net(2, 0, [4]), 1), critics)
    return kind(*nets, estimation_step=2, action_space=PUSHES, **options)


def crossq():
    twins = [continuous.Critic(Net(2, 1, [4], nn.BatchNorm1d, concat=True)) for _ in range(2)]
    actor = with_adams(continuous.ActorProb(Net(2, 0, [4]), 1))
    return policies.CrossQPolicy(
        *actor, *twins, adam(*twins), estimation_step=2, action_space=PUSHES
    )


def fqf():
    net = discrete.FullQuantileFunction(Net(2, 0, [4]), 3, num_cosines=2)
    proposer = discrete.FractionProposalNetwork(3, 4)
    return value(policies.FQFPolicy, net, fraction_model=proposer, fraction_optim=adam(proposer))


def gail():
    expert = ReplayBuffer(1)
    expert.add(Batch(obs=PROBES[1], act=2, rew=0, terminated=True, truncated=False))
    judge = continuous.Critic(Net(2, 3, [4], concat=True))
    own = dict(dist_fn=None, expert_buffer=expert, disc_net=judge, disc_optim=adam(judge))
    return gradient(policies.GAILPolicy, **own)


def psrl():
    return policies.PSRLPolicy(np.ones((4, 2, 4)), np.zeros((4, 2)), np.ones((4, 2)), 0.9)


def gradient(kind, actions=MOVES, trunk=None, heads=1, **options):
    trunks = [trunk] * 2 if trunk else [Net(2, 0, [4], activation=nn.Tanh) for _ in range(2)]
    if actions is MOVES:
        nets = [discrete.Actor(trunks[0], 3, softmax_output=False)]
    else:
        nets = [continuous.ActorProb(trunks[0], 1, unbounded=True)]
    if kind is not policies.PGPolicy:
        nets.append(discrete.Critic(trunks[1], last_size=heads))
    return kind(*nets, adam(*nets), action_space=actions, deterministic_eval=True, **options)


def curious():
    model = discrete.IntrinsicCuriosityModule(nn.Linear(2, 3), 3, 3)
    return policies.ICMPolicy(value(policies.DQNPolicy), model, adam(model), 1, 0.1, 0.2)


dqn, ppo = partial(value, policies.DQNPolicy), partial(gradient, policies.PPOPolicy)
SPECIMENS = {
    "dqn": lambda: dqn(average_updates=4),
    "dqn-prioritized": lambda: dqn(clip_loss_grad=True, tau=0.5, is_double=False),
    "c51": lambda: value(policies.C51Policy, Net(2, 3, softmax=True, num_atoms=5), num_atoms=5),
    "rainbow-prioritized": rainbow,
    "qrdqn": lambda: value(policies.QRDQNPolicy, Net(2, 3, [4], num_atoms=4), num_quantiles=4),
    "iqn": lambda: value(
        policies.IQNPolicy, discrete.ImplicitQuantileNetwork(Net(2, 0, [4]), 3, num_cosines=2)
    ),
    "recurrent-prioritized": recurrent,
    "cql": lambda: value(policies.DiscreteCQLPolicy, Net(2, 3, num_atoms=4), num_quantiles=4),
    "bcq": bcq,
    "crr": crr,
    "imitation": imitation,
    "ddpg": lambda: actor_critic(policies.DDPGPolicy, 1, exploration_noise=bonuses.OUNoise()),
    "td3-prioritized": lambda: actor_critic(policies.TD3Policy, 2),
    "td3bc": lambda: actor_critic(policies.TD3BCPolicy, 2),
    "sac": sac,
    "iql": iql,
    "discrete-sac": lambda: discrete_twins(policies.DiscreteSACPolicy),
    "redq": lambda: ensemble(policies.REDQPolicy, 1, ensemble_size=3, actor_delay=2),
    "tqc": lambda: ensemble(policies.TQCPolicy, 4),
    "crossq": crossq,
    "fqf": fqf,
    "bdq": lambda: value(policies.BranchingDQNPolicy, BranchingNet(2, 1, 3), action_space=PUSHES),
    "npg": lambda: gradient(policies.NPGPolicy),
    "trpo": lambda: gradient(policies.TRPOPolicy, PUSHES),
    "gail": gail,
    "psrl": psrl,
    "self-play": lambda: policies.MultiAgentPolicyManager([dqn(), dqn()], ["a", "b"]),
    "discrete-iql": lambda: discrete_twins(policies.DiscreteIQLPolicy, 1),
    "continuous-cql": lambda: actor_critic(policies.CQLPolicy, 2, continuous.ActorProb),
    "continuous-bcq": continuous_bcq,
    "pg": lambda: gradient(policies.PGPolicy, reward_normalization=True),
    "a2c": lambda: gradient(policies.A2CPolicy, trunk=Net(2, 0, [4]), reward_normalization=True),
    "ppo": lambda: ppo(
        max_grad_norm=0.5, norm_obs=True, observation_space=PLANE, scale_rewards=True
    ),
    "ppo-gaussian": lambda: ppo(PUSHES, value_clip=True, dual_clip=2, recompute_advantage=True),
    "ppo-memory": lambda: ppo(trunk=Memory(Net(2, 0, [4]), 3), sequence_length=2),
    "random": lambda: policies.RandomPolicy(MOVES),
    "icm-policy": curious,
    "counts": lambda: dqn(bonus=bonuses.Counts(0.1, "std")),
    "rnd": lambda: ppo(heads=2, bonus=bonuses.RND(PLANE, 4), bonus_discount=0.9),
    "icm": lambda: dqn(bonus=bonuses.ICM(PLANE, MOVES, 1)),
    "e3b": lambda: ppo(bonus=bonuses.E3B(PLANE, MOVES, 2)),
    "vae": lambda: ppo(bonus=bonuses.VAE(PLANE, 1)),
    "wmse": lambda: recurrent(lambda net: bonuses.WMSEEncoder(net, 2, batch_size=8, shift=0)),
    "inverse": lambda: recurrent(lambda net: bonuses.InverseEncoder(net, MOVES, 2, batch_size=8)),
    "cpc": lambda: recurrent(lambda net: bonuses.CPCEncoder(net, MOVES, 2, 5e-4, 4, 2, 4)),
}


class InTurns(gym.ObservationWrapper):
    """Two agents push in turn, and share their rewards."""

    def observation(self, obs):
        return {"agent_id": "ab"[self.env.steps % 2], "obs": obs}


def env_for(policy, **options):
    if "model._trans_count" in policy.state_dict():
        return gym.make("mylib/Chain-v0", length=4, max_episode_steps=5)
    if hasattr(policy, "policies"):
        return InTurns(Drift(**options))
    return Drift(PUSHES if policy.action_space is PUSHES else MOVES, **options)


def collector_for(name, policy, seed=0):
    envs = DummyVectorEnv([partial(env_for, policy)] * 2)
    envs.seed(seed)
    if name.endswith("prioritized"):
        return Collector(policy, envs, PrioritizedVectorReplayBuffer(40, 2, 0.5, 0.5), None, True)
    return Collector(policy, envs, VectorReplayBuffer(40, 2), None, True)


def is_on_policy(policy):
    return isinstance(policy, policies.PGPolicy) or "model._trans_count" in policy.state_dict()


def trainer_for(name, policy, epochs=1, **options):
    collector = collector_for(name, policy)
    options |= dict(max_epoch=epochs, episode_per_test=1, batch_size=4, verbose=False)
    if is_on_policy(policy):
        sizes = dict(step_per_epoch=16, step_per_collect=8, repeat_per_collect=2)
        return OnpolicyTrainer(policy, collector, None, **sizes, **options)
    collector.collect(n_step=12)
    sizes = dict(step_per_epoch=10, step_per_collect=2, update_per_step=0.5)
    return OffpolicyTrainer(policy, collector, None, **sizes, **options)


@dataclass(frozen=True)
class Settings(RunSettings):
    task: str = "Drift"
    device: str = "cpu"


def train(name, folder, epochs, **settings):
    """Starts a run in `folder`, or resumes the one that is there. Gives its last policy."""
    with Run(Settings(run_dir=str(folder), epoch=epochs, **settings), name) as run:
        policy = SPECIMENS[name]()
        run.start(policy, partial(env_for, policy))
        run.train(trainer_for(name, policy, epochs, save_best_fn=run.save_best, logger=run.logger))
    return policy


def digest(policy):
    """The first few numbers of each tensor."""
    return {key: one.flatten()[:4].double().tolist() for key, one in policy.state_dict().items()}


def answers(folder, policy=None):
    agent = load_agent(folder, policy=policy)
    return [np.ravel(agent.act(obs, 0.5)).tolist() for obs in PROBES]


def write_runs(root):
    """For each, the files after one epoch, what its agent does, and its weights after a second."""
    for name in SPECIMENS:
        folder = root / name
        train(name, folder, 1)
        kept = [*folder.glob("*.json"), *folder.glob("*.pth"), max(folder.glob("checkpoint-*"))]
        files = {file: file.read_bytes() for file in (*kept, folder / "episodes.csv")}
        known = {"actions": answers(folder, curious() if name == "icm-policy" else None)}
        known["resumed"] = digest(train(name, folder, 2))
        for file in folder.iterdir():
            file.unlink()
        for file, content in files.items():
            file.write_bytes(content)
        (root / f"{name}.json").write_text(json.dumps(known))


if __name__ == "__main__":
    write_runs(Path(sys.argv[1]))
