"""The marginal likelihood, against closed forms, averages over the prior and exact sums."""

from functools import cache

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayeshmm as bh
from bayeshmm.results.diagnostics import quietly

PATH = np.arange(60) // 12 % 2
COUNTS = np.random.default_rng(0).poisson(np.array([1.0, 5.0])[PATH])
RATE = bh.Poisson(dist.Gamma(2.0, 1.0))


def of_counts(y):
    """The evidence of one Poisson rate."""
    ways = special.gammaln(y + 1).sum()
    return special.gammaln(2 + y.sum()) - (2 + y.sum()) * np.log(1 + len(y)) - ways


@cache
def posterior(states):
    return bh.HMM(states, RATE).fit_bayes(COUNTS)


def test_one_state_has_the_closed_form():
    evidence = posterior(1).log_evidence()
    assert evidence.value == pytest.approx(of_counts(COUNTS), abs=0.01)
    assert "depends on the priors" in repr(evidence)


def test_known_states_have_the_closed_form():
    moves = 1 + pd.crosstab(PATH[:-1], PATH[1:]).to_numpy()
    expected = special.betaln(*moves.T).sum() + np.log(0.5)
    expected += sum(of_counts(COUNTS[k == PATH]) for k in range(2))
    fit = bh.HMM(2, RATE).fit_bayes(bh.Data(COUNTS, known_states=PATH))
    assert fit.log_evidence().value == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_the_standard_error_matches_the_spread_over_seeds():
    found = [bh.HMM(2, RATE).fit_bayes(COUNTS, seed=s).log_evidence(seed=s) for s in range(12)]
    spread = np.std([x.value for x in found], ddof=1)
    assert 0.5 < spread / np.mean([x.se for x in found]) < 2


FEW = pd.DataFrame({"y": [0.3, 1.4, 1.1, -0.2, 0.1, 2.0, 0.6, 0.9], "x": np.cos(np.arange(8.0))})
FEW["id"] = np.repeat(["a", "b"], 4)
UNIT = dist.Normal(0.5, 1.0)
WITH_SYMMETRIES = {
    "defaults": bh.HMM(3, {"y": bh.Gaussian()}),
    "terms and a cut prior": bh.HMM(
        2,
        {"y": bh.Gaussian(UNIT + bh.Pooled("id"), dist.Normal(1.0, 0.7))},
        transitions=bh.LogitTransitions(["x"]),
    ),
    "classes and components": bh.HMM(
        2, {"y": bh.GaussianMixture(2, scale=1.0)}, transitions=bh.Classes(2)
    ),
    "angles": bh.HMM(2, {"y": bh.VonMises(concentration=1.0)}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_SYMMETRIES)
def test_the_evidence_is_the_average_likelihood_under_the_prior(name):
    model, data = WITH_SYMMETRIES[name], bh.Data(FEW, sequence="id")
    expected = model.sample_prior(data, num_samples=60_000).score()
    with quietly():
        assert model.fit_bayes(data).log_evidence().value == pytest.approx(expected, abs=0.15)


def test_an_improper_prior_and_an_approximation_are_refused():
    flat = dist.ImproperUniform(dist.constraints.positive, (), ())
    with pytest.raises(ValueError, match="needs a proper prior"):
        bh.HMM(1, bh.Poisson(flat)).fit_bayes(COUNTS).log_evidence()
    with pytest.raises(ValueError, match="needs fit_bayes"):
        bh.HMM(2, RATE).fit_vi(COUNTS).log_evidence()


def test_models_are_weighed_and_averaged():
    scores = np.array([posterior(k).log_evidence().value for k in (1, 2)])
    rivals = bh.Hypotheses({k: bh.HMM(k, RATE) for k in (1, 2)}, prior=[0.999, 0.001])
    weights = special.softmax(scores + np.log([0.999, 0.001]))
    assert_allclose(rivals.posterior(COUNTS), weights)
    each = [np.exp(posterior(k).score([3], given=COUNTS)) for k in (1, 2)]
    assert rivals.next_observation(COUNTS, [3])["bayes"][3] == pytest.approx(weights @ each)
    assert each[0] == pytest.approx(stats.nbinom.pmf(3, 2 + COUNTS.sum(), 61 / 62), abs=1e-3)

    choice = bh.select_states(bh.HMM(2, RATE), COUNTS, (1, 2), criterion="evidence", holdout=None)
    assert_allclose(choice.table["posterior"], special.softmax(scores))
    assert choice.best == 2


def test_fits_are_compared_in_one_table():
    ml = bh.HMM(2, bh.Poisson()).fit_ml(COUNTS)
    table = bh.compare({"ml": ml, "one": posterior(1), "two": posterior(2)})
    assert table["aic"].tolist() == pytest.approx([ml.aic, np.nan, np.nan], nan_ok=True)
    assert table.loc["two", "loo"] == pytest.approx(posterior(2).loo().elpd)
    assert table.loc["one", "loo_diff"] < -2 * table.loc["one", "loo_dse"] < 0
    assert table.loc["one", "evidence"] == pytest.approx(of_counts(COUNTS), abs=0.01)
    with pytest.raises(ValueError, match="different data"):
        bh.compare({"ml": ml, "other": bh.HMM(2, bh.Poisson()).fit_ml(COUNTS[::-1])})


def change_points(count, shape, stay):
    ahead, family = np.eye(count + 1, k=1), bh.Poisson(dist.Gamma(shape, 1.0))
    moves = bh.Transitions(
        stay * np.eye(count + 1) + 0.1 * ahead, allowed=np.eye(count + 1) + ahead
    )
    return bh.HMM(count + 1, family, transitions=moves, initial=np.eye(count + 1)[0])


STICKY = bh.Transitions(1.0, stickiness=9.0)
COAL = {
    "evidence_one_state": bh.HMM(1, RATE),
    "evidence_two_states_flat": bh.HMM(2, RATE),
    "evidence_two_states_sticky": bh.HMM(2, RATE, transitions=STICKY),
    "evidence_three_states_sticky": bh.HMM(3, RATE, transitions=STICKY, initial=[1 / 3] * 3),
    "evidence_1_change_point": change_points(1, 2.0, 8),
    "evidence_2_change_points": change_points(2, 3.0, 5),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", COAL)
def test_coal(reference, case):
    data, cases = reference("coal")
    with quietly():
        found = COAL[case].fit_bayes(data["count"]).log_evidence()
    exact = cases[case]["cross_check"]["log_marginal_likelihood"]
    assert found.value == pytest.approx(exact, abs=0.05)
