from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest

from mylib.core import NonFiniteError, UsageError
from mylib.env import make_env
from mylib.tabular import (
    MDP,
    Estimator,
    PrincipalSubspace,
    evaluate_policy,
    learn_subspace,
    mdp_of,
    random_mdp,
    random_policy_tasks,
    random_reward_tasks,
    successor_representation,
    synthetic_tasks,
)
from mylib.tabular.estimators import lissa

PSI = np.array([[3.0, 1], [1, 2], [1, -1]])
PHI = np.array([[2.0], [1], [1]])


def world(name="FourRooms", **options):
    return mdp_of(make_env(f"mylib/{name}-v0", **options))


def draws(rows):
    return np.array(list(product(range(3), repeat=rows)))


@pytest.mark.parametrize(
    ("gamma", "normalize", "values", "errors", "rank"),
    [
        (0.99, False, (100, 63.8218, 59.8042, 41.8431, 12.4265), (10417.3779, 1016.7602), 2.0417),
        (0.99, True, (22.4638, 14.5196, 12.9514, 9.0364, 2.7185), (505.7109, 45.4977), 2.0022),
        (0.9, False, (10, 9.5099, 9.4242, 8.8782, 6.0951), (705.9801, 447.9039), 8.0598),
    ],
)
def test_the_successor_representation_of_four_rooms(gamma, normalize, values, errors, rank):
    tasks = successor_representation(world(), gamma, normalize=normalize)
    truths = [PrincipalSubspace(tasks, dimension) for dimension in (1, 4, 104)]
    assert truths[0].singular_values[:5] == pytest.approx(values, abs=1e-4)
    assert [truth.least_error for truth in truths] == pytest.approx([*errors, 0], abs=1e-4)
    assert truths[2].measure(tasks)["stable_rank"] == pytest.approx(rank, abs=1e-4)
    if not normalize:
        assert np.allclose(tasks, tasks.T) and np.allclose(tasks.sum(1), 1 / (1 - gamma))


def test_a_goal_changes_it_and_a_tie_is_warned_of():
    tasks = successor_representation(world(goal_pos=(11, 11)))
    assert np.linalg.norm(tasks, 2) == pytest.approx(247.1010, abs=1e-4)
    with pytest.warns(UserWarning, match="2 and 3 are equal"):
        truth = PrincipalSubspace(successor_representation(world("FourState"), 0.9), 2)
    assert truth.singular_values == pytest.approx([10, 1.818182, 1.818182, 1], abs=1e-6)


def test_the_other_task_matrices():
    mdp = random_mdp(3, 2, 0)
    rewards = np.random.default_rng(5).uniform(-1, 1, (4, 3, 2))
    expected = [evaluate_policy(MDP(mdp.transitions, one)) for one in rewards]
    np.testing.assert_allclose(random_reward_tasks(mdp, 4, seed=5).T, expected)
    every = {tuple(evaluate_policy(mdp, policy)) for policy in product(range(2), repeat=3)}
    assert set(map(tuple, random_policy_tasks(mdp, seed=0).T)) == every
    for spectrum, values in (("linear", [1000, 667, 334, 1]), ("geometric", [1000, 100, 10, 1])):
        assert np.linalg.svdvals(synthetic_tasks(6, 4, spectrum)) == pytest.approx(values)


def test_the_metrics_by_hand():
    plane = PrincipalSubspace(np.diag([3.0, 2, 1]), 2)
    assert plane.measure(np.array([[2.0, 0], [0, 1], [0, 1]])) == pytest.approx(
        dict(
            grassmann_distance=np.pi / 4,
            subspace_distance=0.25,
            frobenius_error=2.5,
            feature_norm=6**0.5,
            stable_rank=1.5,
        )
    )
    collapsed = np.array([[1.0, 2], [0, 0], [0, 0]])
    assert plane.measure(collapsed)["grassmann_distance"] == pytest.approx(np.pi / 2)
    np.testing.assert_allclose(
        plane.aligned(plane.vectors @ [[1, 2], [3, 4]]), plane.vectors, atol=1e-12
    )
    line = PrincipalSubspace(np.diag([3.0, 2]))
    assert line.measure(np.array([[-3.0], [4]]))["dot_product"] == pytest.approx(0.6)
    assert line.measure(np.array([[1], [1e-4]]))["grassmann_distance"] == pytest.approx(1e-4, 1e-3)


def test_lissa_by_hand():
    rows = np.array([[1.0, 0], [0, 1], [1, 1]])
    inverses = lissa(rows[draws(3)][:, None], np.eye(2)[..., None], 0.5)[..., 0].mT
    np.testing.assert_allclose(inverses[5], [[1.125, -0.5], [-0.625, 1]])  # rows 0, 1 and 2
    np.testing.assert_allclose(
        inverses.mean(0), [[1.245370, -0.307870], [-0.307870, 1.245370]], 1e-5
    )
    assert lissa(np.full((50, 1), 2.0), np.ones((1, 1)), 0.2, penalty=1) == pytest.approx(1 / 5)


@pytest.mark.parametrize(
    ("method", "inverse_rows", "expected"),
    [
        ("oracle", 2, (-0.074074, -0.050926, 0.199074)),
        ("lissa", 8, (-0.074074, -0.050926, 0.199074)),
        ("lissa", 2, (-0.074149, -0.050962, 0.199007)),
        ("naive", 2, (1.095648, 0.529769, 0.854769)),
        ("naive++", 2, (0.167315, 0.065602, 0.390602)),
        ("minibatch", 2, (-0.011111, -0.063889, 0.086111)),
    ],
)
def test_the_exact_bias_over_every_draw(method, inverse_rows, expected):
    estimator, gradients = Estimator(method, 2, 2, inverse_rows), []
    every_draw = Mock(integers=Mock(return_value=draws(2 + inverse_rows)))
    for task in PSI.T:
        every = estimator.weights(PHI, task, np.arange(2), every_draw)
        for main in draws(2):
            drawn = estimator.weights(PHI, task, main, np.random.default_rng(0))
            assert len(drawn) == (2 if method in ("lissa", "naive++") else 1)
            # The mean of a product of two independent weights is the product of their means.
            weights = {"oracle": [drawn], "minibatch": [drawn], "naive": every[:, None]}
            for one in weights.get(method, [every.mean(0)[None]]):
                gradients.append(estimator.gradient(PHI, task, main, one) / 2)
    assert np.mean(gradients, 0)[:, 0] == pytest.approx(expected, abs=1e-6)


def test_repeated_states_add_up_with_two_weights_and_their_decay():
    gradient = Estimator(l2=0.5).gradient(PHI, PSI[:, 0], np.array([0, 0]), np.array([[2], [5]]))
    assert gradient[:, 0].tolist() == [2 * ((4 - 3) * 5 + 0.5 * 2), 0, 0]


def final(method, seed, steps=1000, lr=0.01, **options):
    estimator = Estimator(method, 4, 4, 4)
    *_, last = learn_subspace(PrincipalSubspace(PSI), estimator, steps, lr, seed=seed, **options)
    return last


@pytest.mark.parametrize(
    ("method", "low", "high"),
    [
        ("lissa", 0, 0.15),
        ("oracle", 0, 0.1),
        ("explicit", 0, 0.1),
        ("minibatch", 0, 0.15),
        ("naive", 0.4, 2),
    ],
)
def test_which_estimators_find_the_subspace(method, low, high):
    steps = 4000 if method == "explicit" else 1000  # its steps are cheap, and it needs more
    runs = [final(method, seed, steps, lr_decay=True)[1]["grassmann_distance"] for seed in range(3)]
    assert low < np.median(runs) < high


def test_records_seeds_and_adams_first_step():
    truth = PrincipalSubspace(PSI)
    records = list(learn_subspace(truth, steps=5, interval=2, seed=0))
    assert [metrics["step"] for _, metrics in records] == [0, 2, 4, 5]
    assert records[-1][1] == list(learn_subspace(truth, steps=5, seed=0))[-1][1]
    (before, _), (after, _) = learn_subspace(truth, steps=1, lr=0.3, adam=True, seed=0)
    np.testing.assert_allclose(np.abs(after - before), 0.3, 1e-5)


def test_an_overflow_is_an_error():
    with pytest.raises(NonFiniteError, match="overflowed at step"):
        final("explicit", 0, lr=10)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: random_policy_tasks(world()), "no rewards"),
        (lambda: synthetic_tasks(10**6, 10**6), "25,000,000 entries"),
        (lambda: PrincipalSubspace(PSI, 3), "from 1 to 2"),
        (lambda: Estimator("roulette"), "one of"),
        (lambda: Estimator(kappa=2), "between 0 and 2"),
        (lambda: Estimator("naive", penalty=1), "Only lissa"),
        (lambda: next(learn_subspace(PrincipalSubspace(PSI), Estimator("minibatch", 1))), "over 1"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
