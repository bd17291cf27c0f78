import copy

import pytest
import torch
from toys import through_a_file

from mylib.optim import SOAP


def descend(optimizer, loss_fn, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_fn().backward()
        optimizer.step()
    return loss_fn().item()


def test_the_first_step_by_hand():
    # The gradient is 5 u vᵀ with unit u and v. In its own basis that is one entry, so Adam's
    # first step, of lr times each entry's sign, is lr u vᵀ.
    weight = torch.zeros(2, 2, dtype=torch.float64, requires_grad=True)
    weight.grad = torch.tensor([[3.0, 0.0], [4.0, 0.0]], dtype=torch.float64)
    SOAP([weight], lr=0.1).step()
    torch.testing.assert_close(weight.float(), torch.tensor([[-0.06, 0.0], [-0.08, 0.0]]))


def test_without_rotation_it_is_adam():
    ours = torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    plain, x = copy.deepcopy(ours), torch.randn(4, 2, 5, 5)
    soap = SOAP(ours.parameters(), 0.01, refresh_steps=3, max_side=0)
    adam = torch.optim.Adam(plain.parameters(), 0.01, betas=(0.9, 0.99), eps=1e-6)
    descend(soap, lambda: ours(x).square().mean(), 10)
    descend(adam, lambda: plain(x).square().mean(), 10)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_correlated_inputs_slow_adam_but_not_soap():
    rotation = torch.linalg.qr(torch.randn(12, 12)).Q
    x = (torch.randn(256, 12) * torch.logspace(0, -2, 12)) @ rotation
    truth = torch.randn(6, 12)

    def error_after(make):
        weight = torch.zeros(6, 12, requires_grad=True)
        descend(make([weight]), lambda: (x @ (weight - truth).T).square().mean(), 300)
        return (weight - truth).norm().item()

    soap = error_after(lambda params: SOAP(params, 0.03, refresh_steps=10))
    assert soap < error_after(lambda params: torch.optim.Adam(params, 0.03)) / 4


def test_zero_gradients_change_nothing():
    weight = torch.ones(3, 4, requires_grad=True)
    descend(SOAP([weight], refresh_steps=2), lambda: (weight * 0).sum(), 6)
    assert (weight == 1).all()


def test_it_goes_on_identically_from_its_state_dict(tmp_path):
    net, x = torch.nn.Linear(4, 3), torch.randn(8, 4)
    optimizer = SOAP(net.parameters(), refresh_steps=4)
    descend(optimizer, lambda: net(x).square().mean(), 6)
    twin = copy.deepcopy(net)
    resumed = SOAP(twin.parameters())
    resumed.load_state_dict(through_a_file(optimizer.state_dict(), tmp_path))
    descend(optimizer, lambda: net(x).square().mean(), 6)
    descend(resumed, lambda: twin(x).square().mean(), 6)
    assert torch.equal(net.weight, twin.weight)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="lr >= 0"):
        SOAP(torch.nn.Linear(1, 1).parameters(), lr=-1)
