"""Ways of making a policy try other things: noise on its actions, and bonuses for novelty."""

from mylib.exploration.bonus import Bonus
from mylib.exploration.counts import Counts
from mylib.exploration.dynamics import E3B, ICM
from mylib.exploration.latents import CPCEncoder, InverseEncoder, LatentEncoder, WMSEEncoder
from mylib.exploration.noise import BaseNoise, GaussianNoise, OUNoise, spread_eps
from mylib.exploration.rnd import RND
from mylib.exploration.vae import VAE
from mylib.exploration.world_model import WorldModel

__all__ = [
    "E3B",
    "ICM",
    "RND",
    "VAE",
    "BaseNoise",
    "Bonus",
    "CPCEncoder",
    "Counts",
    "GaussianNoise",
    "InverseEncoder",
    "LatentEncoder",
    "OUNoise",
    "WMSEEncoder",
    "WorldModel",
    "spread_eps",
]
