"""Making a tape's calls, some of them on several threads.

A program has a row for each call: the address of its code, and that of its arguments. A strand is
a run of calls that is independent of its neighbours. Its first row has 0 for code, then its length,
and then how many strands are left in its group. Any thread may take one, and the thread that plays
takes all that the others leave, so it never waits for one that has not yet been given a core.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit, types

from mylib.core.jit import compiling
from mylib.engine.cpu.kernels.calling import Array, inner
from mylib.engine.cpu.kernels.machine import (
    call_at,
    count_down,
    shared_value,
    swap_float_flags,
    swap_if,
)

# A board's entries: the number of the current play; the row of the next strand to take; how many
# are unfinished; the row after the last; the row of a call that failed; a function that gives way.
PLAY, OFFER, UNFINISHED, END, FAILED, GIVE_WAY, BOARD_SIZE = range(7)
NONE = -1
_TABLE, _LIST = types.int64[:, ::1], types.int64[::1]


@inner
def _take_strands(program: Array, board: Array) -> None:
    offer = board.ctypes.data + 8 * OFFER
    while True:
        head = shared_value(offer)
        if head == NONE:
            return
        end, is_last = head + 1 + program[head, 1], program[head, 2] == 1
        if swap_if(offer, head, NONE if is_last else end):
            for place in range(head + 1, end):
                if call_at(program[place, 0], program[place, 1]) < 1:
                    board[FAILED] = place
                    break
            if is_last:
                board[END] = end
            count_down(board.ctypes.data + 8 * UNFINISHED)


def _play(program: Array, board: Array, clock: Array, count: int) -> int:
    """Make the N calls `count` times. Gives the one that halted or failed, or else N."""
    flags, board[FAILED] = swap_float_flags(-1), NONE
    for turn in range(count):
        clock[0], place = turn, 0
        while place < len(program) and board[FAILED] == NONE:
            if program[place, 0]:
                onward = call_at(program[place, 0], program[place, 1])
                if onward < 1:
                    board[FAILED] = place
                place += onward
            else:
                board[UNFINISHED] = program[place, 2]
                swap_if(board.ctypes.data + 8 * OFFER, NONE, place)
                _take_strands(program, board)
                while shared_value(board.ctypes.data + 8 * UNFINISHED):
                    call_at(board[GIVE_WAY], 0)
                place = board[END]
        if board[FAILED] != NONE:
            break
        clock[0] = turn + 1
    swap_float_flags(flags)
    return len(program) if board[FAILED] == NONE else board[FAILED]


def _assist(program: Array, board: Array, play: int) -> None:
    """Take strands for as long as this play lasts."""
    flags = swap_float_flags(-1)
    while shared_value(board.ctypes.data + 8 * PLAY) == play:
        _take_strands(program, board)
        call_at(board[GIVE_WAY], 0)
    swap_float_flags(flags)


@cache
def player() -> Callable[[Array, Array, Array, int], int]:
    return _without_the_gil(_play, types.int64(_TABLE, _LIST, _LIST, types.int64))


@cache
def assistant() -> Callable[[Array, Array, int], None]:
    return _without_the_gil(_assist, types.void(_TABLE, _LIST, types.int64))


def _without_the_gil(function: Callable[..., Any], signature: Any) -> Any:
    with compiling(function.__name__) as is_cached:
        return njit(signature, nogil=True, cache=is_cached)(function)
