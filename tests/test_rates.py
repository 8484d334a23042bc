"""Chains in continuous time, against SciPy's exponential, enumeration and R's msm."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, optimize, stats

import bayeshmm as bh
from bayeshmm.kernels.exponential import transition_over
from bayeshmm.support.precision import double


def generator(rates):
    return rates - np.diag(np.sum(rates, 1))


# The exponential.


@pytest.mark.parametrize("scale", [0, 1e-9, 0.3, 40, 1e4])
def test_the_exponential_and_its_gradient_are_scipys(scale):
    rng = np.random.default_rng(0)
    repeated = np.eye(4, k=1)
    stiff = rng.lognormal(0, 4, (4, 4)) * (1 - np.eye(4))
    moves, weights = scale * np.stack([repeated, stiff / stiff.max()], -1), rng.normal(size=(4, 4))
    probs, (gradient,) = with_gradient(moves, np.stack([weights] * 2, -1))
    for i in range(2):
        q = generator(moves[..., i])
        whole = linalg.expm_frechet(q.T, weights, compute_expm=False)
        assert_allclose(probs[..., i], linalg.expm(q), atol=1e-11)
        assert_allclose(gradient[..., i], whole - np.diag(whole)[:, None], atol=1e-9)


@double
def with_gradient(moves, weights):
    return jax.device_get(_with_gradient(moves, weights))


@jax.jit
def _with_gradient(moves, weights):
    probs, back = jax.vjp(transition_over, moves)
    return probs, back(weights)


def test_rare_moves_and_very_stiff_rates_keep_their_relative_precision():
    times, stiff = np.array([1e-30, 300]), np.zeros((4, 4, 2))
    probs = with_gradient(np.eye(4, k=1)[..., None] * times, stiff)[0]
    assert_allclose(probs[0, :3], stats.poisson.pmf(np.arange(3)[:, None], times), rtol=1e-11)
    # Two states that swap at once leave for the third at half the rate that one of them has.
    stiff[0, 1], stiff[1, 0], stiff[1, 2] = 1e15, 1e15, [2, 1e-20]
    assert_allclose(with_gradient(stiff, stiff)[0][0, 2], -np.expm1([-1, -0.5e-20]), rtol=1e-9)


# Every query, against the probability of each path.

RATES = np.array([[0, 0.8, 0.1], [0.5, 0, 0.6], [0, 0, 0]])
COEF = np.array([[0, 0.7, -0.3], [0.2, 0, 0], [0, 0, 0]])
INITIAL, LOC = np.array([0.7, 0.3, 0]), np.array([0.0, 2, 5])
TIME = np.array([0, 0.3, 1.9, 2.0, 3.7, 4.1])
ROWS = pd.DataFrame({"t": TIME, "y": [0.1, np.nan, 1.8, 2.5, 0.9, np.nan], "x": np.sin(range(6))})
ROWS["known"] = [np.nan] * 5 + [2]
PATHS = np.array(list(itertools.product(range(3), repeat=6)))
VISITS = np.eye(3)[PATHS]


def illness(exact=(2,)):
    moves = bh.Rates(["x"], RATES > 0, exact)
    model = bh.HMM(3, {"y": bh.Gaussian(LOC, 1)}, transitions=moves, initial=INITIAL)
    return model.with_params(transition_rate=RATES, transition_rate_coef=COEF)


def visits(rows=slice(None)):
    return bh.Data(ROWS[rows], time="t", known_states="known")


def q_at(x):
    return generator(RATES * np.exp(COEF * x))


def weights_of_paths(is_exact, steps=6):
    """P(path, the first `steps` rows), where the later rows have not been seen."""
    weights = INITIAL[PATHS[:, 0]]
    for t in range(1, 6):
        q = q_at(ROWS["x"][t - 1])
        moves = linalg.expm(q * (TIME[t] - TIME[t - 1]))
        if is_exact and t < steps:
            moves = moves[:, :2] @ q[:2] * [0, 0, 1] if t == 5 else moves * [1, 1, 0]
        weights = weights * moves[PATHS[:, t - 1], PATHS[:, t]]
    terms = np.nan_to_num(stats.norm.pdf(ROWS["y"].to_numpy(), LOC[PATHS]), nan=1)
    terms[:, 5] = PATHS[:, 5] == 2
    return weights * terms[:, :steps].prod(1)


def states_given(is_exact, steps):
    weights = weights_of_paths(is_exact, steps)
    return np.einsum("p,ptk->tk", weights / weights.sum(), VISITS)


@pytest.mark.parametrize("is_exact", [True, False])
def test_queries_agree_with_enumeration(is_exact):
    fit, weights = illness([2] * is_exact), weights_of_paths(is_exact)
    assert fit.score(visits()) == pytest.approx(np.log(weights.sum()))
    assert_allclose(fit.smooth(visits()), states_given(is_exact, 6), atol=1e-12)
    assert_array_equal(fit.decode(visits()), PATHS[weights.argmax()])
    predicted = [states_given(is_exact, t)[t] for t in range(6)]
    assert_allclose(fit.predict(visits()), predicted, atol=1e-12)
    tail = fit.score(visits(slice(3, 6)), given=visits(slice(3)))
    assert tail == pytest.approx(np.log(weights.sum() / weights_of_paths(is_exact, 3).sum()))


def test_a_stream_and_a_forecast_agree_with_enumeration():
    fit = illness()
    stream = fit.stream(given=visits(slice(2)))
    for t, row in ROWS[2:].iterrows():
        probs = stream.update(row, None if t < 5 else 2, time=row["t"])
        assert_allclose(probs, states_given(True, t + 1)[t], atol=1e-12)
    with pytest.raises(ValueError, match="must be later than 4"):
        stream.update(ROWS.iloc[0], time=1)
    with pytest.raises(ValueError, match="takes time="):
        stream.update(ROWS.iloc[0])
    ahead = fit.forecast(TIME[3:] - TIME[2], ROWS[["x"]][3:], given=visits(slice(3)))
    assert_allclose(ahead.states, states_given(True, 3)[3:], atol=1e-12)
    assert_allclose(ahead.states.index, TIME[3:])


def test_nothing_is_predicted_or_simulated_for_the_dead():
    known = illness()
    fit = replace(known, table=known.prepare(visits()).table)  # as if it had been fitted to those
    ahead = fit.forecast([1, 2], {"x": 0}, given=visits(slice(3)))
    alive = ahead.states.to_numpy()[:, :2]
    assert_allclose(ahead.mean["y"], alive @ LOC[:2] / alive.sum(1))
    assert_array_equal(np.isnan(ahead.draws["y"]), ahead.draws["state"] == 2)
    rows = fit.simulate([6] * 20, {"x": 0})
    assert_array_equal(rows["y"].isna(), rows["state"] == 2)


@pytest.mark.slow
def test_the_unobserved_emissions_of_the_dead_leave_an_estimate_its_intervals():
    rows = illness().simulate([6] * 60, {"x": 0}, times=TIME)
    is_dead = rows["state"] == 2
    rows = rows.assign(y=rows["y"].mask(is_dead), state=rows["state"].where(is_dead))
    model = bh.HMM(3, {"y": bh.Gaussian()}, transitions=bh.Rates(exact=2), initial=[0.5, 0.5, 0])
    fit = model.fit_ml(bh.Data(rows, sequence="sequence", time="time", known_states="state"))
    table, draws = fit.summary(), fit.with_uncertainty().draws["y_loc"]
    assert table.index[table["note"] == "never observed"].tolist() == ["y_loc[2]", "y_scale[2]"]
    expected = [*table["se"][["y_loc[0]", "y_loc[1]"]], 0]
    assert_allclose(draws.std("draw")[0], expected, rtol=0.1, atol=1e-9)


def test_dates_count_in_days_and_rows_may_come_in_any_order():
    fit = illness(())
    dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(TIME, "D")
    dated = ROWS[["y", "x"]].set_index(dates)
    expected = fit.score(bh.Data(ROWS, time="t"))
    assert fit.score(dated[::-1]) == pytest.approx(expected)
    ahead = fit.forecast([0.5], {"x": 0}, given=dated).states.index
    assert abs(ahead[0] - dates[-1] - pd.Timedelta(hours=12)) < pd.Timedelta(milliseconds=1)


def test_repeated_gaps_and_covariates_give_the_same_score():
    count, fit = 60, illness()
    many = pd.concat([ROWS.assign(who=i) for i in range(count)])
    data = bh.Data(many, sequence="who", time="t", known_states="known")
    assert "which" in fit.prepare(data).batch.dynamics
    assert fit.score(data) == pytest.approx(count * np.log(weights_of_paths(True).sum()))


def test_what_the_rates_imply():
    fit, q, at = illness(), q_at(1.5), {"x": 1.5}
    assert_allclose(fit.transition_rates(at=at), q)
    assert_allclose(fit.parameter("transition_rate", at), q.clip(0))
    assert_allclose(fit.transition_matrix(at, steps=2.5), linalg.expm(2.5 * q))
    assert_allclose(fit.dwell_time(at), [*(-1 / np.diag(q)[:2]), np.inf])
    spent = integrate.quad_vec(lambda t: linalg.expm(q * t), 0, 3)[0]
    assert_allclose(fit.time_in_state(3, at), spent, atol=1e-10)
    alive = np.linalg.inv(-q[:2, :2])
    assert_allclose(
        fit.time_in_state(at=at), [[*alive[0], np.inf], [*alive[1], np.inf], [0, 0, np.inf]]
    )
    assert_allclose(fit.first_passage_time(at)[:2, 2], alive.sum(1))
    assert_allclose(fit.hazard_ratios()["ratio"], np.exp(COEF[COEF != 0]))


def test_a_stationary_start_and_return_times():
    model = bh.MarkovChain(2, transitions=bh.Rates(), initial="stationary")
    fit = model.with_params(transition_rate=[[-3, 3], [1, -1]])
    assert_allclose(fit.stationary(), [0.25, 0.75])
    assert_allclose(fit.first_passage_time(), [[4 / 3, 1 / 3], [1, 4 / 3]])
    expected = 0.25 * 0.75 * (1 - np.exp(-4 * 0.2))
    assert fit.score(bh.Data([0, 1], time=[1, 1.2])) == pytest.approx(np.log(expected))


def test_simulated_rows_move_as_their_gaps_say():
    times = np.random.default_rng(0).choice([0.2, 3], 6000).cumsum()
    rows = TWO.with_params(transition_rate=[[0, 0.3], [0.5, 0]]).simulate(6000, times=times)
    moved = (rows["y"].diff() != 0).groupby([rows["y"].shift(), rows["time"].diff().round(1)])
    for (state, gap), own in moved:
        chance = [0.3, 0.5][int(state)] / 0.8 * (1 - np.exp(-0.8 * gap))
        assert stats.binomtest(own.sum(), len(own), chance).pvalue > 1e-3
    assert moved.ngroups == 4


def test_simulated_deaths_have_their_exact_times():
    count = 3000
    rows = illness().simulate([3] * count, {"x": 0.5}, times=[0, 1, 4])
    dead = rows[rows["state"] == 2]
    assert (
        dead["sequence"].is_unique and (rows.groupby("sequence")["time"].diff().dropna() > 0).all()
    )

    def cdf(times):
        return np.array([INITIAL @ linalg.expm(q_at(0.5) * t)[:, 2] for t in times])

    assert stats.binomtest(len(dead), count, cdf([4])[0]).pvalue > 1e-3
    assert stats.kstest(dead["time"], lambda t: cdf(t) / cdf([4])).pvalue > 1e-3


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: illness().score(ROWS), "needs the time of each row"),
        (lambda: illness([1]), "must be absorbing"),
        (lambda: illness(["dead"]), "exact names 'dead'"),
        (lambda: illness().model.fit_ml(bh.Data(ROWS, time="t")), "No row records an entry into 2"),
        (lambda: illness().score(bh.Data(ROWS.assign(x=ROWS["y"]), time="t")), "'x', row 1"),
        (lambda: illness().forecast([2, 1], {"x": 0}, given=visits()), "must rise"),
        (lambda: illness().simulate(3, {"x": 0}, times=[0, 1]), "times needs 3"),
        (lambda: bh.MarkovChain(2, transitions=bh.Rates(prior=dist.Normal())), "positive numbers"),
        (lambda: bh.MarkovChain(2).fit_ml(bh.Data([0, 1, 0], time=[0, 1, 2.7])), r"Rates\(\)"),
        (
            lambda: bh.MarkovChain(2, transitions=bh.Rates()).with_params(
                transition_rate=[[0.9, 0.1], [0.2, 0.8]], initial=[1, 0]
            ),
            "on its diagonal",
        ),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


# Estimates.

TWO = bh.MarkovChain(2, column="y", transitions=bh.Rates(), initial=[1, 0])


@pytest.fixture(scope="module")
def panel():
    times = np.random.default_rng(0).exponential(1, (30, 4)).cumsum(1).ravel()
    return TWO.with_params(transition_rate=[[0, 0.5], [0.2, 0]]).simulate([4] * 30, times=times)


def two_state_likelihood(panel, up, down):
    gaps, before = panel.groupby("sequence")["time"].diff(), panel["y"].shift()
    up, down = (np.asarray(x)[..., None] for x in (up, down))
    moved = (
        np.where(before == 0, up, down) / (up + down) * -np.expm1(-(up + down) * gaps.to_numpy())
    )
    return np.nansum(np.log(np.where(panel["y"] != before, moved, 1 - moved)), -1)


@pytest.mark.parametrize("unit", [1, 1e9, 1e-9])
def test_ml_is_scipys_in_any_unit_of_time(panel, unit, tmp_path):
    best = optimize.minimize(lambda x: -two_state_likelihood(panel, *np.exp(x)), [0, 0])
    fit = TWO.fit_ml(bh.Data(panel, sequence="sequence", time=panel["time"] * unit))
    assert_allclose(fit.summary()["estimate"] * unit, np.exp(best.x), rtol=1e-3)
    assert not fit.problems and (fit.summary()["se"] > 0).all()
    fit.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").score() == pytest.approx(-best.fun)


@pytest.mark.slow
def test_hidden_states_with_pooled_rates_are_recovered():
    rates, rng = np.array([[0, 0.1], [0.3, 0]]), np.random.default_rng(0)
    model = bh.HMM(2, {"y": bh.Gaussian()}, transitions=bh.Rates(pooled_by="who"))
    groups = {who: rates * np.exp(rng.normal(0, 0.7, (2, 2))) for who in range(12)}
    values = {"transition_rate": rates, "transition_rate_spread": 0.7, "initial": [0.5, 0.5]}
    known = model.with_params(**values, transition_rate_by_group=groups, y_loc=[0, 4], y_scale=1)
    times = rng.exponential(1, (12, 300)).cumsum(1).ravel()
    rows = known.simulate([300] * 12, {"who": np.arange(3600) // 300}, times=times)
    summary = model.fit_ml(bh.Data(rows, sequence="sequence", time="time")).summary()
    own = summary[summary.index.str.startswith("transition_rate_by_group")]
    truth = np.array([[x[0, 1], x[1, 0]] for x in groups.values()]).ravel()
    assert (abs(own["estimate"] - truth) < 2 * own["se"]).mean() > 0.8
    assert np.corrcoef(np.log(own["estimate"]), np.log(truth))[0, 1] > 0.8


@pytest.mark.slow
def test_the_posterior_and_map_are_those_of_quadrature(panel):
    up, down = np.meshgrid(*[np.geomspace(1e-4, 30, 200)] * 2, indexing="ij")
    stay = 3 * panel.groupby("sequence")["time"].diff().median()
    prior = stats.norm.logpdf(np.log([up, down]), -np.log(stay), 2).sum(0)
    logs = two_state_likelihood(panel, up, down) + prior
    weights = np.exp(logs - logs.max())
    data = bh.Data(panel, sequence="sequence", time="time")
    summary = TWO.fit_bayes(data).summary()
    means = [np.average(x, weights=weights) for x in (up, down)]
    assert (abs(summary["mean"] - means) < 4 * summary["sd"] / np.sqrt(summary["ess_bulk"])).all()
    mode = [x.ravel()[logs.argmax()] for x in (up, down)]
    assert_allclose(TWO.fit_map(data).summary()["estimate"], mode, rtol=0.065)  # one cell


# R's msm.

GRADES = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def cav(reference):
    frame, cases = reference("cav")
    allowed = np.array(cases["exact_death"]["peer"]["rates"]) > 0

    def model(covariates=(), exact=4):
        moves = bh.Rates(covariates, allowed, exact)
        return bh.MarkovChain(GRADES, column="state", transitions=moves, initial=[1, 0, 0, 0])

    return frame, cases, model


def grafts(frame, known=None):
    return bh.Data(frame, sequence="sequence", time="years", known_states=known)


def test_cav_at_fixed_parameters(cav):
    frame, cases, model = cav
    lost = frame.index.isin(frame.index[frame["state"] == 4][:50])
    censored = frame.assign(state=frame["state"].mask(lost))
    errors = bh.Categorical(GRADES, cases["fixed_misclassification"]["model"]["misclassification"])
    misread = bh.HMM(GRADES, {"state": errors}, transitions=bh.Rates(exact=4), initial=[1, 0, 0, 0])
    for name, own, data in [
        ("exact_death", model(), grafts(frame)),
        ("death_at_a_visit", model(exact=()), grafts(frame)),
        ("censored", model(exact=()), grafts(censored, [{1, 2, 3} if x else None for x in lost])),
        ("misclassification", misread, grafts(frame)),
    ]:
        case = cases[f"fixed_{name}"]
        score = own.with_params(transition_rate=case["model"]["rates"]).score(data)
        assert score == pytest.approx(case["published"]["loglik"], abs=1e-6)


@pytest.mark.slow
def test_fev_at_fixed_parameters(reference):
    frame, cases = reference("fev")
    data = bh.Data(frame, sequence="sequence", time="days", known_states=frame["dead"].map({1: 2}))
    family = bh.Gaussian(bh.Linear("acute", shared=True), [16, 18, 1])
    model = bh.HMM(3, {"fev": family}, transitions=bh.Rates(exact=2), initial=[1, 0, 0])
    for case in cases.values():
        values = {"fev_loc": [100, 54, 0], "fev_loc_coef": case["model"].get("effect", 0)}
        fit = model.with_params(transition_rate=case["model"]["rates"], **values)
        assert fit.score(data) == pytest.approx(case["published"]["loglik"], abs=1e-6)


@pytest.mark.slow
def test_cav_with_exact_deaths(cav):
    frame, cases, model = cav
    fit, peer = model().fit_ml(grafts(frame)), cases["exact_death"]["peer"]
    assert fit.log_likelihood == pytest.approx(peer["loglik"], abs=1e-4) and fit.num_params == 7
    assert_allclose(fit.summary()["se"], [x for row in peer["rates_se"] for x in row if x], 2e-3)
    assert_allclose(fit.time_in_state()[0, :3], peer["expected_total_years_from_state_1"], 1e-3)
    shares = fit.prevalence([0, 10])
    assert_allclose(shares["expected"][10], peer["transition_over_10_years"][0], atol=1e-4)
    last = frame.groupby("sequence").last()
    followed = last.index[(last["years"] >= 10) | (last["state"] == 4)]
    states = frame[frame["years"] <= 10].groupby("sequence")["state"].last()[followed]
    assert_allclose(shares["observed"][10], states.value_counts(normalize=True)[GRADES])
    assert [len(panel.collections) for panel in np.ravel(fit.plot_prevalence())] == [1] * 4


@pytest.mark.slow
def test_cav_with_misclassification(cav):
    frame, cases, _ = cav
    peer, is_first = cases["misclassification"]["peer"], frame["firstobs"] == 1
    errors = bh.Categorical(GRADES, allowed=np.array(peer["misclassification"]) > 0)
    moves = bh.Rates(allowed=np.array(peer["rates"]) > 0, exact=4)
    model = bh.HMM(GRADES, {"state": errors}, transitions=moves, initial=[1, 0, 0, 0])
    fit = model.fit_ml(grafts(frame.assign(state=frame["state"].mask(is_first))))
    assert fit.log_likelihood == pytest.approx(peer["loglik"], abs=1e-4) and fit.num_params == 9
    assert fit.decode()[frame["sequence"] == 100103].tolist() == peer["subject_100103"]["viterbi"]


@pytest.mark.slow
def test_cav_with_an_effect_that_the_data_leave_open(cav):
    frame, cases, model = cav
    with pytest.warns(bh.FitWarning, match=r"transition_rate_coef\[2, 4, sex\]"):
        fit = model(["sex"]).fit_ml(grafts(frame))
    assert fit.log_likelihood > cases["sex"]["peer"]["loglik"] - 1e-4
    ratios = fit.hazard_ratios()
    assert ratios.index[ratios["note"] != ""].tolist() == [(2, 4, "sex")]
    assert ratios["ratio"][1, 2, "sex"] == pytest.approx(0.5633, abs=1e-3)
