"""Each option of a policy takes effect or is refused."""

import numpy as np
import pytest
import torch
import zoo
from gymnasium import spaces
from toys import Fixed, Table, row

from mylib.core import UsageError
from mylib.core.devices import sent
from mylib.data import Batch, ReplayBuffer
from mylib.data.batch import wrap
from mylib.data.collect import intake
from mylib.exploration import Counts
from mylib.net import continuous, discrete
from mylib.net.atari import DQN
from mylib.net.common import Net
from mylib.net.encoders import make_encoder
from mylib.net.recurrent import RecurrentQ
from mylib.policy import (
    C51Policy,
    DDPGPolicy,
    DiscreteBCQPolicy,
    DQNPolicy,
    ImitationPolicy,
    IQNPolicy,
    PPOPolicy,
    RecurrentDQNPolicy,
)

TWO, LINE = spaces.Discrete(2), spaces.Box(-100, 100, (1,))
LARGEST = np.finfo(np.float32).max


def ppo(actions=TWO, encoder=1, **options):
    trunk = Net(encoder, 0, [4])
    if isinstance(actions, spaces.Box):
        actor = continuous.ActorProb(trunk, actions.shape, unbounded=True)
    else:
        actor = discrete.Actor(trunk, 2, softmax_output=False)
    optim = torch.optim.Adam(actor.parameters())
    return PPOPolicy(actor, discrete.Critic(trunk), optim, action_space=actions, **options)


@pytest.mark.parametrize(
    ("space", "options", "wanted"),
    [
        (spaces.Box(-np.inf, np.inf, (1,)), {}, [3, -0.5]),
        (spaces.Box(0, np.inf, (1,)), {}, [3, -0.5]),
        (spaces.Box(-LARGEST, LARGEST, (1,)), {}, [3, -0.5]),
        (spaces.Box(-4, 4, (1,)), {}, [4, -2]),
        (spaces.Box(-4, 4, (1,)), dict(action_scaling=False), [3, -0.5]),
        (
            spaces.Box(-4, 4, (1,)),
            dict(action_scaling=False, action_bound_method="clip"),
            [1, -0.5],
        ),
        (spaces.Box(-100, 100, (1,), np.int8), {}, [100, -50]),
    ],
)
def test_actions_can_reach_the_whole_space(space, options, wanted):
    policy = ppo(space, **options)
    mapped = policy.map_action(np.array([[3.0], [-0.5]]))
    assert mapped.ravel().tolist() == wanted
    assert policy.map_action_inverse(mapped)[1] == -0.5


@pytest.mark.parametrize("options", [dict(action_scaling=True), dict(action_bound_method="clip")])
def test_mapping_actions_without_a_space_is_refused(options):
    with pytest.raises(UsageError, match="action_space="):
        DDPGPolicy(Net(1, 1), None, Net(2, 1), None, **options)
    with pytest.raises(UsageError, match="action_space="):
        Fixed(**options).map_action(np.ones((1, 1)))
    assert DDPGPolicy(Net(1, 1), None, Net(2, 1), None).map_action(np.full(1, 3.0)) == 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ppo(head_weights=(1, 1)), "bonus_discount"),
        (lambda: ppo(sequence_length=4), "Memory"),
        (lambda: ppo(clip_apart=True), "max_grad_norm"),
        (lambda: ppo(max_grad_norm=-1), "max_grad_norm"),
        (lambda: ppo(target_kl=0), "target_kl"),
        (lambda: ppo(norm_obs=True, observation_space=spaces.Dict(a=TWO)), "to be a Box"),
        (lambda: DQNPolicy(Net(1, 2), None, average_updates=-1), "average_updates"),
        (lambda: DDPGPolicy(Net(1, 1), None, Net(2, 1), None, exploration_noise="ou"), "'ou'"),
        (lambda: ImitationPolicy(Net(1, 2), None, action_space=TWO, bonus=Counts()), "no reward"),
        (lambda: DQN(1, 36, 36, 2, output_dim=8), "features_only"),
        (lambda: Fixed().compile_updates(), "cannot be compiled"),
        (lambda: RecurrentDQNPolicy(RecurrentQ(Net(1), 2), None).compile_updates(), "compiled"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(make, words):
    with pytest.raises(UsageError, match=words):
        make()


def one_row(rew, terminated=True, obs=0):
    (buffer := ReplayBuffer(1)).add(row(obs, rew, terminated, obs_next=obs))
    return buffer


def test_compiling_an_update_that_is_all_ones_own_is_refused():
    class Own(DQNPolicy):
        def process_fn(self, batch, buffer, indices):
            return batch

        def learn(self, batch):
            return {}

    (policy := Own(Net(1, 2), None)).compile_updates()
    with pytest.raises(UsageError, match="cannot be compiled"):
        policy.update(1, one_row(0))


@pytest.mark.parametrize(
    ("rew", "terminated", "gamma", "fits"),
    [
        (1, False, 0.9, True),  # a return of 10, on the last atom
        (1, False, 0.91, True),  # 11 is hardly beyond it
        (1, False, 0.99, False),  # 100 is
        (10, True, 0.99, True),
        (200, True, 0.99, False),
        (-200, True, 0.99, False),
    ],
)
def test_c51_stops_where_returns_lie_far_beyond_its_atoms(rew, terminated, gamma, fits):
    net = Table([[[0.0, 0.0, 1.0]]])
    policy = C51Policy(net, torch.optim.SGD(net.parameters(), 0), gamma, num_atoms=3)
    buffer, error = one_row(rew, terminated), ""
    try:
        for _ in range(60):
            policy.update(1, buffer)
    except UsageError as refusal:
        error = str(refusal)
    assert ("v_max" not in error) == fits


@pytest.mark.parametrize(
    ("options", "loss"), [({}, 1.5), (dict(clip_loss_grad=False), 4), (dict(is_double=False), 3.5)]
)
def test_bcq_honours_the_options_of_dqn(options, loss):
    net, imitator = Table([[1.0, 0.0]]), Table([[0.0, 0.0]])
    policy = DiscreteBCQPolicy(net, imitator, torch.optim.SGD(net.parameters(), 0), 1, **options)
    policy.model_old.rows.data[:] = torch.tensor([3.0, 5.0])
    assert policy.update(1, one_row(0, False))["loss/q"] == loss


def test_iqn_always_gives_one_answer_in_eval_mode():
    policy = IQNPolicy(discrete.ImplicitQuantileNetwork(Net(1, 0, [4]), 2), None, sample_size=2)
    assert policy.eval()(Batch(obs=np.ones((1, 1)))).taus.tolist() == [[0.25, 0.75]]


NESTED = {
    "dict": (spaces.Dict(kw=LINE, mode=TWO), lambda x: {"kw": [x], "mode": 1}),
    "dense tuple": (spaces.Tuple([spaces.Box(-100, 100, ()), TWO]), lambda x: (x, 1)),
    "ragged tuple": (spaces.Tuple([LINE, TWO]), lambda x: (np.float32([x]), 1)),
    "beside a mask": (
        spaces.Dict(obs=spaces.Dict(kw=LINE, mode=TWO), mask=spaces.MultiBinary(2)),
        lambda x: {"obs": {"kw": [x], "mode": 1}, "mask": np.ones(2, np.int8)},
    ),
}


def rollout(space, observations):
    obs, buffer = wrap(intake.obs_rows(observations, space)), ReplayBuffer(2)
    for index in range(2):
        buffer.add(row(obs[index], terminated=True, obs_next=obs[index]))
    return buffer


@pytest.mark.parametrize("name", NESTED)
def test_norm_obs_standardises_each_box_and_leaves_classes_alone(name):
    (space, observe), seen = NESTED[name], []
    policy = ppo(encoder=make_encoder(space), observation_space=space, norm_obs=True)
    buffer = rollout(space, [observe(20.0), observe(40.0)])
    policy.update(0, buffer, batch_size=2, repeat=1)
    policy.actor.preprocess.model.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    policy(buffer[:])
    torch.testing.assert_close(seen[0], torch.tensor([[-1.0, 0, 1], [1, 0, 1]]))


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_norm_obs_takes_booleans_and_bytes_and_scales_nothing_twice(dtype):
    space = spaces.Box(0, 1 if dtype is bool else 255, (1,), dtype)
    buffer = rollout(space, [np.zeros(1, dtype), np.ones(1, dtype)])
    policy = ppo(observation_space=space, norm_obs=True)
    policy.update(0, buffer, batch_size=2, repeat=1)
    assert policy.float().state_dict()["_obs_moments.var"].tolist() == [0.25]
    assert policy.state_dict()["_obs_moments.var"].dtype == torch.float64
    if dtype is np.uint8:
        policy = ppo(encoder=make_encoder(space), observation_space=space, norm_obs=True)
        with pytest.raises(UsageError, match="scale_bytes=False"):
            policy.update(0, buffer, batch_size=2, repeat=1)


def test_no_float64_goes_to_a_device_that_may_lack_it():
    assert sent(np.zeros(1), "meta").dtype == torch.float32
    assert sent(np.zeros(1), "cpu").dtype == torch.float64


@pytest.mark.parametrize(
    ("name", "given"), [("dqn", {"repeat": 2}), ("ppo", dict(batch_size=4, repeat=1, repeats=3))]
)
def test_an_update_refuses_a_keyword_that_it_would_not_read(name, given):
    (collector := zoo.collector_for(name, policy := zoo.SPECIMENS[name]())).collect(n_step=8)
    with pytest.raises(UsageError, match=r"makes no use of \['repeats?'\]"):
        policy.update(4, collector.buffer, **given)
