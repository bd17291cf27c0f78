"""`mylib.net.atari` under the same prefix as the other networks."""

from mylib.net.atari import C51, DQN, QRDQN, Rainbow, layer_init, scale_obs

__all__ = ["C51", "DQN", "QRDQN", "Rainbow", "layer_init", "scale_obs"]
