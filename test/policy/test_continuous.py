import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import row, same_weights, thorough, through_a_file

from mylib.core import MultipleLRSchedulers, NonFiniteError, UsageError
from mylib.data import Batch, Collector, PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.exploration import OUNoise
from mylib.net.common import Net
from mylib.net.continuous import Actor, ActorProb, Critic
from mylib.net.encoders import make_encoder
from mylib.policy import DDPGPolicy, SACPolicy, TD3BCPolicy, TD3Policy
from mylib.trainer import offpolicy_trainer

KINDS = [DDPGPolicy, TD3Policy, SACPolicy, TD3BCPolicy]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


class Constant(torch.nn.Module):
    """An actor that always gives one action or, with `sigma`, one Gaussian."""

    def __init__(self, act, sigma=None):
        super().__init__()
        self.act, self.sigma = torch.nn.Parameter(torch.tensor([act])), sigma

    def forward(self, obs, state=None, info=None):
        act = self.act.expand(len(obs), 1)
        return (act if self.sigma is None else (act, torch.full_like(act, self.sigma))), state


class Line(torch.nn.Module):
    """A critic whose value is slope * action + offset."""

    def __init__(self, slope, offset=0.0):
        super().__init__()
        self.slope, self.offset = torch.nn.Parameter(torch.tensor(slope)), offset

    def forward(self, obs, act):
        return self.slope * torch.as_tensor(act, dtype=torch.float32) + self.offset


def with_sgd(*nets, lr=0.0):
    return [part for net in nets for part in (net, torch.optim.SGD(net.parameters(), lr))]


def one_row(buffer=None, **flags):
    buffer = ReplayBuffer(1) if buffer is None else buffer
    buffer.add(row([0.0], 1.0, act=[1.0], obs_next=[0.0], **flags))
    return buffer


def targets(policy, count=1, **flags):
    buffer, indices = one_row(**flags), np.zeros(count, int)
    return policy.process_fn(buffer[indices], buffer, indices).returns.flatten().numpy()


def build(kind, observations, actions, **options):
    def with_adam(net):
        return net, torch.optim.Adam(net.parameters(), 1e-2)

    def critic():
        return with_adam(Critic(Net(make_encoder(observations), actions.shape, [16], concat=True)))

    trunk = Net(make_encoder(observations), hidden_sizes=[16])
    actor = Actor(trunk, actions.shape)
    if issubclass(kind, SACPolicy):
        actor = ActorProb(trunk, actions.shape, unbounded=True, conditioned_sigma=True)
        log_alpha = torch.nn.Parameter(torch.tensor([-2.0]))
        options["alpha"] = (-1.0, log_alpha, torch.optim.Adam([log_alpha], 1e-2))
    critics = critic() if kind is DDPGPolicy else (*critic(), *critic())
    return kind(*with_adam(actor), *critics, action_space=actions, **options)


def parts(kind, seed=0, env_fn=lambda: gym.make("Pendulum-v1", max_episode_steps=9), **options):
    np.random.seed(seed)
    torch.manual_seed(seed)
    train_envs, test_envs = DummyVectorEnv([env_fn] * 2), DummyVectorEnv([env_fn])
    train_envs.seed(seed)
    policy = build(kind, train_envs.observation_space[0], train_envs.action_space[0], **options)
    collector = Collector(policy, train_envs, VectorReplayBuffer(500, 2), exploration_noise=True)
    collector.collect(n_step=40, random=True)
    return policy, collector, Collector(policy, test_envs, exploration_noise=True)


def test_ddpg_by_hand():
    policy = DDPGPolicy(*with_sgd(Constant(0.5), Line(4.0), lr=0.25), tau=0.5, gamma=0.5)
    assert targets(policy) == 1 + 0.5 * 2 == targets(policy, truncated=True)
    assert targets(policy, terminated=True) == 1
    # The error of 2 takes the slope from 4 to 3, and the actor then climbs that slope.
    assert policy.update(1, one_row()) == {"loss/critic": 4, "loss/actor": -1.5}
    assert (policy.actor.act.item(), policy.actor_old.act.item()) == (1.25, 0.875)
    assert (policy.critic.slope.item(), policy.critic_old.slope.item()) == (3, 3.5)


def test_td3_takes_the_lower_target_and_the_mean_error_as_priority():
    nets = with_sgd(Constant(0.5), Line(4.0), Line(8.0, -3.0))
    policy = TD3Policy(*nets, gamma=0.5, policy_noise=0)
    buffer = one_row(PrioritizedReplayBuffer(1, 1, 1, weight_norm=False))
    buffer.update_weight(0, 2.0)  # for an importance weight of a half
    losses = {"loss/actor": -2, "loss/critic1": 2.5**2 / 2, "loss/critic2": 3.5**2 / 2}
    assert policy.update(1, buffer) == pytest.approx(losses)
    assert buffer.get_weight(0) == pytest.approx(1 / 3)  # of a priority of 3


def test_td3s_target_noise_is_clipped():
    nets = with_sgd(Constant(0.0), Line(1.0), Line(1.0))
    noise = targets(TD3Policy(*nets, gamma=1, policy_noise=0.5, noise_clip=0.5), 9999) - 1
    assert np.abs(noise).max() == 0.5 and np.mean(np.abs(noise) == 0.5) == pytest.approx(0.32, 0.05)


def test_td3_moves_its_actor_and_targets_only_every_fth_update():
    policy = TD3Policy(*with_sgd(Constant(0.0), Line(1.0), Line(1.0), lr=0.1), update_actor_freq=3)
    seen = [(0.0, 1.0)]
    for _ in range(5):
        policy.update(1, one_row())
        seen.append((policy.actor.act.item(), policy.critic2_old.slope.item()))
    assert (np.diff(seen, axis=0) != 0).T.tolist() == [[True, False, False, True, False]] * 2


def test_td3_bc_by_hand():
    nets = with_sgd(Constant(0.5), Line(4.0, -6.0), Line(0.0))
    policy = TD3BCPolicy(*nets, alpha=2.0)
    assert policy.update(1, one_row())["loss/actor"] == pytest.approx(0.5**2 + 2)
    assert policy.actor.act.grad.item() == pytest.approx(-2 * 0.5 - 2 * 4 / 4)


def test_td3_bc_values_no_action_beyond_the_bounds():
    nets = with_sgd(Constant(0.9), Line(1.0), Line(1.0))
    assert targets(TD3BCPolicy(*nets, gamma=1, action_space=spaces.Box(-5, 5)), 99).max() == 2


def test_sac_by_hand():
    """In eval mode the action is tanh(0.5) = 0.46212, of log density -0.91894 + 0.24023."""
    log_alpha = torch.tensor([np.log(0.5)], dtype=torch.float32, requires_grad=True)
    alpha = (-1.0, log_alpha, torch.optim.SGD([log_alpha], 0.1))
    nets = with_sgd(Constant(0.5, 1.0), Line(2.0), Line(1.0))
    policy, value = SACPolicy(*nets, gamma=0.5, alpha=alpha).eval(), 0.46212 + 0.5 * 0.67871
    result = policy(Batch(obs=[[0.0]]))
    assert (result.act.item(), result.log_prob.item()) == pytest.approx((0.46212, -0.67871), 1e-4)
    assert result.dist.mean.item() == 0.5 and targets(policy) == pytest.approx(1 + value / 2, 1e-4)
    expected = {
        "loss/critic1": (2 - 1 - value / 2) ** 2,
        "loss/critic2": (value / 2) ** 2,
        "loss/actor": -value,
        "loss/alpha": np.log(0.5) * 1.67871,
        "alpha": 0.5 * np.exp(-0.167871),  # it falls, as the entropy is above its target
    }
    assert policy.update(1, one_row()) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (DDPGPolicy, "actor actor_old critic critic_old"),
        (TD3Policy, "actor actor_old critic1 critic1_old critic2 critic2_old"),
        (SACPolicy, "actor critic1 critic1_old critic2 critic2_old"),
    ],
)
def test_the_state_dict_has_tianshous_networks(kind, names):
    policy = parts(kind)[0].train()
    assert {key.split(".")[0] for key in policy.state_dict()} == set(names.split())
    assert all(net.training != name.endswith("_old") for name, net in policy.named_children())


class Aim(gym.Env):
    """One step, which pays the more the nearer each of four actions is to 3 or 5."""

    observation_space = spaces.Dict(side=spaces.Discrete(2), light=spaces.Box(0, 1, (1,)))
    action_space = spaces.Box(2, 6, (2, 2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"side": self.np_random.integers(2), "light": np.ones(1, np.float32)}
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.obs, -np.abs(action - 3 - 2 * self.obs["side"]).mean(), True, False, {}


@pytest.mark.parametrize(
    "kind", [*map(thorough, KINDS[:2]), KINDS[2]], ids=lambda kind: kind.__name__
)
def test_it_learns_from_dicts_to_act_within_shifted_bounds(kind):
    policy, collector, tester = parts(kind, env_fn=Aim)
    collector.collect(n_step=400, random=True)
    offpolicy_trainer(policy, collector, None, 1, 300, 10, 0, 64, verbose=False)
    policy.eval().set_exp_noise(None)
    assert tester.collect(n_episode=10)["rew"] > -0.5  # acting in the middle gives -1
    assert collector.buffer.act.shape == (500, 2, 2)
    assert collector.buffer.origin.action_space == spaces.Box(-1, 1, (2, 2))


@every_kind
def test_a_seed_repeats_on_two_threads_however_much_is_tested(kind):
    def trained(episodes):
        policy, *collectors = parts(kind)
        policy.set_exp_noise(OUNoise())
        offpolicy_trainer(policy, *collectors, 2, 12, 4, episodes, 8, overlap=True, verbose=False)
        return policy

    assert same_weights(trained(1), trained(2))


def test_the_default_noise_follows_the_seed_and_forward_adds_none():
    first, again, other = (parts(DDPGPolicy, seed)[0] for seed in (0, 0, 1))
    noises = [one.exploration_noise(np.zeros(9999), Batch()) for one in (first, again, other)]
    assert (noises[0] == noises[1]).all() and (noises[0] != noises[2]).all()
    batch = Batch(obs=np.ones((1, 3)))
    assert noises[0].std() == pytest.approx(0.1, 0.05) and first(batch).act == first(batch).act


@every_kind
def test_state_carries_everything_that_training_depends_on(kind, tmp_path):
    def make(seed):
        policy, collector, _ = parts(kind, seed)
        policy.set_exp_noise(OUNoise())
        decay = torch.optim.lr_scheduler.ExponentialLR(policy.actor_optim, 0.5)
        policy.lr_scheduler = MultipleLRSchedulers(decay)
        return policy, collector.buffer

    def go_on(policy, buffer):
        losses = [policy.update(8, buffer) for _ in range(3)]
        act = policy(buffer[:2]).act.detach().numpy()
        return losses, policy.exploration_noise(act, Batch()).tolist()

    (policy, buffer), (twin, other) = make(0), make(1)
    go_on(policy, buffer)
    saved = through_a_file([policy.state_dict(), policy.get_state(), buffer.get_state()], tmp_path)
    for load, state in zip((twin.load_state_dict, twin.set_state, other.set_state), saved):
        load(state)
    assert go_on(twin, other) == go_on(policy, buffer) and same_weights(twin, policy)


@every_kind
def test_a_nan_reward_stops_training_before_the_weights_are_spoiled(kind):
    policy, collector, _ = parts(kind)
    collector.buffer.rew[1] = np.nan
    with pytest.raises(NonFiniteError, match="non-finite values in: rew"):
        policy.update(0, collector.buffer)
    assert same_weights(policy, parts(kind)[0])


@every_kind
def test_discrete_actions_are_refused(kind):
    with pytest.raises(UsageError, match=r"continuous \(Box\) actions, but this has Discrete\(2\)"):
        Collector(parts(kind)[0], DummyVectorEnv([lambda: gym.make("CartPole-v1")]))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (TD3Policy, {"action_space": spaces.Discrete(2)}, r"continuous \(Box\) actions"),
        (TD3Policy, {"action_space": spaces.Box(-np.inf, 1)}, "finite bounds"),
        (TD3Policy, {"action_bound_method": "tanh"}, "squash actions twice"),
        (TD3Policy, {"update_actor_freq": 0}, "at least 1"),
        (TD3BCPolicy, {"alpha": -1}, "0 or more"),
        (SACPolicy, {"tau": -0.1}, "tau must be"),
        (SACPolicy, {"alpha": (-1, torch.zeros(1), None)}, "requires a gradient"),
    ],
)
def test_bad_arguments_are_refused(kind, options, message):
    with pytest.raises(UsageError, match=message):
        kind(*with_sgd(Constant(0.0), Line(1.0), Line(1.0)), **options)


def test_sac_refuses_an_actor_that_gives_no_gaussian():
    with pytest.raises(UsageError, match="as ActorProb does"):
        SACPolicy(*with_sgd(Constant(0.0), Line(1.0), Line(1.0)))(Batch(obs=[0, 0]))
