"""Which columns a channel reads, and channels of many."""

from typing import ClassVar

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import stats

import bayeshmm as bh
from bayeshmm.data import as_table


@pytest.mark.parametrize("keys", [("a", "b"), (0, 1)])
def test_one_unnamed_column_cannot_serve_two_channels(keys):
    model = bh.HMM(2, dict.fromkeys(keys, bh.Gaussian()))
    with pytest.raises(ValueError, match="The data have no column"):
        model.fit_ml(np.arange(9.0))


def test_a_lone_channel_takes_an_unnamed_column():
    known = bh.HMM(1, {"a": bh.Gaussian(0, 1)}).with_params(initial=[1], transition=[[1]])
    assert known.joint.columns_used(as_table(np.arange(9.0))) == [0]


STATES = np.arange(120) // 15 % 2


def test_a_scalar_family_takes_a_matrix_and_has_short_names():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(2, 2, (2, 80))[STATES])
    frame = pd.DataFrame(counts).add_prefix("neuron ")
    fit = bh.HMM(2, bh.Poisson()).fit_ml(bh.Data(frame, known_states=STATES))
    assert fit.params["rate"].dims == ("state", "column")
    assert_allclose(fit.params["rate"].to_pandas(), frame.groupby(STATES).mean())
    keyed = bh.HMM(2, {tuple(frame): bh.Poisson()})
    assert keyed.emission_names == ["neuron 0_to_neuron 79_rate"]


@pytest.mark.slow
@pytest.mark.parametrize("inner", [bh.Poisson(), bh.Gamma()])
def test_zero_inflated_columns_are_channels_of_their_own(inner):
    rng = np.random.default_rng(0)
    y = rng.poisson(np.array([[3, 20], [15, 4]])[STATES]) * (rng.random((120, 2)) < [0.7, 0.9])
    frame = pd.DataFrame(y, columns=["a", "b"]).mask(rng.random((120, 2)) < 0.1)
    family = bh.ZeroInflated(inner)
    fit, apart = (bh.HMM(2, x).fit_ml(frame) for x in (family, {"a": family, "b": family}))
    assert fit.log_likelihood == pytest.approx(apart.log_likelihood, abs=1e-4)
    assert_allclose(fit.params["gate"].sel(column="b"), apart.params["b_gate"], atol=1e-3)
    assert_allclose(fit.residuals().mean(), apart.residuals().mean(), atol=0.15)
    assert bh.HMM(2, family).fit_bayes(frame).decode().equals(fit.decode())


class Shares(bh.Family):
    parameters: ClassVar = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex

    def default_priors(self, y):
        return {"concentration": dist.LogNormal(np.log(5 * y.mean(0)), 1.5)}

    def distribution(self, concentration):
        return dist.Dirichlet(concentration)


@pytest.mark.slow
def test_a_users_family_may_be_one_of_vectors():
    rng, truth = np.random.default_rng(0), np.array([[2, 5, 20], [20, 5, 2]])
    y = np.array([rng.dirichlet(truth[k]) for k in STATES])
    y[5] = np.nan
    fit = bh.HMM(2, Shares()).fit_ml(y)
    assert (fit.decode() == STATES).all() and fit.params["concentration"].dims == (
        "state",
        "column",
    )
    assert_allclose(fit.params["concentration"], truth, rtol=0.35)
    one = bh.HMM(1, Shares(truth[:1]), initial=[1]).with_params(transition=[[1]])
    assert one.score(y) == pytest.approx(
        stats.dirichlet.logpdf(np.delete(y, 5, 0).T, truth[0]).sum()
    )
    assert_allclose(fit.simulate(5)[["y0", "y1", "y2"]].sum(axis=1), 1)
    y[7, 1] = np.nan
    with pytest.raises(ValueError, match="column 1, row 7: Shares needs all the values of a row"):
        fit.score(y)
