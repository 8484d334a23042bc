"""The tuned logarithms, log gammas and incomplete functions, against NumPy's and SciPy's."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from bayeshmm.kernels.xla.logarithm import log, log1p
from bayeshmm.model.emissions.incomplete import incomplete_beta, incomplete_gamma
from bayeshmm.model.emissions.log_gamma import log_gamma
from bayeshmm.support.precision import double

RNG = np.random.default_rng(0)
SHAPES = np.array([1e-3, 0.2, 1, 2.5, 7, 40, 900, 1e4])
LEVELS = np.concatenate([np.logspace(-30, -2, 15), np.linspace(0.02, 0.98, 49)])


@double
def values(function, *arguments):
    return np.asarray(jax.jit(function)(*arguments))


@pytest.mark.parametrize("ours, theirs, origin", [(log, np.log, 1), (log1p, np.log1p, 0)])
def test_logarithms(ours, theirs, origin):
    near = origin + RNG.uniform(-1, 1, 5000) * 10 ** RNG.uniform(-18, 0, 5000)
    edges = [origin - 1, -3, np.inf, -np.inf, np.nan, origin]
    x = np.concatenate([10 ** RNG.uniform(-307, 308, 5000), RNG.uniform(0, 4, 5000), near, edges])
    with np.errstate(all="ignore"):
        assert_allclose(values(ours, x), theirs(x), rtol=7e-16)


def test_log_gamma_and_its_slope():
    x = np.concatenate([np.logspace(-200, 200, 401), np.linspace(0.01, 30, 500)])
    assert_allclose(values(log_gamma, x), special.gammaln(x), rtol=1e-14, atol=2e-14)
    slope = values(jax.vmap(jax.grad(log_gamma)), x)
    assert_allclose(slope, special.digamma(x), rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize("shape", SHAPES)
def test_both_tails_of_the_incomplete_gamma(shape):
    ends = [inverse(shape, LEVELS) for inverse in (special.gammaincinv, special.gammainccinv)]
    x = np.concatenate([*ends, [0, shape + 2.999, shape + 3, 1e300, np.inf]])
    x = np.where(x < 1e-300, 0, x)
    assert_allclose(values(incomplete_gamma, shape, x), special.gammainc(shape, x), rtol=1e-10)
    above = values(lambda a, x: incomplete_gamma(a, x, True), shape, x)
    assert_allclose(above, special.gammaincc(shape, x), rtol=1e-10, atol=1e-13 * (shape < 1))


@pytest.mark.parametrize("a", SHAPES)
def test_the_incomplete_beta(a):
    b = SHAPES[:, None]
    x = np.hstack([special.betaincinv(a, b, LEVELS), 0 * b, 0 * b + 1])
    x = np.where(x < 1e-300, 0, x)
    assert_allclose(values(incomplete_beta, a, b, x, 1 - x), special.betainc(a, b, x), rtol=1e-7)
