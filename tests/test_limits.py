"""Oversized requests are refused by name, before they take memory; large real ones are not."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from series import gaussian_series, sticky

import bayeshmm as bh
from bayeshmm.support import limits

Y, _ = gaussian_series()
TWO, MANY = bh.HMM(2, bh.Gaussian()), bh.HMM(300, bh.Gaussian())
LONG = np.resize(Y, 1_000_000)
FRAME = pd.DataFrame({"y": LONG[:100_000], "x": LONG[1:100_001], "g": np.arange(100_000) // 50_000})
GROUPED = bh.Data(FRAME, sequence="g")


def known():
    return MANY.with_params(initial=[1 / 300] * 300, transition=sticky(300, 0.9), loc=0, scale=1)


def moved_by(transitions):
    return bh.HMM(64, {"y": bh.Gaussian()}, transitions=transitions)


CELLS = "1,000,000 steps x 300 states.*limit is 250,000,000"
MATRICES = "100,000 steps x 64 states x 64 next states.*limit is 250,000,000"


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: bh.HMM(1001, bh.Gaussian()), "limit is 1,000 states"),
        (lambda: TWO.fit_ml(np.broadcast_to(1.0, 10**10)), "limit is 100,000,000"),
        (lambda: TWO.fit_ml(range(10**10)), "limit is 100,000,000"),
        (lambda: MANY.fit_ml(LONG), CELLS),
        (lambda: known().smooth(LONG), CELLS),
        (lambda: known().simulate(10**8), "100,000,000 steps x 300 states"),
        (lambda: moved_by(bh.LogitTransitions(["x"])).fit_ml(FRAME), MATRICES),
        (lambda: moved_by(bh.Transitions(pooled_by="g")).fit_map(GROUPED), MATRICES),
        (lambda: TWO.fit_bayes(Y, num_samples=10**9), "4 chains x 1,000,000,000 draws x 10 param"),
        (lambda: TWO.fit_bayes(Y, num_warmup=10**9), "1,000,000,000 draws"),
        (lambda: TWO.sample_prior(Y, num_samples=10**9), "1,000,000,000 draws"),
        (lambda: TWO.fit_bayes(Y, num_chains=10**5, num_samples=1), "10,000 for num_chains"),
        (lambda: TWO.fit_ml(Y, restarts=10**9), "10,000 for restarts"),
        (lambda: MANY.fit_bayes(Y, sampler="nuts", num_samples=10), "limit for NUTS is 15,000"),
        (lambda: known().sample_states(Y, num_samples=10**9), "limit is 100,000,000"),
        (
            lambda: bh.HMM(2, bh.MultivariateGaussian()).fit_ml(LONG[:15_000].reshape(3, -1)),
            "covariance_matrix.*limit is 10,000,000.*one row a step",
        ),
    ],
)
def test_refused_before_memory_is_taken(call, words):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=words):
            call()
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


def test_large_real_work_is_allowed():
    limits.require_steps(10_000_000, 4, varying=True)
    limits.require_steps(1_000_000, 64)
    limits.require_draws(8, 5000, 64 * 67)
    with pytest.raises(ValueError, match="transition matrices"):
        limits.require_steps(1_000_000, 64, varying=True)


def test_estimates_and_gibbs_do_without_curvature(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FREE", 3)
    summary = TWO.fit_ml(Y).summary()
    assert summary["se"].isna().all() and (summary["note"] == "over 3 parameters").all()
    half = np.random.default_rng(0).normal(np.repeat([-5.0, 0], [100, 50]), 0.3)
    with pytest.warns(bh.FitWarning):  # The two modes still show, as chains that disagree.
        assert TWO.fit_bayes(np.concatenate([half, -half[::-1]])).sampler == "gibbs"
