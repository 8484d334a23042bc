"""ML from the same start to the same likelihood."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import bayeshmm as bh
from benchmarks import peers, problems
from benchmarks.harness import installed, once, race, require, timed


def ml() -> Iterator[dict]:
    ragged = np.append(np.random.default_rng(0).integers(2, 20, 9999), 100_000)
    for work, size, lengths, target in [
        ("K=3, T=100,000", 3, [100_000], 3),
        ("K=16, T=100,000", 16, [100_000], 3),
        ("K=3, 2,000 sequences of 20", 3, [20] * 2000, 10),
        ("K=4, 9,999 short sequences and one of 100,000", 4, ragged, 2),
        ("K=2, T=100", 2, [100], 2),
        ("K=6, T=3,000", 6, [3000], 2),
        ("K=2, T=1,000,000", 2, [1_000_000], 2),
        ("K=64, T=20,000", 64, [20_000], 2),
    ]:
        y, _, truth = problems.gaussians(size, int(np.sum(lengths)))
        start = truth | {"transition": problems.sticky(size, 0.7), "scale": np.full(size, 1.5)}
        start["loc"] = truth["loc"] + np.random.default_rng(0).uniform(-0.6, 0.6, size)
        data = np.split(y, np.cumsum(lengths)[:-1])
        ours = timed(lambda: bh.HMM(size, bh.Gaussian()).fit_ml(data, init=start, tol=1e-3))
        goal = ours.result.log_likelihood

        def fit() -> object:
            return peers.stop_at(peers.hmmlearn_gaussians(start), goal).fit(y[:, None], lengths)

        peer, seconds = once(fit) if len(y) > 1000 else timed(fit)[::2]
        require(abs(peer.monitor_.history[-1] - goal) < 0.1, work)
        theirs = {"hmmlearn": seconds}
        # dynamax takes sequences of one length, and its prior on variances tells in a small sample.
        if installed("dynamax") and np.ptp(lengths) == 0 and len(y) >= 1000 * size:
            other = timed(peers.dynamax_em(np.array(data), start, goal), 0)
            require(abs(other.result - goal) < 0.1, work)
            theirs["dynamax"] = other.later
        yield race(work, ours, theirs, target)


def mixture() -> Iterator[dict]:
    from sklearn.mixture import GaussianMixture

    for size, steps in [(3, 100_000), (5, 4000)]:
        y, _, truth = problems.gaussians(size, steps)
        start = {
            "weights": truth["initial"],
            "loc": truth["loc"] + 0.4,
            "scale": np.full(size, 1.5),
        }
        ours = timed(lambda: bh.Mixture(size, bh.Gaussian()).fit_ml(y, init=start, tol=1e-3))
        goal, work = ours.result.log_likelihood, f"A mixture, K={size}, {steps:,} points"
        given = {"weights_init": start["weights"], "means_init": start["loc"][:, None]}
        given |= {
            "precisions_init": start["scale"][:, None] ** -2,
            "init_params": "random_from_data",
        }

        def fit(tol: float, count: int) -> Any:
            peer = GaussianMixture(size, covariance_type="diag", tol=tol, max_iter=count, **given)
            with warnings.catch_warnings(action="ignore"):
                return peer.fit(y[:, None])

        reached = steps * np.array(fit(1e-5 / steps, 5000).lower_bounds_) > goal - 0.01
        require(reached.any(), work)
        yield race(work, ours, {"scikit-learn": once(lambda: fit(0, reached.argmax() + 1))[1]}, 2)


def regression() -> Iterator[dict]:
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    for steps in (250, 5000):
        rng = np.random.default_rng(steps)
        path, x = problems.sticky_path(rng, 2, steps, 0.95), rng.normal(size=steps)
        frame = pd.DataFrame({"y": rng.normal(2 * path + (1 - 2 * path) * x, 1 + path / 2), "x": x})
        model = bh.HMM(2, {"y": bh.Regression(["x"])}, initial="stationary")
        ours = timed(lambda: model.fit_ml(frame))
        peer = MarkovRegression(frame["y"], 2, exog=frame[["x"]], switching_variance=True)
        theirs = timed(lambda: peer.fit(cov_type="none"))
        work = f"Switching regression from default starts, K=2, T={steps:,}"
        require(abs(theirs.result.llf - ours.result.log_likelihood) < 1e-2, work)
        yield race(work, ours, {"statsmodels": theirs.later}, 2)
