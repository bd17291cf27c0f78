"""Torch modules: `mylib.net.common` for vectors and `mylib.net.atari` for frames."""
