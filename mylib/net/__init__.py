"""Torch modules: `common` for vectors, `atari` for frames and `discrete` for heads on either."""
