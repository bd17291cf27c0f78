"""An optimiser's step as kernel calls, on the optimiser's own tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.optim import Adam, AdamW, Optimizer, RMSprop

from mylib.core.overrides import is_from
from mylib.core.torch_internals import has_own_step, hook_tables, note_step
from mylib.engine.cpu.kernels import elementwise, optimizers
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.layers import Weight
from mylib.engine.cpu.tape import MOST_PARTS, Tape, aligned_zeros, in_memory
from mylib.engine.cpu.watch import Declined, Watch
from mylib.optim.adam import fuse_if_left_open

_REFUSED = ("amsgrad", "maximize", "capturable", "differentiable", "momentum", "centered")
_LINE = 16  # floats in a cache line
_ONE = np.ones(1, np.float32)


class Descent:
    """Gives each of `weights` its `grad`. They must be just those that `optim` holds."""

    def __init__(
        self,
        watch: Watch,
        optim: Optimizer,
        weights: list[Weight],
        max_norm: float | None = None,
        each_group: bool = False,
    ) -> None:
        self._watch, self._optim, self._max_norm = watch, optim, float(max_norm or math.inf)
        self._require_plain(watch)
        known = {weight.tensor: weight for weight in weights}
        held = [tensor for group in optim.param_groups for tensor in group["params"]]
        if len(held) != len(known) or known.keys() != set(held):
            raise Declined("an optimiser does not hold just its network's weights")
        for tensor in held:
            watch.trained(tensor)
        self._groups = [[known[one] for one in group["params"]] for group in optim.param_groups]
        parts = self._groups if each_group else [list(known.values())]
        self._gradients = [_side_by_side(part) for part in parts]
        self._grads = [(one.tensor, torch.from_numpy(one.grad)) for one in known.values()]
        self._rates, self._betas = np.zeros(len(self._groups)), np.zeros((len(self._groups), 2))
        self._scheduled: list[tuple[float, ...]] = []
        self._states: dict[torch.Tensor, list[Array]] = {}
        watch.table(optim.state)
        for tensor in filter(optim.state.get, held):
            self._state_of(tensor)

    def record(self, tape: Tape, figures: Array, spoiled: Callable[[], Exception]) -> None:
        """No weight moves unless `figures` and every gradient are finite."""
        fuse_if_left_open(self._optim)  # for any step that torch takes later
        note_step(self._optim)
        for gradient in self._gradients:
            sums = np.zeros(MOST_PARTS, np.float32)
            for number, part in enumerate(tape.in_parts(len(gradient))):
                tape.call(optimizers.sum_squares, gradient[part], sums[number:])
            kernel: Any = optimizers.clip_or_halt
            tape.call(kernel, gradient, sums, figures, self._max_norm, halt=spoiled)
        for number, (group, weights) in enumerate(zip(self._optim.param_groups, self._groups)):
            rate, eps, decay = self._rates[number:], group["eps"], group["weight_decay"]
            for one in weights:
                *arrays, steps = map(in_memory, [one.value, one.grad, *self._state_of(one.tensor)])
                tape.call(elementwise.add, steps, _ONE)
                if isinstance(self._optim, RMSprop):
                    kernel = optimizers.rmsprop
                    numbers = [rate, float(group["alpha"]), float(eps), float(decay)]
                else:
                    kernel, is_decoupled = optimizers.adam, int(group["decoupled_weight_decay"])
                    numbers = [
                        steps,
                        rate,
                        self._betas[number],
                        float(eps),
                        float(decay),
                        is_decoupled,
                    ]
                for part in tape.in_parts(one.value.size):
                    tape.call(kernel, *(array[part] for array in arrays), *numbers)

    def refresh(self) -> None:
        """Before each play: take what schedulers change, and show the gradients as torch's own."""
        now = [(group["lr"], *group.get("betas", (0, 0))) for group in self._optim.param_groups]
        if now != self._scheduled:
            self._scheduled = [tuple(map(float, numbers)) for numbers in now]
            table = np.array(self._scheduled)
            self._rates[:], self._betas[:] = table[:, 0], table[:, 1:]
        if self._grads[0][0].grad is not self._grads[0][1]:
            for tensor, grad in self._grads:
                tensor.grad = grad

    def _require_plain(self, watch: Watch) -> None:
        if type(optim := self._optim) not in (Adam, AdamW, RMSprop):
            raise Declined(f"there is no kernel for {type(optim).__name__}")
        watch.table(vars(optim))
        watch.methods(type(optim), ("step", "zero_grad"))
        watch.sizes(*hook_tables(optim))
        watch.reading(_members_of, optim.param_groups)
        for group in optim.param_groups:
            watch.entries(group, [key for key in group if key not in ("lr", "betas", "params")])
            if any(map(group.get, _REFUSED)) or any(map(torch.is_tensor, group.values())):
                raise Declined(f"{type(optim).__name__} has an option that its kernel lacks")
        methods = (type(optim).step, optim.zero_grad)
        if (
            any(hook_tables(optim))
            or has_own_step(optim)
            or not all(is_from(m, "torch") for m in methods)
        ):
            raise Declined("an optimiser has a hook, or a method of its own")

    def _state_of(self, tensor: torch.Tensor) -> list[Array]:
        """If there is none yet, it is made as the optimiser's own first step would make it."""
        if tensor in self._states:
            return self._states[tensor]
        moments = ["square_avg"] if isinstance(self._optim, RMSprop) else ["exp_avg", "exp_avg_sq"]
        if not (state := self._optim.state[tensor]):
            state["step"] = torch.zeros((), dtype=torch.float32)
            state.update({name: torch.zeros_like(tensor) for name in moments})
        self._watch.table(state)
        if any(state[name].shape != tensor.shape for name in moments):
            raise Declined("an optimiser's state does not fit its weights")
        arrays = [self._watch.array(state[name], like=tensor) for name in moments]
        self._states[tensor] = [*arrays, self._watch.array(state["step"])]
        return self._states[tensor]


def _members_of(groups: list[dict[str, Any]]) -> list[list[int]]:
    return [[id(group), *map(id, group["params"])] for group in groups]


def _side_by_side(weights: list[Weight]) -> Array:
    ends = np.cumsum([0, *(-(-one.value.size // _LINE) * _LINE for one in weights)])
    whole = aligned_zeros((ends[-1],))
    for one, start in zip(weights, ends):
        one.grad = np.ndarray(one.value.shape, np.float32, whole[start:], strides=one.value.strides)
    return whole
