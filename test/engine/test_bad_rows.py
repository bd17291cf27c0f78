"""No index from a user's data reaches a kernel unchecked, and a spoiled step changes nothing."""

import numpy as np
import pytest
import torch
from engine.cases import CASES, Case, assert_alike, by_kernels, mostly_thorough, numbers_of, value
from gymnasium import spaces

from mylib.core import NonFiniteError, UsageError
from mylib.data import VectorReplayBuffer

OUTSIDE = [3, -1, 2**40, -(2**63), 3.0, -1.0, 1e30, np.nan, np.inf, -np.inf]


def spoil(buffer, field, number):
    columns = buffer.row_store.columns
    columns[field] = np.full(columns[field].shape, number)


def assert_refused(case, policy, buffer, kind, message, learn=None):
    """The target network is left out, as an update may copy to it before its step."""

    def kept():
        numbers = numbers_of(policy, other)
        return [], {
            k: one for k, one in numbers.items() if not k.startswith(("model_old", "draws"))
        }

    other = case.fill(VectorReplayBuffer(1, 1), [1])  # as a damaged one cannot be drawn from
    before = kept()
    with by_kernels(), pytest.raises(kind, match=message):
        (learn or case.learn)(policy, buffer)
    assert_alike(kept(), before, tolerance=0)


def started(name):
    policy, buffer = (case := CASES[name] if isinstance(name, str) else name).made()
    case.learn(policy, buffer, 2)
    return case, policy, buffer


@pytest.mark.parametrize("act", OUTSIDE)
@pytest.mark.parametrize("name", mostly_thorough(["dqn", "dqn-relabelled", "cql"], "dqn"))
def test_a_stored_action_out_of_range_is_refused(name, act):
    case, policy, buffer = started(name)
    spoil(buffer, "act", act)
    assert_refused(case, policy, buffer, IndexError, "stored action")


@pytest.mark.parametrize("act", [[0, 3, 0], [2, 0, 0], [0, 0, -1]])
def test_a_rollouts_action_is_checked_against_its_own_part(act):
    case, policy, buffer = started("ppo-grid")
    batch, indices = buffer.sample(0)
    batch = policy.process_fn(batch, buffer, indices)
    batch.act[:] = act
    assert_refused(
        case, policy, batch, IndexError, "stored action", lambda *_: policy.learn(batch, 8, 1)
    )


def test_a_fractional_action_is_rounded_down_as_on_the_plain_path():
    def losses(engine):
        policy, buffer = CASES["dqn"].made(engine)
        spoil(buffer, "act", 2.9)
        return [one["loss"] for one in CASES["dqn"].learn(policy, buffer)]

    with by_kernels():
        found = losses("auto")
    assert found == pytest.approx(losses("plain"), rel=1e-4)


@pytest.mark.parametrize("obs", [0, -4, -0.5, 2**62, np.nan])
def test_a_class_outside_its_space_is_refused(obs):
    case, policy, buffer = started(Case(value(), spaces.Discrete(3, start=-3)))
    spoil(buffer, "obs_next", obs)
    assert_refused(case, policy, buffer, UsageError, "outside the discrete space")
    with pytest.raises(UsageError, match="outside the discrete space"):
        policy.quick_chooser()(np.array([-1, obs]))


@pytest.mark.parametrize(
    ("counter", "number"), [("length", 21), ("length", -1), ("cursor", 20), ("cursor", -1)]
)
def test_damaged_ring_counters_are_refused(counter, number):
    case, policy, buffer = started("dqn")
    getattr(buffer.row_store.rings, counter)[3] = number
    assert_refused(case, policy, buffer, UsageError, "buffer is damaged")


@pytest.mark.parametrize("sums", [0, np.nan, "an empty row"])
def test_a_damaged_sum_tree_is_refused(sums):
    case, policy, buffer = started("dqn-prioritized")
    tree = buffer.row_store.priorities.tree
    tree.sums[:] = np.arange(80) == 25 if isinstance(sums, str) else sums
    assert_refused(case, policy, buffer, UsageError, "buffer is damaged")


@pytest.mark.parametrize("field", ["obs", "obs_next"])
def test_a_mask_that_allows_nothing_is_refused(field):
    case, policy, buffer = started("dqn-dueling-masked")
    buffer.row_store.columns[field]["mask"][:] = False
    assert_refused(case, policy, buffer, UsageError, "allows no action")


@pytest.mark.parametrize("name", ["dqn-dueling-masked", "qrdqn"])
def test_a_terminal_state_may_be_anything(name):
    case, policy, buffer = started(name)
    columns = buffer.row_store.columns
    columns["terminated"][:] = columns["done"][:] = True
    columns["obs_next"]["mask"][:], columns["obs_next"]["obs"][:] = False, np.nan
    with by_kernels():
        assert np.isfinite([one["loss"] for one in case.learn(policy, buffer)]).all()


@pytest.mark.parametrize("number", mostly_thorough([np.nan, np.inf], np.nan))
@pytest.mark.parametrize("field", ["rew", "obs", "obs_next"])
@pytest.mark.parametrize(
    "name",
    ["dqn-single-huber", "c51", "sac", "ppo", *mostly_thorough(["qrdqn-pinball", "cql", "td3"])],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_step_that_is_not_finite_changes_no_weight_or_moment(name, field, number):
    case, policy, buffer = started(CASES[name]._replace(masks=False))
    buffer.row_store.columns[field][:] = number
    assert_refused(case, policy, buffer, NonFiniteError, "weights were left as they were")


def test_the_updates_before_a_spoiled_one_count():
    def made_before_the_error(engine):
        policy, buffer = CASES["dqn"]._replace(lengths=(20, 20)).made(engine)
        buffer.rew[7] = np.nan
        with pytest.raises(NonFiniteError):
            list(policy.update_round(50, 2, buffer))
        return policy.get_state()["updates"], policy.state_dict()

    found, wanted = made_before_the_error("auto"), made_before_the_error("plain")
    assert found[0] == wanted[0] > 0
    torch.testing.assert_close(found[1], wanted[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("obs", [np.zeros((2, 4)), np.zeros((2, 6)), np.full((2, 5), "x"), {}])
def test_acting_leaves_observations_of_another_form_to_forward(obs):
    chooser = CASES["dqn"].made()[0].quick_chooser()
    assert chooser(np.zeros((2, 5))).shape == (2,) and chooser(obs) is None
