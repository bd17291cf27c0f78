"""Finding frames of bytes where they lie, and cutting them into patches of 4 × 4 pixels.

A batch of stacks is a table [B, c] of their frames' addresses.
"""

from mylib.engine.cpu.kernels.calling import HALT, Array, F
from mylib.engine.cpu.kernels.machine import words_at
from mylib.engine.cpu.kernels.patches import RUN, differing, lowest_bit, patch_as_floats

_MOST_VOTERS = 9


def locate_stacks(column: Array, rows: Array, addresses: Array) -> int:
    """In a `column` [R, c, pixels] of whole stacks."""
    count, depth, pixels = column.shape
    for b in range(len(rows)):
        if not 0 <= rows[b] < count:
            return HALT
        for k in range(depth):
            addresses[b, k] = column.ctypes.data + (rows[b] * depth + k) * pixels
    return 0


def locate_in_rings(
    frames: Array,
    done: Array,
    cursor: Array,
    length: Array,
    next_slots: Array,
    next_frames: Array,
    lead_slots: Array,
    lead_ins: Array,
    rows: Array,
    is_next: int,
    addresses: Array,
) -> int:
    """The frames that `RingColumns.read` would stack. Each array of frames has a row for each."""
    depth, pixels, capacity = addresses.shape[1], frames.shape[1], len(frames) // len(cursor)
    for b in range(len(rows)):
        row = rows[b]
        if not 0 <= row < len(frames):
            return HALT
        ring, position = row // capacity, row % capacity
        start, older = ring * capacity, (position - cursor[ring] + length[ring]) % capacity
        behind = 0
        while (
            behind < min(depth - 1, older) and not done[start + (position - behind - 1) % capacity]
        ):
            behind += 1
        lead, own = lead_slots[start + (position - behind) % capacity], next_slots[row] * is_next
        if lead < 0 or (lead and (lead + 1) * (depth - 1) > len(lead_ins)):
            return HALT
        if own < 0 or (own and own >= len(next_frames)):
            return HALT
        is_followed = not done[row] and (position + 1) % capacity != cursor[ring]
        ahead = 1 if own or (is_next and is_followed) else 0
        for k in range(depth):
            back = depth - 1 - k - ahead
            if back < 0 and own:
                addresses[b, k] = next_frames.ctypes.data + own * pixels
            elif back > behind and lead:
                kept = (lead + 1) * (depth - 1) - (back - behind)
                addresses[b, k] = lead_ins.ctypes.data + kept * pixels
            else:
                stored = start + (position - min(back, behind)) % capacity
                addresses[b, k] = frames.ctypes.data + stored * pixels
    return 0


def vote(addresses: Array, count: Array, scenery: Array, leads: Array) -> None:
    """Give each word of `scenery` the value that most of a few frames have there, if most agree.

    It is Boyer and Moore's vote. `count` has how many stacks are real, and `leads` is room.
    """
    for i in range(len(leads)):
        leads[i] = 0
    for b in range(min(count[0], _MOST_VOTERS)):
        frame = words_at(addresses[b, 0])
        for i in range(len(leads)):
            seen, leader, lead = frame[i], scenery[i], leads[i]
            scenery[i] = seen if lead == 0 else leader
            leads[i] = lead + 1 if (lead == 0) | (seen == leader) else lead - 1


def cut_patches(
    addresses: Array,
    first: int,
    count: Array,
    scenery: Array,
    background: Array,
    scale: float,
    places: Array,
    span: Array,
    vectors: Array,
) -> None:
    """Give a row of `vectors` to each patch that differs from the scenery's in some frame.

    It reads the stacks from `first` on. See `Band` for the last three.
    """
    (size, height, width), depth = places.shape, addresses.shape[1]
    row, stride, flat = span[0], 4 * width, places.reshape(size, -1)
    for b in range(size):
        for cell in range(height * width):
            flat[b, cell] = 1 + cell
        stack = addresses[first + b]
        for y in range(height if first + b < count[0] else 0):
            for x in range(0, width, RUN):
                at, among = 4 * (y * stride + x), (1 << min(RUN, width - x)) - 1
                own = among if span[0] == 1 else 0
                for frame in stack:
                    own |= differing(frame + at, scenery.ctypes.data + at, stride, among)
                while own:
                    along, own = lowest_bit(own), own & (own - 1)
                    cell, out = y * width + x + along, vectors.ctypes.data + 64 * row * depth
                    behind = background.ctypes.data + 64 * cell
                    for k in range(depth):
                        pixels = stack[k] + at + 4 * along
                        patch_as_floats(pixels, stride, behind, F(scale), out + 64 * k)
                    flat[b, cell] = row
                    row += 1
    span[1] = row
