import copy
from functools import partial
from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Counter, counters, same_weights, through_a_file

from mylib.core import UsageError
from mylib.data import Batch, Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.data.transitions import Transitions
from mylib.env import DummyVectorEnv
from mylib.exploration import ICM, VAE, Counts, WMSEEncoder, WorldModel, spread_eps
from mylib.losses import rescale, unscale
from mylib.net.common import Net
from mylib.net.encoders import make_encoder
from mylib.net.recurrent import RecurrentQ
from mylib.policy import DQNPolicy, RandomPolicy, RecurrentDQNPolicy
from mylib.trainer import offpolicy_trainer

TWO = spaces.Discrete(2)


class Cue(gym.Env):
    """Shows a cue, then three blanks. The last action pays 1 if it repeats the cue, or else -1."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = self.np_random.integers(2), 0
        return np.array([2 * self.cue - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        reward = (self.t == 4) * (1.0 if action == self.cue else -1.0)
        return np.zeros(1, np.float32), reward, self.t == 4, False, {}


def learner(space=Counter.observation_space, lr=0.01, **options):
    net = RecurrentQ(make_encoder(space), 2, 16)
    options = {"burn_in": 2, "unroll": 4, **options}
    return RecurrentDQNPolicy(net, torch.optim.Adam(net.parameters(), lr), 0.9, **options)


def world(**options):
    encoder = WMSEEncoder(Net(3, 0, [4]), 2, batch_size=8, shift=0)
    return WorldModel(encoder, TWO, 5, 4, batch_size=2, window=4, **options)


def played(policy, buffer=None, steps=40):
    policy.set_eps(0.5)
    buffer = VectorReplayBuffer(60, 2) if buffer is None else buffer
    collector = Collector(policy, counters([3, 5], [4, 2]), buffer, exploration_noise=True)
    collector.collect(n_step=steps)
    return collector


@pytest.mark.parametrize("recurrent", [True, False])
def test_only_a_memory_beats_chance_on_the_cue(recurrent):
    net = Net(1, 2, [16])
    plain = DQNPolicy(net, torch.optim.Adam(net.parameters(), 0.01), 0.9, 3, 10)
    policy = learner(Cue.observation_space, burn_in=0, unroll=8) if recurrent else plain
    (envs := DummyVectorEnv([Cue] * 20)).seed(0)
    collector = Collector(policy, envs, VectorReplayBuffer(800, 20))
    collector.collect(n_step=800, random=True)
    for _ in range(150):
        policy.update(16, collector.buffer)
    score = Collector(policy.eval(), envs).collect(n_episode=200)["rew"]
    assert score == 1 if recurrent else abs(score) < 0.25


@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize("with_world", [False, True])
def test_learning_sees_the_values_that_were_acted_on(carry, with_world):
    """With one window from the very first row, the world model's state agrees too."""
    bonus = world(carry_state=carry, momentum=1, lr=0) if with_world else None
    if bonus:
        bonus.mean.fill_(0.3), bonus.std.fill_(0.2)
    policy, acted = learner(carry_state=carry, bonus=bonus, unroll=17), []
    hook = policy.register_forward_hook(lambda *call: acted.append(call[2].logits))
    buffer, valued, drawn = played(policy).buffer, [], []
    hook.remove()
    values, sample = policy.model.values, buffer.sample_windows
    policy.model.values = lambda states: valued.append(values(states)) or valued[-1]
    buffer.sample_windows = lambda *_, **__: drawn.append(sample(6, 20)) or drawn[-1]
    policy.update(6, buffer)
    torch.testing.assert_close(valued[0], torch.stack(acted[3:], 1)[drawn[0][1][:, 0] // 30])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimation_step": 3, "carry_state": True},
        {"estimation_step": 2, "is_double": False, "value_rescaling": False},
        {"truncation_is_terminal": True, "stored_state": False},
    ],
)
def test_the_loss_and_priorities_equal_a_step_by_step_formula(options):
    policy, buffer = learner(**options), PrioritizedVectorReplayBuffer(60, 2, 1.0, 0.5)
    policy.model_old = learner().model
    played(policy, buffer).buffer.update_weight(buffer.sample_indices(0), np.random.rand(40))
    n = options.get("estimation_step", 1)
    grow, shrink = (unscale, rescale) if "value_rescaling" not in options else (torch.clone,) * 2
    windows, indices = buffer.sample_windows(6, 6 + n)

    def values(net, rows):
        """For each row but the first, those of its observation and of its next one."""

        def step(obs, act, rew, reset, state):
            return net(obs[None], *(np.array([[x]]) for x in (act, rew, reset)), state)[:, 0]

        state, found = rows.policy.hidden[:1] if "hidden" in rows.policy else np.zeros((1, 16)), []
        state = torch.tensor(state).float()
        for last, now in pairwise(rows):
            led = (-1, 0) if last.done else (last.act, last.rew)
            state = step(now.obs, *led, last.done and "carry_state" not in options, state)
            after = step(now.obs_next, now.act, now.rew, False, state)
            found.append((net.values(state)[0], net.values(after)[0]))
        return [None, *found]

    errors = torch.zeros(6, 4)
    for k, rows in enumerate(map(buffer.__getitem__, indices)):
        online, target = values(policy.model, rows), values(policy.model_old, rows)
        for t in range(3, 7):
            last = next((u for u in range(t, t + n) if rows.done[u]), t + n - 1)
            best = (target if "is_double" in options else online)[last][1].argmax()
            over = rows.done if "truncation_is_terminal" in options else rows.terminated
            total = grow(target[last][1][best]) * (not over[last])
            for u in range(last, t - 1, -1):
                total = rows.rew[u] + 0.9 * total
            errors[k, t - 3] = (online[t][0][rows.act[t]] - shrink(total)).abs().item()
    batch = policy.process_fn(windows, buffer, indices)
    expected = (errors.square().sum(1).numpy() * windows.weight).mean()
    loss = policy.loss_of(Transitions.of(batch))
    assert loss.value.item() == pytest.approx(expected, 1e-4)
    batch.weight = loss.priority.detach()
    policy.post_process_fn(batch, buffer, indices)
    priorities = 0.9 * errors.amax(1) + 0.1 * errors.mean(1)
    assert batch.weight.numpy() == pytest.approx(priorities.numpy(), 1e-4)
    weights = buffer.get_weight(indices[:, 0])
    assert (weights.argmin(), weights.argmax()) == (priorities.argmax(), priorities.argmin())


def test_no_gradient_reaches_the_burn_in():
    policy, graded = learner(), []
    buffer = played(policy).buffer
    policy.model.register_forward_hook(lambda *call: graded.append(call[2]))
    policy.update(3, buffer)
    assert [(one.shape[1], one.requires_grad) for one in graded] == [(2, 0), (4, 1), (1, 0)]


def test_each_env_has_its_own_epsilon():
    assert spread_eps(128)[[0, -1]] == pytest.approx([0.4, 0.00065536])
    policy, envs = learner(), counters([1], [1])
    policy.model.values = lambda states: torch.tensor([[1.0, 0.0]]).expand(len(states), 2)
    policy.set_eps([0.0, 1.0])
    collector = Collector(policy, envs, exploration_noise=True)
    collector.collect(n_step=60)
    assert [set(actions) for actions in envs.get_env_attr("actions")] == [{0}, {0, 1}]
    policy.set_eps([0.5])
    with pytest.raises(UsageError, match="there are more envs"):
        collector.collect(n_step=2)


@pytest.mark.parametrize("random", [False, True])
def test_masks_limit_actions_and_targets(random):
    class Masked(Counter):
        def observe(self):
            return {"obs": super().observe(), "mask": np.array([False, True])}

    policy, envs = learner(value_rescaling=False), DummyVectorEnv([Masked])
    policy.set_eps(0.5)
    actor = RandomPolicy(TWO) if random else policy
    collector = Collector(actor, envs, VectorReplayBuffer(20, 1), exploration_noise=True)
    collector.collect(n_step=20)
    assert set(envs.get_env_attr("actions")[0]) == {1}
    for net in (policy.model, policy.model_old):
        net.values = lambda h, values=net.values: values(h) + torch.tensor([1e6, 0])
    assert policy.update(4, collector.buffer)["loss"] < 100


@pytest.mark.parametrize(
    "make",
    [
        Counts,
        partial(ICM, spaces.Box(0, 99, (3,)), TWO, 4),
        partial(VAE, spaces.Box(0, 99, (3,)), 4),
    ],
)
def test_any_other_bonus_is_learned_from_but_not_shown(make):
    policy, batches = learner(bonus=make(scale=100)), []
    buffer, learn = played(policy).buffer, policy.learn
    policy.learn = lambda batch: batches.append(copy.copy(batch)) or learn(batch)
    assert policy.update(8, buffer)["bonus/raw"] > 0
    (batch,) = batches
    assert (batch.shown_rew == batch.obs_next[..., 2]).all() and (batch.rew > batch.shown_rew).any()


def test_an_overlapped_run_repeats():
    def run():
        np.random.seed(0)
        torch.manual_seed(0)
        collector = played(policy := learner(bonus=world()))
        offpolicy_trainer(policy, collector, None, 2, 40, 4, 1, 4, 0.5, verbose=False, overlap=True)
        return policy, collector.buffer[:].policy.hidden

    (first, states), (second, others) = run(), run()
    assert same_weights(first, second) and (states == others).all()


def test_all_parts_are_saved_together_and_the_encoder_loads_alone(tmp_path):
    policy, other = learner(bonus=world()), learner(bonus=world())
    buffer = played(policy).buffer
    policy.update(4, buffer)
    other.load_state_dict(through_a_file(policy.state_dict(), tmp_path))
    (alone := world().encoder).load(tmp_path / "state.pt")
    assert same_weights(alone, policy.exploration_bonus.encoder)
    other.set_state(through_a_file(policy.get_state(), tmp_path))
    twin = copy.deepcopy(buffer)
    for _ in range(2):
        assert policy.update(4, buffer) == other.update(4, twin)
    assert same_weights(policy, other)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RecurrentDQNPolicy(Net(3, 2), None), "must be a RecurrentQ"),
        (partial(learner, unroll=0), "unroll and window_stride 1 or more"),
        (lambda: learner(bonus=world(carry_state=True)), "the same carry_state"),
        (lambda: learner()(Batch(obs=np.zeros((1, 3))), Batch(hidden=0)), "must have last_act"),
        (lambda: (p := learner()).update(1, played(p, steps=4).buffer), "no window of 7 rows"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
