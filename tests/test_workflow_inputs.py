"""Forecasts, streams and checks for models with covariates, groups, lags and unusual columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayeshmm as bh

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": RANDOM.normal(1, 2, 30), "x": RANDOM.normal(size=30)})
EVEN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}


def streamed(fit, frame, given=None):
    stream = fit.stream(given)
    return [stream.update(row) for row in frame.to_dict("records")]


@pytest.fixture(scope="module")
def driven():
    coef = np.array([[[0, 0], [-1, 2]], [[-2, -1], [0, 0]]])
    model = bh.HMM(2, {"y": bh.Gaussian()}, transitions=bh.LogitTransitions(["x"]))
    return model.with_params(initial=[0.5, 0.5], transition_coef=coef, y_loc=[0, 3], y_scale=1)


def test_future_covariates_act_on_the_move_into_their_row(driven):
    probs, expected = driven.filter(FRAME).to_numpy()[-1], []
    for x in (2.0, -1.0):
        up, down = special.expit([-1 + 2 * x, -2 - x])
        expected.append(probs := probs @ [[1 - up, up], [down, 1 - down]])
    for covariates in ({"x": [2, -1]}, [2, -1]):
        np.testing.assert_allclose(driven.forecast(2, covariates, given=FRAME).states, expected)
    both = bh.Data(pd.concat([FRAME.assign(id="a"), FRAME.assign(id="b")]), sequence="id")
    future = pd.DataFrame({"id": list("baba"), "x": [2, 0, -1, 0]})
    states = driven.forecast(2, future, given=both).states
    np.testing.assert_allclose(states.loc["b"], expected)
    assert not np.allclose(states.loc["a"], expected)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (None, "needs their future"),
        ({"x": [1]}, "needs 2 row"),
        ({"z": [1, 2]}, "no column 'x'"),
        ({"x": [1, None]}, "row 1: the value is missing"),
    ],
)
def test_bad_future_covariates(driven, covariates, message):
    with pytest.raises(ValueError, match=message):
        driven.forecast(2, covariates, given=FRAME)


def test_stream_with_covariates(driven):
    frame = FRAME.assign(x=FRAME["x"].where(FRAME.index > 0))
    np.testing.assert_allclose(streamed(driven, frame), driven.filter(frame), atol=1e-12)
    with pytest.raises(ValueError, match="observation 0 of the stream: the covariate is missing"):
        driven.stream(frame).update([1.0, None])


@pytest.fixture(scope="module")
def pooled():
    model = bh.HMM(2, {"y": bh.Gaussian(loc=bh.Pooled("g"))})
    groups = {"y_loc_spread": [2, 2], "y_loc_by_group": {"a": [5, 5], "b": [-1, 2]}}
    return model.with_params(**EVEN, y_loc=[0, 0], y_scale=1, **groups)


def test_groups_carry_on_and_new_ones_are_uncertain(pooled):
    old = pd.DataFrame({"y": [4.0, 5.5], "g": ["a", None]})
    for past, mean, sd in [(old, 5, 1), (old.assign(g="new", y=np.nan), 0, 5**0.5)]:
        y = pooled.forecast(1, given=past).draws["y"].values.ravel()
        assert stats.kstest(y, stats.norm(mean, sd).cdf).pvalue > 0.001
    np.testing.assert_allclose(pooled.residuals(old)["y"], [-1, 0.5])


@pytest.mark.parametrize("group", ["b", "new"])
def test_stream_with_groups(pooled, group):
    frame = FRAME[["y"]][:6].assign(g=group)
    found = streamed(pooled, frame[["y"]][3:], given=frame[:3])
    np.testing.assert_allclose(found, pooled.filter(frame)[3:], atol=1e-12)
    longer = pd.concat([frame, pd.DataFrame({"y": [0.0], "g": "a"})], ignore_index=True)
    stream = pooled.stream()
    for row in longer.to_numpy():
        stream.update(row)
    assert stream.log_likelihood == pytest.approx(pooled.score(longer))


def test_angles_and_extra_zeros():
    model = bh.HMM(2, {"turn": bh.VonMises(), "n": bh.ZeroInflated(bh.Exponential())})
    fit = model.with_params(**EVEN, turn_loc=3.1, turn_concentration=9, n_rate=[1, 5], n_gate=0.3)
    past = pd.DataFrame({"turn": [3.0, -3.0, 2.5], "n": [0, 0.1, 2]})
    result = fit.forecast(1, given=past, num_samples=1000)
    arc = [result.lower["turn"].iloc[0], result.upper["turn"].iloc[0]]
    np.testing.assert_allclose(arc, stats.vonmises(9, 3.1).interval(0.9), atol=0.1)
    np.testing.assert_allclose(streamed(fit, past), fit.filter(past), atol=1e-12)


def test_lags_refuse_step_wise_loo_and_select_by_bic():
    model = bh.HMM(1, bh.Regression(lags=1))
    choice = bh.select_states(model, FRAME["y"], [1], holdout=None, num_chains=2)
    assert choice.criterion == "bic" and "loo" not in choice.table
    for call in (choice.fits[1].loo, lambda: choice.fits[1].to_arviz(log_likelihood=True)):
        with pytest.raises(ValueError, match="no step-wise LOO"):
            call()


@pytest.fixture(scope="module")
def lagged():
    """Both states follow y = 1 + 2 x + 0.5 y[-1] + 0.2 y[-2], with sd 1 and `scale`."""

    def with_scale(scale):
        model = bh.HMM(2, {"y": bh.Regression(["x"], lags=2)})
        return model.with_params(**EVEN, y_coef=[[1, 2, 0.5, 0.2]] * 2, y_scale=[1, scale])

    return with_scale


@pytest.mark.parametrize("gap", [0, 1])
def test_lags_continue_from_the_past_and_across_a_last_gap(lagged, gap):
    past = FRAME.assign(y=FRAME["y"].where(FRAME.index < 30 - gap))
    y = past["y"].dropna().tolist()
    for x in [*past["x"][30 - gap :], 1.0, -1.0]:
        y.append(1 + 2 * x + 0.5 * y[-1] + 0.2 * y[-2])
    draws = lagged(1).forecast(2, {"x": [1, -1]}, given=past).draws["y"].values
    sd = np.sqrt(np.cumsum([1, 0.5**2, 0.45**2]))[gap : gap + 2]
    for z in ((draws - y[-2:]) / sd).T:
        assert stats.kstest(z, "norm").pvalue > 0.001


def test_a_gap_that_cannot_be_simulated_is_refused(lagged):
    with pytest.raises(ValueError, match="there is no forecast"):
        lagged(1).forecast(2, {"x": [1, -1]}, given=FRAME.reindex(range(31)))


def test_stream_residuals_and_checks_with_lags(lagged):
    fit, frame = lagged(4), FRAME.where(FRAME.index.to_series() != 12, axis=0)
    expected = fit.filter(frame)
    np.testing.assert_allclose(streamed(fit, frame), expected, atol=1e-12)
    np.testing.assert_allclose(streamed(fit, frame[7:], frame[:7]), expected[7:], atol=1e-12)
    y = frame["y"]
    errors = y - (1 + 2 * frame["x"] + 0.5 * y.shift(1) + 0.2 * y.shift(2))
    np.testing.assert_allclose(lagged(1).residuals(frame)["y"], errors.clip(-8.21, 8.21), atol=0.1)
    means = fit.predictive_check(frame, num_samples=50).simulated["y", "mean"]
    assert means.notna().all() and means.nunique() == 50
