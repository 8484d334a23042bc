"""One-step distributions against SciPy's mixtures, and backtests against single fits."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from families import CASES, CHAIN
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import bayeshmm as bh

LOC, SCALE = np.array([0.0, 3.0]), np.array([1.0, 0.2])
MODEL = bh.HMM(2, bh.Gaussian())
KNOWN = MODEL.with_params(loc=LOC, scale=SCALE, **CHAIN)


@cache
def series():
    days = pd.date_range("2024-01-01", periods=130)
    return pd.Series(KNOWN.simulate(130)["y"].to_numpy(), days, name="y")


def root(weights, level):
    def excess(y):
        return weights @ stats.norm.cdf(y, LOC, SCALE) - level

    return optimize.brentq(excess, -20, 20, xtol=1e-13)


def test_a_gaussian_mixture():
    y = series().mask(np.arange(130) == 7)
    found, weights = KNOWN.predictive(y), KNOWN.predict(y).to_numpy()
    assert found.mean.index.equals(y.index)
    assert_allclose(found.mean["y"], weights @ LOC)
    assert_allclose(found.sd["y"] ** 2, weights @ (SCALE**2 + LOC**2) - (weights @ LOC) ** 2)
    for level in (1e-6, 0.01, 0.6):
        assert_allclose(found.quantile(level)["y"], [root(w, level) for w in weights], atol=1e-9)
    below = (weights * stats.norm.cdf(y.to_numpy()[:, None], LOC, SCALE)).sum(1)
    assert_allclose(found.cdf(y[::-1])["y"], below)
    assert stats.kstest(below[~np.isnan(below)], "uniform").pvalue > 1e-3
    assert_allclose(KNOWN.predictive(y[100:], y[:100]).mean, found.mean[100:])


def test_a_forecast_is_exact():
    forecast = KNOWN.forecast(3, given=series(), num_samples=5, prob=0.98)
    weights = forecast.states.to_numpy()
    assert_allclose(forecast.mean["y"], weights @ LOC)
    assert_allclose(forecast.lower["y"], [root(w, 0.01) for w in weights], atol=1e-9)


def test_a_posterior_averages_over_its_draws():
    posterior = MODEL.fit_bayes(series())
    found = posterior.predictive()
    assert_allclose(found.cdf(series()), posterior.residuals(kind="uniform"), atol=1e-12)
    assert_allclose(found.cdf(found.quantile(0.05)), 0.05, atol=1e-10)


@pytest.mark.slow
def test_every_family():
    """All as channels of one model, against SciPy's distributions and draws."""
    truth = {name: x for case in CASES for name, x in case.truth.items()}
    fit = bh.HMM(2, {case.key: case.family for case in CASES}).with_params(**truth, **CHAIN)
    frame, rng = fit.simulate(12), np.random.default_rng(0)
    found, weights = fit.predictive(frame), fit.predict(frame).to_numpy()
    below, ends = found.cdf(frame), found.quantile(0.3)
    reached, before = found.cdf(ends), found.cdf(ends - 1e-7)
    for case in (case for case in CASES if case.columns[0] in found.mean):
        y = frame[case.columns].to_numpy().squeeze()
        each = np.reshape([oracle.bounds(y)[1] for oracle in case.oracles], (2, 12, -1))
        expected = np.einsum("tk,ktd->td", weights, each)
        assert_allclose(below[case.columns], expected, atol=1e-7, err_msg=case.name)
        assert (reached[case.columns] > 0.3 - 1e-9).all(axis=None), case.name
        assert (before[case.columns] < 0.3).all(axis=None), case.name
        if not isinstance(case.family, bh.VonMises):
            counts = np.round(200_000 * weights[0]).astype(int)
            pairs = zip(case.oracles, counts, strict=True)
            draws = np.concatenate([oracle.draw(count, rng) for oracle, count in pairs])
            errors = (found.mean[case.columns].iloc[0] - draws.mean(0)) / stats.sem(draws)
            assert abs(errors).max() < 4.5, case.name
            assert_allclose(found.sd[case.columns].iloc[0], draws.std(0), 0.05, err_msg=case.name)


def test_choices_lags_and_totals():
    families = {
        "y": bh.Regression(["x"], lags=1, coef=[[1, 2, 0.5], [0, -1, 0.1]], scale=1.0),
        "z": bh.Gaussian(np.array([0.0, 1.0]) + bh.Lags(1), 1.0),
        "hits": bh.Binomial("n", [0.2, 0.7]),
        "sky": bh.Categorical(["dry", "wet"], [[0.9, 0.1], [0.3, 0.7]]),
    }
    frame = pd.DataFrame({"y": [1, 2, np.nan, 0], "x": [1, 2, 3, 4.0], "n": [3, 9, 4, np.nan]})
    frame = frame.assign(z=frame["y"], hits=[1, 5, np.nan, np.nan], sky=["dry", "wet", None, "dry"])
    fit = bh.HMM(2, families).with_params(z_loc_lags=[0.5, -0.5], **CHAIN)
    found, weights = fit.predictive(frame), fit.predict(frame).to_numpy()
    assert_allclose(
        found.mean["y"], [np.nan, weights[1] @ [5.5, -1.9], weights[2] @ [8, -2.8], np.nan]
    )
    assert_allclose(found.mean["z"], [np.nan, 0.5, weights[2] @ [1, 0], np.nan])
    assert_allclose(found.mean["hits"], weights @ [0.2, 0.7] * frame["n"])
    assert_allclose(found.probs["sky"]["wet"], weights @ [0.1, 0.7])
    counts = stats.binom.cdf(np.arange(10)[:, None], 9, [0.2, 0.7]) @ weights[1]
    assert found.quantile(0.8)["hits"][1] == (counts < 0.8).sum()
    assert "hits" in repr(found)


@pytest.mark.parametrize("window", [None, 50])
def test_a_backtest_equals_fits_by_hand(window):
    y = series()
    result = MODEL.backtest(y, "2024-03-11", 25, window=window, estimator="ml")
    assert result.scores.index.equals(y.index[70:])
    assert list(result.fits) == list(y.index[70::25])
    for cut in (70, 95, 120):
        past, later = y[cut - (window or cut) : cut], y[cut : cut + 25]
        fit, rows = MODEL.fit_ml(past), later.index
        assert_allclose(result.scores[rows], fit.score(later, past, pointwise=True), atol=1e-6)
        ends = fit.predictive(later, past).quantile(0.01)
        assert_allclose(result.predictive.quantile(0.01).loc[rows], ends, atol=1e-6)
    assert result.plot() is not None
    plt.close("all")


def test_a_backtest_cannot_see_the_future():
    y = series()
    result = MODEL.backtest(y, 80, 25)
    with ThreadPoolExecutor(1) as executor:
        changed = MODEL.backtest(y.where(np.arange(130) < 110, 5 * y), 80, 25, executor=executor)
    assert_array_equal(changed.scores[:30], result.scores[:30])
    assert_array_equal(changed.predictive.mean[:31], result.predictive.mean[:31])
    assert (changed.scores[30:] != result.scores[30:]).all()


def test_a_panel_is_cut_at_one_time():
    frame = pd.DataFrame({"y": series().to_numpy(), "id": np.repeat(["a", "b"], [80, 50])})
    frame = frame.assign(t=np.r_[0:80, 40:90]).sample(frac=1, random_state=0)
    result = MODEL.backtest(bh.Data(frame, sequence="id", time="t"), 60, 15, estimator="map")
    assert result.scores.index.equals(frame.index[frame["t"] >= 60])
    first, rows = result.fits[60], frame.index[frame["t"].between(60, 74)]
    assert first.num_observations == 80
    by_hand = first.score(bh.Data(frame, sequence="id", time="t"), pointwise=True)
    assert_allclose(result.scores[rows], by_hand[rows])


@pytest.mark.parametrize("start", [1, 130, "2030-01-01", 2.5, "soon"])
def test_a_start_outside_the_data_is_refused(start):
    with pytest.raises(ValueError, match="start"):
        MODEL.backtest(series(), start, 10)


def test_whole_sequences_are_held_out():
    data = list(series().to_numpy().reshape(10, 13))
    result = MODEL.compare_estimators(data, 3, holdout_by="sequence", estimators=["ml"])
    fit = result.fits["ml"]
    assert fit.num_observations == 7 * 13
    assert result.scores["log_density"]["ml"] == pytest.approx(fit.score(data) - fit.score())
    with pytest.raises(ValueError, match="leaves none to fit"):
        MODEL.compare_estimators(series(), holdout_by="sequence")


def test_intervals_of_an_estimate_follow_the_closed_forms():
    frame = KNOWN.simulate(130)
    summary = MODEL.fit_ml(bh.Data(frame, known_states="state")).summary(0.95)
    y, z = frame["y"][frame["state"] == 0], stats.norm.ppf([0.025, 0.975])
    stays, leaves = pd.crosstab(frame["state"], frame["state"].shift(-1)).iloc[0]
    expected = {
        "loc[0]": y.mean() + z * y.std(ddof=0) / len(y) ** 0.5,
        "scale[0]": y.std(ddof=0) * np.exp(z / (2 * len(y)) ** 0.5),
        "transition[0, 0]": 1 / (1 + leaves / stays * np.exp(-z * (1 / stays + 1 / leaves) ** 0.5)),
    }
    for name, ends in expected.items():
        assert_allclose(summary.loc[name, ["2.5%", "97.5%"]].astype(float), ends, atol=1e-5)


@pytest.mark.slow
def test_intervals_of_an_estimate_cover_the_truth():
    truth = MODEL.with_params(loc=[0, 2.5], scale=[1, 0.7], **CHAIN)
    values, covered = truth.summary()["value"].filter(regex="^[tls]"), []
    for seed in range(60):
        summary = MODEL.fit_ml(truth.simulate(1000, seed=seed)["y"]).summary().loc[values.index]
        covered.append(values.between(summary["5%"], summary["95%"]))
    assert 0.85 < np.mean(covered) < 0.95


def test_times_are_summarised_by_quantiles():
    posterior = MODEL.fit_bayes(series())
    stays = 1 / posterior.draws["transition"].values[..., [0, 1], [1, 0]].reshape(-1, 2)
    expected = np.quantile(stays, [0.5, 0.1, 0.9], axis=0, method="inverted_cdf").T
    assert_allclose(posterior.dwell_time().summary(0.8), expected, rtol=2e-3)
    assert posterior.first_passage_time().summary().index.names == ["from_state", "to_state"]
