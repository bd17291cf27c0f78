import pytest
import torch
from torch.optim import Adam, AdamW, RMSprop

from mylib.data import Batch
from mylib.optim import descend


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
