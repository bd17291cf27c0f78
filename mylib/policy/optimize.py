"""One optimiser step that cannot spoil the weights."""

import math

import numpy as np
import torch
from torch import Tensor

from mylib.core.errors import NonFiniteError
from mylib.data import Batch, tree


def descend(optim: torch.optim.Optimizer, loss: Tensor, batch: Batch) -> float:
    """Step down `loss` and return its value, unless it or its gradient is not finite."""
    optim.zero_grad()
    loss.backward()
    grads = [p.grad for group in optim.param_groups for p in group["params"] if p.grad is not None]
    # A sum is finite only if every term is, and it is the cheapest pass over them.
    value, *sums = torch.stack([loss.detach(), *(grad.sum().to(loss) for grad in grads)]).tolist()
    if not math.isfinite(value + sum(sums)):
        what = "The loss's gradient" if math.isfinite(value) else f"The loss ({value})"
        raise NonFiniteError(
            f"{what} is not finite; the weights were left as they were. {_likely_cause(batch)}"
        )
    optim.step()
    return value


def _likely_cause(batch: Batch) -> str:
    spoiled = [
        ".".join(path)
        for path, leaf in tree.leaves(batch)
        if path[0] not in ("info", "weight")
        and (array := tree.as_array(leaf)).dtype.kind == "f"
        and not np.isfinite(array).all()
    ]
    if spoiled and spoiled != ["returns"]:
        return f"The batch has non-finite values in: {', '.join(spoiled)}."
    return "Check the network and the rewards, or lower the learning rate."
