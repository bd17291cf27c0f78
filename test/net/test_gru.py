import numpy as np
import pytest
import torch
from gymnasium import spaces

from mylib.net.encoders import make_encoder
from mylib.net.layers.gru import WindowGRU
from mylib.net.recurrent import RecurrentQ


@pytest.mark.parametrize("steps", [1, 7])
def test_unrolling_and_its_gradients_equal_a_loop_over_torchs_cell(steps):
    gru, starts = WindowGRU(3, 4).double(), np.random.rand(5, steps) < 0.3
    inputs, state, weights = (torch.randn(5, *s).double() for s in ((steps, 3), (4,), (steps, 4)))
    leaves = [inputs.requires_grad_(), state.requires_grad_(), *gru.parameters()]
    plain = [state]
    for t in range(steps):
        plain.append(gru(inputs[:, t], plain[-1] * torch.tensor(~starts[:, t, None])))
    outputs = gru.unroll(inputs, starts, state), torch.stack(plain[1:], 1)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(one, leaves, weights) for one in outputs))


def test_the_labyrinths_network_and_a_window_in_two_parts():
    net = RecurrentQ(make_encoder(spaces.Box(0, 1, (4,), np.uint8)), 4, 128, 32)
    assert sum(weight.numel() for weight in net.parameters()) == 96_193
    obs, act = np.random.randint(2, size=(9, 4)), np.random.randint(-1, 4, (1, 9))
    steps = (act, np.random.randn(1, 9), act < 0)
    whole = net(obs, *steps, None)
    first = net(obs[:4], *(one[:, :4] for one in steps), None)
    second = net(obs[4:], *(one[:, 4:] for one in steps), first[:, -1])
    torch.testing.assert_close(net.values(torch.cat([first, second], 1)), net.values(whole))
    torch.testing.assert_close(net.values(whole).mean(2, keepdim=True), net.V(whole))
