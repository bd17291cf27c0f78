"""The head of an implicit quantile network (Dabney et al. 2018)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.losses import quantile_midpoints
from mylib.net.common import MLP, Layer, Shape
from mylib.net.layers import heads


@stock
@recorded
class ImplicitQuantileNetwork(nn.Module):
    """Draws fractions [B, S], and gives each action's quantiles at them, [B, A, S].

    Args:
        preprocess_net: gives features and a state.
        preprocess_net_output_dim: for one that has no `output_dim`.
        dueling: give the state's value and the actions' advantages apart, and add them.
        linear_layer: for the layers that follow the embedding, such as `NoisyLinear`.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        action_shape: Shape,
        hidden_sizes: Sequence[int] = (),
        num_cosines: int = 64,
        preprocess_net_output_dim: int | None = None,
        device: Any = "cpu",
        *,
        dueling: bool = False,
        linear_layer: Layer = nn.Linear,
    ) -> None:
        super().__init__()
        self.device, self.dueling, self.preprocess = device, dueling, preprocess_net
        self.input_dim = heads.width_of(preprocess_net, preprocess_net_output_dim)
        self.output_dim = int(np.prod(action_shape))
        sizes = (self.input_dim, self.output_dim + dueling, hidden_sizes)
        self.last = MLP(*sizes, device=device, linear_layer=linear_layer, flatten_input=False)
        self.embed_model = _CosineEmbedding(num_cosines, self.input_dim)

    def forward(
        self,
        obs: Any,
        sample_size: int,
        rng: np.random.Generator | None = None,
        evenly: bool = False,
        **kwargs: Any,
    ) -> tuple[tuple[Tensor, Tensor], Any]:
        """`(quantiles, fractions), state`.

        The fractions are spaced `evenly`, or come from `rng`, or else from torch's generator.
        """
        features, state = self.preprocess(obs, state=kwargs.get("state"))
        shape = (features.shape[0], sample_size)
        if evenly:
            taus = quantile_midpoints(sample_size).to(features).expand(shape)
        elif rng is None:
            taus = torch.rand(shape, dtype=features.dtype, device=features.device)
        else:
            taus = torch.from_numpy(rng.random(shape, np.float32)).to(features, non_blocking=True)
        out = self.last(features[:, None] * self.embed_model(taus)).transpose(1, 2)
        return (heads.dueling(out[:, :1], out[:, 1:]) if self.dueling else out, taus), state


class _CosineEmbedding(nn.Module):
    def __init__(self, num_cosines: int, width: int) -> None:
        super().__init__()
        self.num_cosines = num_cosines
        self.net = nn.Sequential(nn.Linear(num_cosines, width), nn.ReLU())

    def forward(self, taus: Tensor) -> Tensor:
        turns = torch.arange(1, self.num_cosines + 1, dtype=taus.dtype, device=taus.device)
        return self.net(torch.cos(math.pi * turns * taus[..., None]))
