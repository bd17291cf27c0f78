import numpy as np
import pytest

from mylib.core import UsageError
from mylib.exploration import GaussianNoise, OUNoise


def test_gaussian_noise_has_its_mean_and_deviation():
    values = GaussianNoise(3, 0.5)((100, 100))
    assert (values.mean(), values.std()) == pytest.approx((3, 0.5), abs=0.02)


def test_ou_noise_drifts_to_its_mean_and_restarts():
    noise = OUNoise(mu=8, sigma=0, theta=0.25, dt=2, x0=np.array([16.0]))
    assert [noise((1,)).item() for _ in range(3)] == [12, 10, 9]
    assert noise((2,)).tolist() == [4, 4]
    noise.reset()
    assert noise((1,)).item() == 12


def test_ou_noise_is_kicked_by_sigma_times_the_root_of_dt():
    noise = OUNoise(sigma=2, theta=1, dt=0.25)
    first, second = noise((20_000,)), noise((20_000,))
    assert (first.std(), (second - 0.75 * first).std()) == pytest.approx((1, 1), abs=0.02)


@pytest.mark.parametrize("options", [{"sigma": -1}, {"mu": np.nan}, {"dt": 0}, {"theta": 999}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(UsageError, match="noise needs"):
        OUNoise(**options)
