"""Lanes and windows, which cut long data into pieces, against a plain loop over the steps."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeshmm as bh
from bayeshmm.inference.passes import windows
from bayeshmm.kernels import exact
from bayeshmm.kernels.dense import lanes, paths, scaled, underflow
from bayeshmm.kernels.trellis import Trellis

STEPS = 2240


def by_steps(initial, transition, log_emission, first):
    """The log-likelihood, filtered and smoothed probabilities, expected moves and best path."""
    steps, size = log_emission.shape
    with np.errstate(divide="ignore"):
        moves = np.where(first[:, None, None], np.log(initial), np.log(transition))
    moves = moves + log_emission[:, None]
    alpha, beta, best = np.zeros((3, steps + 1, size))
    alpha[0, 1:], totals = -np.inf, np.zeros(steps)
    for t in range(steps):
        joint = np.logaddexp.reduce(alpha[t][:, None] + moves[t])
        totals[t] = np.logaddexp.reduce(joint)
        alpha[t + 1], best[t + 1] = joint - totals[t], (best[t][:, None] + moves[t]).max(0)
    path = [best[-1].argmax()]
    for t in range(steps - 1, 0, -1):
        beta[t] = np.logaddexp.reduce(moves[t] + beta[t + 1], 1) - totals[t]
        path.append((best[t] + moves[t][:, path[-1]]).argmax())
    pairs = np.exp(alpha[:-1, :, None] + moves + beta[1:, None] - totals[:, None, None])
    pairs[first] = 0
    return totals.sum(), np.exp(alpha[1:]), np.exp(alpha + beta)[1:], pairs, path[::-1]


def problem(kind):
    rng = np.random.default_rng(0)
    leave = {"slow": 1e-9, "one way": 1e-3}.get(kind, 0.1)
    transition = (1 - leave) * np.eye(3) + leave * rng.dirichlet(np.ones(3), 3)
    log_emission = rng.normal(size=(STEPS, 3)) * {"slow": 0.05, "extreme": 900}.get(kind, 2)
    first = np.isin(np.arange(STEPS), [0, 69, 70, 140, 1000] if kind != "slow" else [0])
    if kind in ("one way", "extreme"):
        transition = np.triu(transition) / np.triu(transition).sum(1, keepdims=True)
    if kind == "varying":
        transition = rng.dirichlet(np.ones(3), (STEPS, 3))
    return np.array([0.5, 0.3, 0.2]), transition, log_emission, first


@jax.jit
def in_lanes(initial, transition, log_emission, first, uniform):
    plain = Trellis.build(initial, transition, log_emission, first)
    first = lanes.interleave(first).reshape(-1, lanes.LANES)
    transition = transition if transition.ndim == 2 else lanes.interleave(transition)
    trellis = Trellis.build(initial, transition, lanes.interleave(log_emission), first)
    terms, filtered, smoothed, gradient = exact.smooth_states(trellis)
    moves = transition * gradient
    drawn = paths.sample_backward(trellis, filtered, lanes.interleave(uniform))
    rows = filtered, smoothed, paths.viterbi(trellis)[0], drawn
    filtered, smoothed, best, drawn = (lanes.deinterleave(x, first) for x in rows)
    moves = moves if moves.ndim == 2 else lanes.deinterleave(moves, first)
    fast = underflow.is_exact(trellis, scaled.forward(trellis))
    one_lane = paths.sample_backward(plain, filtered, uniform)
    return terms.sum(), filtered, smoothed, moves, best, drawn, one_lane, fast


@pytest.mark.parametrize("kind", ["plain", "slow", "one way", "extreme", "varying"])
def test_lanes_equal_one_loop_however_slowly_the_filter_forgets(kind):
    arrays, uniform = problem(kind), np.random.default_rng(1).random(STEPS)
    total, filtered, smoothed, pairs, best = by_steps(*arrays)
    with jax.enable_x64(True):
        ours = jax.device_get(in_lanes(*arrays, uniform))
    assert_allclose(ours[0], total, rtol=1e-12)
    assert_allclose(ours[1], filtered, atol=1e-11)
    assert_allclose(ours[2], smoothed, atol=1e-9)
    assert_allclose(ours[3], pairs if kind == "varying" else pairs.sum(0), rtol=1e-9, atol=1e-9)
    assert_array_equal(ours[4], best)
    assert_array_equal(ours[5], ours[6])
    if kind != "one way":
        assert ours[7] == (kind != "extreme"), "only underflow may call for the slow pass in logs"


@pytest.mark.parametrize("kind, is_safe", [("plain", True), ("extreme", False)])
def test_without_the_pass_in_logs_a_result_is_right_or_nan(kind, is_safe):
    arrays = problem(kind)
    with jax.enable_x64(True):
        total = jax.jit(lambda *xs: exact.log_likelihood(Trellis.build(*xs, refilled=True)))(
            *arrays
        )
    assert_allclose(total, by_steps(*arrays)[0] if is_safe else np.nan, rtol=1e-12)


@pytest.mark.parametrize("rare", [0, 1e-200])
def test_em_from_a_start_with_a_move_too_rare_for_scaling(rare):
    # The outlier all but empties state 0, which the rest of the data then need.
    y = np.array([0.0, 1, 45, -1, 0, *np.tile([0.5, -0.5], 20)])
    start = {"initial": np.array([1.0, 0]), "transition": np.array([[0.9, 0.1], [rare, 1]])}
    start |= {"loc": np.array([0.0, 45]), "scale": np.ones(2)}
    terms, first = stats.norm.logpdf(y[:, None], start["loc"]), np.arange(len(y)) == 0
    total = by_steps(start["initial"], start["transition"], terms, first)[0]
    with pytest.warns(bh.FitWarning):
        fit = bh.HMM(2, bh.Gaussian()).fit_ml(y, init=start, max_iter=0)
    assert_allclose(fit.log_likelihood, total, rtol=1e-12)


@pytest.fixture
def cuts(monkeypatch):
    """Makes windows short, and lists the margin of each cut."""
    margins, cut = [], windows.Windows._cut
    monkeypatch.setattr(windows, "_CELLS", 0)
    monkeypatch.setattr(windows.Windows, "_cut", lambda *xs: margins.append(xs[1]) or cut(*xs))
    return margins


def series(gap, leave, sequences):
    rng = np.random.default_rng(0)
    y = rng.normal(gap * ((rng.random(9000) < leave).cumsum() % 2))
    y[rng.random(9000) < 0.05] = np.nan
    values = {"initial": np.array([1.0, 0]), "loc": np.array([0, gap]), "scale": np.ones(2)}
    values["transition"] = np.array([[1 - leave, leave], [2 * leave, 1 - 2 * leave]])
    terms = np.nan_to_num(stats.norm.logpdf(y[:, None], values["loc"]))
    first = np.isin(np.arange(9000), [0, *sequences])
    truth = by_steps(values["initial"], values["transition"], terms, first)
    return y, np.split(y, sequences), values, truth


@pytest.mark.parametrize(
    "gap, leave, sequences, tries",
    [(2, 0.05, [1, 3000, 3001], 1), (0.5, 0.02, [], 2), (0.01, 1e-5, [], 2)],
    ids=["narrow margins", "wide margins", "whole"],
)
def test_queries_in_windows(cuts, gap, leave, sequences, tries):
    _, data, values, (total, filtered, smoothed, _, best) = series(gap, leave, sequences)
    fit = bh.HMM(2, bh.Gaussian()).with_params(**values)
    assert_allclose(fit.smooth(data), smoothed, atol=1e-10)
    assert len(cuts) == tries
    assert_allclose(fit.filter(data), filtered, atol=1e-11)
    assert_allclose(fit.score(data), total, rtol=1e-13)
    predicted = np.roll(filtered, 1, 0) @ values["transition"]
    predicted[[0, *sequences]] = values["initial"]
    assert_allclose(fit.predict(data), predicted, atol=1e-11)
    assert_array_equal(fit.decode(data), best)


def test_a_step_of_em_in_windows(cuts):
    y, data, values, (_, _, smoothed, pairs, _) = series(2, 0.05, [1, 3000, 3001])
    with pytest.warns(bh.FitWarning, match="did not converge"):
        fit = bh.HMM(2, bh.Gaussian()).fit_ml(data, init=values, max_iter=1)
    moves, seen = pairs.sum(0), ~np.isnan(y)
    assert cuts
    assert_allclose(fit.params["transition"], moves / moves.sum(1, keepdims=True), rtol=1e-11)
    assert_allclose(fit.params["loc"], y[seen] @ smoothed[seen] / smoothed[seen].sum(0), rtol=1e-9)
    assert_allclose(fit.labelled.occupancy.sum(), len(y), rtol=1e-12)


def test_the_bound_is_the_same_in_windows(request):
    _, data, values, _ = series(2, 0.05, [1, 3000, 3001])
    model, options = bh.HMM(2, bh.Gaussian()), {"init": values, "num_samples": 10}
    whole = model.fit_vi(data, **options)
    cuts = request.getfixturevalue("cuts")
    assert_allclose(model.fit_vi(data, **options).elbo, whole.elbo, rtol=1e-12)
    assert cuts


def test_an_impossible_step_in_a_window_is_named(cuts):
    y = np.random.default_rng(0).integers(2, size=9000)
    y[6543] = 2
    probs = [[0.8, 0.2, 0], [0.3, 0.7, 0]]
    fit = bh.HMM(2, bh.Categorical(3)).with_params(
        initial=[1, 0], transition=[0.5, 0.5], probs=probs
    )
    assert fit.score(y) == -np.inf and len(cuts) == 1
    with pytest.raises(ValueError, match="row 6543"):
        fit.decode(y)
    assert cuts


def test_what_a_query_returns_can_be_changed(cuts):
    _, data, values, _ = series(2, 0.05, [])
    fit = bh.HMM(2, bh.Gaussian()).with_params(**values)
    for part in (data[0], data[0][:100]):
        for result in (fit.smooth(part), fit.decode(part)):
            result.iloc[0] = 1
            assert np.all(result.iloc[0] == 1)
