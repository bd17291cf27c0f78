"""Keeping what the compiled engine made of a policy, for as long as nothing in it has changed."""

from importlib import import_module
from typing import Any, NamedTuple

from torch import nn

from mylib.core.jit import has_numba
from mylib.core.torch_internals import device_of, modules_in
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.plans import ActingForm, LearningForm
from mylib.net.common import MLP
from mylib.net.layers.frame_convolutions import NatureConv, Patches

_KNOWN_PARTS = (MLP, NatureConv, Patches)


class _Translation(NamedTuple):
    policy: nn.Module
    form: Any
    watch: Watch
    runner: Any  # or None
    objection: str | None


class Translations:
    """The latest few. They hold addresses in memory, so a copy of this starts with none."""

    def __init__(self, most: int) -> None:
        self._most, self._kept = most, list[_Translation]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Translations, (self._most,)

    def of(self, policy: nn.Module, form: LearningForm | ActingForm | None) -> Any:
        """What runs `form` on kernels, or None."""
        return None if form is None else self._translation(policy, form).runner

    def objection(self, policy: nn.Module, form: LearningForm | None) -> str | None:
        if form is None:
            return f"there are no kernels for {type(policy).__name__}"
        kept = self._translation(policy, form)
        return kept.runner.objection if kept.runner else kept.objection

    def _translation(self, policy: nn.Module, form: Any) -> _Translation:
        for place, kept in enumerate(self._kept):
            if kept.policy is policy and _are_equal(kept.form, form):
                if kept.watch.holds():
                    return kept
                del self._kept[place]
                break
        watch, runner, objection = Watch(), None, None
        try:
            _require_a_chance(watch, policy)
            runner = import_module("mylib.engine.cpu.runners").runner_for(watch, policy, form)
        except Declined as declined:
            objection = str(declined)
        watch.close()
        self._kept = [_Translation(policy, form, watch, runner, objection), *self._kept]
        del self._kept[self._most :]
        return self._kept[0]


def _require_a_chance(watch: Watch, policy: nn.Module) -> None:
    """Importing Numba takes half a second, which most policies that it cannot serve are spared."""
    if device_of(policy).type != "cpu":
        watch.reading(device_of, policy)
        raise Declined("it is not on the CPU")
    if {type(one) for one in modules_in([policy])}.isdisjoint(_KNOWN_PARTS):
        raise Declined("there are no kernels for its networks")
    if not has_numba():
        raise Declined("Numba is not installed")


def _are_equal(first: Any, second: Any) -> bool:
    try:
        return type(first) is type(second) and first == second
    except RuntimeError:  # two tensors were compared, and so are not the same one
        return False
