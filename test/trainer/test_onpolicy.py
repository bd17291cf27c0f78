import numpy as np
import pytest
from toys import Fixed, counters, through_a_file

from mylib.core import UsageError
from mylib.data import Collector, VectorReplayBuffer
from mylib.exploration import Counts
from mylib.logger import LazyLogger
from mylib.trainer import Checkpoints, OnpolicyTrainer, onpolicy_trainer


class Noting(Fixed):
    def __init__(self, **options):
        super().__init__(**options)
        self.updates = []

    def learn(self, batch, batch_size, repeat):
        self.updates.append(batch.obs_next[:, 2].tolist())
        return {"loss": [1.0] * (len(batch) // batch_size * repeat)}


class Listening(LazyLogger):
    def __init__(self):
        super().__init__()
        self.heard = []

    def log_update_data(self, losses, step):
        self.heard.append((step, losses))

    def write_image(self, tag, step, image):
        self.heard.append((step, tag))


def arguments(policy=None, rows=8, **options):
    policy = policy or Noting()
    return {
        "policy": policy,
        "train_collector": Collector(policy, counters([3], [2]), VectorReplayBuffer(rows, 2)),
        "test_collector": Collector(policy, counters([2])),
        **dict(max_epoch=1, step_per_epoch=16, step_per_collect=8, repeat_per_collect=3),
        **dict(episode_per_test=1, batch_size=4, verbose=False, show_progress=False),
        **options,
    }


def test_every_step_is_learned_from_once_and_gradient_steps_are_counted():
    trainer = OnpolicyTrainer(**arguments(logger=Listening()))
    ((epoch, stats, info),) = trainer
    assert trainer.policy.updates == [[1, 2, 3, 1, 1, 2, 1, 2], [2, 3, 1, 2, 1, 2, 1, 2]]
    assert (epoch, stats["gradient_step"], info["train_step"]) == (1, 12, 16)
    assert trainer.logger.heard == [(6, {"loss": 1}), (12, {"loss": 1})]


def test_whole_episodes_are_stored_to_their_last_step():
    options = arguments(step_per_collect=None, episode_per_collect=2, step_per_epoch=5)
    assert onpolicy_trainer(**options)["train_step"] == 5
    assert options["policy"].updates == [[1, 2, 3, 1, 2]]


@pytest.mark.parametrize("count", [1, 3])
def test_it_stops_once_enough_tests_have_passed(count):
    options = arguments(max_epoch=9, stop_fn=lambda _: True, stop_count=count, test_in_train=False)
    assert onpolicy_trainer(**options)["train_step"] == 16 * count


def test_opening_rollouts_train_only_the_bonus_and_its_pictures_are_logged(tmp_path):
    bonus, learned = Counts(), []
    bonus.learn = lambda batch: learned.append(len(policy.updates)) or {}
    bonus.take_picture = lambda: np.zeros((2, 2, 3), np.uint8)
    policy = Noting(bonus=bonus)
    trainer = OnpolicyTrainer(**arguments(policy, bonus_warmup=2, logger=Listening()))
    assert trainer.run()["train_step"] == 16 and learned == [0, 0, 1, 2]
    assert policy.updates[0][0] == 1  # from a fresh episode
    assert trainer.logger.heard[0][1].keys() == {"loss", "bonus/raw", "bonus/normalized"}
    assert trainer.logger.heard[1] == (6, "update/bonus/picture")
    resumed = OnpolicyTrainer(**arguments(policy, bonus_warmup=2, max_epoch=2))
    resumed.set_state(through_a_file(trainer.get_state(), tmp_path))
    resumed.run()
    assert learned[4:] == [3, 4]


@pytest.mark.parametrize("counts", [{}, {"step_per_collect": None, "episode_per_collect": 4}])
def test_a_small_buffer_grows_to_hold_the_rollout_and_resumes(tmp_path, counts):
    def learned(rows, epochs):
        with Checkpoints(tmp_path / str(rows)) as checkpoints:
            options = arguments(rows=rows, max_epoch=epochs, checkpoints=checkpoints, **counts)
            onpolicy_trainer(**options)
        return options["policy"].updates

    for epochs in (1, 2):
        assert learned(2, epochs) == learned(100, epochs) != []


def test_a_warm_up_without_a_bonus_is_pointed_out():
    with pytest.warns(UserWarning, match="bonus_warmup"):
        OnpolicyTrainer(**arguments(bonus_warmup=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episode_per_collect": 1}, "either step_per_collect or episode_per_collect"),
        ({"step_per_collect": None}, "either step_per_collect or episode_per_collect"),
        ({"repeat_per_collect": 0}, "repeat_per_collect"),
        ({"stop_count": 0}, "stop_count"),
        ({"bonus_warmup": -1}, "bonus_warmup"),
        ({"confirm_episodes": -1}, "confirm_episodes"),
        ({"resume_from_log": True}, "needs the logger"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        OnpolicyTrainer(**arguments(**options))
