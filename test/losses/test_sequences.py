"""The losses and targets of recurrent DQN and of the encoders."""

import math

import pytest
import torch

from mylib.losses import contrastive, rescale, unscale, whiten, whitened_mse, window_returns


def test_rescaling_by_hand_and_its_inverse():
    assert rescale(torch.tensor([0.0, 3, -3])).tolist() == pytest.approx([0, 1.003, -1.003])
    for dtype, error in ((torch.float64, 1e-9), (torch.float32, 1e-4)):
        values = torch.linspace(-100, 100, 2001, dtype=dtype)
        torch.testing.assert_close(unscale(rescale(values)), values, atol=error, rtol=0)


def test_returns_take_n_steps_or_stop_at_an_end():
    ones, done = torch.ones(1, 6), torch.zeros(1, 6, dtype=bool)
    assert window_returns(ones, 0 * ones, done, 0.99, 5)[0].tolist() == pytest.approx(
        [4.900995] * 2
    )
    done[0, 0] = done[0, 3] = True  # terminated, then truncated
    values = torch.tensor([[0.0, 16, 32, 64, 128, 256]])
    expected = [1, 1.75 + 64 / 8, 1.5 + 64 / 4, 1 + 64 / 2]
    assert window_returns(ones, values, done, 0.5, 3)[0].tolist() == expected


def test_whitened_rows_have_zero_mean_and_identity_covariance_at_any_scale():
    for scale in (1e-6, 1, 1e4):
        white = whiten(scale * (torch.randn(64, 4) @ (torch.eye(4) + 0.5) + 3))
        torch.testing.assert_close(white.mean(0), torch.zeros(4))
        torch.testing.assert_close(white.T.cov(), torch.eye(4), atol=1e-3, rtol=0)


def test_the_whitened_error_is_0_to_4_and_ignores_affine_maps():
    first, second = torch.randn(2, 2000, 4)
    errors = [whitened_mse(first, other).mean().item() for other in (first, second, -first)]
    assert errors == pytest.approx([0, 2, 4], abs=0.1) and errors[2] < 4
    mix = torch.eye(4) + torch.rand(4, 4) / 2
    mapped = whitened_mse(first @ mix + 5, second @ mix + 5)
    torch.testing.assert_close(mapped, whitened_mse(first, second), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("rows", [torch.zeros(64, 32), torch.ones(64, 32) / 3, torch.eye(4, 32)])
def test_identical_or_few_rows_do_not_break_whitening(rows):
    loss = whitened_mse(*(rows := rows.clone().requires_grad_()).chunk(2)).mean()
    loss.backward()
    assert 0 <= loss < 4 and rows.grad.isfinite().all()


def test_each_row_is_scored_against_all_predictions():
    loss = contrastive(torch.tensor([[1.0], [2.0]]), torch.tensor([[1.0], [0.0]]))
    assert loss.tolist() == pytest.approx([math.log(1 + 1 / math.e), math.log(1 + math.e**2)])
