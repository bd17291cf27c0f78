"""Atari games, one at a time or on ALE's native vector env."""
