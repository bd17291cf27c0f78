"""A GRU that is run through windows of steps, in which episodes may start anywhere."""

from typing import Any

import torch
from torch import Tensor, nn

from mylib.core.devices import sent
from mylib.core.overrides import runs_as_written, stock


@stock
class WindowGRU(nn.GRUCell):
    """A `GRUCell` that can also `unroll`.

    Torch's own GRU cannot zero a state midway, and a loop under autograd takes half as long again.
    """

    def unroll(self, inputs: Tensor, starts: Any, state: Tensor | None = None) -> Tensor:
        """inputs [B, T, D], state [B, H] -> [B, T, H]. Before `starts` [B, T] the state is 0."""
        state = inputs.new_zeros(inputs.shape[0], self.hidden_size) if state is None else state
        keep = sent(~starts.T[:, :, None], inputs.device, inputs.dtype)
        if len(keep) == 1 or not runs_as_written(self, WindowGRU):
            states = []
            for step, kept in zip(inputs.unbind(1), keep):
                states.append(state := self(step, state * kept))
            return torch.stack(states, 1)
        gates = nn.functional.linear(
            inputs.transpose(0, 1).contiguous(), self.weight_ih, self.bias_ih
        )
        return _Recurrence.apply(gates, keep, state, self.weight_hh, self.bias_hh).transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    """Only what depends on the step before is left inside the two loops. Time comes first."""

    @staticmethod
    def forward(
        context: Any, gates: Tensor, keep: Tensor, state: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        width, transposed = state.shape[1], weight.t().contiguous()
        sums = bias.expand_as(gates).clone()  # the third part is kept apart, as the reset gates it
        sums[..., : 2 * width] += gates[..., : 2 * width]
        before, candidates, after = (gates.new_empty(*gates.shape[:2], width) for _ in range(3))
        parts = (sums[..., : 2 * width], *sums.split(width, 2), gates[..., 2 * width :])
        for kept, h, own, both, reset, update, recalled, given, n, out in zip(
            *(one.unbind() for one in (keep, before, sums, *parts, candidates, after))
        ):
            own.addmm_(torch.mul(state, kept, out=h), transposed)
            both.sigmoid_()
            torch.addcmul(given, reset, recalled, out=n).tanh_()
            state = torch.lerp(n, h, update, out=out)
        context.save_for_backward(keep, before, sums, candidates, weight)
        return after

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        keep, before, sums, n, weight = context.saved_tensors
        reset, update, recalled = sums.chunk(3, 2)
        # How the new state moves with the candidate's sum, and then with each of the three sums.
        through = (1 - update) * (1 - n * n)
        by_reset = through * recalled * reset * (1 - reset)
        slopes = torch.stack([by_reset, (before - n) * update * (1 - update), through * reset], 2)
        totals, carried = outer.clone(memory_format=torch.contiguous_format), torch.zeros_like(n[0])
        steps = zip(*(one.unbind() for one in (totals, slopes, slopes.flatten(2), update, keep)))
        for total, slope, flat, kept_share, kept in reversed(list(steps)):
            slope.mul_(total.add_(carried)[:, None])
            carried = (total * kept_share).addmm_(flat, weight).mul_(kept)
        inner = slopes.flatten(2).flatten(0, 1)
        of_weight, of_bias = inner.t() @ before.flatten(0, 1), inner.sum(0)
        torch.mul(totals, through, out=slopes[:, :, 2])
        return slopes.flatten(2), None, carried, of_weight, of_bias
