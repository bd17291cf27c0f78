"""A model of the policy that made a log, and how another policy's decisions compare with it."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.evaluation.logs import Log
from mylib.evaluation.states import Scale, States
from mylib.evaluation.targets import Decisions

NEARNESS = 0.25  # quantities count as alike within this many of the logged ones' deviations
_RARE = 0.1  # of the chance that a policy which ignores the state would give an action
_MOST_RARE = 0.02
_COMPONENTS, _LEAST_SIGMA = 5, 0.02
_WIDTH, _BATCH, _ROUNDS, _STEPS_IN_A_ROUND, _PATIENCE = 64, 256, 60, 25, 6
_VALIDATED, _AT_ONCE = 4096, 2**14


class Comparison(NamedTuple):
    ratios: np.ndarray  # [N], the policy's probability of the logged action over the log's
    unsupported: np.ndarray  # [N], its chance of an action that the log rarely took in that state


class Behaviour:
    """Counts, if the states recur. Otherwise a small network, which stops early."""

    def __init__(self, log: Log, states: States) -> None:
        self._log, self._vectors = log, torch.from_numpy(states.vectors)
        self._numbers = states.numbers if log.is_discrete else None
        if self._numbers is not None:
            shape = self._numbers.max() + 1, log.act.max() + 2
            self._counts = scipy.sparse.csr_array(
                (np.ones(len(log)), (self._numbers, log.act)), shape
            )
        elif log.is_discrete:
            self._net = _trained(
                self._vectors, torch.from_numpy(log.act), log.act.max() + 1, _choice_loss
            )
        else:
            self._scale = Scale(log.act)
            act = torch.from_numpy(self._scale(log.act)).float()
            outputs = _COMPONENTS * (1 + 2 * act.shape[1])
            self._net = _trained(self._vectors, act, outputs, _mixture_loss)

    def compare(self, decisions: Decisions) -> Comparison:
        """The ratios use the logged probabilities, if there are any."""
        compare = self._of_choices if self._log.is_discrete else self._of_quantities
        parts = np.array_split(np.arange(len(self._log)), 1 + len(self._log) // _AT_ONCE)
        with torch.no_grad():
            found = [compare(rows, decisions.take(rows)) for rows in parts]
        return Comparison(*np.concatenate(found, 1))

    def _of_choices(self, rows: np.ndarray, decisions: Decisions) -> Comparison:
        log, each = self._log, np.arange(len(rows))
        if self._numbers is None:
            chances = np.pad(self._net(self._vectors[rows]).softmax(1).numpy(), [(0, 0), (0, 1)])
        else:
            chances = self._counts[self._numbers[rows]].toarray()
            chances /= chances.sum(1, keepdims=True)
        count, act = chances.shape[1] - 1, log.act[rows]  # the last stands for those never taken
        own = chances[each, act].clip(1e-6) if log.log_prob is None else np.exp(log.log_prob[rows])
        wanted = (decisions.chances * (decisions.options == act[:, None])).sum(1)
        usual = chances[each[:, None], np.minimum(decisions.options, count)]
        is_rare = usual < min(_MOST_RARE, _RARE / count) if self._numbers is None else usual == 0
        return Comparison(wanted / own, (decisions.chances * is_rare).sum(1))

    def _of_quantities(self, rows: np.ndarray, decisions: Decisions) -> Comparison:
        """No logged action equals the policy's, so a Gaussian kernel says how near each is."""
        log, wanted = self._log, decisions.options[:, 0]
        act, centre = self._scale(log.act[rows]), self._scale(wanted)
        nearness = np.exp(-np.square((act - centre) / NEARNESS).sum(1) / 2)
        volume = (NEARNESS * math.sqrt(2 * math.pi)) ** act.shape[1]
        output, target = self._net(self._vectors[rows]), torch.from_numpy(centre).float()
        usual = volume * _mixture_log_prob(output, target, blur=NEARNESS).double().exp().numpy()
        rare = _RARE * (NEARNESS / math.hypot(1, NEARNESS)) ** act.shape[1]
        if log.log_prob is None:
            return Comparison(nearness / np.maximum(usual, rare / 10), 1.0 * (usual < rare))
        widths = self._scale.spread
        density = nearness / (volume * widths.prod())
        if isinstance(space := log.action_space, spaces.Box):  # the kernel's share within bounds
            sides = (
                (side.ravel() - wanted) / (NEARNESS * widths) for side in (space.low, space.high)
            )
            low, high = map(scipy.special.ndtr, sides)
            density /= (high - low).clip(1e-3).prod(1)
        return Comparison(density / np.exp(log.log_prob[rows]), 1.0 * (usual < rare))


def _choice_loss(output: Tensor, act: Tensor) -> Tensor:
    return nn.functional.cross_entropy(output, act)


def _mixture_loss(output: Tensor, act: Tensor) -> Tensor:
    return -_mixture_log_prob(output, act, blur=0).mean()


def _mixture_log_prob(output: Tensor, act: Tensor, blur: float) -> Tensor:
    """Of a mixture of Gaussians, each widened by independent noise of the deviation `blur`."""
    shares, rest = output[:, :_COMPONENTS].log_softmax(1), output[:, _COMPONENTS:]
    mean, width = rest.reshape(len(act), 2, _COMPONENTS, -1).unbind(1)
    variance = (nn.functional.softplus(width) + _LEAST_SIGMA).square() + blur**2
    terms = (act[:, None] - mean).square() / variance + (2 * math.pi * variance).log()
    return (shares - terms.sum(2) / 2).logsumexp(1)


@torch.enable_grad()
def _trained(
    inputs: Tensor, act: Tensor, outputs: int, loss_of: Callable[[Tensor, Tensor], Tensor]
) -> nn.Module:
    rng = np.random.default_rng(0)
    order = rng.permutation(len(inputs))
    validated, trained = np.split(order, [min(_VALIDATED, -(-len(order) // 4))])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        hidden = nn.Linear(inputs.shape[1], _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()
        net = nn.Sequential(*hidden, nn.Linear(_WIDTH, int(outputs)))
    optim = torch.optim.AdamW(net.parameters(), lr=5e-3, fused=True)
    best, least, best_round = net, math.inf, 0
    for number in range(_ROUNDS):
        for rows in rng.choice(trained, (_STEPS_IN_A_ROUND, _BATCH)):
            optim.zero_grad()
            loss_of(net(inputs[rows]), act[rows]).backward()
            optim.step()
        if (loss := loss_of(net(inputs[validated]), act[validated]).item()) < least:
            best, least, best_round = copy.deepcopy(net), loss, number
        if number - best_round >= _PATIENCE:
            break
    return best
