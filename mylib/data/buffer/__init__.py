"""The replay buffers, and ways to read them."""

from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer

# Pickles name them here.
__all__ = ["ReplayBuffer", "VectorReplayBuffer"]
