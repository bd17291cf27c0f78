"""Whatever the engine chooses gives the plain path's result, and bypasses nobody's code."""

import sys
import types

import numpy as np
import pytest
import torch
import zoo

from mylib import policy as policies
from mylib.core import UsageError
from mylib.data import ReplayBuffer
from mylib.policy import DQNPolicy, PPOPolicy, SACPolicy


def made(name):
    np.random.seed(0)
    torch.manual_seed(0)
    return zoo.SPECIMENS[name]()


def trained(name, engine="auto", **options):
    (policy := made(name)).use_engine(engine)
    trainer = zoo.trainer_for(name, policy, **options)
    _, figures, _ = next(trainer)
    buffer = trainer.train_collector.buffer
    return policy, figures, buffer.sample_indices(8 if len(buffer) else 0)


def assert_alike(found, wanted):
    torch.testing.assert_close(found[0].state_dict(), wanted[0].state_dict(), atol=1e-5, rtol=1e-4)
    assert found[1] == pytest.approx(wanted[1], abs=1e-5, rel=1e-4)
    assert (found[2] == wanted[2]).all()  # the same draws were made, and the same priorities set


@pytest.mark.parametrize("kind", sorted(set(policies.__all__) - {"BasePolicy"}))
def test_each_engine_equals_the_plain_path(kind):
    names = [name for name in zoo.SPECIMENS if type(made(name)).__name__ == kind]
    assert names, f"add a {kind} to the zoo"
    for name in names:
        assert_alike(trained(name), trained(name, "plain"))
        if not zoo.is_on_policy(made(name)):  # and when it works ahead
            assert_alike(trained(name, overlap=True), trained(name, "plain", overlap=True))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((name, "compiled") for name in ("dqn", "qrdqn", "c51", "cql", "td3-prioritized", "sac")),
        *((name, "compiled") for name in ("ddpg", "a2c", "ppo", "ppo-gaussian")),
        ("rainbow-prioritized", "direct, as there are no kernels for NoisyLinear in that place"),
        ("crr", "direct, as there are no kernels for DiscreteCRRPolicy"),
        ("counts", "plain, as it has a bonus"),
        ("recurrent-prioritized", "plain, as RecurrentDQNPolicy has its own _draw_batch"),
        ("random", "plain, as RandomPolicy has its own update"),
    ],
)
def test_the_engine_says_what_it_chose_and_why(name, words):
    assert made(name).describe_engine() == words


def test_an_unknown_engine_is_refused():
    with pytest.raises(UsageError, match="'fast'"):
        made("dqn").use_engine("fast")


@pytest.mark.parametrize(
    ("name", "loss"),
    [("dqn", DQNPolicy.loss_of), ("sac", SACPolicy.loss_of_actor), ("ppo", PPOPolicy.loss_of)],
)
def test_the_plain_path_runs_the_loss_that_a_reader_finds(name, loss):
    entered, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: entered.add(frame.f_code))
    try:
        trained(name, "plain")
    finally:
        sys.setprofile(before)
    assert loss.__code__ in entered


SHARED = ["update", "process_fn", "learn", "post_process_fn", "forward", "list_objectives"]
REPLAY = [*SHARED, "_target_q", "next_value_of", "sync_weight"]
METHODS = [
    *(("dqn", method) for method in [*REPLAY, "loss_of", "compute_q_value", "soft_update"]),
    *(("sac", method) for method in [*REPLAY, "loss_of_actor"]),
    *(("ppo", method) for method in [*SHARED, "loss_of"]),
    *(("buffer", method) for method in ["sample", "sample_indices", "__getitem__"]),
]


@pytest.mark.parametrize("where", ["yours", "mylib.policy.value.extra", "class", "instance"])
@pytest.mark.parametrize(("name", "method"), METHODS)
def test_an_override_runs_wherever_it_is_defined(name, method, where, monkeypatch):
    policy, calls = made(specimen := name.replace("buffer", "dqn")), []
    (collector := zoo.collector_for(specimen, policy)).collect(n_step=16)
    owner = collector.buffer if name == "buffer" else policy
    scope = {"__name__": where, "calls": calls, "original": getattr(type(owner), method)}
    exec("def override(*a, **k): calls.append(1); return original(*a, **k)", scope)
    if where == "class":
        monkeypatch.setattr(
            ReplayBuffer if name == "buffer" else type(owner), method, scope["override"]
        )
    elif where != "instance":
        owner.__class__ = type(
            "Own", (type(owner),), {method: scope["override"], "__module__": where}
        )
    elif method != "__getitem__":  # which Python itself looks for only on the class
        setattr(owner, method, types.MethodType(scope["override"], owner))
    else:
        return
    sizes = dict(sample_size=0, batch_size=8, repeat=1) if name == "ppo" else dict(sample_size=4)
    policy.update(buffer=collector.buffer, **sizes)
    found, calls[:] = len(calls), []
    policy.use_engine("plain")
    policy.update(buffer=collector.buffer, **sizes)
    assert found == (1 if method == "sync_weight" else len(calls)) > 0


def test_a_shared_trunk_runs_once_for_each_minibatch(monkeypatch):
    def calls(engine):
        (policy := made("a2c")).use_engine(engine)
        policy.optim = torch.optim.SGD(policy.parameters())  # which has no kernel
        (collector := zoo.collector_for("a2c", policy)).collect(n_step=8)
        batch, indices = collector.buffer.sample(0)
        batch, seen = policy.process_fn(batch, collector.buffer, indices), []
        with monkeypatch.context() as patch:
            patch.setattr(torch.nn.functional, "relu", lambda x, **_: seen.append(1) or x.relu())
            policy.learn(batch, batch_size=4, repeat=1)
        return len(seen)

    assert (calls("auto"), calls("plain")) == (2, 4)
