"""R-hat and effective sample sizes, as ArviZ computes them."""

from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import effective_sample_size

MAX_R_HAT = 1.01
MIN_ESS = 400


class Mixing(NamedTuple):
    """For each quantity. NaN where there are too few draws to say."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def mixing(draws: np.ndarray) -> Mixing:
    """Of draws (chain, draw, quantity). A single chain is compared with itself, in halves."""
    from arviz_stats.base import array_stats

    chains, length, count = draws.shape
    if length < 8 or not count:
        return Mixing(*np.full((3, count), np.nan))
    draws = np.ascontiguousarray(np.moveaxis(draws, 2, 0))
    several = draws if chains > 1 else draws[..., : length // 2 * 2].reshape(count, 2, -1)
    with np.errstate(all="ignore"):
        return Mixing(
            array_stats.rhat(several),
            array_stats.ess(draws),
            array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        )


def autocorrelation_time(draws: np.ndarray) -> float:
    """Of the slowest quantity, within chains (chain, draw, quantity). Short ones understate it."""
    with np.errstate(all="ignore"):
        ess = effective_sample_size(draws - draws.mean(1, keepdims=True))
    return float(np.nanmax(draws.shape[0] * draws.shape[1] / ess, initial=1))
