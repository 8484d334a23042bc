"""Effective samples and sweeps a second."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from arviz_stats.base import array_stats

import bayeshmm as bh
from bayeshmm.support.workers import num_cores
from benchmarks import peers, problems
from benchmarks.harness import Timed, duration, in_turns, installed, require, timed, verdict

# States, steps, the gap between means in standard deviations, the chance of staying, the target.
CASES = [
    (3, 10_000, 2.5, 0.95, 200),
    (3, 5000, 1.3, 0.9, 150),
    (8, 10_000, 2.5, 0.95, 200),
    (2, 400, 2.0, 0.9, None),
    (5, 2500, 3.0, 0.8, None),
]


def smallest_ess(draws: Any) -> float:
    arrays = [np.asarray(draws[name]) for name in draws if name != "initial"]
    flat = np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], -1)
    return float(array_stats.ess(np.moveaxis(flat[..., flat.std((0, 1)) > 0], -1, 0)).min())


def ess_row(work: str, ours: Timed, theirs: dict, check: str, target: float | None) -> dict:
    """`theirs` holds each peer's draws and seconds. Their means of `check` must match ours."""
    draws = ours.result.draws
    mean, sd = (f(np.sort(draws[check], -1), axis=(0, 1)) for f in (np.mean, np.std))
    for peer, _ in theirs.values():
        require((abs(np.sort(peer[check], -1).mean((0, 1)) - mean) < sd).all(), work)
    rates = {name: smallest_ess(peer) / seconds for name, (peer, seconds) in theirs.items()}
    rate = smallest_ess(draws) / ours.later
    return {
        "Work": work,
        "Sampler": ours.result.sampler,
        "First call": duration(ours.first),
        "Later calls": duration(ours.later),
        "ESS/s": f"{rate:,.0f}",
        "Peers' ESS/s": ", ".join(f"{name} {float(f'{x:.3g}'):,g}" for name, x in rates.items()),
    } | verdict(rate / max(rates.values()), target)


def bayes() -> Iterator[dict]:
    for size, steps, gap, stay, target in CASES:
        y, _, truth = problems.gaussians(size, steps, gap, stay)
        ours = timed(lambda: bh.HMM(size, bh.Gaussian()).fit_bayes(y), 3)
        theirs = {"NumPyro": peers.numpyro_nuts(peers.numpyro_gaussians(y, size), truth)}
        # Stan is the slower peer, and with more states would take many minutes.
        if size <= 3 and peers.stan_model() is not None:
            theirs["Stan"] = peers.stan_nuts(y, truth)
        yield ess_row(
            f"K={size}, T={steps:,}, {gap} sd apart, stay {stay}", ours, theirs, "loc", target
        )


def movement() -> Iterator[dict]:
    rng, steps = np.random.default_rng(0), 2000
    x, path = rng.normal(size=steps), [0]
    truth = {"step_mean": np.array([1.0, 5]), "step_sd": np.array([0.5, 3])}
    truth |= {"angle_loc": np.array([2.0, 0]), "angle_concentration": np.array([1.0, 8])}
    truth["coef"] = np.array([[-2.0, 0.8], [-2, -0.8]])
    for t in range(1, steps):
        path.append(path[-1] ^ (rng.logistic() < truth["coef"][path[-1]] @ [1, x[t]]))
    mean, sd = truth["step_mean"][path], truth["step_sd"][path]
    step = rng.gamma((mean / sd) ** 2, sd**2 / mean)
    angle = rng.vonmises(truth["angle_loc"][path], truth["angle_concentration"][path])

    def plain() -> None:
        mean, sd, concentration = (
            numpyro.sample(name, dist.LogNormal(0, 2).expand([2]))
            for name in ("step_mean", "step_sd", "angle_concentration")
        )
        loc = numpyro.sample("angle_loc", dist.Uniform(-np.pi, np.pi).expand([2]))
        coef = numpyro.sample("coef", dist.Normal(0, 2.5).expand([2, 2]))
        logits = (coef[:, 0] + coef[:, 1] * x[:, None])[..., None] * (1 - np.eye(2))
        terms = dist.Gamma((mean / sd) ** 2, mean / sd**2).log_prob(step[:, None])
        terms += dist.VonMises(loc, concentration).log_prob(angle[:, None])
        numpyro.factor("y", peers.forward_scan(jnp.log(0.5), jax.nn.log_softmax(logits), terms))

    channels = {"step": bh.Gamma(), "angle": bh.VonMises()}
    model = bh.HMM(2, channels, transitions=bh.LogitTransitions(["x"]))
    frame = pd.DataFrame({"step": step, "angle": angle, "x": x})
    ours, theirs = timed(lambda: model.fit_bayes(frame)), peers.numpyro_nuts(plain, truth)
    work = f"Gamma steps, von Mises angles, a covariate; K=2, T={steps:,}"
    yield ess_row(work, ours, {"NumPyro": theirs}, "step_mean", 5)


def sweeps() -> Iterator[dict]:
    if not installed("deeptime"):
        return
    from deeptime.markov import hmm

    for size, steps in [(3, 100_000), (3, 10_000), (8, 20_000)]:
        y, probs = problems.symbols(size, steps)
        model = bh.HMM(size, bh.Categorical(), transitions=bh.Transitions(1))
        start = hmm.HiddenMarkovModel(problems.sticky(size, 0.95), probs)
        start = hmm.MaximumLikelihoodHMM(start, 1, reversible=False, maxit=1).fit_fetch([y])
        peer = hmm.BayesianHMM(start, n_samples=300, reversible=False, stride=1)
        fit = partial(model.fit_bayes, y, sampler="gibbs")
        ours, (theirs, _, seconds), search = in_turns(
            [
                lambda: fit(num_warmup=100),
                lambda: peer.fit([y], n_burn_in=0).fetch_model(),
                # One draw leaves the search for start values, which the peer is spared.
                lambda: fit(num_warmup=0, num_samples=1),
            ],
            2,
        )
        count = 4 * (100 + 1000 * ours.result.thin)
        stays = np.mean([np.diag(s.transition_model.transition_matrix) for s in theirs.samples], 0)
        work = f"Categorical, K={size}, T={steps:,}"
        require(
            np.allclose(
                np.sort(stays), np.sort(np.diag(ours.result.params["transition"])), atol=0.01
            ),
            work,
        )
        share, peer_cost = min(num_cores(), 4) / count / steps, seconds / 300 / steps
        cost, alone = ours.later * share, (ours.later - search.later) * share
        yield {
            "Work": work,
            "Later calls": duration(ours.later),
            "A step on a core": f"{cost * 1e9:.0f} ns",
            "Sweeps alone": f"{alone * 1e9:.0f} ns, {peer_cost / alone:.1f}x",
            "deeptime": f"{peer_cost * 1e9:.0f} ns",
        } | verdict(peer_cost / cost, 2)
