import pytest
import torch
from torch.optim import Adam, AdamW

from mylib.engine import adam_kernel


def trained(kind, options, step):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(2, 3))
    optim = kind([weight], lr=0.1, weight_decay=0.1, fused=True, **options)
    for _ in range(5):
        weight.grad = weight.detach().square()
        step(optim)
    return weight, optim.state[weight]


@pytest.mark.parametrize("kind", [Adam, AdamW])
@pytest.mark.parametrize("options", [{}, {"maximize": True}, {"betas": (0.5, 0.6), "eps": 0.1}])
def test_calling_the_kernel_directly_gives_adams_own_step_bit_for_bit(kind, options):
    def directly(optim):
        (step := adam_kernel.bound_step(optim))()
        bypassed.append(step != optim.step)

    bypassed = []
    ours, plain = trained(kind, options, directly), trained(kind, options, lambda one: one.step())
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)
    assert bypassed == [False, True, True, True, True]


def test_a_patched_step_is_called(monkeypatch):
    stepped, original = [], Adam([torch.zeros(1)]).step.__func__
    monkeypatch.setattr(Adam, "step", lambda optim: stepped.append(1) or original(optim))
    trained(Adam, {}, adam_kernel.STEPPER.step)
    assert len(stepped) == 5
