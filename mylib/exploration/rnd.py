"""Random network distillation (Burda et al. 2019)."""

from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.core.statistics import RunningMeanStd
from mylib.data import Batch, to_numpy
from mylib.exploration.learned import LearnedBonus
from mylib.net.encoders import Encoder, make_encoder
from mylib.net.initialize import init_orthogonal


@stock
@recorded
class RND(LearnedBonus):
    """How badly a trained network predicts a random, frozen one on the next observation.

    A Box's entries are standardised by running statistics and clipped to ±5. Other arguments are
    those of `Bonus`, and `batch_size` and `update_proportion`.

    Args:
        width: of the layers after the encoder, and of the output.

    Examples:
        >>> bonus = RND(gym.spaces.Box(-1, 1, (2,)), width=32, scale=0.05, normalize="standard")
        >>> bonus(Batch(obs_next=torch.zeros(5, 2).numpy())).shape
        (5,)
    """

    _stored_keys = {"obs_moments": "_obs_moments"}

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        width: int = 512,
        lr: float = 1e-4,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, **{"normalize": "return", **kwargs})
        space = self._seen_space(observation_space)
        self._obs_moments = RunningMeanStd(clip_max=5) if isinstance(space, spaces.Box) else None
        if isinstance(space, spaces.Box):
            self._shape = space.shape
            if len(space.shape) == 2 and space.dtype == np.uint8:  # an image, also as floats
                self._shape = (1, *space.shape)
            space = spaces.Box(-5, 5, self._shape)
        self.target = _Branch(make_encoder(space), width, 0).requires_grad_(False)
        self.predictor = _Branch(make_encoder(space), width, 2)

    def forward(self, rows: Batch) -> np.ndarray:
        return to_numpy(self._errors(rows))

    def _novelty_on_step(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> np.ndarray:
        if self._obs_moments is not None:
            self._obs_moments.update(self._seen(rows.obs_next))
        return self(rows)

    def _losses(self, rows: Batch) -> dict[str, Tensor]:
        return {"loss/rnd": self._errors(rows).mean()}

    def _errors(self, rows: Batch) -> Tensor:
        obs = self._seen(rows.obs_next)
        if self._obs_moments is not None:
            obs = self._obs_moments.norm(obs).reshape(-1, *self._shape)
        return (self.predictor(obs) - self.target(obs)).square().mean(1)


class _Branch(nn.Module):
    def __init__(self, encoder: Encoder, width: int, hidden_layers: int) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Sequential(nn.Linear(encoder.output_dim, width))
        for layers in list(encoder.modules()):
            for name, layer in layers.named_children():
                if isinstance(layer, nn.ReLU):
                    setattr(layers, name, nn.LeakyReLU(inplace=True))
        # A linear target would be predicted everywhere once it was predicted somewhere.
        for _ in range(hidden_layers + (not list(encoder.parameters()))):
            self.head.extend([nn.ReLU(inplace=True), nn.Linear(width, width)])
        init_orthogonal(self)

    def forward(self, obs: Any) -> Tensor:
        return self.head(self.encoder.encode(obs))
