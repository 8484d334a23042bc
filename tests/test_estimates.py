"""ML and MAP against hmmlearn, closed forms and direct optimisation."""

import numpy as np
import numpyro.distributions as dist
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from series import gaussian_series, markov_path, sticky

import bayeshmm as bh

Y, PATH = gaussian_series()
MOVES = np.histogram2d(PATH[:-1], PATH[1:], 2)[0]
LABELLED = bh.Data(Y, known_states=PATH)
GAUSSIAN = bh.HMM(2, bh.Gaussian())


def peers():
    rng = np.random.default_rng(1)
    path = markov_path(rng, sticky(2, 0.9), 300)
    options = {"n_iter": 5000, "tol": 1e-10, "init_params": ""}
    vectors = rng.normal(size=(300, 2)) @ [[1, 0.5], [0, 1]] + 2.5 * path[:, None]
    symbols = (rng.random(300)[:, None] > np.array([[0.7, 0.9], [0.1, 0.3]])[path]).sum(1)
    diagonal = hmm.GaussianHMM(2, "diag", covars_prior=0, **options)
    full = hmm.GaussianHMM(2, "full", covars_prior=0, **options)
    tied = hmm.GaussianHMM(2, "tied", covars_prior=0, **options)
    diagonal.means_ = full.means_ = tied.means_ = np.array([[0.0, 0], [2, 2]])
    diagonal.covars_, full.covars_, tied.covars_ = np.ones((2, 2)), [np.eye(2)] * 2, np.eye(2)
    counts, categorical = hmm.PoissonHMM(2, **options), hmm.CategoricalHMM(2, **options)
    counts.lambdas_ = np.array([[2.0], [8.0]])
    categorical.emissionprob_ = np.array([[0.6, 0.2, 0.2], [0.2, 0.2, 0.6]])
    shared = bh.MultivariateGaussian(covariance_matrix=bh.Shared())
    return {
        "diagonal": (bh.Gaussian(), diagonal, vectors, "loc", "means_"),
        "full": (bh.MultivariateGaussian(), full, vectors, "covariance_matrix", "covars_"),
        "tied": (shared, tied, vectors, "loc", "means_"),
        "poisson": (bh.Poisson(), counts, rng.poisson(2 + 6 * path)[:, None], "rate", "lambdas_"),
        "categorical": (bh.Categorical(), categorical, symbols[:, None], "probs", "emissionprob_"),
    }


@pytest.mark.parametrize("name", peers())
def test_ml_agrees_with_hmmlearn(name):
    family, peer, y, ours, theirs = peers()[name]
    peer.startprob_, peer.transmat_ = np.full(2, 0.5), sticky(2, 0.8)
    peer.fit(y, [100, 200])
    fit = bh.HMM(2, family).fit_ml([y[:100], y[100:]])
    assert fit.log_likelihood == pytest.approx(peer.score(y, [100, 200]), abs=1e-6)
    assert_allclose(fit.params["transition"], peer.transmat_, atol=1e-4)
    assert_allclose(fit.params[ours], np.squeeze(getattr(peer, theirs)), atol=1e-3)
    assert_allclose(fit.smooth(), peer.predict_proba(y, [100, 200]), atol=1e-3)


def test_ml_with_known_states_counts_and_has_the_textbook_errors():
    summary = GAUSSIAN.fit_ml(LABELLED).summary()
    for k in range(2):
        y, stay = Y[k == PATH], MOVES[k, k] / MOVES[k].sum()
        expected = {
            f"transition[{k}, {k}]": (stay, np.sqrt(stay * (1 - stay) / MOVES[k].sum())),
            f"loc[{k}]": (y.mean(), y.std() / np.sqrt(len(y))),
            f"scale[{k}]": (y.std(), y.std() / np.sqrt(2 * len(y))),
        }
        assert_allclose(
            summary.loc[list(expected), ["estimate", "se"]], list(expected.values()), 1e-5
        )


def test_default_map_adds_the_counts_that_bayes_does():
    fit = GAUSSIAN.fit_map(LABELLED)
    assert_allclose(fit.params["transition"], (MOVES + 1) / (MOVES + 1).sum(1, keepdims=True))
    assert_allclose(fit.params["initial"], (1 + np.eye(2)[PATH[0]]) / 3)


def test_the_default_prior_has_one_count_for_staying_and_one_for_leaving():
    allowed = np.array([[1, 1, 1], [0, 1, 1], [1, 1, 0]], bool)
    counts = bh.Transitions(stickiness=2, allowed=allowed).prior_counts((0, 1, 2))
    assert_allclose(counts, [[3, 0.5, 0.5], [0, 3, 1], [0.5, 0.5, 0]])


def test_map_is_the_mode_over_variances_and_a_flat_prior_gives_ml():
    family = bh.Gaussian(prior=bh.NormalInverseGamma(loc=1, count=5, shape=3, scale=4))
    fit = bh.HMM(2, family, transitions=bh.Transitions(1)).fit_map(LABELLED)
    assert_allclose(fit.params["transition"], MOVES / MOVES.sum(1, keepdims=True))

    def loss(x):
        mean, variance = x
        prior = stats.norm.logpdf(mean, 1, np.sqrt(variance / 5))
        prior += stats.invgamma.logpdf(variance, 3, scale=4)
        return -prior - stats.norm.logpdf(Y[PATH == 1], mean, np.sqrt(variance)).sum()

    mode = optimize.minimize(loss, [3, 1], method="Nelder-Mead", tol=1e-10).x
    assert_allclose([fit.params["loc"][1], fit.params["scale"][1] ** 2], mode, rtol=1e-6)


def test_map_by_gradient_has_no_jacobian_and_ml_ignores_priors():
    family = bh.Gaussian(loc=bh.Shared(dist.Laplace(0, 0.1)), scale=dist.Uniform(0.5, 9))
    model = bh.HMM(2, family)
    fit = model.fit_map(LABELLED)

    def loss(x):
        return abs(x[0]) / 0.1 - stats.norm.logpdf(Y, x[0], x[1:][PATH]).sum()

    # The shared mean has a mode near each state's own.
    starts = [0.2, 1, 3], [2.8, 3, 1]
    modes = [optimize.minimize(loss, x, method="Nelder-Mead", tol=1e-10) for x in starts]
    mode = min(modes, key=lambda result: result.fun).x
    assert fit.converged
    assert_allclose([fit.params["loc"], *fit.params["scale"]], mode, atol=2e-4)
    plain = bh.HMM(2, bh.Gaussian(loc=bh.Shared())).fit_ml(LABELLED)
    assert model.fit_ml(LABELLED).log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-6)


def test_fixed_and_shared_parameters():
    fit = bh.HMM(2, bh.Gaussian(loc=[0, 3], scale=bh.Shared())).fit_ml(LABELLED)
    assert_allclose(fit.params["loc"], [0, 3])
    assert float(fit.params["scale"]) == pytest.approx(np.sqrt(np.mean((Y - 3 * PATH) ** 2)))
    assert fit.num_params == 4


@pytest.mark.parametrize("restarts", [None, 5])
def test_init_keeps_its_labels(restarts):
    fit = GAUSSIAN.fit_ml(Y, init={"loc": [3, 0]}, restarts=restarts)
    assert_allclose(fit.params["loc"], GAUSSIAN.fit_ml(Y).params["loc"][::-1], atol=1e-4)
    assert GAUSSIAN.fit_map(Y, init=fit).params["loc"][0] > 2


def test_long_data_reach_the_optimum_of_a_start_at_the_truth():
    y, _ = gaussian_series(45_000, loc=(0, 1.5, 4), stay=0.95)
    model = bh.HMM(3, bh.Gaussian())
    truth = {"loc": [0, 1.5, 4], "scale": 1, "transition": sticky(3, 0.95)}
    assert model.fit_ml(y).log_likelihood == pytest.approx(
        model.fit_ml(y, init=truth).log_likelihood, abs=1e-4
    )


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: bh.HMM(0, bh.Gaussian()), "states must number"),
        (lambda: bh.HMM(["a", "a"], bh.Gaussian()), "distinct"),
        (lambda: bh.HMM(5000, bh.Gaussian()), "limit"),
        (lambda: bh.HMM(2, bh.Gaussian), "brackets"),
        (lambda: bh.HMM(2, bh.Gaussian(), initial=[0.5, 0.6]), "sum to 1"),
        (lambda: bh.HMM(2, bh.Gaussian(), order_by="mean"), "'loc', 'scale'"),
        (lambda: bh.HMM(2, bh.Gaussian(), transitions=bh.Transitions(0)), "allowed="),
        (lambda: bh.HMM(2, bh.Gaussian(scale=-1)).fit_ml(Y), "above 0"),
        (lambda: bh.HMM(2, bh.Gaussian(loc=[1, 2, 3])).fit_ml(Y), "shape"),
        (lambda: bh.HMM(2, bh.Gaussian(scale=dist.Uniform(-2, -1))).fit_map(Y), "no weight"),
        (lambda: bh.HMM(2, {"z": bh.Gaussian()}).fit_ml({"a": Y, "b": Y}), "'a', 'b'"),
        (lambda: GAUSSIAN.with_params(loc=[0, 1]), "transition"),
        (lambda: GAUSSIAN.fit_ml(Y, init={"mean": 0}), "'loc'"),
        (lambda: GAUSSIAN.fit_ml(Y, restarts=0), "restarts"),
        (lambda: GAUSSIAN.fit_ml(np.full(9, np.nan)), "no observed"),
        (lambda: GAUSSIAN.fit_bayes(Y, sampler="hmc"), "'gibbs'"),
        (lambda: GAUSSIAN.fit_bayes(Y, seed=0.5), "seed"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_a_state_whose_prior_lies_far_from_the_data_is_still_found():
    path = np.arange(300) // 30 % 2
    y = np.random.default_rng(0).exponential(np.array([200.0, 20])[path])
    fit = bh.HMM(2, bh.Exponential(rate=dist.Exponential(np.array([100.0, 1e-3])))).fit_map(y)
    assert (fit.decode() == path).mean() > 0.9


def test_one_state_is_singular_in_titles():
    model = bh.HMM(1, bh.Gaussian())
    fit = model.fit_ml(np.arange(10.0))
    assert "with 1 state: 0" in repr(model) and "ML estimate, 1 state: " in fit.title
    assert model.with_params(**fit.params).title.endswith("with 1 state")
