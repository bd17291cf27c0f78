"""A bonus for observations that a variational autoencoder cannot yet draw."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from torch import Tensor

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, to_numpy
from mylib.exploration.learned import LearnedBonus
from mylib.losses import gaussian_kl
from mylib.net.autoencoder import Autoencoder


@stock
@recorded
class VAE(LearnedBonus):
    """How badly the next observation is reconstructed (after Kingma and Welling 2014).

    Other arguments are those of `Bonus`, and `batch_size` and `update_proportion`.

    Args:
        observation_space: images, bounded vectors, or discrete values, which become one-hot.
        mode: the mean squared error ("pixel"), or half the squared distance between the codes of
            the observation and of its reconstruction ("latent").
        kl_weight: of the codes' divergence, beside the squared error summed over pixels.
        picture_interval: calls of `learn` between pictures of an image and its reconstruction.
    """

    _stored_keys = {"updates": "_updates"}

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        latent_size: int = 512,
        lr: float = 1e-3,
        mode: Literal["pixel", "latent"] = "pixel",
        kl_weight: float = 1.0,
        picture_interval: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, **{"normalize": "return", **kwargs})
        if mode not in ("pixel", "latent") or picture_interval < 1:
            raise UsageError("a VAE's mode is pixel or latent, and its picture_interval 1 or more")
        self.net = Autoencoder(self._seen_space(observation_space), latent_size)
        self._mode, self._kl_weight, self._picture_interval = mode, kl_weight, picture_interval
        self._updates = 0
        self._pictures: list[np.ndarray] = []

    def forward(self, rows: Batch) -> np.ndarray:
        original = self.net.inputs(self._seen(rows.obs_next))
        mu, _ = self.net.encode(original)
        drawn = self.net.decode(mu)
        if self._mode == "latent":
            return to_numpy((self.net.encode(drawn)[0] - mu).square().sum(1) / 2)
        return to_numpy((drawn - original).square().flatten(1).mean(1))

    def learn(self, batch: Batch) -> dict[str, float]:
        losses = super().learn(batch)
        if self.net.takes_images and self._updates % self._picture_interval == 0:
            newest = batch.obs_next[-1] if "starts" in batch else batch.obs_next
            self._pictures = [self._side_by_side(newest[-1:])]
        self._updates += 1
        return losses

    def take_picture(self) -> np.ndarray | None:
        return self._pictures.pop() if self._pictures else None

    def _losses(self, rows: Batch) -> dict[str, Tensor]:
        original = self.net.inputs(self._seen(rows.obs_next))
        mu, log_variance = self.net.encode(original)
        noise = sent(self._rng.standard_normal(mu.shape, np.float32), mu.device)
        drawn = self.net.decode(mu + (log_variance / 2).exp() * noise)
        # A mean over pixels would let the divergence win, and the codes would say nothing.
        error = (drawn - original).square().flatten(1).sum(1).mean()
        kl = gaussian_kl(mu, log_variance).mean()
        total = error + self._kl_weight * kl
        return {"loss/vae": total, "loss/vae/reconstruction": error, "loss/vae/kl": kl}

    def _side_by_side(self, obs: Any) -> np.ndarray:
        original = self.net.inputs(self._seen(obs))
        drawn = self.net.decode(self.net.encode(original)[0])
        pair = np.concatenate([to_numpy(image[0]) for image in (original, drawn)], 2)
        colours = pair if len(pair) == 3 else pair[-1:].repeat(3, 0)
        return np.rint(255 * colours).astype(np.uint8).transpose(1, 2, 0)
