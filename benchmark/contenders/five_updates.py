"""Five updates of some policies, from the same weights and rows: five_updates.py PACKAGE FOLDER

The first package to run leaves its weights in the folder, and the second loads them strictly.
"""

import json
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch.distributions import Categorical, Independent, Normal

package, folder = sys.argv[1], Path(sys.argv[2])
data, policies, common, discrete, continuous = (
    import_module(f"{package}.{name}")
    for name in ("data", "policy", "utils.net.common", "utils.net.discrete", "utils.net.continuous")
)
NOISE, ROWS, BOX = 0.3, 24, gym.spaces.Box(-1, 1, (2,))
Normal.rsample = lambda self, *_: self.loc + NOISE * self.scale  # so that both draw alike
if package == "mylib":
    import_module("mylib.policy.parts.draws").Draws.normal = lambda _, __, x: torch.full_like(
        x, NOISE
    )


def trunk(**options):
    return common.Net(3, hidden_sizes=[8], activation=torch.nn.Tanh, **options)


def adam(*nets):
    return torch.optim.Adam(torch.nn.ModuleList(nets).parameters(), 3e-3, eps=1e-4)


def with_adams(*nets):
    return [part for net in nets for part in (net, adam(net))]


def temperature(entropy):
    log_alpha = torch.full((1,), -1.0, requires_grad=True)
    return entropy, log_alpha, torch.optim.Adam([log_alpha], 0.01)


def rows(actions):
    """Episodes of four steps. `actions` is a space."""
    rng, buffer = np.random.default_rng(0), data.ReplayBuffer(ROWS)
    actions.seed(0)
    states = (
        rng.integers(3, size=ROWS + 1)
        if actions == gym.spaces.Discrete(2)
        else rng.normal(size=(ROWS + 1, 3))
    )
    for k in range(ROWS):
        step = dict(obs=states[k], act=actions.sample(), rew=rng.normal(), obs_next=states[k + 1])
        buffer.add(data.Batch(**step, terminated=k % 4 == 3, truncated=False, info={}))
    return buffer


def fqf():
    net, proposer = (
        discrete.FullQuantileFunction(trunk(), 3, [8], 2),
        discrete.FractionProposalNetwork(4, 8),
    )
    parts = net, adam(net), proposer, torch.optim.SGD(proposer.parameters(), 1e-3)
    return policies.FQFPolicy(*parts, 0.9, 4, 0.1, 2, 2), gym.spaces.Discrete(3)


def bdq():
    net = common.BranchingNet(3, 2, 4, [8], [8], [8])
    return policies.BranchingDQNPolicy(
        net, adam(net), target_update_freq=2
    ), gym.spaces.MultiDiscrete([4, 4])


def on_policy(kind, is_discrete=False, **options):
    if is_discrete:
        actor, dist, space = discrete.Actor(trunk(), 3), Categorical, gym.spaces.Discrete(3)
    else:
        actor, space = continuous.ActorProb(trunk(), 2, unbounded=True), BOX
        dist = lambda *output: Independent(Normal(*output), 1)  # noqa: E731
    critic = continuous.Critic(trunk())
    options |= dict(action_space=space, action_scaling=not is_discrete, discount_factor=0.9)
    return kind(actor, critic, adam(actor, critic), dist, **options), space


def gail():
    expert, judge = data.ReplayBuffer(1), continuous.Critic(trunk(action_shape=2, concat=True))
    step = dict(obs=np.ones(3), act=np.full(2, 0.5), rew=0, obs_next=np.ones(3), info={})
    expert.add(data.Batch(**step, terminated=True, truncated=False))
    own = dict(expert_buffer=expert, disc_net=judge, disc_optim=adam(judge), disc_update_num=1)
    return on_policy(policies.GAILPolicy, **own)


def redq():
    linear = partial(common.EnsembleLinear, 3)
    joined = trunk(action_shape=2, concat=True, linear_layer=linear)
    critics = continuous.Critic(joined, linear_layer=linear, flatten_input=False)
    nets = with_adams(continuous.ActorProb(trunk(), 2, unbounded=True), critics)
    own = dict(tau=0.1, alpha=temperature(-2), estimation_step=2, actor_delay=2, action_space=BOX)
    return policies.REDQPolicy(*nets, ensemble_size=3, subset_size=3, **own), BOX


def discrete_sac():
    critics = [discrete.Critic(trunk(), last_size=3) for _ in range(2)]
    nets = with_adams(discrete.Actor(trunk(), 3, softmax_output=False), *critics)
    return policies.DiscreteSACPolicy(*nets, tau=0.1, alpha=temperature(0.5)), gym.spaces.Discrete(
        3
    )


def psrl():
    priors = np.ones((3, 2, 3)), np.zeros((3, 2)), np.ones((3, 2))
    return policies.PSRLPolicy(*priors, 0.9), gym.spaces.Discrete(2)


def offline_bcq():
    twins = [continuous.Critic(trunk(action_shape=2, concat=True)) for _ in range(2)]
    vae = continuous.VAE(common.MLP(5, 0, [8]), common.MLP(7, 2, [8]), 8, 4, 1.0)
    return policies.BCQPolicy(
        *with_adams(continuous.Perturbation(common.MLP(5, 2), 1.0), *twins, vae)
    ), None


MAKERS = {
    "fqf": fqf,
    "bdq": bdq,
    "npg": partial(on_policy, policies.NPGPolicy, actor_step_size=0.1),
    "npg-discrete": partial(on_policy, policies.NPGPolicy, is_discrete=True, actor_step_size=0.1),
    "trpo": partial(on_policy, policies.TRPOPolicy),
    "gail": gail,
    "redq": redq,
    "discrete-sac": discrete_sac,
    "psrl": psrl,
    "bcq": offline_bcq,  # whose weights are only loaded
}
found = {}
for name, make in MAKERS.items():
    torch.manual_seed(0)
    (policy, actions), file = make(), folder / f"{name}.pth"
    if not file.exists():
        torch.save(policy.state_dict(), file)
    elif name != "psrl":  # which has no weights in Tianshou
        policy.load_state_dict(torch.load(file))
    sizes = dict(batch_size=ROWS, repeat=1) if isinstance(policy, policies.PGPolicy) else {}
    updates = [policy.update(0, rows(actions), **sizes) for _ in range(5 if actions else 0)]
    found[name] = [{key: float(np.mean(x)) for key, x in one.items()} for one in updates]
(folder / f"{package}.json").write_text(json.dumps(found))
