"""Scores, smoothing, decoding and gradients at known parameters."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.scipy.stats import norm

import bayeshmm as bh
from benchmarks import peers, problems
from benchmarks.harness import contest, duration, installed, once, race, require, timed

SHAPES = [(3, 100_000), (2, 1_000_000), (5, 650_000), (7, 300_000), (16, 100_000), (64, 100_000)]


def dynamax_queries() -> dict:
    if not installed("dynamax"):
        return {}
    hmm = peers.dynamax()

    def compiled(kernel: Any) -> Any:
        @jax.jit
        def run(params: dict, y: Any) -> Any:
            terms = norm.logpdf(y[:, None], params["loc"], params["scale"])
            return kernel(params["initial"], params["transition"], terms)

        return jax.enable_x64(True)(lambda params, y: np.asarray(run(params, y)))

    return {
        "score": compiled(lambda *xs: hmm.hmm_filter(*xs).marginal_loglik),
        "smooth": compiled(lambda *xs: hmm.hmm_smoother(*xs).smoothed_probs),
        "decode": compiled(hmm.hmm_posterior_mode),
    }


def queries() -> Iterator[dict]:
    dynamax = dynamax_queries()
    for size, steps in SHAPES:
        y, _, params = problems.gaussians(size, steps)
        fit, peer = (
            bh.HMM(size, bh.Gaussian()).with_params(**params),
            peers.hmmlearn_gaussians(params),
        )
        for name, method in [
            ("score", "score"),
            ("smooth", "predict_proba"),
            ("decode", "predict"),
        ]:
            work, ours = f"`{name}`, K={size}, T={steps:,}", partial(getattr(fit, name), y)
            answer, first = once(ours)
            others = {"hmmlearn": partial(getattr(peer, method), y[:, None])}
            if dynamax:
                others["dynamax"] = partial(dynamax[name], params, y)
            row, theirs = contest(work, ours, first, others, 2, 0.4)
            require(all(np.allclose(answer, x, 1e-9, 1e-6) for x in theirs), work)
            yield row


def gradient() -> Iterator[dict]:
    if not installed("dynamax"):
        return
    hmm_filter = peers.dynamax().hmm_filter

    for size in (2, 3, 4, 8, 16):
        y, _, params = problems.gaussians(size, 10_000)
        terms = -0.5 * (y[:, None] - params["loc"]) ** 2
        with jax.enable_x64(True):
            arrays = jax.device_put((params["initial"], params["transition"], terms))
            times = []
            for kernel in (bh.kernels.log_likelihood, lambda *xs: hmm_filter(*xs).marginal_loglik):
                function = jax.jit(jax.value_and_grad(kernel, (0, 1, 2)))
                times.append(timed(lambda: jax.device_get(function(*arrays)), 0.5))
        work = f"K={size}, T=10,000"
        pairs = zip(*(jax.tree.leaves(time.result) for time in times), strict=True)
        require(all(np.allclose(a, b, 1e-6, 1e-6) for a, b in pairs), work)
        yield race(work, times[0], {"dynamax": times[1].later}, 5)


def latency() -> Iterator[dict]:
    y, _, params = problems.gaussians(3, 100)
    fit = bh.HMM(3, bh.Gaussian()).with_params(**params)
    stream = fit.stream()
    for work, call, limit in [
        ("`score`, K=3, T=100", lambda: fit.score(y), 1e-3),
        ("`stream().update`, K=3", lambda: stream.update(1.0), 1e-4),
    ]:
        seconds = timed(call).later
        met = "met" if seconds < limit else "**missed**"
        yield {
            "Work": work,
            "Later calls": duration(seconds),
            "Target": f"{duration(limit)}, {met}",
        }
