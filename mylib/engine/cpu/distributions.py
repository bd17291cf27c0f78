"""What a policy-gradient method's actions are drawn from, and how it scales its observations."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor
from torch.distributions import Categorical, Independent, Normal
from torch.overrides import TorchFunctionMode

from mylib.core.overrides import first_override, stock
from mylib.engine.cpu.inputs import Observations, Path, Scores, scores_of
from mylib.engine.cpu.layers import Softmax
from mylib.engine.cpu.networks import Network
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.plans import ActingForm, GradientForm
from mylib.env.actions import choice_counts
from mylib.net.moments import Moments, NestedMoments

_KNOWN: dict[str, list[Callable[..., Any]]] = {
    "probs": [lambda probs, checks: Categorical(probs, None, checks)],
    "logits": [lambda logits, checks: Categorical(None, logits, checks)],
    "normal": [
        lambda mu, sigma, checks: Normal(mu, sigma, checks),
        lambda mu, sigma, checks: Independent(Normal(mu, sigma, checks), 1),
    ],
}
for _kind in (Categorical, Independent, Normal):
    stock(_kind)


def _family_of(form: GradientForm | ActingForm, is_gaussian: bool) -> str:
    """Whether it takes "probs", "logits" or the two parts of a "normal", or else "unknown".

    A user's function is known only if, on a probe, it makes the very calls that one of ours does.
    """
    if form.dist_fn is None:
        return "normal" if isinstance(form.action_space, spaces.Box) else "logits"
    state = torch.get_rng_state()
    try:
        found = _trace(form.dist_fn, is_gaussian)
    except Exception:  # a function that is not understood may refuse the probe in any way
        return "unknown"
    finally:
        torch.set_rng_state(state)
    return next((name for name, known in _traces(is_gaussian) if known == found), "unknown")


def fitted_actor(watch: Watch, actor: Network, form: GradientForm | ActingForm) -> Network:
    """The actor, giving logits or a Gaussian."""
    watch.reading(family_of := partial(_family_of, is_gaussian=actor.is_gaussian), form)
    if (family := family_of(form)) == "probs":
        for name, layers in (("head", actor.head), ("trunk", [] if actor.head else actor.trunk)):
            if layers and isinstance(layers[-1], Softmax) and actor.atoms == 1:
                return actor._replace(**{name: layers[:-1]}, lacks_softmax=True)  # type: ignore[arg-type]
    elif family != "unknown" and actor.is_gaussian == (family == "normal") and actor.atoms == 1:
        return actor
    raise Declined("its dist_fn is not torch's Categorical or Normal of the actor's output")


def choice_sizes(form: GradientForm | ActingForm, actor: Network, obs: Observations) -> list[int]:
    if actor.lacks_softmax and obs.is_masked:  # the legal ones may all be below torch's floor
        raise Declined("its probabilities are masked")
    logits = actor.width
    counts = [logits] if form.dist_fn else choice_counts(form.action_space)
    if sum(counts) != logits:
        raise Declined("the actor's logits do not fit the action space")
    return counts


def statistics_of(watch: Watch, normalizer: Any) -> dict[Path, Scores]:
    if normalizer is None:
        return {}
    watch.module(normalizer, Moments, NestedMoments)
    leaves = normalizer.by_path() if isinstance(normalizer, NestedMoments) else {(): normalizer}
    return {path: scores_of(watch, one) for path, one in leaves.items()}


@cache
def _traces(is_gaussian: bool) -> list[tuple[str, Any]]:
    names = ["normal"] if is_gaussian else ["probs", "logits"]
    makers = [(name, make) for name in names for make in _KNOWN[name]]
    return [
        (name, _trace(lambda *given, m=make, c=checks: m(*given, c), is_gaussian))
        for name, make in makers
        for checks in (True, False)
    ]


class _Calls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.append(func.__name__)
        return func(*args, **(kwargs or {}))


def _trace(make: Callable[..., Any], is_gaussian: bool) -> list[Any]:
    """The calls to torch that it makes, the classes that it gives, and their parameters."""
    probes = [torch.tensor([[0.2, 0.3, 0.5]]), torch.tensor([[1.0, 2.0, 4.0]])][: 1 + is_gaussian]
    with _Calls() as calls:
        outer = make(*probes)
    inner = outer.base_dist if isinstance(outer, Independent) else outer
    numbers: list[Tensor] = [inner.loc, inner.scale] if is_gaussian else [inner.logits]
    kinds = [(type(one), first_override(one), one.event_shape) for one in (outer, inner)]
    return [calls.names, kinds, [one.tolist() for one in numbers]]
