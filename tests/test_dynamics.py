"""What a transition matrix implies, against linear algebra and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import expm

import bayeshmm as bh

RATES = np.array([[-0.5, 0.5, 0.0], [0.1, -0.3, 0.2], [0.3, 0.4, -0.7]])
MATRIX = expm(RATES)


def known(matrix):
    size = len(matrix)
    return bh.HMM(size, bh.Poisson(), initial=np.full(size, 1 / size)).with_params(
        transition=matrix, rate=np.arange(1, size + 1)
    )


def with_draws(matrices):
    """A fit whose draws (chain, draw) are these matrices."""
    fit = known(matrices[0, 0])
    packed = np.tile(fit.packed, (*matrices.shape[:2], 1))
    packed[..., : matrices[0, 0].size] = matrices.reshape(*matrices.shape[:2], -1)
    return replace(fit, packed=packed)


@pytest.mark.parametrize("steps", [0, 1, 2, 7])
def test_n_step_matrices_are_powers(steps):
    result = known(MATRIX).transition_matrix(steps=steps)
    assert result.dims == ("from_state", "to_state")
    np.testing.assert_allclose(result, np.linalg.matrix_power(MATRIX, steps), rtol=1e-12)


def test_very_many_steps_reach_the_stationary_distribution():
    fit = known(MATRIX)
    np.testing.assert_allclose(fit.transition_matrix(steps=10**30)[1], fit.stationary())


def test_first_passage_times_solve_their_equations():
    matrices = np.random.default_rng(0).dirichlet(np.ones(5), (2, 3, 5))
    fit = with_draws(matrices)
    times = fit.first_passage_time()
    assert times.dims == ("chain", "draw", "from_state", "to_state")
    np.testing.assert_allclose(times, 1 + matrices @ (times.values * (1 - np.eye(5))))
    np.testing.assert_allclose(np.diagonal(times, 0, 2, 3), 1 / fit.stationary())


def test_first_passage_is_infinite_unless_arrival_is_certain():
    times = known([[0.5, 0.5, 0], [0, 0.75, 0.25], [0, 0, 1]]).first_passage_time()
    inf = np.inf
    np.testing.assert_allclose(times, [[inf, 2, 6], [inf, inf, 4], [inf, inf, 1]])


def test_first_passage_keeps_the_digits_of_a_rare_move():
    times = known([[0.5, 0.5, 0], [0.5, 0.5, 1e-30], [0, 1, 0]]).first_passage_time()
    assert times[0, 2] == pytest.approx(2e30)


@pytest.mark.parametrize(
    "rates",
    [RATES, np.array([[-1.0, 1, 0], [0, -1, 1], [0, 0, 0]]), 1e-9 * RATES],
    ids=["regular", "defective", "sticky"],
)
def test_rates_invert_the_matrix_exponential(rates):
    found = known(expm(0.5 * rates)).transition_rates(0.5)
    np.testing.assert_allclose(found, rates, atol=1e-8 * abs(rates).max())


@pytest.mark.parametrize(
    "matrix",
    [[[0.3, 0.7], [0.6, 0.4]], [[0.5, 0.5], [0.5, 0.5]], [[0.9, 0.1, 0], [0, 0.8, 0.2], [0, 0, 1]]],
)
def test_rates_are_refused_where_none_exist(matrix):
    with pytest.raises(ValueError, match="No valid rate matrix"):
        known(matrix).transition_rates()


def test_rates_of_a_posterior_condition_on_the_draws_that_have_them():
    leave = np.array([[0.1, 0.6, 0.2, 0.3], [0.7, 0.4, 0.8, 0.05]])[..., None, None]
    fit = with_draws(np.where(np.eye(2), 1 - leave, leave))
    with pytest.warns(bh.FitWarning, match="37.5% of the draws") as caught:
        rates = fit.transition_rates(2.0)
    assert caught[0].filename == __file__
    assert rates.attrs["valid_share"] == 5 / 8
    expected = -np.log(1 - 2 * np.array([[0.1, 0.2], [0.4, 0.05]])) / 4
    np.testing.assert_allclose(rates.sel(from_state=0, to_state=1), expected)


def test_bad_requests_name_their_cause():
    fit = known(MATRIX)
    with pytest.raises(ValueError, match="'x', but the transitions depend on no column"):
        fit.stationary(at={"x": 1})
    with pytest.raises(ValueError, match="steps must be a whole number"):
        fit.transition_matrix(steps=1.5)
    with pytest.raises(ValueError, match="interval must be above 0"):
        fit.transition_rates(0)
    with pytest.raises(ValueError, match="no unique stationary"):
        known(np.eye(2)).stationary()
