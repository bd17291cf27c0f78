import numpy as np
import pytest
import torch

from mylib.losses import (
    clipped_surrogate,
    clipped_value_error,
    gaussian_kl,
    nstep_terms,
    project_onto_support,
    quantile_huber,
    quantile_midpoints,
    quantile_pinball,
    squashed_gaussian,
)


def plain_quantile_huber(pred, target, tau):
    gap = target[:, None, :] - pred[:, :, None]
    huber = torch.where(gap.abs() <= 1, gap.square() / 2, gap.abs() - 0.5)
    weight = (tau[..., None] - (gap <= 0).to(gap)).abs()
    return (weight * huber).sum(2).mean(1), huber.sum(2).mean(1)


def test_quantile_loss_by_hand():
    # The gaps are 0.5 and 3 from the first quantile, -0.5 and 2 from the second.
    pred, target = torch.tensor([[0.0, 1.0]]), torch.tensor([[0.5, 3.0]])
    loss, priority = quantile_huber(pred, target, quantile_midpoints(2))
    assert loss.item() == (0.25 * (0.125 + 2.5) + 0.25 * 0.125 + 0.75 * 1.5) / 2 == 0.90625
    assert priority.item() == 2.125


@pytest.mark.parametrize("tau_shape", [(5,), (8, 5), (200,), (8, 200)])  # 200 are sorted
@pytest.mark.parametrize("whole", [False, True])  # gaps of exactly -1, 0 and 1
def test_quantile_loss_and_gradient_equal_the_plain_formula(tau_shape, whole):
    pred, target = torch.randn(8, tau_shape[-1]).double(), 2 * torch.randn(8, 37).double()
    pred, target = (pred.round(), target.round()) if whole else (pred, target)
    pred.requires_grad_()
    tau = torch.rand(tau_shape).double()
    weights = torch.rand(8).double()
    ours, plain = quantile_huber(pred, target, tau), plain_quantile_huber(pred, target, tau)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        torch.autograd.grad(ours[0] @ weights, pred), torch.autograd.grad(plain[0] @ weights, pred)
    )


def test_sorting_loses_no_precision_on_large_values_and_hides_no_nan():
    pred, target, tau = 1e4 + torch.randn(3, 200), 1e4 + torch.randn(3, 200), torch.rand(200)
    pred[1, 7] = target[2, 7] = torch.nan
    ours, plain = quantile_huber(pred, target, tau), plain_quantile_huber(pred, target, tau)
    torch.testing.assert_close(ours, plain, equal_nan=True)


def test_nstep_terms_by_hand():
    rewards = np.array([[1.0, 2, 4], [1, 2, 99], [1, 99, 99]])
    reward, discount = nstep_terms(rewards, np.array([3, 2, 1]), np.array([0, 0, 1], bool), 0.5)
    assert reward.tolist() == [3, 2, 1]
    assert discount.tolist() == [0.125, 0.25, 0]


def test_plain_quantile_loss_by_hand():
    pred, target = torch.tensor([[0.0, 1.0]]), torch.tensor([[0.5, 3.0]])
    loss, priority = quantile_pinball(pred, target, quantile_midpoints(2))
    assert loss.item() == (0.25 * (0.5 + 3) + 0.25 * 0.5 + 0.75 * 2) / 2 and priority.item() == 3


def test_the_projection_equals_the_plain_formula():
    support, probs = torch.linspace(-3, 5, 17), torch.rand(40, 9).softmax(1)
    atoms = torch.cat([torch.randn(20, 9) * 5, torch.randint(-8, 12, (20, 9)) / 2])
    nearness = 1 - (atoms.clamp(-3, 5)[:, None] - support[:, None]).abs() / 0.5
    plain = (nearness.clamp(0, 1) * probs[:, None]).sum(2)
    torch.testing.assert_close(project_onto_support(probs, atoms, support), plain)


def test_a_squashed_gaussians_density_equals_torchs():
    mu, sigma, noise = torch.randn(9, 3) / 2, torch.rand(9, 3) / 2 + 0.1, torch.randn(9, 3)
    act, log_prob = squashed_gaussian(mu, sigma, noise)
    normal, tanh = torch.distributions.Normal(mu, sigma), torch.distributions.TanhTransform()
    plain = torch.distributions.TransformedDistribution(normal, tanh).log_prob(act)
    torch.testing.assert_close(log_prob, plain.sum(1, keepdim=True), atol=1e-3, rtol=0)
    assert squashed_gaussian(mu * 1e4, sigma, noise)[1].isfinite().all()


def test_the_surrogate_gains_nothing_beyond_the_clip_but_can_lose():
    ratio, advantage = torch.tensor([1.5, 0.5, 0.5, 5.0]), torch.tensor([2.0, 2.0, -2.0, -2.0])
    loss = clipped_surrogate(ratio, advantage, 0.2)
    assert loss.tolist() == pytest.approx([-2.4, -1, 1.6, 10])
    assert clipped_surrogate(ratio, advantage, 0.2, 3).tolist() == pytest.approx([-2.4, -1, 1.6, 6])


def test_the_clipped_value_error_is_the_larger_one():
    errors = clipped_value_error(torch.tensor([1.0, -1.0]), torch.zeros(2), torch.ones(2), 0.25)
    assert errors.tolist() == [0.75**2, 2**2]


def test_a_gaussians_divergence_from_the_standard_one():
    mu, variance = torch.tensor([[0.0, 0.0], [2.0, 0.0]]), torch.tensor([[1, 1], [1, np.e]])
    assert gaussian_kl(mu, variance.log()).tolist() == pytest.approx([0, 2 + (np.e - 2) / 2])
