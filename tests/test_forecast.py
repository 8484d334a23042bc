from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import ring
from enumeration import enumerate_paths
from scipy import stats

import bayeshmm as bh


@pytest.fixture(scope="module")
def short():
    return ring.frame()[["m/s", 7]][:7]


@pytest.fixture(scope="module")
def exact(short):
    return enumerate_paths(ring.INITIAL, ring.TRANSITION, ring.log_emission(short))


def test_forecast_is_the_closed_form_mixture(short, exact):
    result = ring.truth().forecast(4, given=short)
    powers = [np.linalg.matrix_power(ring.TRANSITION, h) for h in range(1, 5)]
    states = np.array([exact.smoothed[-1] @ power for power in powers])
    np.testing.assert_allclose(result.states, states, atol=1e-12)
    np.testing.assert_allclose(result.probs[7], states @ ring.PROBS, atol=1e-12)
    assert list(result.mean) == ["m/s"] and list(result.states.index) == [7, 8, 9, 10]
    np.testing.assert_allclose(result.mean["m/s"], states @ ring.LOC, atol=4 * 3 / 4000**0.5)
    for ends, level in [
        (result.lower, 0.05),
        (result.upper, 0.95),
        (result.interval(0.5)[0], 0.25),
    ]:
        below = (states * stats.norm.cdf(ends.to_numpy(), ring.LOC)).sum(1)
        np.testing.assert_allclose(below, level, atol=4 * (level * (1 - level) / 4000) ** 0.5)
    assert (ring.TRANSITION[result.paths[:, :-1], result.paths[:, 1:]] > 0).all()
    assert set(result.draws["7"].values.ravel()) == set(ring.SYMBOLS)
    assert result.summary()[("m/s", "95%")].equals(result.upper["m/s"])


def test_forecast_prints_its_digits_and_keeps_labels_as_text(short):
    days = pd.bdate_range("2020-01-01", periods=8)
    result = ring.truth().forecast(4, given=short.set_axis(days.delete(3)))
    assert "no regular dates" in repr(result)
    assert "no regular dates" not in repr(ring.truth().forecast(4, given=short.set_axis(days[:7])))
    model = bh.HMM(["<b>", "$"], {"<i>": bh.Gaussian([1e6, 1e6 + 3], 1.0)}, initial=[0.5, 0.5])
    far = model.with_params(transition=[[0.9, 0.1], [0.2, 0.8]]).forecast(4, given=[1e6, 1e6])
    assert float(repr(far).splitlines()[3].split()[1]) == pytest.approx(far.mean.iat[0, 0], abs=0.1)
    html = far._repr_html_()
    assert "&lt;i&gt;" in html and "&lt;b&gt;" in html and "<i>" not in html and "<b>" not in html


def test_forecast_continues_dates_and_follows_its_seed(short):
    dated = short.set_axis(pd.date_range("2020-01-31", periods=7, freq="ME"))
    a, b, c = (ring.truth().forecast(2, given=dated, seed=seed) for seed in (0, 0, 1))
    assert list(a.mean.index) == list(pd.to_datetime(["2020-08-31", "2020-09-30"]))
    assert a.draws.identical(b.draws) and not a.draws.equals(c.draws)


def test_posterior_forecast_averages_over_draws_for_each_sequence():
    post = ring.posterior()
    result = post.forecast(2)
    assert result.states.index[:3].tolist() == [(0, 40), (0, 41), (1, 35)]
    assert dict(result.draws.sizes) == {"draw": 4000, "sequence": 4, "step": 2}
    blank = pd.DataFrame(
        {"m/s": np.nan, 7: None, "sequence": np.repeat(range(4), 2), "state": None}
    )
    expected = post.predict(ring.data(blank), given=ring.data())
    np.testing.assert_allclose(result.states, expected, atol=1e-12)


@pytest.mark.slow
def test_intervals_cover_with_parameter_uncertainty_and_not_without():
    """Parameters come from the prior, so exact Bayesian intervals cover 90% of the time."""
    prior = bh.NormalInverseGamma(0.0, 0.1, 3.0, 2.0)
    model, random = bh.HMM(1, bh.Gaussian(prior=prior)), np.random.default_rng(0)
    sd = np.sqrt(2 / random.gamma(3, size=(60, 1)))
    loc = random.normal(0, sd / 0.1**0.5)
    bayes, plugged = [], []
    for y, mean, spread in zip(random.normal(loc, sd, (60, 3)), loc, sd, strict=True):
        post = model.fit_bayes(y, num_chains=1, sampler="gibbs", num_samples=2000)
        for fit, covered in [(post, bayes), (model.fit_ml(y, restarts=1), plugged)]:
            result = fit.forecast(1, num_samples=500)
            ends = stats.norm.cdf([result.lower.iloc[0, 0], result.upper.iloc[0, 0]], mean, spread)
            covered.append(ends[1] - ends[0])
    assert abs(np.mean(bayes) - 0.9) < 3 * stats.sem(bayes) and stats.sem(bayes) < 0.02
    assert np.mean(plugged) < 0.75


def test_intervals_cover_simulated_futures():
    y = ring.truth().simulate([9] * 400, seed=3)
    ahead = y.groupby("sequence").cumcount() >= 6
    result = ring.truth().forecast(
        3, given=bh.Data(y[~ahead], sequence="sequence"), num_samples=500
    )
    actual = y["m/s"][ahead].to_numpy()
    inside = (result.lower["m/s"] <= actual) & (actual <= result.upper["m/s"])
    shares = inside.to_numpy().reshape(400, 3).mean(0)
    np.testing.assert_allclose(shares, 0.9, atol=3 * (0.09 / 400) ** 0.5)


def test_paths_are_joint_draws(short, exact):
    paths = ring.truth().sample_states(short, num_samples=4000)
    assert paths.shape == (7, 4000) and paths.index.equals(short.index)
    codes = paths.map(ring.STATES.index).to_numpy().T @ 3 ** np.arange(7)[::-1]
    shares = np.bincount(codes, minlength=3**7) / 4000
    assert not shares[exact.probs == 0].any()
    assert (abs(shares - exact.probs) < 4 * np.sqrt(exact.probs / 4000) + 1 / 4000).all()


def test_switch_probability_equals_enumeration(short, exact):
    expected = 1 - np.trace(exact.moves, axis1=1, axis2=2)
    result = ring.truth().switch_probability([short, short])
    np.testing.assert_allclose(result, [0, *expected] * 2, atol=1e-12)


def test_segments_spell_out_the_paths():
    fit, data = ring.truth(), ring.data()
    stays = fit.segments(data)
    assert stays["state"].repeat(stays["length"]).tolist() == fit.decode(data).tolist()
    assert stays.groupby("sequence")["length"].sum().tolist() == [40, 35, 30, 25]
    assert (stays["end"] - stays["start"] + 1 == stays["length"]).all()
    assert stays["censored"].sum() == 8
    drawn, paths = (call(data, num_samples=9, seed=2) for call in (fit.segments, fit.sample_states))
    assert drawn["state"].repeat(drawn["length"]).tolist() == paths.to_numpy().T.ravel().tolist()


@pytest.mark.parametrize("fit", [ring.truth, ring.posterior])
@pytest.mark.parametrize("cut", [0, 12])
def test_stream_equals_the_batch_filter(fit, cut):
    fit, rows = fit(), ring.frame()[:40]
    given, new = ring.data(rows[:cut]) if cut else None, ring.data(rows[cut:])
    stream = fit.stream(given)
    found = [
        stream.update(row if i % 2 else [row["m/s"], row[7]], known_state=row["state"])
        for i, row in rows[cut:].iterrows()
    ]
    np.testing.assert_allclose(found, fit.filter(new, given=given), atol=1e-12)
    assert stream.log_likelihood == pytest.approx(fit.score(new, given=given))
    assert stream.probs.index.tolist() == ring.STATES and stream.num_steps == 40 - cut


def test_stream_survives_bad_observations():
    stream, clean = ring.truth().stream(), ring.truth().stream()
    for each in (stream, clean):
        each.update([0.1, "a"], known_state="low")[:] = 0
    for observation, known, message in [
        ([0.0, "z"], None, "unknown label 'z'"),
        ([np.inf, "a"], None, "column 'm/s', observation 1 .* finite"),
        (["1,5", "a"], None, "expected a number"),
        ([[1, 2], "a"], None, "expected one value"),
        (1.0, None, "a value for each"),
        ({"m/s": 1.0}, None, "no value for 7"),
        ([0.0, "c"], "low", "cannot produce"),
        ([0.0, "a"], "high", "cannot produce"),
        ([0.0, "a"], "top", "unknown label 'top'"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.update(observation, known)
    np.testing.assert_array_equal(stream.update(None), clean.update([np.nan, pd.NA]))
    np.testing.assert_allclose(stream.probs, ring.TRANSITION[0])


def test_stream_recovers_a_state_that_underflowed():
    fit = bh.HMM(2, bh.Gaussian()).with_params(
        initial=[1, 0], transition=[[0.99, 0.01], [0, 1]], loc=[0, 4], scale=1
    )
    stream = fit.stream(given=[4.0] * 130)
    for _ in range(200):
        probs = stream.update(0)
    assert probs[0] > 0.99


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.forecast(10**9), "limit is 100,000,000"),
        (lambda fit: fit.forecast(0), "steps must be"),
        (lambda fit: fit.forecast(1, prob=90), "prob must"),
        (lambda fit: fit.forecast(1, {"x": [1]}), "reads no covariates"),
        (lambda fit: replace(fit, table=None).forecast(1), "given="),
        (lambda fit: fit.sample_states(num_samples=10**9), "limit is 100,000,000"),
        (lambda fit: fit.stream(ring.data()), "one sequence"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(ring.posterior())


@pytest.mark.parametrize("query", ["sample_states", "switch_probability", "residuals", "forecast"])
def test_impossible_data_name_the_row(query):
    data = bh.Data({"m/s": [0.0, 0.0], 7: ["a", "a"]}, known_states=["low", "high"])
    call = getattr(ring.truth(), query)
    with pytest.raises(ValueError, match="row 1: the model cannot produce"):
        call(1, given=data) if query == "forecast" else call(data)


def test_the_arc_of_an_angle_costs_no_search_for_quantiles(monkeypatch):
    model = bh.HMM(2, {"turn": bh.VonMises([3.0, -3.0], 20.0)}, initial=[0.5, 0.5])
    forecast = model.with_params(transition=np.full((2, 2), 0.5)).forecast(2, given={"turn": [3.0]})
    monkeypatch.setattr(type(forecast.exact), "cdf", lambda *_: pytest.fail("It sought a root."))
    assert (forecast.upper - forecast.lower)["turn"].between(0.7, 1).all()
