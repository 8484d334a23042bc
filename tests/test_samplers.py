"""Gibbs and NUTS against closed forms, a grid, and the NumPyro model."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import signal, stats
from series import gaussian_series, markov_path, sticky

import bayeshmm as bh
from bayeshmm.inference.mcmc.convergence import autocorrelation_time
from bayeshmm.inference.mcmc.overrelaxation import CORRELATION, overrelaxed
from bayeshmm.inference.mcmc.splitmix import SPLITMIX
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.conjugate.gamma import Gamma

both_samplers = pytest.mark.parametrize("sampler", ["gibbs", "nuts"])
SCALE_MATRIX = np.array([[2.0, 0.5], [0.5, 1.0]])
EVERY_FAMILY = bh.HMM(
    2,
    {
        "g": bh.Gaussian(prior=bh.NormalInverseGamma(loc=1, count=2, shape=3, scale=4)),
        ("u", "v"): bh.MultivariateGaussian(
            prior=bh.NormalInverseWishart(loc=0, count=2, df=6, scale_matrix=SCALE_MATRIX)
        ),
        "c": bh.Categorical(3, probs=dist.Dirichlet(np.array([1.0, 2, 3]))),
        "p": bh.Poisson(dist.Gamma(2, 0.5)),
        "b": bh.Bernoulli(dist.Beta(2, 3)),
        "e": bh.Exponential(dist.Gamma(3, 1)),
    },
    transitions=bh.Transitions(2, stickiness=3),
)


def every_family(steps=30):
    rng = np.random.default_rng(0)
    path = markov_path(rng, sticky(2, 0.8), steps)
    columns = {name: rng.normal(2 * path) for name in "guv"} | {
        "c": rng.integers(2, size=steps) + path,
        "p": rng.poisson(2 + 3 * path),
        "b": rng.random(steps) < 0.3 + 0.4 * path,
        "e": rng.exponential(1 + path),
    }
    return pd.DataFrame(columns), path


def closed_forms(frame, path):
    """The marginal posteriors when every state is known."""
    moves = np.histogram2d(path[:-1], path[1:], 2)[0] + 2 + 3 * np.eye(2)
    yield "initial[0]", stats.beta(1 + (path[0] == 0), 1 + (path[0] == 1))
    for k in range(2):
        own, n = frame[path == k], (path == k).sum()
        yield f"transition[{k}, 0]", stats.beta(*moves[k])
        yield f"p_rate[{k}]", stats.gamma(2 + own.p.sum(), scale=1 / (0.5 + n))
        yield f"e_rate[{k}]", stats.gamma(3 + n, scale=1 / (1 + own.e.sum()))
        yield f"b_probs[{k}]", stats.beta(2 + own.b.sum(), 3 + n - own.b.sum())
        yield f"c_probs[{k}, 1]", stats.beta(2 + (own.c == 1).sum(), 4 + (own.c != 1).sum())
        shape = 3 + n / 2
        scale = 4 + (n * own.g.var(ddof=0) + 2 * n / (2 + n) * (own.g.mean() - 1) ** 2) / 2
        centre = (2 + own.g.sum()) / (2 + n)
        yield f"g_loc[{k}]", stats.t(2 * shape, centre, np.sqrt(scale / shape / (2 + n)))
        yield f"g_scale[{k}]", stats.gengamma(shape, -2, scale=np.sqrt(scale))
        x = own[["u", "v"]].to_numpy()
        matrix = SCALE_MATRIX + x.T @ x - np.outer(x.sum(0), x.sum(0)) / (2 + n)
        for d, name in enumerate("uv"):
            df, spread = 5 + n, matrix[d, d]
            loc = stats.t(df, x[:, d].sum() / (2 + n), np.sqrt(spread / df / (2 + n)))
            yield f"u_v_loc[{k}, {name}]", loc
            variance = stats.invgamma(df / 2, scale=spread / 2)
            yield f"u_v_covariance_matrix[{k}, {name}, {name}]", variance


@pytest.mark.slow
@both_samplers
def test_known_states_give_the_closed_form(sampler):
    frame, path = every_family()
    posterior = EVERY_FAMILY.fit_bayes(bh.Data(frame, known_states=path), sampler=sampler)
    assert posterior.sampler == sampler
    summary = posterior.summary()
    for name, exact in closed_forms(frame, path):
        row = summary.loc[name]
        assert abs(row["mean"] - exact.mean()) < 4 * exact.std() / np.sqrt(row["ess_bulk"]), name
        error = 4 * np.sqrt(0.05 * 0.95 / row["ess_tail"])
        assert_allclose(exact.cdf([row["5%"], row["95%"]]), [0.05, 0.95], atol=error, err_msg=name)


def test_the_samplers_record_the_density_of_the_numpyro_model():
    frame, path = every_family()
    data = bh.Data(frame, known_states=np.where(np.arange(len(path)) % 3, np.nan, path))
    with jax.enable_x64(True):
        model = EVERY_FAMILY.numpyro_model(data)
        density = jax.jit(lambda params: log_density(model, (), {}, params)[0])
        offsets = []
        for sampler in ("gibbs", "nuts"):
            posterior = EVERY_FAMILY.fit_bayes(data, sampler=sampler)
            for draw in (0, 500, 999):
                params = {name: x.values[1, draw] for name, x in posterior.draws.items()}
                offsets.append(float(density(params)) - posterior.sample_stats["lp"][1, draw])
    assert np.ptp(offsets) < 1e-8


@both_samplers
def test_a_stationary_start_matches_a_grid(sampler):
    # So many short sequences make the first states count for much.
    paths = [[0, 0, 1]] * 3 + [[0, 0, 0]] * 6 + [[1, 0, 0]] + [[0, 1, 1]] * 2
    data = bh.Data(paths, known_states=paths)
    model = bh.HMM(2, bh.Bernoulli(probs=[0.2, 0.8]), initial="stationary")
    summary = model.fit_bayes(data, sampler=sampler).summary()
    a, b = np.meshgrid(*[np.linspace(0, 1, 401)[:-1] + 1 / 800] * 2)
    weight = (1 - a) ** 16 * a**5 * b * (1 - b) ** 2 * (b / (a + b)) ** 11 * (a / (a + b))
    for name, value in [
        ("transition[0, 1]", a),
        ("transition[1, 0]", b),
        ("initial[0]", b / (a + b)),
    ]:
        row, mean = summary.loc[name], np.average(value, weights=weight)
        assert abs(row["mean"] - mean) < 4 * row["sd"] / np.sqrt(row["ess_bulk"])


def test_a_seed_fixes_the_draws_and_chains_differ():
    y, model = gaussian_series()[0], bh.HMM(2, bh.Gaussian())
    first, again, other = (model.fit_bayes(y, seed=seed).draws["loc"] for seed in (0, 0, 1))
    assert first.dims == ("chain", "draw", "state")
    assert_array_equal(first, again)
    assert not np.isin(first, other).any()
    assert not np.isin(first[0], first[1:]).any()


def test_too_few_draws_are_not_trusted():
    with pytest.warns(bh.FitWarning, match="effective sample size"):
        posterior = bh.HMM(2, bh.Gaussian()).fit_bayes(gaussian_series()[0], num_samples=30)
    assert not posterior.diagnostics().ok
    assert "R-hat" in posterior.diagnostics()


def test_gibbs_refuses_a_prior_that_is_not_conjugate():
    model = bh.HMM(2, bh.Gaussian(scale=dist.HalfNormal(1.0)))
    with pytest.raises(ValueError, match=r"conjugate.*scale"):
        model.fit_bayes(gaussian_series()[0], sampler="gibbs")


@pytest.mark.slow
def test_the_prior_predictive_follows_the_priors():
    allowed = [[True, True], [False, True]]
    family = bh.Poisson(dist.Normal(1.0, 2.0))
    model = bh.HMM(2, family, initial=[1, 0], transitions=bh.Transitions(2, allowed=allowed))
    counts = np.arange(5)
    cut = stats.truncnorm(-0.5, np.inf, 1, 2)
    draws = model.sample_prior(counts, num_samples=2000).draws
    assert stats.kstest(draws["rate"].values.ravel(), cut.cdf).pvalue > 1e-3
    assert stats.kstest(draws["transition"][0, :, 0, 0], stats.beta(2, 2).cdf).pvalue > 1e-3
    predictive = Predictive(model.numpyro_model(counts), num_samples=2000, parallel=True)
    simulated = jax.device_get(
        jax.jit(lambda key: predictive(key, observed=False))(jax.random.key(0))
    )
    assert (np.diff(simulated["state"]) >= 0).all()
    assert abs(simulated["state"][:, 1].mean() - 0.5) < 4 * 0.5 / np.sqrt(2000)
    error = np.sqrt((cut.mean() + cut.var()) / 2000)
    assert abs(simulated["observed"][:, 0].mean() - cut.mean()) < 4 * error


def test_the_samplers_generator_is_splitmix64():
    with jax.enable_x64(True):
        bits = jax.random.bits(jax.random.key(1234567, impl=SPLITMIX), (3,), "uint64")
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize("correlation", [0, CORRELATION])
def test_overrelaxation_keeps_the_distribution(correlation):
    counts = np.array([0.05, 0.7, 3, 4, 30, 5000])
    exact = stats.gamma(counts).rvs((20_000, 6), random_state=0)
    totals = exact.sum(1, keepdims=True)
    posteriors = [Gamma("rate", counts, np.ones(6), False), Dirichlet("probs", counts, False)]
    with jax.enable_x64(True):
        move = jax.jit(jax.vmap(overrelaxed, (0, None, 0, None)))
        keys = jax.random.split(jax.random.key(0, impl=SPLITMIX), len(exact))
        rates, probs = move(
            keys, posteriors, [{"rate": exact}, {"probs": exact / totals}], correlation
        )
    for k, count in enumerate(counts):
        assert stats.kstest(rates["rate"][:, k], stats.gamma(count).cdf).pvalue > 1e-3
        share = stats.beta(count, counts.sum() - count)
        assert stats.kstest(probs["probs"][:, k], share.cdf).pvalue > 1e-3
    memory = np.corrcoef(exact[:, -1], rates["rate"][:, -1])[0, 1]
    assert memory == pytest.approx(0.9 * correlation, abs=0.03)


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_the_autocorrelation_time_of_an_autoregression(memory):
    noise = np.random.default_rng(0).normal(size=(4, 5000, 2))
    slow = signal.lfilter([1], [1, -memory], noise[..., 0])
    # Chains that sit apart, a faster quantity and a constant one must not count.
    draws = np.stack([slow + 50 * np.arange(4)[:, None], noise[..., 1], 0 * slow], -1)
    assert autocorrelation_time(draws) == pytest.approx((1 + memory) / (1 - memory), rel=0.2)
