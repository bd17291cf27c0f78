"""`mylib.net.atari` under the same prefix as the other networks."""

from mylib.net.atari import DQN, QRDQN, layer_init, scale_obs

__all__ = ["DQN", "QRDQN", "layer_init", "scale_obs"]
