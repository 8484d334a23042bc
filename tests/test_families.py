"""One battery of tests over the table of all emission families."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from enumeration import enumerate_paths
from families import CASES, CHAIN, model_of, simulate, truth_of
from scipy import stats

import bayeshmm as bh
from bayeshmm.data import as_table
from bayeshmm.inference.optimise import ascent
from bayeshmm.support.precision import double

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
GROUPS = {kind: [case for case in CASES if case.conjugate == kind] for kind in (True, False)}
FRAME = simulate([400, 1, 3, 296])
DATA = bh.Data(FRAME, sequence="sequence")


@pytest.fixture(scope="module")
def known():
    return model_of(CASES).with_params(**truth_of(CASES))


@pytest.fixture(scope="module")
def forecast(known):
    return known.forecast(2, given=FRAME.iloc[:100])


@pytest.fixture(scope="module")
def evaluated(known):
    """Each family's log-density, cdf bounds and moments on the data."""

    def evaluate(joint, batch):
        out = {}
        for case, channel, observed in zip(CASES, joint.channels, batch.observed, strict=True):
            family, values = channel.family, channel.by_state(joint.start, 2)
            # Pooled parameters arrive with a row for each step.
            by_step = {
                n: v * np.ones((len(batch.first),) + (1,) * v.ndim) for n, v in values.items()
            }
            out[case.name] = {
                "density": family.log_density(values, observed),
                "by_step": family.log_density(by_step, observed),
                "bounds": family.cdf_bounds(values, observed),
                "moments": family.moments(values),
            }
        return out

    batch = known.joint.read(as_table(DATA))
    return jax.device_get(double(jax.jit(evaluate))(known.joint, batch))


@pytest.fixture(scope="module")
def fits():
    """Fits by method, of one model with all conjugate families and one with all the others."""
    made = {}

    def fit(conjugate, method):
        if (conjugate, method) not in made:
            model = model_of(GROUPS[conjugate])
            made[conjugate, method] = (
                getattr(model, f"fit_{method}")(DATA, restarts=3)
                if method in ("ml", "map", "vi")
                else model.fit_bayes(DATA, sampler=method, num_chains=2)
            )
        return made[conjugate, method]

    return fit


def errors(fit, values):
    """How many standard errors, or posterior sds, each estimate is from `values`."""
    summary = fit.summary()
    spread = np.zeros(len(fit.centre))
    spread[fit.joint.varies] = summary["se" if "se" in summary else "sd"]
    spread, centre = fit.joint.unpack(spread), fit.joint.unpack(fit.centre)
    return np.concatenate([np.ravel((centre[n] - v) / spread[n]) for n, v in values.items()])


def test_the_table_has_every_family():
    kinds = {getattr(bh, name) for name in bh.__all__}
    families = {kind for kind in kinds if isinstance(kind, type) and issubclass(kind, bh.Family)}
    missing = families - {type(case.family) for case in CASES}
    assert {kind.__name__ for kind in missing} == {"Family"}


@each_case
def test_density_and_cdf_are_scipys(case, evaluated):
    ours, rows = evaluated[case.name], FRAME[case.columns].dropna()
    for name in ("density", "by_step"):
        np.testing.assert_allclose(ours[name][: len(FRAME)], case.log_emission(FRAME), atol=1e-10)
    for k, oracle in enumerate(case.oracles):
        for mine, theirs in zip(
            ours["bounds"], oracle.bounds(rows.to_numpy().squeeze()), strict=True
        ):
            np.testing.assert_allclose(mine[rows.index, k], theirs, atol=1e-9)


@pytest.mark.parametrize("case", [c for c in CASES if "heavy" not in c.name], ids=lambda c: c.name)
def test_moments_are_those_of_scipys_draws(case, evaluated):
    rng, (mean, sd) = np.random.default_rng(1), evaluated[case.name]["moments"]
    for k, oracle in enumerate(case.oracles):
        y = oracle.draw(200_000, rng)
        expected = y.mean(0), y.std(0)
        if case.name == "turn":
            expected = stats.circmean(y, np.pi, -np.pi), stats.circstd(y)
        np.testing.assert_allclose(mean[k], expected[0], atol=0.01 * np.max(expected[1]))
        np.testing.assert_allclose(sd[k], expected[1], rtol=0.02)


@each_case
def test_forecast_draws_follow_scipys_cdf(case, forecast):
    rng = np.random.default_rng(2)
    draws = np.stack([forecast.samples[column] for column in case.columns], -1)
    for k, oracle in enumerate(case.oracles):
        y = draws[forecast.paths == k].squeeze()
        assert np.min(stats.kstest(rng.uniform(*oracle.bounds(y)), "uniform").pvalue) > 1e-4
        swapped = rng.uniform(*case.oracles[1 - k].bounds(y))
        assert np.min(stats.kstest(swapped, "uniform").pvalue) < 1e-20


@each_case
def test_plots_draw_finite_curves(case, known, forecast):
    column = case.columns[0]
    for plot, shown in [(known.plot_emissions, DATA), (known.plot_forecast, forecast)]:
        plot(shown, column=column)
        axes = plt.gcf().axes
        plt.close("all")
        assert any(ax.has_data() for ax in axes)
        assert all(np.isfinite(ax.dataLim.bounds).all() for ax in axes if ax.has_data())


def test_residuals_at_the_true_parameters_are_uniform(known):
    residuals = known.residuals(DATA, kind="uniform")
    for column in (column for case in CASES for column in case.columns):
        assert residuals[column].isna().equals(FRAME[column].isna())
        assert stats.kstest(residuals[column].dropna(), "uniform").pvalue > 1e-4, column


def test_queries_equal_enumeration(known):
    # Each channel is seen once, so that states stay uncertain and every family counts.
    steps = 10
    frame = simulate([steps], missing=0)
    for i, case in enumerate(CASES):
        frame.loc[frame.index != i % (steps - 1), case.columns] = np.nan
    log_emission = sum(case.log_emission(frame) for case in CASES)
    exact = enumerate_paths(*CHAIN.values(), log_emission)
    assert known.score(frame) == pytest.approx(exact.log_likelihood, abs=1e-9)
    np.testing.assert_allclose(known.smooth(frame), exact.smoothed, rtol=1e-8)
    heads = [enumerate_paths(*CHAIN.values(), log_emission[: t + 1]) for t in range(steps)]
    np.testing.assert_allclose(known.filter(frame), [h.smoothed[-1] for h in heads], rtol=1e-8)
    assert known.decode(frame).tolist() == exact.paths[exact.probs.argmax()].tolist()


@pytest.mark.parametrize("method", ["ml", "map", "nuts"])
@each_case
@pytest.mark.slow
def test_parameters_are_recovered(case, method, fits):
    fit = fits(case.conjugate, method)
    assert abs(errors(fit, case.truth)).max() < 4
    # The control: the same check rejects the parameters of the other state.
    assert abs(errors(fit, {name: value[::-1] for name, value in case.truth.items()})).max() > 8


@each_case
@pytest.mark.slow
def test_each_family_finds_its_states_alone(case):
    model = model_of([case], initial=CHAIN["initial"])
    fit = model.fit_ml(DATA)
    truth = sum(
        _forward(case.log_emission(rows.reset_index())) for _, rows in FRAME.groupby("sequence")
    )
    # Twice the gain over the true parameters is chi-squared, by Wilks's theorem.
    assert 0 < 2 * (fit.log_likelihood - truth) < stats.chi2(fit.num_params).ppf(0.9999)


def _forward(log_emission):
    predicted, total = CHAIN["initial"], 0.0
    for row in np.exp(log_emission):
        total += np.log(predicted @ row)
        predicted = (predicted * row / (predicted @ row)) @ CHAIN["transition"]
    return total


@pytest.mark.slow
def test_gibbs_and_nuts_agree(fits):
    gibbs, nuts = (fits(True, sampler).summary() for sampler in ("gibbs", "nuts"))
    error = np.sqrt(sum(s["sd"] ** 2 / s["ess_bulk"] for s in (gibbs, nuts)))
    assert (abs(gibbs["mean"] - nuts["mean"]) / error).max() < 4
    np.testing.assert_allclose(gibbs["sd"], nuts["sd"], rtol=0.15)


@pytest.mark.slow
def test_variational_bayes_agrees_with_gibbs_where_states_are_clear(fits):
    gibbs, vi = (fits(True, method).summary() for method in ("gibbs", "vi"))
    assert (abs(vi["mean"] - gibbs["mean"]) / gibbs["sd"]).max() < 0.3
    # Which component or which kind of zero a value is stays hidden, so those may be narrow.
    ratio = vi["sd"] / gibbs["sd"]
    assert 0.85 < ratio[~ratio.index.str.match("mixture|blobs|catch")].min() < ratio.max() < 1.15


@pytest.mark.parametrize("method", ["ml", "map"])
@pytest.mark.slow
def test_em_ends_where_the_gradient_vanishes(method, fits):
    fit = fits(True, method)
    joint, batch = fit.joint.for_estimator(method), fit.prepare(None).batch
    with jax.enable_x64(True):
        slope = ascent.Objective(joint, batch, False).at(ascent.unconstrain(joint, fit.centre))
    assert abs(slope.gradient).max() < 0.02


@each_case
def test_gibbs_is_offered_to_conjugate_families_alone(case):
    with jax.enable_x64(True):
        channel = model_of([case]).bind(as_table(DATA)).channels[0]
    assert channel.closed_form == case.conjugate


@each_case
def test_a_value_outside_the_support_is_named(case):
    frame = FRAME.fillna({column: FRAME[column].dropna().iloc[0] for column in case.columns})
    frame.loc[405, case.columns[0]] = case.bad
    with pytest.raises(ValueError, match=f"column '{case.columns[0]}', sequence 3, row 405: "):
        model_of([case]).fit_ml(bh.Data(frame, sequence="sequence"))


@pytest.mark.slow
def test_units_do_not_matter(fits):
    sized = {"heavy": ["loc", "scale"], "step": ["mean", "sd"], "wind": ["scale"]}
    sized |= {"rain": ["mean", "sd"]}
    frame = FRAME.assign(**{name: FRAME[name] * 1e6 for name in sized})
    before = fits(False, "map")
    after = before.model.fit_map(bh.Data(frame, sequence="sequence"), restarts=3)
    scaled = {f"{column}_{name}" for column, names in sized.items() for name in names}
    for name, value in after.params.items():
        np.testing.assert_allclose(value / 1e6 ** (name in scaled), before.params[name], rtol=2e-3)


@pytest.mark.parametrize("conjugate", [True, False])
@pytest.mark.slow
def test_a_saved_fit_is_the_same_fit(conjugate, fits, tmp_path):
    fit = fits(conjugate, "map")
    fit.save(tmp_path / "fit")
    loaded = bh.load(tmp_path / "fit")
    assert loaded.draws.identical(fit.draws)
    assert (repr(loaded.model), loaded.priors) == (repr(fit.model), fit.priors)
    assert [c.family for c in loaded.joint.channels] == [c.family for c in fit.joint.channels]
    assert loaded.score() == pytest.approx(fit.log_likelihood, abs=1e-8)
