"""Heads that give quantiles at any fraction: IQN's (Dabney et al. 2018) and FQF's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.data.batch import Batch, wrap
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
        self.embed_model = CosineEmbeddingNetwork(num_cosines, self.input_dim)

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
        return (self._quantiles(features, taus), taus), state

    def _quantiles(self, features: Tensor, taus: Tensor) -> Tensor:
        out = self.last(features[:, None] * self.embed_model(taus)).transpose(1, 2)
        return heads.dueling(out[:, :1], out[:, 1:]) if self.dueling else out


@stock
class FullQuantileFunction(ImplicitQuantileNetwork):
    """`ImplicitQuantileNetwork` at the fractions that a `FractionProposalNetwork` gives."""

    def forward(  # type: ignore[override]
        self, obs: Any, propose_model: nn.Module, fractions: Batch | None = None, **kwargs: Any
    ) -> tuple[tuple[Tensor, Batch, Tensor | None], Any]:
        """`(quantiles, fractions, those at the inner edges), state`. The last need a gradient."""
        features, state = self.preprocess(obs, state=kwargs.get("state"))
        if fractions is None:
            fractions = wrap(
                dict(zip(("taus", "tau_hats", "entropies"), propose_model(features.detach())))
            )
        at_edges = None
        if self.training and torch.is_grad_enabled():
            with torch.no_grad():
                at_edges = self._quantiles(features, fractions.taus[:, 1:-1])
        return (self._quantiles(features, fractions.tau_hats), fractions, at_edges), state


@stock
@recorded
class FractionProposalNetwork(nn.Module):
    """From features, the edges [B, N + 1] of N steps, their middles [B, N], and their entropy.

    Args:
        num_fractions: the steps, N.
        embedding_dim: the features that it is given.
    """

    def __init__(self, num_fractions: int, embedding_dim: int) -> None:
        super().__init__()
        self.num_fractions, self.embedding_dim = num_fractions, embedding_dim
        self.net = nn.Linear(embedding_dim, num_fractions)
        nn.init.xavier_uniform_(self.net.weight, gain=0.01)  # so that they start evenly spaced
        nn.init.zeros_(self.net.bias)

    def forward(self, obs_embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        log_widths = self.net(obs_embeddings).log_softmax(1)
        taus = nn.functional.pad((widths := log_widths.exp()).cumsum(1), (1, 0))
        return taus, (taus[:, 1:] - widths / 2).detach(), -(widths * log_widths).sum(1)


@recorded
class CosineEmbeddingNetwork(nn.Module):
    """From fractions [B, S] to features [B, S, embedding_dim].

    Args:
        embedding_dim: the features of each fraction.
    """

    def __init__(self, num_cosines: int, embedding_dim: int) -> None:
        super().__init__()
        self.num_cosines, self.embedding_dim = num_cosines, embedding_dim
        self.net = nn.Sequential(nn.Linear(num_cosines, embedding_dim), nn.ReLU())

    def forward(self, taus: Tensor) -> Tensor:
        turns = torch.arange(1, self.num_cosines + 1, dtype=taus.dtype, device=taus.device)
        return self.net(torch.cos(math.pi * turns * taus[..., None]))
