"""ML from the same start to the same likelihood."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayeshmm as bh
from benchmarks import families, peers, problems
from benchmarks.harness import contest, installed, once, require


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
        ours = partial(bh.HMM(size, bh.Gaussian()).fit_ml, data, init=start, tol=1e-3)
        fit, first = once(ours)
        goal = fit.log_likelihood
        others = {"hmmlearn": peers.hmmlearn_em(peers.hmmlearn_gaussians, start, goal, y, lengths)}
        # dynamax takes sequences of one length, and its prior on variances tells in a small sample.
        if installed("dynamax") and np.ptp(lengths) == 0 and len(y) >= 1000 * size:
            others["dynamax"] = peers.dynamax_em(np.array(data), start, goal)
        row, reached = contest(work, ours, first, others, target)
        require(np.allclose(reached, goal, 0, 0.1), work)
        yield row
    yield from _other_families()


def _other_families(steps: int = 50_000) -> Iterator[dict]:
    """The rest of hmmlearn's families, from the truth but for the chance of staying."""
    for family, values, _ in families.CASES:
        name, model = type(family).__name__, bh.HMM(3, family)
        if name not in peers.HMMLEARN_FAMILIES:
            continue
        known, y = families.simulated(model, values, steps)
        start = {key: x.to_numpy() for key, x in known.params.items()}
        start["transition"] = problems.sticky(3, 0.7)
        ours = partial(model.fit_ml, y, init=start, tol=1e-3)
        fit, first = once(ours)
        goal, work = fit.log_likelihood, f"`{name}`, K=3, T={steps:,}"
        peer = peers.hmmlearn_em(partial(peers.hmmlearn_family, name), start, goal, y, [steps])
        row, reached = contest(work, ours, first, {"hmmlearn": peer}, 2)
        require(np.allclose(reached, goal, 0, 0.1), work)
        yield row


def mixture() -> Iterator[dict]:
    from sklearn.mixture import GaussianMixture

    for size, steps in [(3, 100_000), (5, 4000)]:
        y, _, truth = problems.gaussians(size, steps)
        start = {
            "weights": truth["initial"],
            "loc": truth["loc"] + 0.4,
            "scale": np.full(size, 1.5),
        }
        ours = partial(bh.Mixture(size, bh.Gaussian()).fit_ml, y, init=start, tol=1e-3)
        estimate, first = once(ours)
        goal, work = estimate.log_likelihood, f"A mixture, K={size}, {steps:,} points"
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
        others = {"scikit-learn": partial(fit, 0, reached.argmax() + 1)}
        yield contest(work, ours, first, others, 2)[0]


def regression() -> Iterator[dict]:
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    for steps in (250, 5000):
        rng = np.random.default_rng(steps)
        path, x = problems.sticky_path(rng, 2, steps, 0.95), rng.normal(size=steps)
        frame = pd.DataFrame({"y": rng.normal(2 * path + (1 - 2 * path) * x, 1 + path / 2), "x": x})
        model = bh.HMM(2, {"y": bh.Regression(["x"])}, initial="stationary")
        ours = partial(model.fit_ml, frame)
        fit, first = once(ours)
        peer = MarkovRegression(frame["y"], 2, exog=frame[["x"]], switching_variance=True)
        work = f"Switching regression from default starts, K=2, T={steps:,}"
        others = {"statsmodels": partial(peer.fit, cov_type="none")}
        row, (theirs,) = contest(work, ours, first, others, 2)
        require(abs(theirs.llf - fit.log_likelihood) < 1e-2, work)
        yield row
