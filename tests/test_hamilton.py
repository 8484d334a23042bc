"""Mean-adjusted lags, against every path of states and against published fits."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeshmm as bh

INITIAL, MATRIX = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.35, 0.65]])
LOC, SCALE = np.array([-1.0, 1.5]), np.array([0.7, 1.2])
AR, SLOPE = np.array([[0.6, -0.3], [0.2, 0.4]]), np.array([0.5, -1.0])
FRAME = pd.DataFrame({"y": [0.1, 2.2, -1.0, 1.1, -0.3, 1.9, 0.8], "x": np.sin(np.arange(7.0))})
PATHS = np.array(list(itertools.product((0, 1), repeat=7)))
FAMILY = bh.Gaussian(loc=bh.Linear("x") + bh.Lags(2, mean_adjusted=True))
FIT = bh.HMM(2, {"y": FAMILY}).with_params(
    initial=INITIAL, transition=MATRIX, y_loc=LOC, y_scale=SCALE, y_loc_coef=SLOPE, y_loc_lags=AR
)


def means():
    """Of each row from the third on, along each path."""
    levels = LOC[PATHS] + SLOPE[PATHS] * FRAME["x"].to_numpy()
    gaps, now = FRAME["y"].to_numpy() - levels, PATHS[:, 2:]
    return levels[:, 2:] + AR[now, 0] * gaps[:, 1:-1] + AR[now, 1] * gaps[:, :-2]


def weights(rows):
    """p(path, the observations before this many rows)."""
    terms = stats.norm.pdf(FRAME["y"].to_numpy()[2:], means(), SCALE[PATHS[:, 2:]])
    prior = INITIAL[PATHS[:, 0]] * MATRIX[PATHS[:, :-1], PATHS[:, 1:]].prod(1)
    return prior * terms[:, : max(rows - 2, 0)].prod(1)


def test_queries_agree_with_enumeration():
    assert FIT.score(FRAME) == pytest.approx(np.log(weights(7).sum()))
    assert_allclose(FIT.smooth(FRAME)[1], weights(7) @ PATHS / weights(7).sum())
    assert_array_equal(FIT.decode(FRAME), PATHS[weights(7).argmax()])
    stream = FIT.stream()
    filtered = [weights(t + 1) @ PATHS[:, t] / weights(t + 1).sum() for t in range(7)]
    assert_allclose([stream.update(row)[1] for row in FRAME.to_dict("records")], filtered)
    fitted = [weights(t) @ means()[:, t - 2] / weights(t).sum() for t in range(2, 7)]
    assert_allclose(FIT.predictive(FRAME).mean["y"], [np.nan, np.nan, *fitted])


def test_a_forecast_remembers_the_earlier_states():
    forecast = FIT.forecast(2, FRAME[5:][["x"]], given=FRAME[:5], num_samples=20_000)
    chances, levels = weights(5) / weights(5).sum(), LOC[PATHS] + SLOPE[PATHS] * FRAME["x"].values
    first, now = means()[:, 3], PATHS[:, 6]
    second = levels[:, 6] + AR[now, 0] * (first - levels[:, 5])
    second += AR[now, 1] * (FRAME["y"][4] - levels[:, 4])
    assert forecast.mean["y"].iloc[0] == pytest.approx(chances @ first)
    draws = forecast.draws["y"].values
    errors = (draws.mean(0) - [chances @ first, chances @ second]) / stats.sem(draws)
    assert abs(errors).max() < 4


def test_simulated_deviations_follow_the_autoregression():
    x = np.random.default_rng(0).normal(size=3000)
    frame = FIT.simulate(3000, {"x": x})
    state = frame["state"].to_numpy()
    gaps, now = frame["y"].to_numpy() - LOC[state] - SLOPE[state] * x, state[2:]
    noise = gaps[2:] - AR[now, 0] * gaps[1:-1] - AR[now, 1] * gaps[:-2]
    assert stats.kstest(noise / SCALE[now], "norm").pvalue > 1e-3


ADJUSTED = bh.Lags(4, mean_adjusted=True, shared=True)


@pytest.mark.parametrize(
    "model, message",
    [
        (bh.HMM(2, bh.Gaussian(scale=ADJUSTED)), "act on the level"),
        (bh.HMM(2, bh.Regression([ADJUSTED])), "act on the level"),
        (bh.HMM(2, bh.Gaussian(ADJUSTED), transitions=bh.SemiMarkov()), "need Transitions"),
        (bh.HMM(6, bh.Gaussian(ADJUSTED)), "limit is 4,096"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit_ml(np.random.default_rng(0).normal(size=40))


@pytest.mark.slow
def test_hamilton_as_published(reference, tmp_path):
    data, cases = reference("hamilton_gnp")
    published = cases["hamilton_ar4"]["published"]
    fit = bh.HMM(2, bh.Gaussian(ADJUSTED, bh.Shared()), initial="stationary").fit_ml(data["rgnp"])
    assert fit.log_likelihood == pytest.approx(published["loglik"], abs=1e-4)
    assert fit.num_params == 9
    ar = [published["params"][f"ar.L{lag}"] for lag in (1, 2, 3, 4)]
    assert_allclose(fit.params["loc_lags"][0], ar, atol=1e-4)
    assert_allclose(fit.smooth()[1][4:], published["smoothed_prob_state1"], atol=1e-4)
    fit.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").score() == fit.score()


@pytest.mark.slow
def test_filardo_as_published(reference):
    data, cases = reference("filardo")
    data = data.assign(leading=data["dmdlleading"].shift())[["dlip", "leading"]][1:]
    moves = {"transitions": bh.LogitTransitions(["leading"]), "initial": "stationary"}
    fit = bh.HMM(2, {"dlip": bh.Gaussian(ADJUSTED, bh.Shared())}, **moves).fit_ml(data)
    assert fit.log_likelihood == pytest.approx(cases["tvtp_ar4"]["peer"]["loglik"], abs=1e-4)
