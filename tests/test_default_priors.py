"""Default priors must not overrule clear data, and must still do what priors are for."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import integrate, special, stats
from series import markov_path, sticky

import bayeshmm as bh
from bayeshmm.model.parameters.spanning import Spanning
from bayeshmm.support.precision import double

TWO = bh.HMM(2, bh.Gaussian())
IS_TIGHT = np.arange(700) % 100 < 20
slow = pytest.mark.slow


def agreement(fit, states):
    same = (np.asarray(fit.decode(), int) == states).mean()
    return max(same, 1 - same)


def tight_beside_wide(ratio):
    return np.random.default_rng(0).normal(-5.0 * IS_TIGHT, np.where(IS_TIGHT, 1 / ratio, 1))


def sample_spreads(y):
    return [y[IS_TIGHT].std(), y[~IS_TIGHT].std()]


@pytest.fixture(scope="module")
def uneven():
    return TWO.fit_bayes(tight_beside_wide(1000), sampler="gibbs")


@pytest.mark.parametrize("ratio", [3, 100, 10_000])
def test_a_tight_state_keeps_its_spread(ratio):
    y = tight_beside_wide(ratio)
    for method in (TWO.fit_map, TWO.fit_bayes):
        assert_allclose(np.sort(method(y).params["scale"]), sample_spreads(y), rtol=0.05)


def test_a_few_very_tight_steps_within_a_wide_state_are_found():
    states = np.repeat([0, 2, 0, 1, 0, 2], [40, 190, 30, 10, 30, 190])
    loc, scale = np.array([0, 0.3, 2.7]), np.array([0.4, 5e-5, 0.45])
    y = np.random.default_rng(0).normal(loc[states], scale[states])
    assert (bh.HMM(3, bh.Gaussian()).fit_map(y).decode() == states).mean() > 0.99


def test_a_rare_wide_state_keeps_its_spread_and_its_steps():
    y = np.random.default_rng(0).normal(5.0 * IS_TIGHT, np.where(IS_TIGHT, 1, 1e-4))
    assert_allclose(np.sort(TWO.fit_bayes(y).params["scale"]), sample_spreads(y)[::-1], rtol=0.05)


def spread_cases():
    noise, x = tight_beside_wide(1000), np.random.default_rng(1).normal(size=700)
    frame, positive = pd.DataFrame({"y": noise + 2 * x, "x": x}), np.exp(noise / 5)
    return {
        "LogNormal": (bh.LogNormal(), np.exp(noise), "scale", noise),
        "Regression": (bh.Regression(["x"]), frame, "scale", noise),
        "Gamma": (bh.Gamma(), positive, "sd", positive),
        "shared mean": (bh.Gaussian(loc=bh.Shared()), noise + 5 * IS_TIGHT, "scale", noise),
        "fixed mean": (bh.Gaussian(loc=[-5, 0]), noise, "scale", noise),
        "zero-inflated": (bh.ZeroInflated(bh.LogNormal()), np.exp(noise), "scale", noise),
    }


@slow
@pytest.mark.parametrize("name", spread_cases())
def test_other_families_keep_a_tight_spread(name):
    family, data, parameter, noise = spread_cases()[name]
    model = bh.HMM(2, family)
    for method in (model.fit_map, model.fit_bayes):
        assert_allclose(np.sort(method(data).params[parameter]), sample_spreads(noise), rtol=0.05)


@slow
def test_two_tight_beta_states_side_by_side_stay_apart():
    states = np.tile(np.repeat([2, 0, 2, 1], [60, 10, 60, 10]), 5)
    mean, size = np.array([0.4, 0.4004, 0.7])[states], np.array([4e7, 4e7, 30])[states]
    y = np.random.default_rng(0).beta(mean * size, (1 - mean) * size)
    model = bh.HMM(3, bh.Beta())
    for method in (model.fit_ml, model.fit_map):
        assert (method(y).decode() == states).mean() > 0.99


def test_a_fast_exponential_state_keeps_its_rate():
    y = np.random.default_rng(0).exponential(np.where(IS_TIGHT, 1e-4, 1))
    rates = np.sort(bh.HMM(2, bh.Exponential()).fit_map(y).params["rate"])
    assert_allclose(rates, [1 / y[~IS_TIGHT].mean(), 1 / y[IS_TIGHT].mean()], rtol=0.03)


@pytest.mark.slow
def test_two_tight_states_beside_a_far_wide_one_stay_apart():
    states = np.tile(np.repeat([2, 0, 2, 1], [60, 10, 60, 10]), 5)
    y = np.random.default_rng(0).normal(
        np.array([1, 5, 2000])[states], np.array([0.2, 0.2, 100])[states]
    )
    loc = np.sort(bh.HMM(3, bh.Gaussian()).fit_bayes(y).params["loc"])
    assert_allclose(loc, [y[states == k].mean() for k in range(3)], rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("width", [20, 50])
def test_many_columns_do_not_merge_plain_states(width):
    states = np.arange(600) // 10 % 2
    y = np.random.default_rng(0).normal(size=(600, width)) + states[:, None]
    model = bh.HMM(2, bh.MultivariateGaussian())
    assert agreement(model.fit_map(y), states) > 0.98
    assert agreement(model.fit_bayes(y), states) > 0.98


@pytest.mark.parametrize("digits", [1, 15])
def test_a_redundant_column_empties_no_state(digits):
    rng = np.random.default_rng(0)
    states = markov_path(rng, [[0.9, 0.1], [0.2, 0.8]], 200)
    celsius = rng.normal(3.0 * states, 1)
    y = np.column_stack([celsius, rng.normal(size=200), (1.8 * celsius + 32).round(digits)])
    assert agreement(bh.HMM(2, bh.MultivariateGaussian()).fit_map(y), states) > 0.92


def test_a_large_vocabulary_gets_the_count_that_predicts_best():
    rng = np.random.default_rng(0)
    tags, probs = markov_path(rng, sticky(3, 0.5), 3000), rng.dirichlet(np.full(500, 0.06), 3)
    words = np.array([rng.choice(500, p=probs[tag]) for tag in tags])
    fit = bh.HMM(3, bh.Categorical(500)).fit_map(bh.Data(words, known_states=tags))
    counts = np.array([np.bincount(words[tags == tag], minlength=500) for tag in range(3)])

    def evidence(count):
        return stats.dirichlet_multinomial.logpmf(counts, np.full(500, count), counts.sum(1)).sum()

    smoothed = counts + max(0.5 ** np.arange(7), key=evidence)
    assert smoothed.min() < 0.2
    assert_allclose(fit.params["probs"], smoothed / smoothed.sum(1, keepdims=True), rtol=1e-6)


def test_no_state_collapses_onto_a_repeated_value():
    y = np.where(IS_TIGHT, -5, tight_beside_wide(1))
    for method in (TWO.fit_map, TWO.fit_bayes):
        assert method(y).params["scale"].min() > 1e-3


@pytest.mark.parametrize("origin, unit", [(1e3, 1e-3), (0, 1e9)])
def test_rescaled_priors_do_not_depend_on_units(origin, unit):
    y = tight_beside_wide(1000)
    plain, moved = TWO.fit_map(y).params, TWO.fit_map(origin + unit * y).params
    assert_allclose(moved["scale"] / unit, plain["scale"], rtol=1e-5)


@slow
def test_map_predicts_better_than_ml_from_short_series():
    rng, gains = np.random.default_rng(0), []
    for _ in range(40):
        y = rng.normal(3.0 * markov_path(rng, sticky(2, 0.85), 230))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bh.FitWarning)
            fits = TWO.fit_map(y[:30]), TWO.fit_ml(y[:30])
        gains.append(fits[0].score(y[30:], given=y[:30]) - fits[1].score(y[30:], given=y[:30]))
    assert np.mean(gains) > 0


def test_a_stated_prior_is_never_rescaled():
    y, prior = tight_beside_wide(1000), bh.NormalInverseGamma(-5, 1e-9, 2, 1)
    scale = bh.HMM(2, bh.Gaussian(prior=prior)).fit_map(y).params["scale"].min()
    squares = IS_TIGHT.sum() * y[IS_TIGHT].var()
    assert scale == pytest.approx(np.sqrt((1 + squares / 2) / (3.5 + IS_TIGHT.sum() / 2)), rel=0.01)


# A prior with a choice of scales, under every estimator.


def blend_of(fit):
    options = fit.joint.channels[0].conjugate.options
    return list(
        zip(
            *(x[:, 0] for x in (options.loc, options.count, options.shape, options.scale)),
            strict=True,
        )
    )


def log_prior_of_a_state(fit, loc, scale):
    """The density over the mean and the standard deviation, by SciPy."""
    terms = [
        stats.norm.logpdf(loc, centre, scale / np.sqrt(count))
        + stats.invgamma.logpdf(scale**2, shape, scale=size)
        + np.log(2 * scale)
        for centre, count, shape, size in blend_of(fit)
    ]
    return special.logsumexp(terms, 0) - np.log(len(terms))


@pytest.mark.parametrize("estimator", ["gibbs", "exact", "vi", pytest.param("nuts", marks=slow)])
def test_a_choice_of_scales_has_the_posterior_of_a_grid(estimator, uneven):
    y = tight_beside_wide(1000)
    fit = {
        "gibbs": lambda: uneven,
        "exact": lambda: TWO.fit_bayes(bh.Data(y, known_states=1 * ~IS_TIGHT)),
        "vi": lambda: TWO.fit_vi(y),
        "nuts": lambda: TWO.fit_bayes(y, sampler="nuts"),
    }[estimator]()
    own = y[IS_TIGHT]
    loc, scale = np.meshgrid(
        *(own.std() * np.linspace(-0.5, 0.5, 101) + x for x in (own.mean(), own.std()))
    )
    logs = stats.norm.logpdf(own[:, None, None], loc, scale).sum(0)
    weights = special.softmax(logs + log_prior_of_a_state(fit, loc, scale))
    for name, grid in {"loc": loc, "scale": scale}.items():
        draws, mean = fit.draws[name].values[..., 0], (weights * grid).sum()
        sd = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert abs(draws.mean() - mean) < 0.08 * sd
        assert draws.std() == pytest.approx(sd, rel=0.06)


def test_the_numpyro_model_and_the_prior_draws_have_the_fits_priors(uneven):
    y, params = tight_beside_wide(1000), {k: x.values for k, x in uneven.params.items()}
    trace = double(log_density)(TWO.numpyro_model(y), (), {}, params)[1]
    found = sum(float(double(trace[k]["fn"].log_prob)(params[k])) for k in ("loc", "scale"))
    assert found == pytest.approx(
        log_prior_of_a_state(uneven, params["loc"], params["scale"]).sum()
    )

    def cdf(scale):
        return np.mean(
            [stats.invgamma.cdf(scale**2, a, scale=b) for *_, a, b in blend_of(uneven)], 0
        )

    assert stats.kstest(TWO.sample_prior(y).draws["scale"].values.ravel(), cdf).pvalue > 0.001


def test_a_saved_fit_keeps_its_rescaled_priors(uneven, tmp_path):
    uneven.save(tmp_path / "fit.nc")
    again = bh.load(tmp_path / "fit.nc")
    assert again.priors == uneven.priors and "in each state one of" in again.priors[-1]
    assert blend_of(again) == blend_of(uneven)
    assert again.prior_sensitivity().equals(uneven.prior_sensitivity())


@double
def test_the_spanning_prior_is_a_generalised_inverse_gaussian():
    low, high, x = 0.01, 500.0, np.geomspace(1e-3, 1e3, 7)
    law = stats.geninvgauss(0, 2 * np.sqrt(low / high), scale=np.sqrt(low * high))
    assert_allclose(Spanning(low, high).log_prob(x), law.logpdf(x), rtol=1e-9)
    draws = Spanning(low, high).sample(jax.random.key(0), (20_000,))
    below = integrate.quad(lambda t: law.pdf(np.exp(t)) * np.exp(t), -12, 0)[0]
    assert (draws < 1).mean() == pytest.approx(below, abs=0.012)


@pytest.mark.slow
def test_most_steps_may_be_ten_thousand_times_tighter_than_the_rest():
    rng, states = np.random.default_rng(0), np.repeat([1, 0, 2, 1, 2, 0, 2], 70)
    lengths = np.array([1, 4.459, 4.460])[states] * rng.weibull(np.array([5, 3e4, 3e4])[states])
    angles = rng.vonmises(np.array([-2.8, -1, 2.7])[states], np.array([13, 13, 3e7])[states])
    for family, y in [(bh.Weibull(), lengths), (bh.VonMises(), angles)]:
        found = pd.crosstab(states, bh.HMM(3, family).fit_map(y).decode().to_numpy())
        assert found.shape == (3, 3) and (found.max(axis=1) > 0.95 * found.sum(axis=1)).all()
