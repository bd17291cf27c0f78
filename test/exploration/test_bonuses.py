import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Fixed, Table, cartpole_parts, counters, row, same_weights, thorough, through_a_file

from mylib.core import NonFiniteError, UsageError
from mylib.core.plain import from_plain
from mylib.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from mylib.exploration import E3B, ICM, RND, VAE, Bonus, Counts
from mylib.exploration.visits import fingerprints
from mylib.policy import DQNPolicy
from mylib.trainer import offpolicy_trainer

MOVES = spaces.Discrete(2)
CELLS, VECTORS = spaces.Discrete(12), spaces.Box(-9, 9, (3,))
IMAGES = spaces.Box(0, 255, (1, 12, 12), np.uint8)
LEARNED = {
    "rnd": lambda space, **options: RND(space, 16, 1e-3, **options),
    "icm": lambda space, **options: ICM(space, MOVES, 8, 1e-3, **options),
    "e3b": lambda space, **options: E3B(space, MOVES, 16, 1e-3, **options),
    "vae": lambda space, **options: VAE(space, 8, 1e-3, kl_weight=0.01, **options),
}


class Step(Bonus):
    """Pays the number of the step that a `Counter` has reached."""

    def forward(self, rows):
        return rows.obs_next[:, 2]


def steps(bonus, obs, obs_next, first=False, envs=None):
    count = len(obs)
    rows = Batch(obs=np.array(obs), act=np.zeros(count, int), obs_next=np.array(obs_next))
    return bonus.on_step(rows, np.array(envs or range(count)), np.broadcast_to(first, count))


def corridor(space, cells):
    """Every move between these neighbouring cells. An image lights its cell's column."""
    left, right = np.array(cells[:-1]), np.array(cells[1:])
    look = np.arange(12)
    if space is IMAGES:
        look = (255 * np.eye(12, dtype=np.uint8))[:, None, None].repeat(12, 2)
    act = np.repeat([1, 0], len(left))
    return Batch(obs=look[np.r_[left, right]], act=act, obs_next=look[np.r_[right, left]])


@pytest.mark.parametrize("space", [CELLS, thorough(IMAGES)], ids=["cells", "images"])
@pytest.mark.parametrize("name", LEARNED)
def test_a_learned_bonus_is_higher_on_unseen_states(name, space):
    bonus, seen, unseen = LEARNED[name](space), *(corridor(space, range(k, k + 5)) for k in (0, 7))

    def play(rows):
        for k in range(len(rows)):
            bonus.on_step(rows[k : k + 1], np.array([0]), np.array([k == 0]))

    play(Batch.cat([seen, unseen]))  # so that RND's statistics know every pixel
    first = bonus.learn(seen)
    for _ in range(300 if name == "icm" else 150):  # its features must settle first
        last = bonus.learn(seen)
    play(Batch.cat([seen] * 5))  # one episode, which is all that E3B remembers
    assert last[f"loss/{name}"] < first[f"loss/{name}"] / 2
    assert bonus(unseen).mean() > 2 * bonus(seen).mean()


def test_counts_are_shared_among_envs_and_the_gate_is_each_episodes_own():
    bonus = Counts()
    assert steps(bonus, [0, 0], [1, 2], first=True).tolist() == [1, 1]
    assert steps(bonus, [1, 2], [0, 1]).tolist() == [0, 2**-0.5]  # 0 began the first's episode
    assert steps(bonus, [5, 1], [1, 2], first=[True, False]).tolist() == [3**-0.5, 0]
    assert bonus(Batch(obs_next=[1, 9])).tolist() == [0.5, 1]


def test_the_episodic_term_alone_and_on_another_bonus():
    alone, product = Counts(episodic="sqrt", lifelong=False), Step(episodic="sqrt")
    for visit in range(1, 4):
        arguments = ([[0, 0, 0]], [[0, 0, 6]], visit == 1)
        assert steps(alone, *arguments) == pytest.approx([visit**-0.5])
        assert steps(product, *arguments) == pytest.approx([6 * visit**-0.5])


def test_fingerprints_tell_apart_all_of_an_observation():
    long = np.zeros((3, 5000))
    long[1, 2500] = 1
    first, second, third = fingerprints(long)
    assert first == third != second
    keys = fingerprints(Batch(image=np.zeros((3, 2)), mission=["go", "stay", "go"]))
    assert keys[0] == keys[2] != keys[1]


def test_e3b_keeps_the_inverse_of_each_episodes_ellipse():
    bonus, obs = E3B(VECTORS, MOVES, 4), np.random.randn(6, 2, 3)
    for t in range(5):
        raw = steps(bonus, obs[t], obs[t + 1], first=[t == 0, t in (0, 3)])
    for env, began in enumerate([0, 3]):
        *earlier, last = bonus.embed(obs[began:, env]).detach().double().numpy()
        before = 0.1 * np.eye(4) + sum(np.outer(one, one) for one in earlier)
        assert raw[env] == pytest.approx(last @ np.linalg.inv(before) @ last, 1e-4)
        expected = np.linalg.inv(before + np.outer(last, last))
        np.testing.assert_allclose(
            from_plain(bonus.get_state())["inverses"][env], expected, atol=1e-4
        )


def test_the_discounted_sums_run_along_time_and_all_are_counted():
    bonus, raw = Step(normalize="return"), np.random.rand(5, 3)  # five steps of three envs
    for t in range(5):
        steps(bonus, np.zeros((3, 3)), raw[t, :, None].repeat(3, 1), first=t == 2)
    sums = [sum(0.99 ** (t - k) * raw[k] for k in range(t + 1)) for t in range(5)]
    np.testing.assert_allclose(bonus.normalized(raw), raw / np.std(sums))


@pytest.mark.parametrize(
    ("kind", "expected"), [("none", [1, 5]), ("std", [0.5, 2.5]), ("standard", [-1, 1])]
)
def test_the_other_normalisers(kind, expected):
    bonus = Step(normalize=kind)
    raw = steps(bonus, np.zeros((2, 3)), [[0, 0, 1], [0, 0, 5]])
    assert bonus.normalized(raw).tolist() == expected


def test_rnd_standardises_the_newest_frame_and_never_trains_its_target():
    plain = RND(spaces.Box(-np.inf, np.inf, (2, 3)), 8, newest=1)
    moved, target = copy.deepcopy(plain), copy.deepcopy(plain.target)
    obs = np.random.randn(9, 2, 3)
    other = 50 * obs + 7
    other[:, 0] = np.random.randn(9, 3)
    np.testing.assert_allclose(steps(plain, obs, obs), steps(moved, other, other), 1e-3)
    plain.learn(Batch(obs=obs, act=np.zeros(9), obs_next=obs))
    assert same_weights(plain.target, target) and not same_weights(plain, moved)


def test_the_update_proportion_leaves_rows_out():
    bonus, sizes = LEARNED["rnd"](CELLS, update_proportion=0.25, batch_size=2), []
    bonus.predictor.register_forward_hook(lambda net, args, out: sizes.append(len(out)))
    bonus.learn(corridor(CELLS, range(9)))
    assert sizes == [2, 2]


def test_the_vae_draws_what_it_has_learned():
    bonus = LEARNED["vae"](IMAGES, picture_interval=200)
    rows, pictures = corridor(IMAGES, range(2)), []
    for _ in range(201):
        losses = bonus.learn(rows)
        pictures.append(bonus.take_picture())
    assert [k for k, one in enumerate(pictures) if one is not None] == [0, 200]
    original, drawn = np.split(pictures[-1].astype(int), 2, 1)
    assert (original[..., 0] == rows.obs_next[-1, 0]).all() and abs(original - drawn).mean() < 10
    parts = losses["loss/vae/reconstruction"] + 0.01 * losses["loss/vae/kl"]
    assert losses["loss/vae"] == pytest.approx(parts, 1e-5)


@pytest.mark.parametrize(
    ("mode", "expected"), [("pixel", (0.25**2 + 0.75**2) / 2), ("latent", 1.25)]
)
def test_the_vaes_two_errors_by_hand(mode, expected):
    bonus = VAE(spaces.Box(0, 4, (2,)), 2, mode=mode)
    bonus.net.encode, bonus.net.decode = lambda x: (2 * x, None), torch.zeros_like
    assert bonus(Batch(obs_next=[[1.0, 3.0]])).tolist() == [expected]


@pytest.mark.parametrize("actions", [spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3])])
def test_icm_learns_to_tell_other_kinds_of_action(actions):
    actions.seed(0)
    bonus, act = ICM(VECTORS, actions, 8, 3e-3), np.array([actions.sample() for _ in range(32)])
    rows = Batch(obs=np.zeros((32, 3)), act=act, obs_next=np.pad(act, [(0, 0), (0, 1)]))
    first, *_, last = (bonus.learn(rows)["loss/icm/inverse"] for _ in range(60))
    assert last < first / 5


@pytest.mark.parametrize("name", [*LEARNED, "count"])
def test_a_saved_bonus_continues_exactly(name, tmp_path):
    build = partial(LEARNED[name], CELLS, episodic="sqrt") if name in LEARNED else Counts
    bonus, other, rows = build(), build(), corridor(CELLS, range(4))

    def advance(one, first):
        raw = one.on_step(rows, np.arange(6), np.full(6, first))
        return one.normalized(raw).tolist(), one.learn(rows)

    advance(bonus, True)
    other.load_state_dict(through_a_file(bonus.state_dict(), tmp_path))
    other.set_state(through_a_file(bonus.get_state(), tmp_path))
    for first in (False, False, True):
        assert advance(bonus, first) == advance(other, first)


def test_a_collector_stores_the_bonus_of_the_final_observation_and_reports_none():
    collector = Collector(Fixed(bonus=Step()), counters([3], [2]), VectorReplayBuffer(8, 2))
    assert sorted(collector.collect(n_step=8)["rews"]) == [3, 3, 6]
    assert collector.buffer.bonus.tolist() == [1, 2, 3, 1, 1, 2, 1, 2]


def test_tests_are_not_counted_and_episodes_outlast_a_rollout():
    bonus, firsts = Counts(), []
    policy, on_step = Fixed(bonus=bonus), bonus.on_step
    Collector(policy, counters([3])).collect(n_episode=1)
    Collector(policy.eval(), counters([3]), ReplayBuffer(9)).collect(n_episode=1)
    assert not bonus.get_state()["visits"]["keys"]
    bonus.on_step = lambda rows, ids, first: firsts.extend(first) or on_step(rows, ids, first)
    collector = Collector(policy.train(), counters([3]), ReplayBuffer(2))
    for _ in range(3):
        collector.collect(n_step=2)
        collector.reset_buffer(keep_statistics=True)
    assert firsts == [True, False, False] * 2


def test_n_step_targets_have_the_bonus_of_every_step():
    buffer, returns = ReplayBuffer(4), []
    for t, bonus in enumerate([1.0, 2.0, 4.0, 8.0]):
        buffer.add(row(0, 1.0, t == 2, obs_next=0, bonus=bonus))
    policy = DQNPolicy(Table([[0.0, 0.0]]), None, 0.5, 2, bonus=Counts(10))
    policy.learn = lambda batch: returns.extend(batch.returns.flatten().tolist()) or {}
    assert policy.update(0, buffer) == {"bonus/raw": 3.75, "bonus/normalized": 3.75}
    assert returns == [11 + 21 / 2, 21 + 41 / 2, 41, 81] and buffer.rew.tolist() == [1] * 4


@pytest.mark.parametrize("overlap", [False, True])
def test_an_off_policy_run_trains_its_bonus_and_repeats(overlap):
    def run():
        np.random.seed(0)
        torch.manual_seed(0)
        bonus = RND(spaces.Box(-9, 9, (4,)), 4)
        before, parts = copy.deepcopy(bonus), cartpole_parts(bonus=bonus)
        offpolicy_trainer(*parts, 2, 24, 8, 1, 8, 0.25, verbose=False, overlap=overlap)
        assert not same_weights(bonus, before) and parts[1].buffer[:].bonus.all()
        return parts[0]

    assert same_weights(run(), run())


def test_a_nan_bonus_is_not_stored():
    (bonus := Step()).forward = lambda rows: [np.nan]
    collector = Collector(Fixed(bonus=bonus), counters([3]), ReplayBuffer(3))
    with pytest.raises(NonFiniteError, match="Step gave a non-finite bonus"):
        collector.collect(n_step=1)
    assert not len(collector.buffer)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (partial(Counts, normalize="z"), "normalize is one of"),
        (partial(Counts, episodic="once"), "none, gate or sqrt"),
        (partial(RND, CELLS, update_proportion=0), "update_proportion above 0"),
        (partial(RND, CELLS, newest=1), "needs observations that are a Box"),
        (partial(ICM, CELLS, spaces.MultiBinary(2)), "needs Discrete, MultiDiscrete or Box"),
        (partial(E3B, CELLS, MOVES, ridge=0), "ridge must be above 0"),
        (partial(VAE, spaces.Box(-np.inf, np.inf)), "bounded or discrete"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
