"""What is particular to single families: angles, components, zeros, totals and published fits."""

import inspect
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from families import CHAIN
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import stats

import bayeshmm as bh
from bayeshmm.inference.refusals import NoEstimateError
from bayeshmm.model.emissions import large
from bayeshmm.model.emissions.log_gamma import log_rising
from bayeshmm.model.emissions.special import von_mises_mass

STATES = np.arange(300) // 30 % 2


class Rounded(bh.Family):
    """A normal value that was rounded to a whole number."""

    parameters: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.integer_greater_than(-np.inf)

    def default_priors(self, y):
        return {"loc": dist.Normal(y.mean(), 2.5 * y.std()), "scale": dist.Gamma(2, 2 / y.std())}

    def distribution(self, loc, scale):
        return dist.Normal(loc, scale)

    def log_prob(self, y, loc, scale):
        normal, near = dist.Normal(0, scale), -abs(y - loc)
        upper, lower = normal.log_cdf(near + 0.5), normal.log_cdf(near - 0.5)
        return upper + jnp.log1p(-jnp.exp(lower - upper))


def test_geyser_by_a_user_defined_family(reference):
    frame, cases = reference("geyser")
    fit = bh.HMM(2, Rounded(), initial="stationary").fit_ml(frame["waiting"])
    published = cases["waiting_2"]["published"]
    assert fit.log_likelihood == pytest.approx(published["loglik"], abs=1e-3)
    assert fit.num_params == published["n_params"]
    with pytest.raises(ValueError, match=r"row 1: Rounded needs whole numbers, got 70\.5"):
        fit.score([60, 70.5])


def test_haggis(reference):
    frame, cases = reference("haggis")
    model = bh.HMM(2, {"step": bh.Gamma(), "angle": bh.VonMises()})
    fit, published = (
        model.fit_ml(bh.Data(frame, sequence="sequence")),
        cases["plain_2"]["published"],
    )
    assert fit.log_likelihood == pytest.approx(published["loglik"], abs=1e-3)
    assert fit.aic == pytest.approx(published["aic"], abs=2e-3)
    for name in ("transition", "step_mean", "step_sd", "angle_concentration"):
        np.testing.assert_allclose(fit.params[name], published[name], rtol=1e-3)
    np.testing.assert_allclose(fit.params["angle_loc"], published["angle_mean"], atol=1e-3)


@pytest.mark.parametrize("name", ["tinnitus", "fetal_lamb"])
def test_published_standard_errors(name, reference):
    frame, cases = reference(name)
    fit = bh.HMM(2, bh.Poisson(), initial="stationary").fit_ml(frame["count"])
    published, se = cases["stationary_2"]["published"], fit.summary()["se"]
    assert fit.log_likelihood == pytest.approx(cases["stationary_2"]["cross_check"]["loglik"])
    for key in ("rate", "transition", "initial"):
        np.testing.assert_allclose(fit.params[key], published[key], rtol=1e-3)
    ours = se[["rate[0]", "rate[1]", "transition[0, 1]", "transition[1, 0]"]]
    theirs = [*published["se"]["rate"], published["se"]["gamma12"], published["se"]["gamma21"]]
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


@pytest.mark.parametrize("concentration", [0.3, 20.0])
@pytest.mark.parametrize("sampler", ["nuts", "metropolis"])
def test_the_posterior_of_a_direction_near_pi_is_the_exact_one(concentration, sampler):
    y = np.random.default_rng(0).vonmises(np.pi, concentration, 60)
    y = (y - stats.circmean(y) + np.pi - 0.005) % (2 * np.pi)
    post = bh.HMM(1, bh.VonMises(concentration=concentration)).fit_bayes(y, sampler=sampler)
    # Under a uniform prior it is von Mises about the mean direction.
    length = np.hypot(np.cos(y).sum(), np.sin(y).sum())
    exact, row = stats.vonmises(concentration * length), post.summary().loc["loc[0]"]
    mean = np.pi - 0.005 if row["mean"] > 0 else -np.pi - 0.005
    sd = np.sqrt(exact.expect(np.square))
    assert row["mean"] == pytest.approx(mean, abs=0.12 * sd)
    assert row["sd"] == pytest.approx(sd, rel=0.08)
    np.testing.assert_allclose(row[["5%", "95%"]] - mean, exact.interval(0.9), atol=0.25 * sd)
    assert row["r_hat"] < 1.01
    assert sampler != "nuts" or post.sample_stats["n_steps"].mean() < 8


def test_the_default_prior_on_a_direction_is_uniform():
    prior = bh.HMM(1, bh.VonMises(concentration=1)).sample_prior([0.1, 0.3])
    assert stats.kstest(prior.draws["loc"].values.ravel(), "uniform", (-np.pi, 2 * np.pi))[1] > 1e-3


def test_special_functions_hold_at_the_extremes():
    x, concentration = np.linspace(-7, 7, 57)[:, None], np.array([1e-9, 0.5, 15, 17, 45])
    with jax.enable_x64(True):
        mass = jax.jit(von_mises_mass)(x, concentration)
        tight = jax.jit(von_mises_mass)(x / 1e4, 1e8)
        rising = jax.jit(log_rising)(np.array([0.01, 999, 1001, 1e15]), 3.0)
    np.testing.assert_allclose(mass, stats.vonmises.cdf(x, concentration) - 0.5, atol=1e-9)
    np.testing.assert_allclose(tight, stats.norm.cdf(x) - 0.5, atol=1e-7)
    exact = np.log1p(np.array([[1], [2]]) / [0.01, 999, 1001, 1e15]).sum(0)
    np.testing.assert_allclose(rising, exact, atol=1e-11)


def test_components_are_aligned_even_where_only_their_spreads_differ():
    rng = np.random.default_rng(0)
    truth = {"loc": [[0, 0], [1, 5]], "scale": [[0.5, 3], [1, 1]], "probs": [[0.5, 0.5]] * 2}
    draws = {n: v + 0.05 * rng.standard_normal((400, 2, 2)) for n, v in truth.items()}
    orders = rng.permuted(np.tile([0, 1], (400, 2, 1)), axis=2)
    shuffled = {name: np.take_along_axis(x, orders, 2) for name, x in draws.items()}
    family = bh.GaussianMixture(2).resolve(None, ("y",), {})
    dims = dict.fromkeys(truth, ("state", "component"))
    tidy = family.tidy(shuffled, dims)
    assert max(x.std(0).max() for x in tidy.values()) < 0.06
    np.testing.assert_array_equal(tidy["loc"][:, 1], draws["loc"][:, 1])
    told_apart = bh.GaussianMixture(2, loc=dist.Normal(np.array([5.0, 0.0]), 1))
    assert told_apart.resolve(None, ("y",), {}).tidy(shuffled, dims) is shuffled


@pytest.mark.parametrize("arguments", [{"scale": bh.Shared()}, {"loc": dist.Cauchy(0, 10)}])
def test_components_part_under_any_prior(arguments):
    rng = np.random.default_rng(0)
    loc = np.array([[-3, 0], [4, 8]])
    y = rng.normal(loc[STATES, rng.integers(2, size=300)], 0.5)
    fit = bh.HMM(2, bh.GaussianMixture(2, **arguments)).fit_map(y)
    np.testing.assert_allclose(np.sort(fit.params["loc"].values), loc, atol=0.25)


def test_totals_from_a_column():
    rng = np.random.default_rng(0)
    n = rng.integers(0, 40, 300)
    frame = pd.DataFrame({"y": rng.binomial(n, np.array([0.2, 0.7])[STATES]), "n": n}, dtype=float)
    frame.loc[5] = np.nan
    data = bh.Data(frame, known_states=STATES)
    fit = bh.HMM(2, bh.Binomial("n")).fit_ml(data)
    sums = frame.groupby(STATES).sum()
    np.testing.assert_allclose(fit.params["probs"], sums["y"] / sums["n"])
    new = fit.simulate(300, frame[["n"]].fillna(1000))
    assert (new["y"] <= new["n"]).all()
    assert new["y"][5] > 100
    assert stats.kstest(fit.residuals(frame)["y"].dropna(), "norm").pvalue > 1e-3


def test_multinomial_rows_may_have_their_own_totals():
    probs, y = [0.2, 0.3, 0.5], np.array([[1, 0, 2], [0, 0, 0], [7, 9, 30]])
    fit = bh.HMM(1, bh.Multinomial()).with_params(initial=[1], transition=[[1]], probs=[probs])
    assert fit.score(y) == pytest.approx(stats.multinomial.logpmf(y, y.sum(1), probs).sum())
    with pytest.raises(ValueError, match="give the number of trials"):
        fit.simulate(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [bh.Gamma(), bh.Weibull(), bh.Beta(), bh.StudentT(), bh.VonMises()], ids=repr
)
def test_a_run_of_one_value_collapses_no_state(family):
    y = np.random.default_rng(0).beta(3, 5, 700)
    y[300:450] = 0.8
    model, data = bh.HMM(2, {"y": family}, initial=CHAIN["initial"]), pd.DataFrame({"y": y})
    fit = model.fit_map(data, restarts=4)
    assert np.ptp(fit.decode()[300:450]) == 0
    assert fit.decode()[300] not in fit.decode()[:290].mode().tolist()
    assert fit.score(pointwise=True).max() < stats.norm.logpdf(0, scale=2e-5)
    for start in (fit, None):
        with pytest.raises(NoEstimateError, match=r"spread of state . in column 'y' collapses"):
            model.fit_ml(data, init=start)


@pytest.mark.parametrize(
    ("family", "data", "message"),
    [
        (bh.Gamma(), {"step": [1.0, 0.0]}, r"column 'step', row 1: .*ZeroInflated\(Gamma\(\)\)"),
        (bh.VonMises(), {"a": [1.0, 45.0]}, "column 'a', row 1: .*radians.*np.deg2rad"),
        (bh.VonMises(loc=dist.Normal(3, 1)), [1.0, 2.0], "must wrap around the circle"),
        (bh.Beta(), [0.5, 40.0], "row 1: .*strictly between 0 and 1.*percentages"),
        (bh.ZeroInflated(bh.Beta()), [0.0, 1.5], "row 1: Beta needs"),
        (bh.ZeroInflated(bh.Gamma()), [0.0, 0.0], "Every value .* is zero"),
        (bh.Binomial("n"), {"y": [1, 2], "n": [3, None]}, "column 'n', row 1: total_count must"),
        (bh.Binomial("n"), {"y": [1, 5], "n": [3, 4]}, "column 'y', row 1: .*at most"),
        (bh.Multinomial(3), {"a": [1, 2], "b": [2, 2]}, "row 1: .*add up to total_count"),
        (bh.Multinomial(), {"a": [1, 2], "b": [2, None]}, "column 'b', row 1: .*all the counts"),
        (bh.Multinomial(), [1, 2], "use Categorical"),
    ],
)
def test_bad_data_are_explained(family, data, message):
    with pytest.raises(ValueError, match=message):
        bh.HMM(2, family).fit_map(data)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bh.ZeroInflated(bh.Gaussian()), "counts or of positive numbers"),
        (lambda: bh.ZeroInflated(bh.Categorical(3)), "counts or of positive numbers"),
        (lambda: bh.ZeroInflated(bh.Poisson), "such as Poisson"),
        (lambda: bh.Binomial(), "needs total_count"),
        (lambda: bh.Binomial(2.5), "whole number"),
        (lambda: bh.Binomial([3, 4]), "name of a column"),
        (lambda: bh.GaussianMixture(10**6), "from 1 to 100"),
    ],
)
def test_bad_settings_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_wrapped_family_keeps_its_arguments():
    y = np.random.default_rng(0).poisson(3, 100) * (np.arange(100) % 4 > 0)
    fit = bh.HMM(1, bh.ZeroInflated(bh.Poisson(rate=3.0))).fit_ml(y)
    zeros = np.exp(-3)
    assert fit.params["rate"].item() == 3
    assert fit.params["gate"].item() == pytest.approx(((y == 0).mean() - zeros) / (1 - zeros), 1e-4)


def test_zero_inflation_refuses_lags():
    family = bh.ZeroInflated(bh.Regression(lags=1, response="poisson"))
    with pytest.raises(ValueError, match="takes no lags"):
        bh.HMM(2, family).fit_ml([0, 1, 3, 0, 2, 5, 0, 1])


def test_a_family_shows_its_parameters_to_help():
    assert str(inspect.signature(bh.Gamma)) == "(mean=None, sd=None)"


@pytest.mark.parametrize("x", [1e-3, 0.7, 12.0, 900.0])
def test_the_log_rising_factorial_equals_its_product(x):
    counts = np.array([0, 1, 2, 30, 5000])
    product = np.append(0, np.log1p(np.arange(5000) / x).cumsum())[counts]
    with jax.enable_x64(True):
        assert_allclose(log_rising(np.array(x), counts), product, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("size", 10.0 ** np.arange(2, 13))
def test_incomplete_beta_and_gamma_at_any_size(size):
    z = np.linspace(-7, 7, 57)[:, None]
    # SciPy itself is off by 1e-5 for equal shapes of 1e12, where the law is normal to 1e-12.
    a = np.minimum([0.5, 3, 200, 9e3, 1.1e4, 1e6, size / 100, 1e9], size)
    mean = a / (a + size)
    x = np.clip(mean + z * np.sqrt(mean * (1 - mean) / (a + size)), 0, 1)
    y = np.maximum(a + z * np.sqrt(a), 0)
    with jax.enable_x64(True):
        below = np.array(jax.jit(large.betainc)(a, size, x))
        mirrored = np.array(jax.jit(large.betainc)(size, a, 1 - x, x))
        gamma = jax.jit(large.gamma_tail, static_argnums=2)
        lower, upper = np.array(gamma(a, y, False)), np.array(gamma(a, y, True))
    assert_allclose([below, 1 - mirrored], [stats.beta.cdf(x, a, size)] * 2, rtol=0, atol=3e-7)
    # SciPy's series stops early in the lower tail of large shapes, where the cube root is normal.
    cube_root = stats.norm.cdf(np.cbrt(y / a), 1 - 1 / (9 * a), np.sqrt(1 / (9 * a)))
    expected = np.where(a < 1e6, stats.gamma.cdf(y, a), cube_root)
    assert_allclose([lower, 1 - upper], [expected] * 2, rtol=0, atol=1e-8)


@pytest.mark.parametrize("rate", [1e3, 12345.6, 1e5])
def test_large_poisson_draws_step_where_the_distribution_function_does(rate):
    counts = np.round(rate + np.linspace(-4, 4, 81) * np.sqrt(rate))
    steps = stats.norm.ppf(stats.poisson.cdf(counts, rate) + np.array([[-1e-7], [1e-7]]))
    with jax.enable_x64(True):
        drawn = jax.jit(large.poisson_quantile)(steps, rate)
    np.testing.assert_array_equal(drawn, [counts, counts + 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "law"),
    [
        (bh.Poisson(1e8), stats.poisson(1e8)),
        (bh.ZeroInflated(bh.Poisson(1e10), gate=0), stats.poisson(1e10)),
        (bh.NegativeBinomial(1e8, 1e9), stats.nbinom(1e9, 1 / 1.1)),
        (bh.Regression(coef=[[np.log(1e8)]], response="poisson"), stats.poisson(1e8)),
        (bh.Binomial(10**9, 0.3), stats.binom(10**9, 0.3)),
    ],
)
def test_large_counts_are_drawn_and_ranked_by_their_law(family, law):
    known = bh.HMM(1, family, initial=[1]).with_params(transition=[[1]])
    y = known.simulate(130)["y"]
    ranks = known.residuals(y, kind="uniform")["y"]
    assert ranks.between(law.cdf(y - 1) - 1e-6, law.cdf(y) + 1e-6).all()
    spreads = known.predictive_check(y).simulated["y", "sd"]
    assert (spreads**2).mean() * 130 / 129 == pytest.approx(law.var(), rel=0.02)
