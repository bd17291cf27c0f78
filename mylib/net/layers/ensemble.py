"""Several linear layers side by side, computed as one."""

import torch
from torch import Tensor, nn

from mylib.core.construction import recorded


@recorded
class EnsembleLinear(nn.Module):
    """From [B, in] or [E, B, in] to [E, B, out], with each member's own weights.

    Args:
        ensemble_size: the members, E.
        in_feature, out_feature: the size of each member's input and output.
        bias: whether the members have biases.
    """

    def __init__(
        self, ensemble_size: int, in_feature: int, out_feature: int, bias: bool = True
    ) -> None:
        super().__init__()
        bound = in_feature**-0.5  # as for `nn.Linear`

        def drawn(rows: int) -> nn.Parameter:
            return nn.Parameter(
                torch.empty(ensemble_size, rows, out_feature).uniform_(-bound, bound)
            )

        self.weight, self.bias = drawn(in_feature), drawn(1) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias
