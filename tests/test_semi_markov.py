"""Semi-Markov stays, against the sum over every length of stay. The battery has the short cases."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayeshmm as bh

LOC, INITIAL = np.array([0.0, 1.5, 3.0]), np.array([0.2, 0.3, 0.5])
NEXT = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [0.9, 0.1, 0]])
LONG = {"dwell_mean": np.array([300.0, 120, 40]), "dwell_concentration": np.array([0.8, 30, 3])}


def negative_binomial(dwell_mean, dwell_concentration):
    size = dwell_concentration
    return stats.nbinom(size, size / (size + dwell_mean))


def over_all_stays(y, law, loc=LOC, initial=INITIAL, following=NEXT):
    """The log-likelihood, with each stay's start summed out and no cut-off."""
    counts = np.arange(len(y))[:, None]
    ended, lasted = law.logpmf(counts), law.logsf(counts - 1)
    so_far = np.vstack([0 * loc, np.nancumsum(stats.norm.logpdf(y[:, None], loc), 0)])
    begun = np.empty((len(y) + 1, len(loc)))
    begun[0] = np.log(initial)
    for t in range(1, len(y) + 1):
        lengths = (lasted if t == len(y) else ended)[:t][::-1]
        ends = special.logsumexp(begun[:t] + so_far[t] - so_far[:t] + lengths, 0)
        begun[t] = special.logsumexp(ends[:, None], 0, b=following)
    return special.logsumexp(ends)


def known(loc=LOC, **stays):
    model = bh.HMM(3, bh.Gaussian(loc, 1.0), transitions=bh.SemiMarkov(), initial=INITIAL)
    return model.with_params(next_state=NEXT, **stays)


def test_stays_of_hundreds_of_steps():
    fit = known(**LONG)
    y = np.random.default_rng(0).normal(LOC.repeat([450, 130, 120]))
    expected = over_all_stays(y, negative_binomial(**LONG))
    assert fit.score(y) == pytest.approx(expected, abs=1e-6)
    stream = fit.stream()
    for value in y:
        stream.update(value)
    assert stream.log_likelihood == pytest.approx(expected, abs=1e-6)


def test_states_too_far_apart_for_scaled_probabilities():
    """The stay is so unlikely that the best paths break it, at a cost that underflows."""
    loc, y = np.array([0.0, 39.0]), np.zeros(130)
    stays = bh.SemiMarkov(bh.Categorical(probs=[0.5, 0.3, 0.2]))
    fit = bh.HMM(2, bh.Gaussian(loc, 1.0), transitions=stays, initial=[0.5, 0.5]).with_params()
    law = stats.rv_discrete(values=([0, 1, 2], [0.5, 0.3, 0.2]))
    with np.errstate(divide="ignore"):
        expected = over_all_stays(y, law, loc, [0.5, 0.5], 1 - np.eye(2))
    assert fit.score(y) == pytest.approx(expected, rel=1e-12)


def test_what_the_stays_imply():
    stays = {"dwell_mean": np.array([6.0, 2, 11]), "dwell_concentration": np.array([0.8, 30, 3])}
    fit, law = known(**stays), negative_binomial(**stays)
    visits = np.linalg.matrix_power((NEXT + np.eye(3)) / 2, 200)[0]
    lengths = 1 + law.mean()
    assert_allclose(fit.dwell_time(), lengths)
    assert_allclose(fit.stationary(), visits * lengths / (visits @ lengths))
    assert_allclose(fit.dwell_distribution(longest=9).T, law.pmf(np.arange(9)[:, None]))
    # The same chain as a matrix over (state, steps left).
    left = law.pmf(np.arange(300)[:, None]).T
    matrix = np.kron(np.eye(3), np.eye(300, k=-1)).reshape(3, 300, 3, 300)
    matrix[:, 0] = NEXT[..., None] * left
    matrix, start = matrix.reshape(900, 900), law.sf(np.arange(300)[:, None] - 1).T
    start = (np.eye(3)[..., None] * start / lengths[:, None]).reshape(3, 900)
    later = (start @ np.linalg.matrix_power(matrix, 5)).reshape(3, 3, 300).sum(-1)
    assert_allclose(fit.transition_matrix(steps=5), later, atol=1e-9)
    until_last = np.linalg.solve(np.eye(600) - matrix[:600, :600], np.ones(600))
    assert_allclose(fit.first_passage_time()[:2, 2], start[:2, :600] @ until_last)
    assert len(fit.plot_dwell()) == 3
    plt.close("all")


def test_a_cycle_of_stays_has_the_shares_of_a_long_prediction():
    stays = bh.SemiMarkov(bh.Poisson(bh.Cyclic("hour", 6)))
    model = bh.HMM(2, {"y": bh.Gaussian([0, 2], 1.0)}, transitions=stays, initial=[1, 0])
    fit = model.with_params(dwell_rate=[2, 1], dwell_rate_coef=[[1, 0.3], [-0.8, 0]])
    blank = pd.DataFrame({"y": np.nan, "hour": np.arange(300) % 6})
    shares = fit.stationary({"hour": range(6)}, periodic=True)
    assert_allclose(shares, fit.predict(blank)[-6:], atol=1e-8)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: bh.SemiMarkov(bh.Gamma()), "family of counts"),
        (lambda: bh.SemiMarkov(bh.Poisson(bh.Lags(1))), "cannot have them"),
        (lambda: two(bh.Categorical()).fit_ml([0.0, 1, 2]), "needs its size"),
        (lambda: two(bh.Categorical(["short", "long"])).fit_ml([0.0, 1, 2]), "are counts"),
        (lambda: two(None).with_params(next_state=np.eye(2), **TWO), "no change of state"),
        (lambda: two(None).fit_vi([0.0, 1, 2]), "needs conjugate priors"),
        (lambda: known(**LONG).transition_rates(), "more memory"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


TWO = {"dwell_mean": [8.0, 4.0], "dwell_concentration": [6.0, 1.5]}


def two(dwell):
    return bh.HMM(
        2, bh.Gaussian(LOC[::2], 1.0), transitions=bh.SemiMarkov(dwell), initial=[0.5] * 2
    )


@pytest.mark.slow
def test_the_estimators(tmp_path):
    model = two(None)
    y = model.with_params(**TWO).simulate(130, seed=1)["y"].to_numpy()

    def loss(logs, y=y):
        law = negative_binomial(*np.exp(logs).reshape(2, 2))
        return -over_all_stays(y, law, LOC[::2], [0.5, 0.5], 1 - np.eye(2))

    fit = model.fit_ml(y)
    point = np.log([*fit.params["dwell_mean"], *fit.params["dwell_concentration"]]).clip(max=15)
    assert -loss(point) == pytest.approx(fit.log_likelihood, abs=1e-4)
    assert abs(optimize.approx_fprime(point, loss, 1e-5)[:2]).max() < 1e-2
    plain = bh.HMM(2, model.emissions, initial=model.initial).fit_ml(y)
    assert fit.log_likelihood >= plain.log_likelihood - 1e-8

    posterior = model.fit_bayes(y, num_chains=2, num_samples=500)
    low, high = posterior.draws["dwell_mean"].quantile([0.005, 0.995], ["chain", "draw"]).values
    assert ((low < TWO["dwell_mean"]) & (TWO["dwell_mean"] < high)).all()
    assert fit.log_likelihood - 10 < posterior.log_evidence().value < fit.log_likelihood
    first = np.log([posterior.draws[name][0, 0] for name in TWO]).ravel()
    terms = posterior.to_arviz(log_likelihood=True)["log_likelihood"]["y"][0, 0]
    without = np.where(np.arange(130) == 25, np.nan, y)
    assert terms[25] == pytest.approx(loss(first, without) - loss(first), abs=1e-6)
    posterior.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").summary().equals(posterior.summary())


@pytest.mark.slow
@pytest.mark.parametrize(
    "case, rows, dwell, initial",
    [
        ("hsmm_poisson", None, bh.Poisson(), None),
        ("hsmm_negative_binomial_1000", 1000, None, "stationary"),
    ],
)
def test_muskox_as_published(reference, case, rows, dwell, initial):
    data, cases = reference("muskox")
    model = bh.HMM(3, bh.Gamma(), transitions=bh.SemiMarkov(dwell), initial=initial)
    assert model.fit_ml(data["step"][:rows]).log_likelihood >= cases[case]["peer"]["loglik"]
