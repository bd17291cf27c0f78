import pytest
import torch
from torch.optim import Adam, AdamW, RMSprop

from mylib.data import Batch
from mylib.net.optimize import descend


def trained(make_optim, weight=None, steps=5):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(2, 3, 4, 5) if weight is None else weight)
    optim, goal = make_optim([weight]), torch.arange(weight.numel()).view(weight.shape)
    for _ in range(steps):
        descend(optim, {"loss": (weight - goal).abs().pow(3).mean()}, Batch())
    return weight, optim


@pytest.mark.parametrize("kind", [Adam, AdamW])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_adam_is_fused_if_the_choice_was_left_open_and_gives_the_same_weights(kind, layout):
    start = torch.randn(2, 3, 4, 5).contiguous(memory_format=layout)
    options = dict(lr=0.1, weight_decay=0.1, amsgrad=True)
    ours, chosen = trained(lambda weights: kind(weights, **options), start.clone())
    plain, kept = trained(lambda weights: kind(weights, fused=False, **options), start.clone())
    assert (chosen.param_groups[0]["fused"], kept.param_groups[0]["fused"]) == (True, False)
    torch.testing.assert_close(ours, plain)


class OwnAdam(Adam):
    pass


@pytest.mark.parametrize(
    ("make_optim", "weight"),
    [
        (lambda weights: Adam(weights, foreach=True), None),
        (OwnAdam, None),
        (RMSprop, None),
        (Adam, torch.ones(4, 4)[:, :2]),
    ],
)
def test_other_optimisers_are_left_alone(make_optim, weight):
    assert trained(make_optim, weight)[1].param_groups[0].get("fused") is None


@pytest.mark.parametrize("kind", [Adam, AdamW])
@pytest.mark.parametrize("options", [{}, {"maximize": True}, {"betas": (0.5, 0.6), "eps": 0.1}])
def test_calling_the_kernel_directly_gives_adams_own_step_bit_for_bit(kind, options, monkeypatch):
    def make(weights):
        return kind(weights, lr=0.1, weight_decay=0.1, fused=True, **options)

    def watched(weights):
        (optim := make(weights)).register_step_post_hook(lambda *_: hooked.append(1))
        return optim

    hooked, stepped = [], []
    plain, plain_optim = trained(watched)
    ours, optim = trained(make)
    original = kind.step
    monkeypatch.setattr(kind, "step", lambda optim: stepped.append(1) or original(optim))
    assert torch.equal(trained(make)[0], plain) and torch.equal(ours, plain)
    assert len(hooked) == len(stepped) == 5
    torch.testing.assert_close(optim.state[ours], plain_optim.state[plain], rtol=0, atol=0)


def test_a_weight_without_a_gradient_is_left_alone():
    used, unused = torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.ones(2))
    optim = Adam([used, unused], lr=0.1)
    descend(optim, {"loss": (used + unused).sum()}, Batch())
    descend(optim, {"loss": used.sum()}, Batch())
    assert [*used.tolist(), *unused.tolist()] == pytest.approx([0.8, 0.8, 0.9, 0.9])
