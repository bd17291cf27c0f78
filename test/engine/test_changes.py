"""The compiled engine declines what it does not understand, and notices each change."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from engine.cases import (
    CASES,
    PROBS,
    Case,
    adam,
    assert_alike,
    by_kernels,
    counted,
    gradient,
    mostly_thorough,
    numbers_of,
    prioritized,
    value,
)
from torch import nn
from torch.distributions import Categorical, Laplace, Normal
from torch.nn.utils import parametrizations
from torch.optim import SGD, RMSprop

from mylib.data import Batch, ReplayBuffer, VectorReplayBuffer, to_numpy
from mylib.net.common import MLP


class Scene:
    """A policy that has learned and acted, for a change to be made to."""

    def __init__(self, case, engine, patch):
        self.case, self.patch = case, patch
        self.policy, self.buffer = case.made(engine)
        self.go_on()
        self.net = next(self.policy.children())  # the model, or the actor
        self.mlp = next(one for one in self.net.modules() if isinstance(one, MLP))
        self.layers, self.first = self.mlp.model, self.mlp.model[0]
        self.optim = self.policy.list_objectives()[-1].optim
        self.group = self.optim.param_groups[0]

    def go_on(self):
        figures = self.case.learn(self.policy, self.buffer, 3)
        obs = self.case.observations(np.random.default_rng(0), 9)
        chooser = self.policy.quick_chooser()
        act = chooser(dict(obs.items()) if self.case.masks else obs) if chooser else None
        act = to_numpy(self.policy(Batch(obs=obs, info={})).act) if act is None else act
        return figures, numbers_of(self.policy, self.buffer) | {"act": torch.tensor(act)}


def outcome(case, change, engine):
    with pytest.MonkeyPatch.context() as patch:
        scene = Scene(case, engine, patch)
        made = change(scene)
        try:
            with counted() as work:
                return scene.go_on(), work
        finally:
            if isinstance(made, torch.utils.hooks.RemovableHandle):
                made.remove()


def assert_follows(case, change, is_compiled):
    found, work = outcome(case, change, "auto")
    assert_alike(found, outcome(case, change, "plain")[0])
    assert bool(work.plain_steps) != is_compiled


def halved(module, args, output):
    return output / 2 if isinstance(module, nn.Linear) else output


def scale_gradients(optim, args, kwargs):
    for weight in optim.param_groups[0]["params"]:
        weight.grad.mul_(3)


def replace_weight(s, tells_optimizer):
    old, s.first.weight = s.first.weight, nn.Parameter(s.first.weight.detach() * 2)
    if tells_optimizer:
        s.group["params"] = [s.first.weight if one is old else one for one in s.group["params"]]


def tie_weights(s):
    s.layers[2].bias.data = s.first.bias.data[:7]


def load_other(s, **options):
    s.policy.load_state_dict(s.case.made(seed=5)[0].state_dict(), **options)


def load_optimizer(s):
    state = copy.deepcopy(s.optim.state_dict())
    state["state"][0]["exp_avg"] += 1
    s.optim.load_state_dict(state)


def use_amsgrad(s):
    s.optim.state.clear()
    s.group["amsgrad"] = True


def use_other_buffer(s):
    s.buffer = s.case.fill(prioritized(30, 2), (9, 40), seed=1)


def refill(s):
    s.buffer.reset()
    s.case.fill(s.buffer, (2, 9, 0, 25), seed=1)


def widen_observations(s):
    rows = s.buffer[np.arange(4)]
    rows.obs, rows.obs_next = rows.obs.astype(float) / 3, rows.obs_next.astype(float) / 3
    s.buffer.add(rows, np.arange(4))


def use_other_size(s):
    s.case = s.case._replace(size=18)


DECLINED = {
    "forward hook": lambda s: s.first.register_forward_hook(halved),
    "hook on the MLP": lambda s: s.mlp.register_forward_pre_hook(lambda _, x: (x[0] * 2,)),
    "global hook": lambda s: nn.modules.module.register_module_forward_hook(halved),
    "gradient hook": lambda s: s.first.weight.register_hook(lambda grad: grad * 3),
    "optimiser hook": lambda s: s.optim.register_step_pre_hook(scale_gradients),
    "own forward": lambda s: setattr(s.layers[1], "forward", torch.sin),
    "own step": lambda s: setattr(s.optim, "step", lambda: None),
    "patched class": lambda s: s.patch.setattr(nn.ReLU, "forward", lambda _, x: x.sin()),
    "patched function": lambda s: s.patch.setattr(nn.functional, "relu", lambda x, **_: x.sin()),
    "unknown layer": lambda s: s.layers.__setitem__(1, nn.Softplus()),
    "frozen": lambda s: s.first.weight.requires_grad_(False),
    "tied": tie_weights,
    "replaced weight": partial(replace_weight, tells_optimizer=False),
    "left out": lambda s: s.group.update(params=s.group["params"][1:]),
    "transposed": lambda s: setattr(s.first.weight, "data", s.first.weight.T.contiguous().T),
    "assigned weights": partial(load_other, assign=True),
    "amsgrad": use_amsgrad,
    "maximize": lambda s: s.group.update(maximize=True),
    "plain asked for": lambda s: s.policy.use_engine("plain"),
}
FOLLOWED = {
    "other activation": lambda s: s.layers.__setitem__(1, nn.Tanh()),
    "added activation": lambda s: s.layers.append(nn.Tanh()),
    "new data": lambda s: setattr(s.first.weight, "data", s.first.weight.detach() * 2),
    "replaced everywhere": partial(replace_weight, tells_optimizer=True),
    "there and back": lambda s: s.policy.double().float(),
    "shared memory": lambda s: s.policy.share_memory(),
    "loaded weights": load_other,
    "loaded optimiser": load_optimizer,
    "cleared optimiser": lambda s: s.optim.state.clear(),
    "cleared gradients": lambda s: s.optim.zero_grad(),
    "learning rate": lambda s: s.group.update(lr=0.1),
    "betas": lambda s: s.group.update(betas=(0.1, 0.5)),
    "weight decay": lambda s: s.group.update(weight_decay=0.5),
    "other buffer": use_other_buffer,
    "refilled buffer": refill,
    "more rows": lambda s: s.case.fill(s.buffer, (3, 3, 30, 1), seed=1),
    "wider observations": widen_observations,
    "other batch size": use_other_size,
}


@pytest.mark.parametrize("change", DECLINED | FOLLOWED)
@pytest.mark.parametrize(
    "name", mostly_thorough(["dqn-prioritized", "td3", "a2c"], "dqn-prioritized")
)
def test_a_change_between_updates_takes_effect(name, change):
    assert_follows(CASES[name], (DECLINED | FOLLOWED)[change], is_compiled=change in FOLLOWED)


SETTINGS = [
    ("td3", lambda s: setattr(s.policy, "tau", 0.9)),
    ("ddpg", lambda s: setattr(s.policy.actor, "max_action", np.float32(0.5))),
    ("ppo", lambda s: s.policy.set_eps_clip(0.001)),
    ("ppo-probs", lambda s: setattr(s.policy, "dist_fn", lambda x: Categorical(logits=x))),
    ("dqn-prioritized", lambda s: s.buffer.set_beta(2)),
    ("dqn-norm", lambda s: setattr(s.layers[1], "eps", 0.5)),
    ("dqn-soft-averaged", lambda s: s.net.state_encoder.fit(s.buffer.obs)),
    ("dqn-soft-averaged", lambda s: s.policy.eval()),
    ("c51", lambda s: setattr(s.policy, "support", s.policy.support * 2)),
]


@pytest.mark.parametrize(("name", "change"), SETTINGS)
def test_a_changed_setting_takes_effect(name, change):
    assert_follows(CASES[name], change, is_compiled=True)


def test_a_scheduler_may_change_anything_within_a_round():
    class MoreDecay:
        def __init__(self, optim):
            self.group = optim.param_groups[0]

        def step(self):
            self.group["weight_decay"] += 0.2

    assert_follows(Case(value(schedule=MoreDecay)), lambda s: None, is_compiled=True)


def test_a_buffer_that_grows_is_followed():
    def grow(s):
        s.case.fill(s.buffer, (50,), seed=1)
        assert s.buffer.maxsize > 20

    def growing(size, rings):
        (buffer := VectorReplayBuffer(size, rings)).row_store.grows = True
        return buffer

    assert_follows(Case(value(), buffer=growing, lengths=(15,)), grow, is_compiled=True)


class Recent(VectorReplayBuffer):
    def sample_indices(self, batch_size):
        return ReplayBuffer.sample_indices(self, 0)[-batch_size:]


def normalized(*sizes):
    return parametrizations.weight_norm(nn.Linear(*sizes))


gaussian = CASES["ppo-normal"]._replace
UNKNOWN = {
    "SGD": Case(value(), optimizer=partial(SGD, lr=0.05)),
    "momentum": Case(value(), optimizer=partial(adam, kind=RMSprop, momentum=0.5)),
    "centered": Case(value(), optimizer=partial(adam, kind=RMSprop, centered=True)),
    "rough GELU": Case(value(), activation=partial(nn.GELU, "tanh")),
    "bare LayerNorm": Case(value(), norm=partial(nn.LayerNorm, elementwise_affine=False)),
    "batch norm": Case(value(), norm=nn.BatchNorm1d),
    "parametrised": Case(value(), linear=normalized),
    "own draws": Case(value(), buffer=Recent),
    "temperature": Case(gradient(dist_fn=lambda x: Categorical(logits=x / 2))),
    "masked probabilities": Case(gradient(head=PROBS, dist_fn=Categorical), masks=True),
    "wider": gaussian(policy=gradient(dist_fn=lambda mu, sigma: Normal(mu, sigma + 0.1))),
    "bounded": gaussian(policy=gradient(dist_fn=lambda mu, sigma: Normal(mu, sigma.clamp(0, 9)))),
    "Laplace": gaussian(policy=gradient(dist_fn=Laplace)),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_has_no_kernel_gets_the_plain_result(name):
    assert_follows(UNKNOWN[name], lambda s: None, is_compiled=False)


def test_weights_in_float64_are_declined():
    policy, buffer = (case := CASES["dqn"]).made()
    case.learn(policy, buffer)
    assert "not contiguous torch.float32" in policy.double().describe_engine()
    assert policy.quick_chooser() is None


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
@pytest.mark.parametrize("name", ["dqn-prioritized", "sac", "ppo-stops"])
def test_a_copy_learns_alike_and_never_writes_into_the_original(name, copied):
    original = (case := CASES[name]).made()
    case.learn(*original)
    original[0].quick_chooser()(case.observations(np.random.default_rng(0), 2))
    before, twin = numbers_of(*original), copied(original)
    with by_kernels():
        found = case.learn(*twin), numbers_of(*twin)
        for key, number in numbers_of(original[0], copied(original[1])).items():
            assert key == "draws" or number.equal(before[key]), key
        assert_alike(found, (case.learn(*original), numbers_of(*original)), tolerance=0)
