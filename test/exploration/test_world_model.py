"""The world model, and the encoders that feed it."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Fixed, cartpole_parts, counters, row, same_weights

from mylib.core import UsageError
from mylib.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from mylib.exploration import CPCEncoder, InverseEncoder, WMSEEncoder, WorldModel
from mylib.net.common import Net
from mylib.net.encoders import make_encoder

TWO, CELLS = spaces.Discrete(2), 16
ENCODERS = {
    "wmse": partial(WMSEEncoder, latent_size=2, lr=0.01, batch_size=64, shift=0),
    "inverse": partial(InverseEncoder, action_space=TWO, latent_size=8, lr=0.01, batch_size=64),
    "cpc": partial(CPCEncoder, action_space=TWO, lr=0.01, batch_size=4, window=8, hidden_size=16),
}


def walk(cells=range(CELLS), steps=400):
    """A random walk round some of the cells, which are shown one-hot."""
    act, buffer = np.random.randint(2, size=steps), ReplayBuffer(steps)
    obs = np.eye(CELLS)[np.array(cells)[np.r_[0, 2 * act - 1].cumsum() % len(cells)]]
    for t in range(steps):
        buffer.add(row(obs[t], t, truncated=t % 50 == 49, act=act[t], obs_next=obs[t + 1]))
    return buffer


def small(encoder=None, **options):
    encoder = encoder or make_encoder(spaces.Box(0, 1, (CELLS,)))
    return WorldModel(encoder, TWO, 16, 16, **{"batch_size": 8, "window": 8, "lr": 0.01, **options})


def count(*modules):
    return sum(weight.numel() for module in modules for weight in module.parameters())


def test_the_published_sizes():
    flags, frames = (spaces.Box(0, 255, shape, np.uint8) for shape in ((4,), (1, 84, 84)))
    assert count(WorldModel(make_encoder(flags), spaces.Discrete(4), 128, 32, flags=True)) == 79_524
    assert count(WMSEEncoder(make_encoder(frames))) == 172_224


@pytest.mark.parametrize("name", ENCODERS)
def test_each_encoder_learns_and_feeds_the_world_model(name):
    model, buffer = small(ENCODERS[name](Net(CELLS, 0, [32]))), walk()
    losses = [value for step in model.pretrain(buffer, 100, 60) for value in step.values()]
    for part in (losses[:100], losses[100:]):
        assert np.mean(part[-10:]) < 0.7 * np.mean(part[:3])


def test_wmse_pairs_are_one_or_two_steps_apart_within_an_episode():
    collector = Collector(Fixed(), counters([3, 2]), ReplayBuffer(30))
    collector.collect(n_step=30)
    encoder, seen = ENCODERS["wmse"](Net(3, 0, [4])), []
    encoder.net.register_forward_hook(lambda net, args, out: seen.append(args[0]))
    encoder.update(collector.buffer)
    assert {tuple(gap) for gap in seen[1] - seen[0]} == {(0, 0, 1), (0, 0, 2)}


def test_frames_are_rolled_by_up_to_the_shift_and_identical_ones_are_harmless():
    frame, buffer, seen = np.zeros((1, 9, 9), np.uint8), ReplayBuffer(5), []
    frame[0, 0, 4] = 255
    for _ in range(5):
        buffer.add(row(frame, obs_next=frame))
    for shift in (0, 1):
        encoder = WMSEEncoder(Net((1, 9, 9), 0, [8]), batch_size=64, shift=shift)
        encoder.net.register_forward_hook(lambda net, args, out: seen.append(args[0]))
        assert 0 <= encoder.update(buffer)["loss/encoder"] < 4
    lit = {tuple(place) for place in np.argwhere(seen[-1])[:, 2:]}
    assert lit == {(y, x) for y in (8, 0, 1) for x in (3, 4, 5)}


def test_the_bonus_is_higher_on_unseen_states():
    model, seen, unseen = small(), walk(range(6)), walk(range(8, 14))
    list(model.pretrain(seen, 0, 100))
    assert model(unseen[:]).mean() > 3 * model(seen[:]).mean()


def test_the_first_batch_sets_the_statistics_and_later_ones_move_them():
    model, buffer = small(momentum=0.75, clip=None), walk()
    assert not model.normalized(np.ones(3)).any()
    first = model.on_draw(buffer, buffer.sample_windows(8, 5)[1])
    scores = model.normalized(first)
    assert (scores.mean(), scores.std(ddof=1)) == pytest.approx((0, 1), abs=1e-5)
    model.learn(Batch())
    second = model.on_draw(buffer, buffer.sample_windows(8, 5)[1])
    expected = [0.75 * f(first) + 0.25 * f(second) for f in (np.mean, partial(np.std, ddof=1))]
    assert [model.mean.item(), model.std.item()] == pytest.approx(expected)
    assert buffer.rew.tolist() == list(range(400))


def test_equal_errors_give_no_bonus_and_large_ones_are_clipped():
    model, buffer = small(), walk([0], 8)
    raw = model.on_draw(buffer, np.zeros((4, 1), int))
    assert (
        abs(model.normalized(raw)).max() < 0.5 and model.normalized(raw + 1).tolist() == [[10]] * 4
    )


def test_windows_are_weighted_one_by_one():
    model, buffer = small(), walk()
    raw = model.on_draw(buffer, buffer.sample_windows(2, 5)[1])
    loss = model.learn(Batch(weight=np.array([1.0, 0.25])))["loss/world"]
    assert loss == pytest.approx((raw[0].sum() + raw[1].sum() / 4) / 2)


@pytest.mark.parametrize("carry", [False, True])
def test_collecting_finds_the_errors_of_a_window_and_changes_nothing(carry):
    model = small(make_encoder(spaces.Box(0, 9, (3,))), carry_state=carry)
    before = copy.deepcopy(model)
    collector = Collector(Fixed(bonus=model), counters([3], [2]), VectorReplayBuffer(16, 2))
    collector.collect(n_step=16)
    assert same_weights(model, before)
    indices = np.arange(16).reshape(2, 8)
    assert model.on_draw(collector.buffer, indices) == pytest.approx(
        collector.buffer.bonus[indices], 1e-5
    )


def test_it_plugs_into_a_policy_without_windows():
    model = small(make_encoder(spaces.Box(-9, 9, (4,))))
    before, (policy, collector, _) = copy.deepcopy(model), cartpole_parts(bonus=model)
    first, second = (policy.update(8, collector.buffer) for _ in range(2))
    assert first["bonus/normalized"] == 0 != second["bonus/normalized"]
    assert not same_weights(model.gru, before.gru)


def test_mistakes_are_named(tmp_path):
    encoder = WMSEEncoder(Net(CELLS, 0, [4]))
    with pytest.raises(UsageError, match="give the encoder shift=0"):
        encoder.update(walk(steps=3))
    with pytest.raises(UsageError, match="Discrete actions"):
        WorldModel(encoder, spaces.Box(0, 1))
    with pytest.raises(UsageError, match="no weights file"):
        encoder.load(tmp_path / "other.pth")
    torch.save(WMSEEncoder(Net(CELLS, 0, [5])).state_dict(), tmp_path / "other.pth")
    with pytest.raises(UsageError, match="does not fit this network"):
        encoder.load(tmp_path / "other.pth")
