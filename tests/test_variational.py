import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hmmlearn import vhmm
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayeshmm as bh
from bayeshmm.inference.variational import approximation, elbo
from bayeshmm.support.precision import double

PRIOR = bh.NormalInverseGamma(1.0, 0.2, 2.0, 1.5)
MODEL = bh.HMM(2, bh.Gaussian(prior=PRIOR))


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(1)
    path = (rng.random(130) < 0.1).cumsum() % 2
    return rng.normal(2.0 * path), path


@pytest.fixture(scope="module")
def fit(series):
    return MODEL.fit_vi(series[0], tol=1e-11)


def log_beta(counts):
    return (gammaln(counts).sum(-1) - gammaln(counts.sum(-1))).sum()


def log_evidence(y, path):
    """log p(y, path) under MODEL: two Dirichlet-multinomials, and a Student t for each state."""
    moves = np.zeros((2, 2))
    np.add.at(moves, (path[:-1], path[1:]), 1)
    total = np.log(0.5) + log_beta(1 + moves)
    for own in (y[path == k] for k in set(path)):
        shape = PRIOR.scale / PRIOR.shape * (np.eye(len(own)) + 1 / PRIOR.count)
        total += stats.multivariate_t(np.full(len(own), PRIOR.loc), shape, 2 * PRIOR.shape).logpdf(
            own
        )
    return total


@double
def plain_steps(fit, count, mean_field=False):
    """The bound along coordinate ascent with no safeguard, from a blurred start."""
    joint, batch = fit.joint, fit.prepare(None).batch
    point = elbo.given_states_at(joint, batch, (fit.centre + joint.pack(joint.start)) / 2)
    probs, trace = elbo.chain_probs(joint, batch, point.ahead) if mean_field else None, []
    for _ in range(count):
        point = elbo.steps(joint, batch)(point.ahead, probs)
        probs = point.probs
        trace.append(point.elbo)
    return np.array(trace)


@pytest.mark.parametrize("mean_field", [False, True])
def test_no_step_lowers_the_bound(fit, mean_field):
    trace = plain_steps(fit, 40, mean_field)
    assert np.diff(trace).min() > -1e-10 and trace[-1] > trace[0] + 0.01
    assert (np.diff(fit.elbo_trace) >= 0).all() and fit.converged


def test_structured_continues_upward_from_mean_field(series, fit):
    rough = MODEL.fit_vi(series[0], factorization="mean_field")
    better = MODEL.fit_vi(series[0], init=rough)
    assert (np.diff(rough.elbo_trace) >= 0).all()
    assert better.elbo_trace[0] > rough.elbo
    assert better.elbo == pytest.approx(fit.elbo, abs=1e-5)


@pytest.mark.parametrize("factorization", approximation.FACTORIZATIONS)
def test_known_states_give_the_exact_evidence(series, factorization):
    y, path = series
    known = MODEL.fit_vi(bh.Data(y, known_states=path), factorization=factorization)
    assert known.elbo == pytest.approx(log_evidence(y, path), abs=1e-8)


def test_bounds_lie_below_the_enumerated_evidence():
    y = np.array([-0.5, 0.2, 0.1, 3.4, 4.1, 3.0, 3.5, -0.3])
    paths = map(np.array, itertools.product((0, 1), repeat=len(y)))
    each = [log_evidence(y, path) for path in paths]
    structured, mean_field = (
        MODEL.fit_vi(y, factorization=f).elbo for f in approximation.FACTORIZATIONS
    )
    assert max(each) < mean_field < structured < logsumexp(each)


def test_agrees_with_hmmlearn(series, fit):
    y = series[0][:, None]
    peer = vhmm.VariationalGaussianHMM(2, "full", n_iter=2000, tol=1e-12, init_params="")
    peer.startprob_prior_, peer.transmat_prior_ = np.ones(2), np.ones((2, 2))
    peer.startprob_posterior_, peer.transmat_posterior_ = np.ones(2), 1 + 9 * np.eye(2)
    peer.means_prior_, peer.beta_prior_ = np.full((2, 1), PRIOR.loc), np.full(2, PRIOR.count)
    peer.dof_prior_ = np.full(2, 2 * PRIOR.shape)
    peer.scale_prior_ = np.full((2, 1, 1), 2 * PRIOR.scale)
    peer.means_posterior_, peer.beta_posterior_ = np.array([[0.0], [2.0]]), np.full(2, 50.0)
    peer.dof_posterior_, peer.scale_posterior_ = np.full(2, 50.0), np.full((2, 1, 1), 50.0)
    peer.covars_ = np.ones((2, 1, 1))
    peer.fit(y)
    constant = len(y) / 2 * np.log(2 * np.pi)
    assert fit.elbo == pytest.approx(peer.monitor_.history[-1] - constant, abs=1e-7)
    np.testing.assert_allclose(fit.factors[0].concentration, peer.transmat_posterior_, atol=1e-3)
    np.testing.assert_allclose(fit.factors[2].loc, peer.means_posterior_[:, 0], atol=1e-4)
    exact = stats.beta(*peer.transmat_posterior_[0])
    assert stats.kstest(fit.draws["transition"].values[0, :, 0, 0], exact.cdf).pvalue > 1e-3


@pytest.fixture(scope="module")
def many_channels():
    rng = np.random.default_rng(2)
    path = (rng.random(120) < 0.1).cumsum() % 2
    x, noise = rng.normal(size=120), rng.normal(size=(5, 120))
    frame = pd.DataFrame(
        {
            "count": rng.poisson(1 + 3 * path),
            "wait": rng.exponential(1 + path),
            "hits": rng.binomial(5, 0.3 + 0.4 * path),
            "symbol": rng.integers(0, 2 + path),
            "size": np.exp(path + noise[0]),
            "u": path + noise[1],
            "v": noise[1] + noise[2],
            "line": path * x + noise[3],
            "x": x,
        }
    )
    frame.loc[3, "count"] = frame.loc[7, ["u", "v"]] = np.nan
    emissions = {
        "count": bh.Poisson(),
        "wait": bh.Exponential(),
        "hits": bh.Binomial(total_count=5),
        "symbol": bh.Categorical(),
        "size": bh.LogNormal(scale=bh.Shared()),
        ("u", "v"): bh.MultivariateGaussian(),
        "line": bh.Regression(["x"]),
    }
    return bh.HMM(2, emissions), frame, path


def test_every_kind_of_prior_gives_the_exact_evidence(many_channels):
    """By Bayes' rule, p(y) = p(y | x) p(x) / p(x | y) at any parameters x; densities by NumPyro."""
    model, frame, path = many_channels
    fit = model.fit_vi(bh.Data(frame, known_states=path), restarts=1, num_samples=1)
    values, evidence = fit.joint.unpack(fit.centre), fit.score()
    with jax.enable_x64(True):
        for component, q in zip(fit.joint.components, fit.factors, strict=True):
            own = component.own(values)
            for sign, conjugate in ((1, component.conjugate), (-1, q)):
                sites = {}
                conjugate.declare(lambda n, d, s=sites, x=own: (s.update({n: d}), x[n])[1], own)
                terms = jax.jit(lambda s, x: sum(d.log_prob(x[n]) for n, d in s.items()))
                evidence += sign * float(terms(sites, own))
    assert fit.elbo == pytest.approx(evidence, abs=1e-7)
    hidden = model.fit_vi(frame, init=fit, num_samples=1)
    assert hidden.elbo > fit.elbo
    assert np.diff(plain_steps(hidden, 15)).min() > -1e-9


@pytest.mark.slow
def test_families_with_hidden_choices_of_their_own_ascend():
    rng = np.random.default_rng(3)
    path = (rng.random(120) < 0.1).cumsum() % 2
    on = rng.random((3, 120)) < 0.6
    frame = pd.DataFrame(
        {
            "count": on[0] * rng.poisson(1 + 4 * path),
            "hits": on[1] * rng.binomial(3, 0.3 + 0.4 * path),
            "lumps": rng.normal(4 * on[2] + 2 * path),
        }
    )
    emissions = {
        "count": bh.ZeroInflated(bh.Poisson()),
        "hits": bh.ZeroInflated(bh.Binomial(total_count=3)),
        "lumps": bh.GaussianMixture(2),
    }
    fit = bh.HMM(2, emissions).fit_vi(frame, restarts=2, num_samples=20)
    trace = plain_steps(fit, 150)
    assert fit.converged and np.diff(trace).min() > -1e-9
    # The updates are a maximum of the bound only if the expectations and divergences are right.
    with jax.enable_x64(True):
        vector, batch = elbo.as_vector(fit.factors), fit.prepare(None).batch
        ahead = elbo.steps(fit.joint, batch)(vector, None).ahead
        moves = np.flatnonzero(ahead != elbo.as_vector(elbo.priors_of(fit.joint)))
        for i, factor in itertools.product(moves, (0.99, 1.01)):
            nudged = np.where(np.arange(len(vector)) == i, factor * vector, vector)
            assert elbo.steps(fit.joint, batch)(nudged, None).elbo < fit.elbo + 1e-6


def test_a_mixture_needs_no_chain(series):
    y, path = series
    model = bh.Mixture(2, bh.Gaussian(prior=PRIOR))
    known = model.fit_vi(bh.Data(y, known_states=path))
    moves = np.zeros((2, 2))
    np.add.at(moves, (path[:-1], path[1:]), 1)
    states = log_beta(1.0 + np.bincount(path)) - np.log(0.5) - log_beta(1 + moves)
    assert known.elbo == pytest.approx(log_evidence(y, path) + states, abs=1e-8)
    assert model.fit_vi(y, factorization="mean_field").elbo == model.fit_vi(y).elbo


def test_states_are_ordered_unless_init_labels_them(series, fit):
    assert np.diff(fit.params["loc"]) > 1
    for seed in range(3):
        other = MODEL.fit_vi(series[0], restarts=2, seed=seed)
        np.testing.assert_allclose(other.factors[2].loc, fit.factors[2].loc, atol=1e-3)
    swapped = MODEL.fit_vi(series[0], init={"loc": [2, 0], "scale": 1})
    assert np.diff(swapped.params["loc"]) < -1
    back = swapped.aligned_to(fit)
    for ours, theirs in zip(*map(jax.tree.leaves, (back.factors, fit.factors)), strict=True):
        np.testing.assert_allclose(1.0 * ours, 1.0 * theirs, atol=0.01)


def test_reports_no_r_hat_and_survives_saving(series, fit, tmp_path):
    assert isinstance(fit, bh.Posterior) and fit.diagnostics().ok
    assert list(fit.summary()) == ["mean", "sd", "5%", "95%"]
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit) and loaded.elbo == fit.elbo
    assert MODEL.fit_vi(series[0], init=loaded).elbo_trace[0] == pytest.approx(fit.elbo, abs=1e-10)
    assert fit.to_arviz().posterior["loc"].shape == (1, 4000, 2)


def test_the_iteration_cap_warns(series):
    with pytest.warns(bh.FitWarning, match="max_iter=1 "):
        assert not MODEL.fit_vi(series[0], max_iter=1).converged


def test_forbidden_moves_stay_zero_or_are_refused():
    y = np.random.default_rng(0).normal(np.repeat([0.0, 3.0], 50))
    model = bh.HMM(
        2, bh.Gaussian(prior=PRIOR), transitions=bh.Transitions(allowed=[[1, 1], [0, 1]])
    )
    fit = model.fit_vi(y)
    assert (fit.draws["transition"][..., 1, 0] == 0).all() and np.diff(fit.params["loc"]) > 2
    with pytest.raises(ValueError, match="forbidden moves, such as 1 to 0"):
        model.fit_vi(y, factorization="mean_field")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (bh.HMM(2, bh.StudentT()), {}, "conjugate priors.*loc.*fit_bayes"),
        (bh.HMM(2, bh.Gaussian(), initial="stationary"), {}, "stationary"),
        (MODEL, {"factorization": "full"}, "factorization must be"),
        (MODEL, {"num_samples": 10**9}, "limit is"),
        (MODEL, {"init": 3}, "init must be"),
    ],
)
def test_refusals(series, model, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit_vi(series[0], **options)


def test_joins_comparison_and_selection(series):
    result = MODEL.compare_estimators(series[0], estimators=("map", "vi"))
    assert list(result.parameters) == ["map", "map 5%", "map 95%", "vi", "vi 5%", "vi 95%"]
    assert abs(result.scores["per_step"].diff()["vi"]) < 0.1
    assert result.plot() is not None
    chosen = bh.select_states(MODEL, series[0], [1, 2], estimator="vi", holdout=None)
    assert (chosen.best, chosen.criterion) == (2, "elbo")
    one = log_evidence(series[0], 0 * series[1]) - np.log(0.5) - log_beta(np.array([130.0, 1]))
    assert chosen.table["elbo"][1] == pytest.approx(one, abs=1e-8)
