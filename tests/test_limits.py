"""Oversized requests are refused by name, before they take memory; large real ones are not."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from series import gaussian_series, sticky

import bayeshmm as bh
from bayeshmm.model.reading import table_for
from bayeshmm.support import limits
from bayeshmm.support.precision import double

Y, _ = gaussian_series()
TWO, MANY = bh.HMM(2, bh.Gaussian()), bh.HMM(300, bh.Gaussian())
LONG = np.resize(Y, 1_000_000)
FRAME = pd.DataFrame({"y": LONG[:100_000], "x": LONG[1:100_001], "g": np.arange(100_000) // 50_000})
GROUPED = bh.Data(FRAME, sequence="g")


def known():
    return MANY.with_params(initial=[1 / 300] * 300, transition=sticky(300, 0.9), loc=0, scale=1)


def moved_by(transitions):
    return bh.HMM(64, {"y": bh.Gaussian()}, transitions=transitions)


def with_loc(terms, states=2):
    return bh.HMM(states, {"y": bh.Gaussian(terms)})


def wide(copies):
    """Millions of rows, in one small type."""
    x = np.resize(np.arange(250, dtype=np.uint8), copies * 1_000_000)
    return {"y": x, "x": x}


def staying(dwell):
    return bh.HMM(2, bh.Gaussian(), transitions=bh.SemiMarkov(dwell))


def in_groups(count):
    return bh.Data(FRAME[:5000].assign(g=np.arange(5000) % count), sequence="g")


HARMONICS = bh.Cyclic("x", 999, 50) + bh.Cyclic("x", 777, 50) + bh.Cyclic("x", 555, 50)
LABELLED = FRAME[:5000].assign(kind=(np.arange(5000) % 101).astype(str))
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
        (lambda: moved_by(bh.Classes(16)), "1,000 for classes x states, got 1,024"),
        (lambda: bh.Smooth("x", 101), "limit is 100 for size, got 101"),
        (
            lambda: with_loc(bh.Smooth("x") * bh.Linear("kind")).fit_map(LABELLED),
            "1,000 for curves x knots, got 1,010",
        ),
        (lambda: bh.Linear("x", degree=21), "limit is 20 for degree, got 21.*Smooth"),
        (lambda: bh.Cyclic("x", 24, 51), "limit is 50 for order, got 51.*Smooth"),
        (lambda: with_loc(HARMONICS + bh.Linear("x")).fit_ml(FRAME), "300 terms, got 301"),
        (lambda: with_loc(HARMONICS).fit_ml(wide(1)), "1,000,000 steps x 300 terms"),
        (lambda: with_loc(bh.Smooth("x", 100)).fit_ml(wide(3)), "3,000,000 steps x 100 knots"),
        (lambda: bh.Lags(201), "limit is 200 for order"),
        (lambda: bh.Lags(12, mean_adjusted=True), "11 for mean-adjusted lags, got 12"),
        (lambda: with_loc(bh.Lags(7, True), 3).fit_ml(FRAME), "run of 8 states.*limit is 4,096"),
        (lambda: with_loc(bh.Lags(11, True)).fit_ml(FRAME), "100,000 steps x 4,096 runs of states"),
        (lambda: staying(bh.Categorical(65_537)).fit_ml(Y), "counts from 0 to 65,535"),
        (
            lambda: staying(bh.Categorical(30_000)).fit_ml(FRAME["y"]),
            "100,000 steps x 2 states x 30,001 ages.*limit is 5,000,000,000",
        ),
        (lambda: with_loc(bh.Pooled("g")).fit_bayes(in_groups(2001)), "2 to 2,000 groups.*2,001"),
        (lambda: TWO.backtest(LONG[:10_101], 100, 1), "10,000 for refits, got 10,001.*every"),
        (lambda: TWO.backtest(LONG, 0.5, 1000), "500 refits x 999,000 steps.*set a window"),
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


@pytest.mark.parametrize(
    "model, data",
    [
        (bh.HMM(2, {"y": bh.Gaussian()}, transitions=bh.Classes(500)), in_groups(500)),
        (with_loc(bh.Smooth("x", 100)), FRAME[:5000]),
        (with_loc(bh.Linear("x", degree=20)), {"y": Y, "x": np.linspace(-1, 1, len(Y))}),
        (with_loc(bh.Cyclic("x", 1, 50)), {"y": Y, "x": np.linspace(0, 1, len(Y))}),
        (with_loc(bh.Lags(11, True)), FRAME[:5000]),
        (with_loc(bh.Pooled("g")), in_groups(2000)),
    ],
)
@double
def test_a_model_at_its_limit_takes_its_data(model, data):
    table = table_for(model, data)
    assert model.bind(table).read(table).real.sum() == table.num_steps


def test_stays_too_long_to_follow_are_refused():
    known = staying(bh.Poisson()).with_params(initial=[1, 0], dwell_rate=1e6, loc=0, scale=1)
    with pytest.raises(ValueError, match="at most 65,536 ages"):
        known.score(FRAME["y"])


def test_powers_that_overflow_are_refused():
    with pytest.raises(ValueError, match=r"'x\^8' is too large.*Centre and scale"):
        with_loc(bh.Linear("x", degree=20)).fit_ml({"y": Y, "x": np.linspace(1, 9e19, len(Y))})


def test_estimates_and_gibbs_do_without_curvature(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FREE", 3)
    summary = TWO.fit_ml(Y).summary()
    assert summary["se"].isna().all() and (summary["note"] == "over 3 parameters").all()
    half = np.random.default_rng(0).normal(np.repeat([-5.0, 0], [100, 50]), 0.3)
    with pytest.warns(bh.FitWarning):  # The two modes still show, as chains that disagree.
        assert TWO.fit_bayes(np.concatenate([half, -half[::-1]])).sampler == "gibbs"
