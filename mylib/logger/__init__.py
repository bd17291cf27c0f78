"""Loggers. TensorBoard and wandb are imported only when they are used."""

from mylib.logger.base import BaseLogger, LazyLogger
from mylib.logger.tensorboard import BasicLogger, TensorboardLogger
from mylib.logger.wandb import WandbLogger

__all__ = ["BaseLogger", "BasicLogger", "LazyLogger", "TensorboardLogger", "WandbLogger"]
