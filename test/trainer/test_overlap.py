import threading
import time
from itertools import product

import numpy as np
import pytest
import torch
from toys import assert_same, cartpole_parts, same_weights

from mylib.data import ReplayBuffer
from mylib.policy import DQNPolicy, QRDQNPolicy
from mylib.trainer import offpolicy_trainer


def train(policy, collector, tester, **options):
    settings = {"update_per_step": 0.4, "verbose": False, "overlap": True, **options}
    offpolicy_trainer(policy, collector, tester, 2, 160, 8, 2, 16, **settings)
    return policy, collector.buffer[:]


def keep_in_torch(policy):
    """The compiled engine declines an optimiser that has a hook."""
    policy.optim.register_step_pre_hook(lambda *_: None)


def helper_calls(module):
    """Notes, for each call of `module`, whether it was made off the main thread."""
    calls = []
    module.register_forward_hook(
        lambda *_: calls.append(threading.current_thread() is not threading.main_thread())
    )
    return calls


def test_a_seed_repeats_however_the_threads_are_timed():
    def run(slow, seconds):
        policy, collector, tester = cartpole_parts()
        if slow == "learner":  # a hook also keeps the updates out of the compiled engine
            policy.optim.register_step_pre_hook(lambda *_: time.sleep(seconds))
        if slow == "collector":
            collector.preprocess_fn = lambda **_: time.sleep(seconds)
        return train(policy, collector, tester)

    for slow in ("learner", "collector"):
        (policy, rows), (other, other_rows) = run(slow, 0), run(slow, 0.003)
        assert same_weights(policy, other)
        assert_same(rows, other_rows)


@pytest.mark.parametrize(
    ("kind", "is_double", "freq"),
    [
        *product([DQNPolicy, QRDQNPolicy], [False, True], [7]),
        *((DQNPolicy, True, 0), (QRDQNPolicy, False, 1), (QRDQNPolicy, True, 20)),
    ],
)
def test_working_ahead_changes_no_result(kind, is_double, freq):
    class Plain(kind):
        def learn(self, batch):
            return super().learn(batch)

    def run(kind):
        parts = cartpole_parts(kind=kind, is_double=is_double, target_update_freq=freq)
        keep_in_torch(parts[0])
        calls = helper_calls(parts[0].model_old) if freq else []
        # A hook that copies the target makes what was computed ahead stale.
        hook = lambda _, step: freq and step % 56 == 0 and parts[0].sync_weight()  # noqa: E731
        return train(*parts, train_fn=hook)[0], sum(calls)

    (fast, done_ahead), (plain, plain_ahead) = run(kind), run(Plain)
    assert same_weights(fast, plain)
    assert plain_ahead == 0 and (done_ahead > 30) == (freq > 1)


@pytest.mark.parametrize("name", ["process_fn", "_target_q", "learn", "post_process_fn", "update"])
def test_an_overridden_method_is_called_for_every_update(name):
    policy, collector, tester = cartpole_parts()
    original, calls = getattr(policy, name), []
    setattr(policy, name, lambda *args: calls.append(1) or original(*args))
    train(policy, collector, tester)
    assert len(calls) == 2 * 20 * 3


@pytest.mark.parametrize("plain", [False, True])
def test_the_buffer_and_the_hooks_never_run_together(plain, monkeypatch):
    policy, collector, tester = cartpole_parts()
    if plain:
        policy.post_process_fn = lambda *_: None
    lock = threading.RLock()

    def alone(function):
        def guarded(*args, **kwargs):
            assert lock.acquire(blocking=False), "the other thread is in the buffer"
            try:
                time.sleep(0.0005)
                return function(*args, **kwargs)
            finally:
                lock.release()

        return guarded

    store = collector.buffer.row_store.data
    for name in ("read", "write"):
        monkeypatch.setattr(store, name, alone(getattr(store, name)))
    lengths = []
    train(
        policy, collector, tester, train_fn=alone(lambda *_: lengths.append(len(collector.buffer)))
    )
    assert lengths[:4] == [16, 24, 32, 40]


def test_the_actor_has_the_weights_and_settings_of_the_last_meeting():
    class Telling(DQNPolicy):
        steps = 0

        def exploration_noise(self, act, batch):
            if self.training:
                time.sleep(0.002)  # long enough for the learner to have moved on
                seen.append((next(self.parameters()).sum().item(), self.eps))
                self.steps += 1
                assert self.model.temperature == self.eps
            return act

    def train_fn(epoch, step):
        policy.set_eps(step)
        policy.model.temperature = step
        at_meeting.extend([(next(policy.parameters()).sum().item(), step)] * 2)

    seen, at_meeting = [], []
    policy, collector, tester = cartpole_parts(kind=Telling)
    train(policy, collector, tester, train_fn=train_fn)
    assert seen == at_meeting and len(np.unique(seen, axis=0)) == 40
    assert policy.steps == 80


@pytest.mark.parametrize("failing", ["learner", "collector"])
def test_an_error_on_either_thread_reaches_the_caller_and_ends_the_helper(failing):
    policy, collector, tester = cartpole_parts()
    if failing == "learner":
        policy.optim.register_step_pre_hook(lambda *_: 1 / 0)
    else:
        collector.preprocess_fn = lambda **_: 1 / 0
    torch.set_num_threads(2)
    try:
        with pytest.raises(ZeroDivisionError):
            train(policy, collector, tester)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert not [
        thread for thread in threading.enumerate() if thread.name.startswith("mylib-helper")
    ]


def test_a_buffer_with_priorities_takes_the_plain_path():
    class Prioritized(ReplayBuffer):
        def update_weight(self, indices, weight):
            pass

    keep_in_torch(policy := cartpole_parts()[0])
    assert policy.plan_ahead(ReplayBuffer(1), 0) is not None
    assert policy.plan_ahead(Prioritized(1), 0) is None


def test_rows_that_wait_for_the_meeting_are_safe_from_the_policy():
    class Reusing(DQNPolicy):
        shared = np.zeros(4)

        def forward(self, batch, state=None, **kwargs):
            result = super().forward(batch, state, **kwargs)
            if self.training and not self.updating:
                self.shared[:] = batch.obs[:, 0]
                result.policy = {"position": self.shared}
            return result

    _, rows = train(*cartpole_parts(kind=Reusing))
    assert np.array_equal(rows.policy.position, rows.obs[:, 0])
