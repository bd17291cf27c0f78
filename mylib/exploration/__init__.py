"""Ways of making a policy try other actions."""

from mylib.exploration.noise import BaseNoise, GaussianNoise, OUNoise

__all__ = ["BaseNoise", "GaussianNoise", "OUNoise"]
