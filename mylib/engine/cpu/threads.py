"""The threads that take a tape's strands. How many there are changes no result."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
import torch

from mylib.core.resources import usable_cores
from mylib.engine.cpu.kernels import playing
from mylib.engine.cpu.kernels.calling import Array


def new_board() -> Array:
    """Where the threads that play one tape meet."""
    board = np.zeros(playing.BOARD_SIZE, np.int64)
    board[playing.OFFER], board[playing.GIVE_WAY] = playing.NONE, _giving_way()
    return board


def call_assistants(program: Array, board: Array, most_strands: int) -> None:
    """As many as torch's threads allow beside this one. They stay until the play's number moves."""
    for _ in range(min(most_strands, torch.get_num_threads(), _cores()) - 1):
        with suppress(RuntimeError):  # no thread can be started, so the caller does all the work
            _pool(os.getpid()).submit(playing.assistant(), program, board, board[playing.PLAY])


_cores = cache(usable_cores)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so needs a pool of its own."""
    return ThreadPoolExecutor(_cores(), "mylib-kernels")


@cache
def _giving_way() -> int:
    """The address of the system's call that offers this core to another thread."""
    is_windows = os.name == "nt"
    library = ctypes.CDLL("kernel32" if is_windows else None)
    function = library.SwitchToThread if is_windows else library.sched_yield
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)
