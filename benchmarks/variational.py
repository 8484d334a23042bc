"""Variational Bayes: from the same start to the same bound, and the width of its intervals."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import bayeshmm as bh
from bayeshmm.results.diagnostics import quietly
from benchmarks import peers, problems
from benchmarks.harness import contest, once, require

PRIOR = bh.NormalInverseGamma(0.0, 0.01, 1.5, 0.5)


def variational() -> Iterator[dict]:
    for work, size, lengths in [
        ("K=3, T=100,000", 3, [100_000]),
        ("K=16, T=20,000", 16, [20_000]),
        ("K=3, 2,000 sequences of 20", 3, [20] * 2000),
        ("K=6, T=3,000", 6, [3000]),
        ("K=2, T=100", 2, [100]),
    ]:
        y, _, truth = problems.gaussians(size, int(np.sum(lengths)))
        start = truth | {"transition": problems.sticky(size, 0.7), "scale": np.full(size, 1.5)}
        start["loc"] = truth["loc"] + np.random.default_rng(0).uniform(-0.6, 0.6, size)
        data = np.split(y, np.cumsum(lengths)[:-1])
        model = bh.HMM(size, bh.Gaussian(prior=PRIOR), transitions=bh.Transitions(1.0))
        with quietly():
            # The peer is given our first update, which we count and it does not.
            first = model.fit_vi(data, init=start, max_iter=0, num_samples=1)
        ours = partial(model.fit_vi, data, init=start, tol=1e-3)
        fit, seconds = once(ours)
        # hmmlearn's bound leaves out the normal density's constant.
        goal = fit.elbo + len(y) / 2 * np.log(2 * np.pi)
        others = {"hmmlearn": peers.hmmlearn_em(_hmmlearn, first, goal, y, lengths)}
        row, reached = contest(work, ours, seconds, others, 2)
        require(np.allclose(reached, goal, 0, 0.1), work)
        yield row


def narrowness(repeats: int = 10) -> Iterator[dict]:
    """The median width of 90% intervals, as a share of those of `fit_bayes` on the same data."""
    model, names = bh.HMM(2, bh.Gaussian()), ["transition[0, 0]", "loc[0]", "scale[0]"]
    for gap in (4, 2.5, 1.5, 1):
        shares: dict[str, list] = {"structured": [], "mean_field": []}
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            y = rng.normal(gap * problems.sticky_path(rng, 2, 500, 0.95))
            with quietly():
                exact = _widths(model.fit_bayes(y, sampler="gibbs", num_samples=500), names)
                for name, found in shares.items():
                    found.append(_widths(model.fit_vi(y, factorization=name), names) / exact)
        for name, found in shares.items():
            medians = zip(names, np.median(found, 0), strict=True)
            yield {"Gap": f"{gap:g} sd", "Factorization": name} | {
                entry: f"{share:.0%}" for entry, share in medians
            }


def _widths(fit: bh.Posterior, names: list[str]) -> np.ndarray:
    rows = fit.summary().loc[names]
    return (rows["95%"] - rows["5%"]).to_numpy()


def _hmmlearn(start: Any) -> Any:
    from hmmlearn.vhmm import VariationalGaussianHMM

    (moves, initial, normal), size = start.factors, len(start.states)
    peer = VariationalGaussianHMM(size, "diag", init_params="", implementation="scaling")
    peer.startprob_prior_, peer.startprob_posterior_ = np.ones(size), initial.concentration
    peer.transmat_prior_, peer.transmat_posterior_ = np.ones((size, size)), moves.concentration
    for stage, source in (("prior", PRIOR), ("posterior", normal)):
        full = np.ones(size)
        setattr(peer, f"means_{stage}_", (source.loc * full)[:, None])
        setattr(peer, f"beta_{stage}_", source.count * full)
        setattr(peer, f"dof_{stage}_", 2 * source.shape * full)
        setattr(peer, f"scale_{stage}_", (2 * source.scale * full)[:, None])
    peer.covars_ = (normal.scale / normal.shape)[:, None]
    return peer
