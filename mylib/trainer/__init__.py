"""Training loops. A class iterates over epochs, and its `*_trainer` function runs them all."""

from mylib.trainer.base import BaseTrainer
from mylib.trainer.checkpoint.checkpoints import Checkpoints
from mylib.trainer.offline import OfflineTrainer, offline_trainer, offline_trainer_iter
from mylib.trainer.offpolicy import OffpolicyTrainer, offpolicy_trainer, offpolicy_trainer_iter
from mylib.trainer.onpolicy import OnpolicyTrainer, onpolicy_trainer, onpolicy_trainer_iter
from mylib.trainer.summary import gather_info
from mylib.trainer.testing import test_episode

__all__ = [
    "BaseTrainer",
    "Checkpoints",
    "OfflineTrainer",
    "OffpolicyTrainer",
    "OnpolicyTrainer",
    "gather_info",
    "offline_trainer",
    "offline_trainer_iter",
    "offpolicy_trainer",
    "offpolicy_trainer_iter",
    "onpolicy_trainer",
    "onpolicy_trainer_iter",
    "test_episode",
]
