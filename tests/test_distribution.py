import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from enumeration import enumerate_paths
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from scipy import stats

import bayeshmm as bh

RNG = np.random.default_rng(0)
INITIAL, MOVES = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.2, 0.8]])
LOC = np.array([-1.0, 2.0])
log_prob = jax.jit(lambda distribution, value: distribution.log_prob(value))


def exact(initial, transition, log_emission):
    return enumerate_paths(initial, transition, np.nan_to_num(log_emission))


def test_a_batch_that_varies_in_time_with_gaps_equals_enumeration():
    moves, loc = RNG.dirichlet([1, 1], (3, 4, 2)), RNG.normal(size=(5, 2))
    y, mask = RNG.normal(size=(3, 5)), np.arange(5) < np.array([[5], [3], [1]])
    y[0, 1] = np.nan
    hmm = bh.HiddenMarkov(INITIAL, moves, dist.Normal(loc, 1), 5, mask=mask)
    assert (hmm.batch_shape, hmm.event_shape) == ((3,), (5,))
    terms = stats.norm(loc).logpdf(np.where(mask, y, np.nan)[..., None])
    truth = [exact(INITIAL, *own) for own in zip(moves, terms, strict=True)]
    value, smoothed, path = jax.jit(lambda d: (d.log_prob(y), d.smooth(y), d.decode(y)))(hmm)
    assert value.dtype == jnp.float32
    np.testing.assert_allclose(value, [t.log_likelihood for t in truth], rtol=1e-5)
    np.testing.assert_allclose(smoothed, [t.smoothed for t in truth], atol=1e-5)
    np.testing.assert_array_equal(path, [t.paths[t.probs.argmax()] for t in truth])


def test_the_gradient_is_right_across_a_gap_in_double_precision():
    y = np.array([0.5, np.nan, 3.0])

    def ours(rate):
        return bh.HiddenMarkov(INITIAL, MOVES, dist.Gamma(2.0, rate), 3).log_prob(y)

    def truth(rate):
        return exact(INITIAL, MOVES, stats.gamma(2, 0, 1 / rate).logpdf(y[:, None])).log_likelihood

    rate = np.array([1.0, 3.0])
    with jax.enable_x64(True):
        value, gradient = jax.device_get(jax.jit(jax.value_and_grad(ours))(rate))
    assert value == pytest.approx(truth(rate), rel=1e-12)
    slopes = [(truth(rate + h) - truth(rate - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6)


def test_vectors_and_symbols_with_gaps():
    loc, y = RNG.normal(size=(2, 3)), RNG.normal(size=(4, 3))
    y[1], y[2, 0] = np.nan, np.nan
    terms = stats.norm(loc).logpdf(y[:, None])
    probs, symbols = np.array([[0.1, 0.9], [0.6, 0.4]]), np.array([1, np.nan, 0, 0])
    by_symbol = np.log(probs.T)[[1, 0, 0, 0]] * [[1], [0], [1], [1]]
    for emission, value, log_emission in [
        (dist.Normal(loc).to_event(1), y, np.nansum(terms, -1)),
        (dist.MultivariateNormal(loc, np.eye(3)), y, terms.sum(-1)),
        (dist.Categorical(jnp.array(probs)), symbols, by_symbol),
    ]:
        ours = log_prob(bh.HiddenMarkov(INITIAL, MOVES, emission, 4), value)
        assert ours == pytest.approx(exact(INITIAL, MOVES, log_emission).log_likelihood, rel=1e-5)


def test_samples_follow_the_timing_of_transitions():
    moves = np.stack([MOVES, MOVES[::-1]])
    loc = np.array([[[0.0], [10.0]], [[20.0], [30.0]], [[40.0], [50.0]], [[60.0], [70.0]]])
    hmm = bh.HiddenMarkov(INITIAL, moves, dist.Normal(loc, 0.1).to_event(1), 3)
    y, path = jax.jit(lambda key: hmm.sample_with_states(key, (2000,)))(jax.random.key(0))
    assert y.shape == (2000, 4, 3, 1)
    np.testing.assert_allclose(y[..., 0], 10 * path + loc[:, 0], atol=0.7)
    counts = np.bincount(np.ravel(path @ np.array([4, 2, 1])))
    assert stats.chisquare(counts, 8000 * exact(INITIAL, moves, np.zeros((3, 2))).probs)[1] > 1e-3


def model(y=None):
    loc = numpyro.sample("loc", dist.Normal(LOC + 0.5, 1).to_event(1))
    with numpyro.plate("sequence", 6):
        numpyro.sample("y", bh.HiddenMarkov(INITIAL, MOVES, dist.Normal(loc, 1), 50), obs=y)


@pytest.mark.slow
def test_predictive_nuts_and_svi_agree_in_a_plate():
    key = jax.random.PRNGKey(0)
    y = Predictive(model, {"loc": LOC[None]})(key)["y"][0]
    assert y.shape == (6, 50) and len(np.unique(y[:, 0])) == 6
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=600, progress_bar=False)
    mcmc.run(key, y)
    draws = np.sort(mcmc.get_samples()["loc"])
    assert (abs(draws.mean(0) - LOC) < 4 * draws.std(0)).all() and (draws.std(0) < 0.15).all()
    guide = autoguide.AutoNormal(model, init_loc_fn=numpyro.infer.init_to_mean)
    svi = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO())
    median = guide.median(svi.run(key, 1000, y, progress_bar=False).params)["loc"]
    np.testing.assert_allclose(median, draws.mean(0), atol=0.07)


def test_an_axis_that_could_be_time_or_batch_must_be_declared():
    loc, y = RNG.normal(size=(3, 2)), RNG.normal(size=(3, 3))
    with pytest.raises(ValueError, match="could be time or the batch"):
        bh.HiddenMarkov(INITIAL, MOVES, dist.Normal(loc), 3).log_prob(y)
    ours = log_prob(bh.HiddenMarkov(INITIAL, MOVES, dist.Normal(loc), 3, time_varying=[]), y)
    terms = stats.norm(loc[:, None]).logpdf(y[..., None])
    np.testing.assert_allclose(ours, [exact(INITIAL, MOVES, x)[0] for x in terms], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_steps": 0}, "num_steps"),
        ({"transition": np.eye(3)}, r"transition \(..., K, K\)"),
        ({"emission": dist.Normal(np.zeros(3))}, "end in the 2 states"),
        ({"mask": [True]}, "mask must have shape"),
        ({"time_varying": "emission"}, "time_varying may name"),
    ],
)
def test_bad_shapes_are_named(change, message):
    good = {"initial": INITIAL, "transition": MOVES, "emission": dist.Normal(LOC), "num_steps": 4}
    with pytest.raises(ValueError, match=message):
        bh.HiddenMarkov(**good | change)
