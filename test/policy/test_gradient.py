"""REINFORCE, A2C and PPO."""

import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Categorical, Independent, Normal
from toys import Counter, Table, counters, row, same_weights, through_a_file

from mylib.core import NonFiniteError, UsageError
from mylib.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer, minibatches
from mylib.env import DummyVectorEnv
from mylib.exploration import RND, Counts
from mylib.net.common import ActorCritic, Net
from mylib.net.continuous import ActorProb
from mylib.net.discrete import Actor, Critic, NoisyLinear
from mylib.net.initialize import init_actor_critic
from mylib.net.memory import Memory
from mylib.policy import A2CPolicy, PGPolicy, PPOPolicy
from mylib.policy.parts.distributions import distribution_for

TWO = spaces.Discrete(2)


class Values(Table):
    def forward(self, obs):
        return super().forward(obs)[0]


def tabular(values, kind=A2CPolicy, **options):
    actor, critic = Table([[0.0, 0.0]] * len(values)), Values(values)
    optim = torch.optim.SGD([actor.rows, critic.rows], 1.0)
    options = {"discount_factor": 0.9, "gae_lambda": 0.8, "action_space": TWO, **options}
    return kind(actor, critic, optim, **options)


def three_steps(**others):
    """The second is truncated, in a state that no row starts from, and the third terminated."""
    buffer = ReplayBuffer(3)
    for t, obs_next in enumerate([1, 3, 4]):
        extra = {key: values[t] for key, values in others.items()}
        buffer.add(row(t, 1.0, t == 2, t == 1, obs_next=obs_next, **extra))
    return buffer


def processed(policy, buffer):
    batch, indices = buffer.sample(0)
    return policy.process_fn(batch, buffer, indices)


def parts(task="CartPole-v1", memory=0, shared=False, linear=nn.Linear, kind=PPOPolicy, **options):
    """A policy, and a collector of three envs whose episodes are truncated at nine steps."""
    np.random.seed(0)
    torch.manual_seed(0)
    envs = DummyVectorEnv([lambda: gym.make(task, max_episode_steps=9)] * 3)
    envs.seed(0)
    observations, actions = envs.observation_space[0], envs.action_space[0]
    trunks = [Net(observations.shape, 0, [8], linear_layer=linear) for _ in range(2)]
    if memory or shared:
        trunks = [Memory(trunks[0], memory) if memory else trunks[0]] * 2
    if isinstance(actions, spaces.Box):
        actor = ActorProb(trunks[0], actions.shape, unbounded=True)
    else:
        actor = Actor(trunks[0], 2, softmax_output=False)
    critic = Critic(trunks[1], last_size=1 + ("bonus_discount" in options))
    optim = torch.optim.Adam(ActorCritic(actor, critic).parameters(), 0.01)
    options |= {"observation_space": observations, "action_space": actions}
    policy = kind(actor, critic, optim, **options)
    return policy, Collector(policy, envs, VectorReplayBuffer(60, 3))


def rollout_and_update(policy, collector, batch_size=20, repeat=2):
    collector.collect(n_step=60)
    result = policy.update(0, collector.buffer, batch_size=batch_size, repeat=repeat)
    collector.reset_buffer(keep_statistics=True)
    return result


VALUES = [[0.5], [0.5], [0.5], [2.0], [0.5]]


def test_advantages_bootstrap_from_the_final_observation_only_at_a_truncation():
    batch = processed(tabular(VALUES), three_steps())
    assert batch.adv.tolist() == pytest.approx([0.95 + 0.72 * 2.3, 2.3, 0.5])
    assert batch.returns.tolist() == pytest.approx([3.106, 2.8, 1.0])


def test_a_truncation_can_count_as_the_end():
    batch = processed(tabular(VALUES, truncation_is_terminal=True), three_steps())
    assert batch.adv.tolist() == pytest.approx([0.95 + 0.72 * 0.5, 0.5, 0.5])


def test_advantages_do_not_run_from_one_env_into_the_next():
    buffer = VectorReplayBuffer(6, 2)
    for t in range(2):
        going = [False, False]
        buffer.add(row([t, t], [1, 100], going, going, [0, 0], obs_next=[t + 1, 2 * t + 1]))
    last = [1 + 0.45 - 0.5, 100 + 1.8 - 0.5]
    expected = [0.95 + 0.72 * last[0], last[0], 99.95 + 0.72 * last[1], last[1]]
    assert processed(tabular(VALUES), buffer).adv.tolist() == pytest.approx(expected)


def test_a2cs_loss_by_hand():
    result = tabular(VALUES, vf_coef=0.5, ent_coef=0.1).update(
        0, three_steps(), batch_size=3, repeat=1
    )
    adv = np.array([2.606, 2.3, 0.5])
    actor, critic = np.log(2) * adv.mean(), (adv**2).mean()
    expected = [actor + 0.5 * critic - 0.1 * np.log(2), actor, critic, np.log(2)]
    found = [result[key][0] for key in ("loss", "loss/actor", "loss/vf", "loss/ent")]
    assert found == pytest.approx(expected, rel=1e-5)


def test_reinforce_weights_actions_by_their_discounted_returns():
    actor = Table([[0.0, 0.0]] * 5)
    policy = PGPolicy(actor, torch.optim.SGD([actor.rows], 3.0), None, 0.9, action_space=TWO)
    policy.update(0, three_steps(), batch_size=3, repeat=1)
    assert actor.rows[:3, 0].tolist() == pytest.approx([1.9 / 2, 1 / 2, 1 / 2])


def test_one_head_learns_from_the_reward_plus_the_scaled_bonus():
    policy, buffer = tabular(VALUES, bonus=Counts(0.5)), three_steps(bonus=[0.0, 2.0, 4.0])
    result = policy.update(0, buffer, batch_size=3, repeat=1)
    adv = np.array([0.95 + 0.72 * 3.3, 3.3, 2.5])
    assert result["loss/actor"] == pytest.approx([np.log(2) * adv.mean()], rel=1e-5)
    assert result["bonus/raw"] == 2 and buffer.rew.tolist() == [1, 1, 1]


def test_the_second_head_runs_on_across_episodes_at_its_own_discount():
    values = [[v, w] for (v,), w in zip(VALUES, [1.0, 2.0, 4.0, 100.0, 8.0])]
    policy = tabular(values, bonus=Counts(1.0), bonus_discount=0.5, ent_coef=0)
    result = policy.update(0, three_steps(bonus=[1.0, 1.0, 1.0]), batch_size=3, repeat=1)
    outer, inner = np.array([2.606, 2.3, 0.5]), np.array([1 + 0.4 * 1.4, 1 + 0.4, 1 + 4 - 4])
    assert result["loss/actor"][0] == pytest.approx(np.log(2) * (2 * outer + inner).mean(), 1e-5)
    assert result["loss/vf"][0] == pytest.approx((outer**2 + inner**2).mean(), 1e-5)


VARIANTS = {
    "plain": {},
    "shared": {"shared": True},
    "continuous": {"task": "Pendulum-v1"},
    "normalised": {"norm_obs": True, "scale_rewards": True},
    "noisy": {"linear": NoisyLinear},
    "recurrent": {"memory": 5},
    "recurrent in stretches": {"memory": 5, "sequence_length": 4, "task": "Pendulum-v1"},
    "all at once": {"memory": 5, "linear": NoisyLinear, "norm_obs": True},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_the_first_minibatch_sees_the_probabilities_that_were_acted_on(name):
    policy, collector = parts(**VARIANTS[name])
    acted, ratios = [], []
    forward, loss_of = policy.actor.forward, policy.loss_of

    def acting(*args, **kwargs):
        output, state = forward(*args, **kwargs)
        acted.append(output)
        return output, state

    for _ in range(3):  # later rollouts begin in mid-episode, with new noise and statistics
        acted.clear()
        policy.actor.forward = acting
        collector.collect(n_step=60)
        del policy.actor.forward
        actions = torch.as_tensor(collector.buffer.act).unflatten(0, (3, 20)).unbind(1)
        dists = (distribution_for(policy.action_space)(output, None) for output in acted)
        expected = torch.stack([dist.log_prob(act) for dist, act in zip(dists, actions)], 1)

        def watched(t, expected=expected):
            known = (t.extras["logp_old"][:, None] - expected.flatten()).abs().min(1).values
            ratios.append(max((loss := loss_of(t)).figures["kl"].abs(), known.max()))
            return loss

        ratios.clear()
        policy.loss_of = watched
        policy.update(0, collector.buffer, batch_size=20, repeat=2)
        collector.reset_buffer(keep_statistics=True)
        assert ratios[0] < 2e-6 < ratios[-1]


def test_a_memory_values_a_final_observation_with_its_own_episodes_state():
    policy, collector = parts(memory=5, gae_lambda=0, task="Pendulum-v1")
    collector.collect(n_step=60)
    batch, state = processed(policy, collector.buffer), None
    for obs in [*batch.obs[:9], batch.obs_next[8]]:
        features, state = policy.actor.preprocess(obs[None], state)
    expected = batch.rew[8] + 0.99 * policy.critic.last(features).item()
    assert batch.truncated[8] and batch.returns[8].item() == pytest.approx(expected, 1e-5)


def test_a_memory_is_trained_through_time_but_not_across_a_start():
    memory, obs = Memory(Net(2, 0, [4], activation=nn.Tanh), 3), torch.randn(5, 2).requires_grad_()
    starts = np.array([True, False, True, False, False])
    memory.unroll(obs, torch.zeros(5, 2, 3), starts)[-1].sum().backward()
    assert obs.grad.any(1).tolist() == [False, False, True, True, True]


def test_running_a_shared_trunk_once_equals_running_it_twice():
    (ours, collector), (plain, other), calls = parts(shared=True), parts(shared=True), []
    plain.critic.register_forward_hook(lambda *_: calls.append(1))
    first, second = rollout_and_update(ours, collector), rollout_and_update(plain, other)
    assert first["loss"] == pytest.approx(second["loss"], 1e-4) and len(calls) >= 6


def test_an_overridden_forward_is_what_is_trained():
    class Sharper(PPOPolicy):
        def forward(self, batch, state=None):
            dist = Categorical(logits=100 * self.actor(batch.obs)[0])
            return Batch(act=dist.sample(), dist=dist)

    assert rollout_and_update(*parts(kind=Sharper))["loss/ent"][0] < 0.2
    assert rollout_and_update(*parts())["loss/ent"][0] > 0.6


def test_our_distributions_equal_torchs():
    logits, act = torch.randn(6, 5), torch.tensor([[1, 2], [0, 0]] * 3)
    ours = distribution_for(spaces.MultiDiscrete([2, 3]))(logits, None)
    theirs = [Categorical(logits=part) for part in logits.split([2, 3], 1)]
    torch.testing.assert_close(ours.entropy(), sum(one.entropy() for one in theirs))
    expected = sum(one.log_prob(part) for one, part in zip(theirs, act.T))
    torch.testing.assert_close(ours.log_prob(act), expected)
    mu, sigma, act = torch.randn(6, 2), torch.rand(6, 2) + 0.1, torch.randn(6, 2)
    ours = distribution_for(spaces.Box(-1, 1, (2,)))((mu, sigma), None)
    theirs = Independent(Normal(mu, sigma), 1)
    torch.testing.assert_close(ours.log_prob(act), theirs.log_prob(act))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())


def test_draws_have_the_stated_frequencies():
    logits = torch.tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3)
    drawn = distribution_for(spaces.Discrete(3))(logits, None).sample()
    assert (drawn.bincount() / 20_000).tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.01)
    normal = (torch.full((20_000, 1), 3.0), torch.full((20_000, 1), 0.5))
    drawn = distribution_for(spaces.Box(-1, 1))(normal, None).sample()
    assert torch.std_mean(drawn) == pytest.approx((0.5, 3), abs=0.02)


@pytest.mark.parametrize(
    ("space", "dist_fn", "allowed"),
    [
        (spaces.Discrete(5), None, {(1,), (2,), (4,)}),
        (spaces.Discrete(5), lambda logits: Categorical(logits=logits), {(1,), (2,), (4,)}),
        (spaces.MultiDiscrete([2, 3]), None, {(1, 0), (1, 2)}),
    ],
)
def test_a_mask_limits_acting_and_learning(space, dist_fn, allowed):
    class Masked(Counter):
        def observe(self):
            return {"obs": 0, "mask": np.array([0, 1, 1, 0, 1], bool)}

    (env := Masked()).action_space = space
    actor, critic = Table([[9.0, 0, 0, 9, 0]]), Values([[0.0]])
    optim = torch.optim.SGD([actor.rows, critic.rows], 1.0)
    policy = PPOPolicy(actor, critic, optim, dist_fn, action_space=space)
    collector = Collector(policy, DummyVectorEnv([lambda: env]), ReplayBuffer(80))
    collector.collect(n_step=40)
    collector.collect(n_step=40, random=True)
    result = policy.update(0, collector.buffer, batch_size=80, repeat=2)
    assert {tuple(np.ravel(act)) for act in env.actions} == allowed
    assert result["loss/ent"][0] == pytest.approx(np.log(len(allowed)))
    assert actor.rows[0, [0, 3]].tolist() == [9, 9] and actor.rows[0, 2] != 0


def test_the_unclipped_action_is_stored_and_the_likeliest_is_tested():
    policy, collector = parts("Pendulum-v1", deterministic_eval=True)
    collector.collect(n_step=60)
    assert abs(collector.buffer.act).max() > 1
    result = policy.eval()(collector.buffer[:])
    assert result.act.equal(result.logits[0])


def test_statistics_count_training_observations_and_travel_with_the_weights():
    policy, collector = parts(norm_obs=True)
    collector.collect(n_step=60)
    rows = collector.buffer[:]
    policy.update(0, collector.buffer, batch_size=60, repeat=1)
    Collector(policy.eval(), collector.env).collect(n_episode=3)
    (fresh := parts(norm_obs=True)[0]).load_state_dict(policy.state_dict())
    scores = (rows.obs - rows.obs.mean(0)) / np.sqrt(rows.obs.var(0) + 1e-8)
    torch.testing.assert_close(fresh(rows).logits, policy.actor(scores)[0], atol=1e-4, rtol=0)


def test_rewards_are_scaled_by_each_envs_own_discounted_sums():
    options = dict(scale_rewards=True, discount_factor=0.5, action_space=spaces.Discrete(2))
    policy, sums = PGPolicy(Net(3, 2), None, **options), []
    collector = Collector(policy, counters([3], [4, 2]), VectorReplayBuffer(10, 2))
    running = [0.0, 0.0]
    for _ in range(3):
        collector.collect(n_step=10)
        batch, indices = collector.buffer.sample(0)
        for env, rew, done in zip(indices // 5, batch.rew, batch.done):
            sums.append(0.5 * running[env] + rew)
            running[env] = 0 if done else sums[-1]
        scaled = policy.process_fn(batch, collector.buffer, indices).rew
        np.testing.assert_allclose(scaled, collector.buffer.rew[indices] / np.std(sums), 1e-6)
        collector.reset_buffer(keep_statistics=True)


@pytest.mark.parametrize("apart", [False, True])
def test_the_gradient_is_really_clipped(apart):
    policy = tabular(VALUES, max_grad_norm=0.01, clip_apart=apart)
    weights = [policy.actor.rows, policy.critic.rows]
    policy.optim = torch.optim.SGD([{"params": [one]} for one in weights], 1.0)
    before = copy.deepcopy(weights)
    policy.update(0, three_steps(), batch_size=3, repeat=1)
    moves = [(new - old).norm().item() for new, old in zip(weights, before)]
    assert (moves if apart else [np.hypot(*moves)] * 2) == pytest.approx([0.01] * 2, 1e-3)


def test_an_update_ends_once_the_policy_has_moved_too_far():
    free = rollout_and_update(*parts(), repeat=20)["kl"]
    held = rollout_and_update(*parts(target_kl=0.002), repeat=20)["kl"]
    assert held == free[: len(held)] and max(held) <= 0.003 < free[len(held)]


def test_each_pass_takes_every_row_once():
    rows, rng = (
        Batch(obs=np.zeros(23), act=np.arange(23), starts=np.zeros(23, bool)),
        np.random.default_rng(0),
    )
    plain = [t.batch() for t in minibatches.shuffled(rows, 5, rng).each()]
    assert [len(part) for part in plain] == [5, 5, 5, 8]
    stretches = [t.batch() for t in minibatches.shuffled_stretches(rows, 8, 4, rng).each()]
    for one in (plain, stretches):
        assert sorted(Batch.cat(one).act) == list(range(23))
    assert all((np.diff(part.act)[~part.starts[1:]] == 1).all() for part in stretches)
    assert all(part.starts[0] for part in stretches)


def test_a_saved_state_continues_exactly(tmp_path):
    def build():
        bonus = RND(spaces.Box(-9, 9, (4,)), 4, episodic="gate")
        return parts(**VARIANTS["all at once"], scale_rewards=True, bonus=bonus, bonus_discount=0.9)

    (policy, collector), (other, _) = build(), build()
    rollout_and_update(policy, collector)
    other.load_state_dict(through_a_file(policy.state_dict(), tmp_path))
    other.set_state(through_a_file(policy.get_state(), tmp_path))
    twin = copy.deepcopy(collector)
    twin.policy = other
    assert rollout_and_update(policy, collector) == rollout_and_update(other, twin)
    assert same_weights(policy, other)


def test_starting_weights_are_orthogonal_with_a_small_last_layer():
    actor, critic = Actor(Net(9, 0, [4]), 3), Critic(Net(9, 0, [4]))
    init_actor_critic(actor, critic)
    layers = (actor.preprocess.model.model[0], actor.last.model[0], critic.last.model[0])
    for layer, gain in zip(layers, (2**0.5, 0.01, 1)):
        unit = layer.weight / gain
        torch.testing.assert_close(unit @ unit.T, torch.eye(len(unit)))
        assert not layer.bias.any()


def test_a_nan_reward_changes_no_weight():
    policy, collector = parts()
    collector.collect(n_step=60)
    collector.buffer.rew[:] = np.nan
    with pytest.raises(NonFiniteError, match="rew"):
        policy.update(0, collector.buffer, batch_size=20, repeat=1)
    assert same_weights(policy, parts()[0])


def lone_memory():
    actor = Actor(Memory(Net(4, 0, [3]), 3), 2, softmax_output=False)
    return PPOPolicy(actor, Critic(Net(4, 0, [3])), None, action_space=TWO)


def learning_from_random_play():
    policy, collector = parts(memory=3)
    collector.collect(n_step=6, random=True)
    policy.update(0, collector.buffer, batch_size=6, repeat=1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (partial(PGPolicy, Net(4, 2), None), "without a dist_fn, action_space must be"),
        (partial(PGPolicy, Actor(Net(4), 2), None, action_space=TWO), "turn its softmax off"),
        (partial(tabular, VALUES, bonus_discount=0.9), "give bonus="),
        (partial(tabular, VALUES, PPOPolicy, dual_clip=0.5), "above 1"),
        (partial(tabular, VALUES, gae_lambda=95), "from 0 to 1"),
        (partial(tabular, VALUES, norm_obs=True), "to be a Box"),
        (lambda: processed(tabular([[0, 0]] * 5), three_steps()), r"\[batch, 1\], but gave"),
        (lambda: processed(tabular(VALUES), ReplayBuffer(3)), "empty"),
        (lambda: tabular(VALUES, action_space=spaces.Discrete(3))(Batch(obs=[0])), "3] logits"),
        (lambda: tabular(VALUES, bonus=Counts()).update(0, three_steps()), "rows have no bonus"),
        (lone_memory, "both the actor"),
        (learning_from_random_play, "steps that it chose itself"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
