"""The posterior mass of one basin, by bridge sampling (Meng and Wong, 1996)."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from bayeshmm.inference.mcmc.convergence import autocorrelation_time
from bayeshmm.inference.modes.basins import Basins, aligned
from bayeshmm.inference.modes.laplace import Mode, shrunk_covariance
from bayeshmm.inference.optimise import ascent
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate.base import TINY
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.transforms import Circular
from bayeshmm.support.workers import Tick

MOST = 1000  # the draws, and as many proposals, at which the density is worked out


class Mass(NamedTuple):
    """The log of a basin's mass, up to a constant that all basins share, and its standard error."""

    log: float
    error: float


class Task(NamedTuple):
    """A basin, with its highest mode, its draws in the order made, and a random stream."""

    basin: int
    mode: Mode
    draws: np.ndarray
    key_data: np.ndarray


def mass_of(basins: Basins, batch: Batch, task: Task, tick: Tick) -> Mass:
    """A normal law is fitted to half of the draws, and bridged to the other half.

    The posterior is cut to the basin, and to one labelling of its states.
    """
    joint, mode = basins.joint.anchored(task.mode.anchors), task.mode
    draws = aligned(joint, basins.symmetry, task.draws, mode.packed)
    point = ascent.unconstrain(joint, draws, TINY)
    # Alternate stretches, so that each half has some of every chain, yet few neighbouring draws.
    is_fitted = np.arange(len(point)) // 10 % 2 == 0
    centre = point[is_fitted].mean(0)
    whitened = np.linalg.solve(mode.root, (point - centre).T).T
    factor = np.linalg.cholesky(shrunk_covariance(whitened[is_fitted]))
    held = np.flatnonzero(~is_fitted)
    held = held[np.linspace(0, len(held) - 1, min(len(held), MOST)).astype(int)]
    noise = np.random.default_rng(task.key_data).standard_normal((len(held), len(centre)))

    target = ascent.Objective(joint, batch, True, tick)
    fits = [target.at(x).fit for x in (*point[held], *(centre + noise @ (mode.root @ factor).T))]
    packed = np.array([fit.packed for fit in fits])
    standard = np.vstack([solve_triangular(factor, whitened[held].T, lower=True).T, noise])
    log_proposal = -(standard**2).sum(1) / 2 - np.linalg.slogdet(mode.root @ factor)[1]
    ratios = np.array([fit.objective for fit in fits]) - log_windows(joint, packed) - log_proposal

    of_draws, of_proposals = np.split(ratios, 2)
    is_finite = np.isfinite(of_proposals)
    proposals = np.where(is_finite[:, None], packed[len(held) :], mode.packed)
    relabelled = aligned(joint, basins.symmetry, np.vstack([draws, proposals]), mode.packed)
    change = relabelled[len(draws) :] - proposals
    is_same = (change == 0) | np.isclose(abs(change), 2 * np.pi)
    is_inside = is_finite & is_same.all(1) & (basins.holding(proposals) == task.basin)
    return bridged(of_draws[np.isfinite(of_draws)], np.where(is_inside, of_proposals, -np.inf))


def bridged(of_draws: np.ndarray, of_proposals: np.ndarray) -> Mass:
    """From the log of the posterior's density over the proposal's, at draws of each."""
    from scipy.optimize import brentq

    def excess(log_mass: float) -> float:
        return expit(of_proposals - log_mass).mean() - expit(log_mass - of_draws).mean()

    if not len(of_draws) or not np.isfinite(of_proposals).any():
        return Mass(-np.inf, np.inf)
    low, high = min(of_proposals.max(), of_draws.min()), max(of_proposals.max(), of_draws.max())
    log_mass = brentq(excess, low - 30, high + 30)
    forth, back = expit(of_proposals - log_mass), expit(log_mass - of_draws)
    memory = max(autocorrelation_time(back[None, :, None]), 1)
    variance = sum(t * (x / x.mean()).var() / len(x) for x, t in ((forth, 1), (back, memory)))
    return Mass(log_mass, float(np.sqrt(variance)))


def log_windows(joint: Joint, packed: np.ndarray) -> np.ndarray:
    """What the sampler's density adds to keep angles within a turn. A single turn needs none."""
    params, total = joint.unpack(packed), np.zeros(len(packed))
    for p in joint.parameters:
        if isinstance(transform := p.transform, Circular):
            total += jax.vmap(lambda x, s=transform: s.constrain(x, x.shape)[1])(params[p.name])
    return total
