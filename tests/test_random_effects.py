"""ML and MAP with smooths and groups, against exact marginal likelihoods and published fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from series import markov_path, sticky

import bayeshmm as bh


def normal_mixed_model(y, designs):
    """The exact ML estimates (mean, sd, spreads...), and the log-likelihood there."""

    def loss(x):
        parts = (spread**2 * z @ z.T for spread, z in zip(x[2:], designs, strict=True))
        covariance = x[1] ** 2 * np.eye(len(y)) + sum(parts)
        return -stats.multivariate_normal.logpdf(y, np.full(len(y), x[0]), covariance)

    best = optimize.minimize(loss, [y.mean(), 1, *[0.5] * len(designs)])
    return np.r_[best.x[0], abs(best.x[1:])], -best.fun, loss


def test_with_one_normal_state_the_approximation_is_exact():
    rng, group = np.random.default_rng(0), np.arange(30).repeat(4)
    y = rng.normal(5 + 1.5 * rng.normal(size=30)[group])
    data = bh.Data({"y": y, "id": group}, sequence="id")
    fit = bh.HMM(1, bh.Gaussian(loc=bh.Pooled("id"))).fit_ml(data)
    (mean, sd, spread), log_likelihood, loss = normal_mixed_model(y, [np.eye(30)[group]])
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-3) and fit.num_params == 3
    table = fit.summary()
    assert_allclose(table["estimate"][:3], [mean, sd, spread], atol=5e-3)
    shrinkage = spread**2 / (spread**2 + sd**2 / 4)
    groups = mean + shrinkage * (y.reshape(30, 4).mean(1) - mean)
    assert_allclose(table["estimate"][3:], groups, atol=5e-3)
    assert fit.edf["loc_by_group[0]"] == pytest.approx(30 * shrinkage, abs=0.05)
    from statsmodels.tools.numdiff import approx_hess

    errors = np.sqrt(np.diag(np.linalg.inv(approx_hess(np.array([mean, sd, spread]), loss))))
    assert_allclose(table["se"][:3], errors, rtol=0.02)
    assert_allclose(fit.with_uncertainty(4000).summary()["sd"], table["se"], rtol=0.07)


@pytest.mark.slow
def test_crossed_groups_and_random_slopes_within_one_sequence():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"a": rng.integers(8, size=130), "b": rng.integers(6, size=130)})
    frame["x"] = rng.normal(size=130)
    designs = [np.eye(8)[frame["a"]], np.eye(6)[frame["b"]]]
    designs.append(designs[0] * frame[["x"]].to_numpy())
    frame["y"] = rng.normal(sum(z @ rng.normal(size=z.shape[1]) for z in designs))
    terms = bh.Pooled("a") + bh.Pooled("b") + bh.Pooled("a") * bh.Linear("x")
    fit = bh.HMM(1, {"y": bh.Gaussian(loc=terms)}).fit_ml(frame)
    estimates, log_likelihood, _ = normal_mixed_model(frame["y"].to_numpy(), designs)
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)
    names = ["y_loc", "y_scale", "y_loc_spread", "y_loc_b_spread", "y_loc_x_a_spread"]
    assert_allclose([fit.params[name].item() for name in names], estimates, atol=0.01)


@pytest.mark.slow
def test_groups_that_do_not_differ_have_no_spread():
    y = np.tile(np.random.default_rng(0).normal(size=12), 10)
    data = bh.Data({"y": y, "id": np.arange(10).repeat(12)}, sequence="id")
    fit = bh.HMM(1, bh.Gaussian(loc=bh.Pooled("id"))).fit_ml(data)
    assert fit.summary()["note"]["loc_spread[0]"] == "boundary" and fit.edf.item() < 0.01
    assert fit.log_likelihood == pytest.approx(
        stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit_ml", "fit_map"])
def test_pooled_transitions_come_near_quadrature(method):
    rng = np.random.default_rng(0)
    leave = special.expit(-1.5 + 0.8 * rng.normal(size=(25, 2)))
    paths = np.array([markov_path(rng, np.array([[1 - a, a], [b, 1 - b]]), 200) for a, b in leave])
    chain = bh.MarkovChain(2, transitions=bh.Transitions(pooled_by="id"), initial=[0.5, 0.5])
    data = bh.Data({"state": paths.ravel(), "id": np.arange(25).repeat(200)}, sequence="id")
    fit, (nodes, weights) = getattr(chain, method)(data), special.roots_hermitenorm(200)
    total = 25 * np.log(0.5)
    for k in (0, 1):
        stays, moves = (((paths[:, :-1] == k) & (paths[:, 1:] == j)).sum(1) for j in (k, 1 - k))
        centre = special.logit(fit.params["transition"][k, 1 - k].item())
        p = special.expit(centre + fit.params["transition_spread"][k, 1 - k].item() * nodes)
        terms = np.outer(moves, np.log(p)) + np.outer(stays, np.log1p(-p))
        total += special.logsumexp(terms, 1, weights / weights.sum()).sum()
    assert fit.log_likelihood == pytest.approx(total, abs=0.3)
    assert_allclose(fit.params["transition_spread"].values[[0, 1], [1, 0]], 0.8, atol=0.3)


def wiggly(seed):
    """State 0 has a wiggly mean, and state 1 a flat one."""
    rng = np.random.default_rng(seed)
    x, states = rng.uniform(0, 10, 700), markov_path(rng, sticky(2, 0.9), 700)
    return pd.DataFrame({"x": x, "y": rng.normal(np.where(states, 5, np.sin(1.3 * x)), 0.7)})


SMOOTH = bh.HMM(2, {"y": bh.Gaussian(loc=bh.Smooth("x"))})
GRID = np.linspace(0.2, 9.8, 25)
TRUTH = np.c_[np.sin(1.3 * GRID), np.full(25, 5)]


@pytest.mark.slow
@pytest.mark.parametrize("method, count", [("fit_ml", 12), ("fit_bayes", 3)])
def test_a_smooth_recovers_a_wiggly_effect_and_shrinks_a_flat_one(method, count):
    covered, errors = [], []
    for seed in range(count):
        fit = getattr(SMOOTH, method)(wiggly(seed))
        if method == "fit_ml":
            assert fit.edf["y_loc_x_smooth[0]"] > 6 > 4 > fit.edf["y_loc_x_smooth[1]"]
            fit = fit.with_uncertainty()
        curves = fit.parameter("y_loc", {"x": GRID})
        low, high = curves.quantile([0.05, 0.95], ["chain", "draw"])
        covered.append((low < TRUTH) & (high > TRUTH))
        errors.append(curves.mean(["chain", "draw"]) - TRUTH)
    # Ten coefficients with no penalty would each be off by 0.7 * sqrt(10 / 350), or 0.12.
    assert (np.sqrt(np.mean(np.square(errors), (0, 1))) < [0.15, 0.07]).all()
    assert np.mean(covered) > 0.82


@pytest.mark.slow
def test_a_smooth_is_linear_beyond_the_data_and_is_saved(tmp_path):
    fit = SMOOTH.fit_map(wiggly(0))
    beyond = fit.parameter("y_loc", {"x": [11, 12, 13, 20]})[:, 0]
    assert_allclose(np.diff(beyond) / [1, 1, 7], (beyond[1] - beyond[0]).item())
    fit.save(tmp_path / "fit.nc")
    again = bh.load(tmp_path / "fit.nc")
    assert again.score() == fit.score() and again.edf.equals(fit.edf)
    assert SMOOTH.with_params(**fit.params).score(wiggly(1)) == pytest.approx(fit.score(wiggly(1)))


def test_too_many_effects_that_depend_on_one_another_are_refused():
    frame = pd.DataFrame(
        {"y": np.random.default_rng(0).normal(size=1200), "day": np.arange(1200) // 2}
    )
    with pytest.raises(bh.NoEstimateError, match=r"1,200 random effects.*fit_bayes"):
        bh.HMM(2, {"y": bh.Gaussian(loc=bh.Pooled("day"))}).fit_ml(frame)


@pytest.mark.slow
def test_energy_with_a_random_effect_for_each_year(reference):
    frame, cases = reference("energy")
    frame, peer = frame[["price", "year"]], cases["random_year"]["peer"]
    model = bh.HMM(2, {"price": bh.Gaussian(loc=bh.Pooled("year"))})
    assert model.fit_ml(frame).log_likelihood > peer["laplace_loglik"]
    rough = {
        "transition": sticky(2, 0.98),
        "price_loc": [4, 6],
        "price_scale": 0.7,
        "price_loc_spread": 1,
        "price_loc_by_group": np.round(peer["intercept"] + np.transpose(peer["coef"]), 1),
    }
    fit = model.fit_ml(frame, init=rough)
    assert fit.log_likelihood == pytest.approx(peer["laplace_loglik"], abs=0.01)
    assert_allclose(fit.params["price_loc_spread"], np.power(peer["lambda"], -0.5), atol=0.01)
