"""Inputs that break other HMM libraries: each gives the right value or a clear error."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from enumeration import enumerate_paths
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from series import gaussian_series, markov_path, sticky

import bayeshmm as bh
from bayeshmm.data import as_table

TWO = bh.HMM(2, bh.Gaussian())
CHAIN = {"initial": [0.3, 0.7], "transition": [[0.8, 0.2], [0.4, 0.6]]}
KNOWN = TWO.with_params(**CHAIN, loc=[0, 2], scale=[1, 0.5])
Y, PATH = gaussian_series()


def log_emission(y):
    return np.nan_to_num(stats.norm.logpdf(np.array(y, float)[:, None], [0, 2], [1, 0.5]))


def quietly(fit, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.FitWarning)
        return fit(*arguments, **options)


def test_a_point_far_from_every_state():
    y = [0.1, 100.0, 2.0]
    truth = enumerate_paths(*CHAIN.values(), log_emission(y))
    assert KNOWN.score(y) == pytest.approx(truth.log_likelihood)
    assert_array_equal(KNOWN.smooth(y).loc[1], [1, 0])
    with jax.enable_x64(True):
        extreme = np.array([[0, -1.0], [-800, -2000]])
        gradient = jax.grad(bh.kernels.log_likelihood, 2)(*map(np.array, CHAIN.values()), extreme)
    assert_allclose(gradient[1], [1, 0])


def test_a_point_far_from_every_state_in_other_queries():
    y = [0.1, 100.0, 2.0]
    stream = KNOWN.stream()
    assert_allclose([stream.update(value) for value in y], KNOWN.filter(y), atol=1e-12)
    assert (KNOWN.sample_states(y).loc[1] == 0).all()
    assert KNOWN.switch_probability(y)[2] == pytest.approx(KNOWN.smooth(y).loc[2, 1])
    assert np.isfinite(KNOWN.residuals(y)).all(axis=None)
    assert_allclose(KNOWN.forecast(1, given=y[:2]).states, [[0.8, 0.2]])


def test_left_to_right_with_early_data_that_point_the_wrong_way():
    chain = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0, 1]]}
    fit = TWO.with_params(**chain, loc=[0, 30], scale=1)
    # State 0 falls to exp(-900), below any float, and is the only explanation of what follows.
    y = np.array([30.0, 30, 0, 0, 0, 0])
    truth = enumerate_paths(*chain.values(), stats.norm.logpdf(y[:, None], [0, 30]))
    assert fit.score(y) == pytest.approx(truth.log_likelihood)
    assert fit.score(y[2:], given=y[:2]) == pytest.approx(fit.score(y) - fit.score(y[:2]))
    assert_allclose(fit.smooth(y), truth.smoothed, atol=1e-12)
    assert not fit.decode(y).any() and not fit.sample_states(y).any(axis=None)
    assert_allclose(fit.switch_probability(y), 0, atol=1e-12)
    stream = fit.stream(y[:2])
    assert_allclose([stream.update(value) for value in y[2:]][-1], [1, 0], atol=1e-12)
    assert_allclose(fit.forecast(1, given=y).states, [[0.9, 0.1]])


def test_narrow_channels_with_a_large_positive_log_density():
    y = 1e-9 * np.random.default_rng(0).normal(size=(90, 6)) + PATH[:90, None]
    fit = TWO.fit_ml(y)
    assert fit.log_likelihood > 10_000
    assert_array_equal(fit.decode(), PATH[:90])
    n = np.bincount(PATH[:90])[0]
    row = fit.summary().loc["loc[0, y0]"]
    assert row["se"] == pytest.approx(y[PATH[:90] == 0, 0].std() / np.sqrt(n), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ml", "map", "gibbs", "nuts"])
def test_a_ring_keeps_its_zeros(method):
    allowed = np.eye(6, dtype=bool) | np.roll(np.eye(6, dtype=bool), 1, axis=1)
    rng = np.random.default_rng(0)
    path = markov_path(rng, allowed / 2, 100)
    levels = np.array([0.0, 3, 1, 5, 2, 4])
    y = rng.normal(levels[path], 0.01)
    model = bh.HMM(6, bh.Gaussian(), transitions=bh.Transitions(allowed=allowed))
    if method in ("ml", "map"):
        fit = getattr(model, f"fit_{method}")(y)
    else:
        fit = model.fit_bayes(y, sampler=method)
    transition = fit.draws["transition"].values
    assert (transition[..., ~allowed] == 0).all()
    assert (transition[..., allowed] > 0).all()
    assert_allclose(fit.params["loc"].values[fit.decode()], levels[path], atol=0.02)
    assert fit.params["scale"].max() < 0.05


def test_an_absorbing_state_with_the_emissions_of_another():
    transition = np.array([[0.6, 0.3, 0.1], [0.5, 0.5, 0], [0, 0, 1]])
    fit = bh.HMM(3, bh.Gaussian()).with_params(
        initial=[1, 0, 0], transition=transition, loc=[0, 3, 0], scale=1
    )
    y = np.append(Y[:100], np.zeros(30))
    drawn = fit.sample_states(y).to_numpy()
    for path in (fit.decode(y).to_numpy(), fit.simulate(130)["state"].to_numpy(), drawn):
        assert (transition[path[:-1], path[1:]] > 0).all()


def test_a_sequence_that_the_model_cannot_produce():
    family = bh.Categorical(["a", "b"], probs=[[1, 0], [0, 1]])
    model = bh.HMM(2, family, initial=[1, 0], transitions=bh.Transitions(allowed=[[1, 1], [0, 1]]))
    fit = model.with_params(transition=[[0.5, 0.5], [0, 1]])
    frame = pd.DataFrame({"y": list("abbaba"), "who": list("AAABBB")})
    data = bh.Data(frame, sequence="who")
    assert fit.score(data) == -np.inf
    calls = [fit.filter, fit.predict, fit.smooth, fit.decode, fit.segments, fit.sample_states]
    calls += [fit.switch_probability, fit.residuals, lambda data: fit.forecast(1, given=data)]
    for call in (*calls, model.fit_ml, model.fit_map, model.fit_bayes):
        with pytest.raises(ValueError, match="sequence 'B', row 5"):
            call(data)
    stream = fit.stream(list("ab"))
    with pytest.raises(ValueError, match="cannot produce"):
        stream.update("a")
    assert_array_equal(stream.update("b"), [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ml", "map", "bayes"])
def test_five_states_asked_of_data_that_hold_two(method):
    y = gaussian_series(loc=(0, 10), stay=0.97)[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = getattr(bh.HMM(5, bh.Gaussian()), f"fit_{method}")(y)
    assert all(np.isfinite(values).all() for values in fit.draws.values())
    assert_allclose(fit.draws["transition"].sum("to_state"), 1)
    words = " ".join(str(warning.message) for warning in caught)
    if method == "bayes":
        assert "fewer states" in words
    else:
        # An estimate may instead spend its spare states on noise, and then none is empty.
        empty = np.flatnonzero(fit.smooth().sum() < 1.5).tolist()
        assert f"States {empty} are empty" in words if empty else not words


def test_a_state_seen_only_at_the_last_step():
    with pytest.warns(bh.FitWarning, match=r"States \[1\] are empty"):
        fit = bh.HMM(2, bh.Poisson()).fit_ml([*np.random.default_rng(0).poisson(2, 99), 500])
    assert_allclose(fit.params["transition"].sum("to_state"), 1)
    assert fit.summary().loc["transition[1, 0]", "note"] == "not identified"


def test_a_long_run_of_one_value():
    y = np.concatenate([Y[:200], np.full(100, 1.25)])
    for fit in (TWO.fit_map(y), TWO.fit_bayes(y)):
        assert np.isfinite(fit.score())
    try:
        assert TWO.fit_ml(y).params["scale"].min() > 0.1
    except bh.NoEstimateError as error:
        assert "state" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family, other",
    [(bh.Gaussian(), 7.0), (bh.MultivariateGaussian(), 7.0), (bh.MultivariateGaussian(), Y)],
)
def test_a_constant_or_duplicated_column(family, other):
    model, frame = bh.HMM(2, family), pd.DataFrame({"a": Y, "b": other})
    for fit in (model.fit_map(frame), model.fit_bayes(frame)):
        assert (fit.decode() == PATH).mean() > 0.9
    with pytest.raises(ValueError, match=r"column '[ab]' collapses"):
        model.fit_ml(frame)


@pytest.mark.slow
def test_a_small_concentration():
    path = np.repeat([0, 1], 150)
    y = np.random.default_rng(0).normal(8.0 * path)
    model = bh.HMM(2, bh.Gaussian(), transitions=bh.Transitions(0.1))
    for sampler in ("gibbs", "nuts"):
        never = quietly(model.fit_bayes, y, sampler=sampler).draws["transition"][..., 1, 0]
        assert_allclose(
            stats.beta(0.1, 149.1).cdf(np.quantile(never, [0.2, 0.8])), [0.2, 0.8], atol=0.06
        )
    with pytest.raises(ValueError, match=r"concentration of 0\.1 is below 1"):
        model.fit_map(y)


def test_labels_hold_when_only_the_variances_differ():
    y, _ = gaussian_series(loc=(0, 0), scale=(3, 1), stay=0.95)
    posterior = bh.HMM(["calm", "wild"], bh.Gaussian()).fit_bayes(y)
    scale = posterior.draws["scale"]
    assert (scale.sel(state="calm") < scale.sel(state="wild")).all()
    with pytest.warns(bh.FitWarning, match="overlap on loc"):
        posterior = bh.HMM(["low", "high"], bh.Gaussian(), order_by="loc").fit_bayes(y)
    assert len(np.unique(np.sign(posterior.draws["scale"].diff("state")))) == 1


def test_labels_hold_for_symbols():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(300) < 0.8, 2 * PATH, 1)
    posterior = bh.HMM(2, bh.Categorical()).fit_bayes(y)
    assert posterior.diagnostics().ok
    assert (posterior.draws["probs"][..., 0, 0] > posterior.draws["probs"][..., 1, 0]).all()


def test_two_real_modes_are_reported():
    # Two states for three levels: the middle one joins either end, and the data are symmetric.
    half = np.random.default_rng(0).normal(np.repeat([-5.0, 0], [100, 50]), 0.3)
    with pytest.warns(bh.FitWarning, match="multimodal"):
        posterior = TWO.fit_bayes(np.concatenate([half, -half[::-1]]))
    # They differ only in the chance of the moves: 1 / (100 · 101 · 200) to 1 / (200 · 201 · 100).
    assert_allclose(posterior.modes["mass"], np.array([201, 101]) / 302, atol=0.03)
    assert (posterior.modes["loc[0]"] < posterior.modes["loc[1]"]).all()


@pytest.mark.parametrize("origin, unit", [(0, 1e-3), (1e9, 1), (0, 1e12)])
def test_units_do_not_matter(origin, unit):
    for method in (TWO.fit_ml, TWO.fit_map, TWO.fit_bayes):
        plain, moved = method(Y), method(origin + unit * Y)
        assert_allclose(moved.params["transition"], plain.params["transition"], atol=1e-4)
        assert_array_equal(moved.decode(), plain.decode())
    plain, moved = (TWO.fit_ml(y).summary()["se"] for y in (Y, origin + unit * Y))
    assert_allclose(moved[-4:] / unit, plain[-4:], rtol=0.01)


@pytest.mark.parametrize("symbols", [(0, 2), (1, 2), ("dry", "wet")])
def test_symbols_are_labels(symbols):
    model = bh.HMM(2, bh.Categorical())
    codes = (Y > 1.5).astype(int)
    fit = model.fit_ml([symbols[code] for code in codes])
    assert fit.params["category"].values.tolist() == list(symbols)
    assert fit.log_likelihood == pytest.approx(model.fit_ml(codes).log_likelihood)
    with pytest.raises(ValueError, match=r"7.*Categorical\(\["):
        fit.score([symbols[0], 7])


@pytest.mark.parametrize(
    "family, data, words",
    [
        (bh.Categorical(), np.ones((30, 10)), r"one column.*10.*list\(array\)"),
        (bh.Gaussian(), ["1,5", "2,5"], "1,5"),
        (bh.Gaussian(), [1.0, np.inf], "inf"),
        (bh.Gaussian(), [], "empty"),
        (bh.Poisson(), pd.Series([1, -3], name="n"), "'n', row 1: Poisson needs whole.*-3"),
        (bh.Poisson(), [1, 2.5], "whole numbers"),
        (bh.Bernoulli(), [1, 2], "0 or 1"),
    ],
)
def test_nothing_is_coerced(family, data, words):
    with pytest.raises(ValueError, match=words):
        bh.HMM(2, family).fit_ml(data)


@pytest.mark.parametrize("data, words", [(["1,5"], "1,5"), ([np.inf], "inf"), ([], "empty")])
def test_every_call_checks_its_data(data, words):
    calls = [KNOWN.score, KNOWN.filter, KNOWN.predict, KNOWN.smooth, KNOWN.decode, KNOWN.segments]
    calls += [KNOWN.sample_states, KNOWN.switch_probability, KNOWN.residuals, KNOWN.stream]
    calls += [KNOWN.predictive_check, KNOWN.plot_states, KNOWN.plot_emissions, KNOWN.plot_residuals]
    calls += [TWO.fit_map, TWO.fit_bayes, TWO.sample_prior, TWO.numpyro_model]
    calls += [TWO.compare_estimators, lambda data: bh.select_states(TWO, data)]
    calls += [lambda data: KNOWN.forecast(1, given=data), lambda data: KNOWN.score(Y, given=data)]
    for call in calls:
        with pytest.raises(ValueError, match=words):
            call(data * 10)


def test_an_exact_zero_under_a_gamma():
    model, frame = bh.HMM(2, bh.Gamma()), pd.DataFrame({"step": [1.5, 0, 2]}, list("abc"))
    fit = model.with_params(**CHAIN, mean=[1, 2], sd=1)
    for call in (model.fit_ml, model.fit_map, model.fit_bayes, fit.score, fit.smooth):
        with pytest.raises(ValueError, match=r"column 'step', row 'b'.*ZeroInflated"):
            call(frame)


def test_ragged_and_interleaved_sequences():
    rng = np.random.default_rng(0)
    pieces = [rng.normal(1, 1.5, length) for length in (1, 3, 5000)]
    who = rng.permutation(np.repeat([0, 1, 2], [1, 3, 5000]))
    frame = pd.DataFrame({"y": 0.0, "who": who}, index=rng.permutation(5004))
    for number, piece in enumerate(pieces):
        frame.loc[who == number, "y"] = piece
    data = bh.Data(frame, sequence="who")
    assert KNOWN.score(data) == pytest.approx(sum(map(KNOWN.score, pieces)))
    for query in (KNOWN.smooth, KNOWN.decode, KNOWN.filter):
        result = query(data)
        assert result.index.equals(frame.index)
        for number, piece in enumerate(pieces):
            assert_allclose(result[who == number], query(piece), atol=1e-12)


def test_missing_rows_channels_and_sequences():
    covariance = np.array([[[1, 0.5], [0.5, 2]], [[2, -1], [-1, 1]]])
    model = bh.HMM(2, {("u", "v"): bh.MultivariateGaussian(), "n": bh.Poisson()})
    values = {"u_v_loc": [[0, 0], [1, 2]], "u_v_covariance_matrix": covariance, "n_rate": [1, 4]}
    fit = model.with_params(**CHAIN, **values)
    rows = [[0.5, 1, 2], [None, None, None], [None, 2, 0], [1, None, None], [None, None, 5]]
    frame = pd.DataFrame(rows, columns=["u", "v", "n"], dtype=float)
    terms = np.nan_to_num(stats.poisson.logpmf(frame[["n"]], [1, 4]))
    for t, row in enumerate(frame[["u", "v"]].to_numpy()):
        for k in range(2 * np.isfinite(row).any()):
            seen = np.isfinite(row)
            loc = np.array(values["u_v_loc"])[k, seen]
            terms[t, k] += stats.multivariate_normal.logpdf(
                row[seen], loc, covariance[k][seen][:, seen]
            )
    truth = enumerate_paths(*CHAIN.values(), terms)
    data = [frame, frame * np.nan]
    assert fit.score(data) == pytest.approx(truth.log_likelihood)
    assert_allclose(fit.smooth(data).loc[0], truth.smoothed)
    assert_allclose(fit.smooth(data).loc[1].iloc[0], CHAIN["initial"])


def test_a_known_state_that_contradicts_its_emission():
    data = bh.Data([0.0, -50, 0], known_states=[None, 1, None])
    assert (
        KNOWN.filter(data).loc[1, 1] == KNOWN.smooth(data).loc[1, 1] == KNOWN.decode(data)[1] == 1
    )
    assert (KNOWN.sample_states(data).loc[1] == 1).all()
    assert KNOWN.switch_probability(data)[2] == pytest.approx(KNOWN.smooth(data).loc[2, 0])
    past = bh.Data([0.0, -50], known_states=[None, 1])
    assert_allclose(KNOWN.forecast(1, given=past).states, [[0.4, 0.6]])
    assert_allclose(KNOWN.predict([0.0], given=past), [[0.4, 0.6]])
    terms = log_emission([0, -50, 0])
    terms[1, 0] = -np.inf
    assert KNOWN.score(data) == pytest.approx(
        enumerate_paths(*CHAIN.values(), terms).log_likelihood
    )


def test_appending_leaves_the_filter_alone_and_given_continues_it():
    whole = KNOWN.filter(Y[:141])
    assert_allclose(KNOWN.filter(Y[:140]), whole[:140], atol=1e-15)
    assert_allclose(KNOWN.filter(Y[100:141], given=Y[:100]), whole[100:], atol=1e-15)
    rest = KNOWN.score(Y[:141]) - KNOWN.score(Y[:100])
    assert KNOWN.score(Y[100:141], given=Y[:100]) == pytest.approx(rest)
    assert KNOWN.score(Y[:141], pointwise=True)[100:].sum() == pytest.approx(rest)


def test_a_posterior_averages_queries_over_its_draws():
    posterior = quietly(TWO.fit_bayes, Y, num_chains=2, num_samples=5)
    draws = posterior.draws.stack(sample=("chain", "draw"))
    each = [TWO.with_params(**draws.isel(sample=i)) for i in range(10)]
    assert_allclose(posterior.smooth(), np.mean([fit.smooth(Y) for fit in each], axis=0))
    scores = [fit.score(Y[:5], given=Y) for fit in each]
    assert posterior.score(Y[:5], given=Y) == pytest.approx(np.log(np.mean(np.exp(scores))))


def test_two_closed_classes():
    values = {"transition": np.eye(2), "loc": [0, 1], "scale": 1}
    with pytest.raises(ValueError, match="no unique"):
        TWO.with_params(initial=[1, 0], **values).stationary()
    with pytest.raises(ValueError, match="no unique"):
        bh.HMM(2, bh.Gaussian(), initial="stationary").with_params(**values)


def test_a_move_that_never_occurs():
    summary = TWO.fit_ml(np.random.default_rng(0).normal(np.repeat([0, 5], 150))).summary()
    assert summary.loc["transition[1, 0]", "note"] == "boundary"
    assert summary.loc["transition[0, 1]", "se"] == pytest.approx(1 / 150, rel=0.05)
    assert np.isfinite(summary["se"]).all()


@pytest.mark.parametrize("method", ["fit_ml", "fit_map"])
def test_the_iteration_cap(method):
    with pytest.warns(bh.FitWarning, match="did not converge within max_iter=2"):
        fit = getattr(TWO, method)(Y, max_iter=2)
    assert not fit.converged and getattr(TWO, method)(Y, init=fit).converged


def test_new_data_of_similar_length_compile_nothing():
    compiled = []

    def listen(event, duration, **_):
        compiled.append(event) if "compile" in event else None

    def work(steps, seed):
        y = 3.0**seed * gaussian_series(steps, seed=seed)[0]
        model = bh.HMM(2, bh.Gaussian(), transitions=bh.Transitions(stickiness=seed))
        for fit in (model.fit_ml(y), model.fit_map(y), model.fit_bayes(y)):
            fit.summary(), fit.smooth(), fit.score(), fit.decode()

    work(300, 0)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        work(320, 1)
        assert not compiled
        bh.kernels.viterbi(np.ones(7), sticky(7, 0.5), np.zeros((1, 7)))
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("twin", ["sécheresse ", "se\u0301cheresse", "\uff53écheresse"])
def test_labels_that_read_the_same(twin):
    labels = pd.Series(["sécheresse", "wet", None, twin, " ", "\n"], name="sky")
    model = bh.HMM(2, bh.Categorical())
    with pytest.raises(ValueError, match=r"'sky', row 3: the labels .* differ only in spaces"):
        model.fit_ml(labels)
    with pytest.raises(ValueError, match="row 3: the labels"):
        bh.Data(Y[:6], sequence=labels.fillna("wet"))
    for kept in (labels.astype("category"), labels.replace(twin, "dry")):
        assert len(model.knowing(as_table(kept)).emissions.categories) == 5
        assert "5 sequences" in repr(bh.Data(Y[:6], sequence=kept.fillna("wet")))


def test_two_modes_of_exactly_equal_height_are_both_found():
    half = gaussian_series(150, loc=(-4, 0, 4), scale=0.7, stay=0.85)[0]
    with pytest.warns(bh.FitWarning, match="multimodal"):
        assert TWO.fit_bayes(np.append(half, -half[::-1])).num_modes == 2
