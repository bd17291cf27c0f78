"""Ways of making a policy try other things: noise on its actions, and bonuses for novelty."""

from mylib.exploration.bonus import Bonus
from mylib.exploration.counts import Counts
from mylib.exploration.dynamics import E3B, ICM
from mylib.exploration.noise import BaseNoise, GaussianNoise, OUNoise
from mylib.exploration.rnd import RND
from mylib.exploration.vae import VAE

__all__ = ["E3B", "ICM", "RND", "VAE", "BaseNoise", "Bonus", "Counts", "GaussianNoise", "OUNoise"]
