"""Independence Metropolis-Hastings against closed forms and Gibbs, and when "auto" takes it."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from series import markov_path, sticky

import bayeshmm as bh
from bayeshmm.inference.estimators import bound_to
from bayeshmm.inference.mcmc import metropolis
from bayeshmm.inference.modes import laplace
from bayeshmm.inference.optimise.optimum import begin_at
from bayeshmm.model.reading import table_for
from bayeshmm.support.workers import no_tick

RNG = np.random.default_rng(0)
PATH = markov_path(RNG, sticky(2, 0.9), 130)
COUNTS = RNG.poisson(0.1 + 4 * PATH)
POISSON = bh.HMM(2, bh.Poisson(dist.Gamma(2, 0.5)), transitions=bh.Transitions(2))


def overlapping(steps):
    rng = np.random.default_rng(1)
    return rng.normal(1.3 * markov_path(rng, sticky(3, 0.9), steps))


def test_skewed_posteriors_match_their_closed_forms():
    data = bh.Data(COUNTS, known_states=PATH)
    posterior = POISSON.fit_bayes(data, sampler="metropolis", num_samples=5000)
    assert posterior.sampler == "metropolis"
    draws, moves = posterior.draws, np.histogram2d(PATH[:-1], PATH[1:], 2)[0] + 2
    laws = [(draws["initial"][..., PATH[0]], stats.beta(2, 1))]
    for k in range(2):
        own = COUNTS[np.equal(PATH, k)]
        laws.append((draws["transition"][..., k, 0], stats.beta(*moves[k])))
        laws.append((draws["rate"][..., k], stats.gamma(2 + own.sum(), scale=1 / (0.5 + len(own)))))
    for values, law in laws:
        assert stats.kstest(values.values[:, ::10].ravel(), law.cdf).pvalue > 0.001


def test_a_seed_fixes_the_draws():
    first, second = (POISSON.fit_bayes(COUNTS, sampler="metropolis", seed=3) for _ in range(2))
    assert_array_equal(first.packed, second.packed)
    assert "Metropolis-Hastings" in first.diagnostics() and first.diagnostics().ok


def test_the_weights_foretell_the_autocorrelation_time():
    assert metropolis._autocorrelation_time(np.full(100, 0.01)) == pytest.approx(1)
    # With half the proposals impossible, a chain stays put with a chance of one half.
    assert metropolis._autocorrelation_time(np.tile([0, 0.02], 50)) == pytest.approx(3)


@pytest.mark.parametrize("concentration, is_covered", [(2, True), (0.02, False)])
def test_a_tail_beyond_the_proposals_is_noticed(concentration, is_covered):
    """No move into the first state is seen, so its log-odds have the tail of their prior."""
    path = np.arange(130) >= 60
    model = bh.HMM(2, bh.Poisson(dist.Gamma(2, 0.5)), transitions=bh.Transitions(concentration))
    with jax.enable_x64(True):
        table = table_for(model, bh.Data(COUNTS, known_states=1 * path))
        joint, batch, _ = bound_to(model, table)
        mode = laplace.approximate(joint, batch, begin_at(joint.pack(joint.start)), no_tick)
        assert metropolis.covers(joint, batch, mode) == is_covered


def test_random_effects_are_refused():
    model = bh.HMM(2, {"y": bh.Poisson(bh.Pooled("id"))})
    with pytest.raises(ValueError, match="Use sampler='nuts'"):
        model.fit_bayes({"y": COUNTS, "id": np.arange(130) // 30}, sampler="metropolis")


@pytest.mark.slow
def test_auto_takes_it_where_gibbs_is_slow_and_agrees_with_gibbs():
    model, y = bh.HMM(3, bh.Gaussian()), overlapping(5000)
    ours, gibbs = model.fit_bayes(y), model.fit_bayes(y, sampler="gibbs")
    assert ours.sampler == "metropolis"
    a, b = ours.summary(), gibbs.summary()
    error = b["sd"] * np.sqrt(1 / a["ess_bulk"] + 1 / b["ess_bulk"])
    assert (abs(a["mean"] - b["mean"]) < 4 * error).all()
    assert (abs(a["sd"] / b["sd"] - 1) < 0.12).all()


@pytest.mark.slow
@pytest.mark.parametrize("is_noticed_early", [True, False])
def test_auto_gives_way_where_the_proposal_is_poor(is_noticed_early, monkeypatch):
    shape_at = metropolis._shape_at
    monkeypatch.setattr(metropolis, "_shape_at", lambda x: shape_at(x._replace(root=9 * x.root)))
    if not is_noticed_early:
        monkeypatch.setattr(metropolis, "_autocorrelation_time", lambda weights: 2.0)
    posterior = bh.HMM(3, bh.Gaussian()).fit_bayes(overlapping(5000), num_samples=500)
    assert posterior.sampler != "metropolis"
