"""Torch modules: networks in `common`, `atari` and `volume`, `encoders` for spaces, and heads."""
