import threading

import pytest
from toys import cartpole_parts, same_weights

from mylib.data import ReplayBuffer, hold_out
from mylib.policy import DiscreteCQLPolicy
from mylib.trainer import OfflineTrainer, offline_trainer

QUIET = {"verbose": False, "show_progress": False}


def parts(**options):
    policy, collector, tester = cartpole_parts(kind=DiscreteCQLPolicy, **options)
    collector.collect(n_step=184, random=True)
    return policy, collector.buffer, tester


def test_epochs_counters_and_hooks():
    calls = []
    trainer = OfflineTrainer(
        *parts(),
        max_epoch=2,
        update_per_epoch=5,
        episode_per_test=2,
        batch_size=8,
        test_fn=lambda *counters: calls.append(counters),
        save_checkpoint_fn=lambda *counters: calls.append(counters),
        **QUIET,
    )
    epochs = [(epoch, stats["gradient_step"], "loss/cql" in stats) for epoch, stats, _ in trainer]
    assert epochs == [(1, 5, True), (2, 10, True)]
    assert calls == [(0, 0), (1, 40, 5), (1, 40), (2, 80, 10), (2, 80)]


def test_it_stops_when_told_and_reports_as_tianshou_does():
    policy, buffer, tester = parts()
    result = offline_trainer(policy, buffer, tester, 9, 5, 2, 8, stop_fn=lambda _: True, **QUIET)
    assert (
        policy.get_state()["updates"] == 5
        and result["test_episode"] == 4
        and "train_step" not in result
    )


@pytest.mark.parametrize("options", [{}, {"is_double": False}, {"target_update_freq": 0}])
def test_overlap_changes_no_weight(options):
    policies = []
    for overlap in (False, True):
        policy, buffer, _ = parts(**options)
        offline_trainer(policy, buffer, None, 2, 19, 1, 8, overlap=overlap, **QUIET)
        policies.append(policy)
    assert same_weights(*policies) and policies[1].get_state()["updates"] == 38


def test_a_helper_that_is_waited_for_leaves_the_target_network_to_the_update():
    policies, calls = [], []
    for is_late in (False, True):
        (policy, buffer, _), awaited = parts(), threading.Event()
        policy.update(8, buffer)  # which makes a target copy
        policy.model_old.register_forward_hook(lambda *_, late=is_late: calls.append(late))
        if is_late:
            awaited.set()
        updates = policy.plan_ahead(buffer, 0)(2, 8, awaited)
        assert calls.count(is_late) == (0 if is_late else 2)
        for update in updates:
            update()
        policies.append(policy)
    assert same_weights(*policies) and len(calls) == 4


def test_the_held_out_loss_is_that_of_those_rows_and_teaches_nothing():
    policies = []
    for validates in (False, True):
        policy, buffer, _ = parts()
        train, held = hold_out(buffer, 0.3)
        held_out = held if validates else None
        trainer = OfflineTrainer(policy, train, None, 2, 3, 1, 8, held_out=held_out, **QUIET)
        *_, (_, stats, _) = trainer
        policies.append(policy)
    assert same_weights(*policies)
    assert stats["held_out/loss"] == pytest.approx(policy.update(0, held)["loss"], rel=1e-5)


def test_an_empty_buffer_is_refused():
    with pytest.raises(ValueError, match="hold some rows"):
        OfflineTrainer(parts()[0], ReplayBuffer(5), None, 1, 1, 1, 1)
