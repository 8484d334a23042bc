"""R-hat and effective sample sizes, as ArviZ computes them."""

from typing import NamedTuple

import numpy as np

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
    """A quick estimate, for the slowest quantity, from short chains (chain, draw, quantity)."""
    centred = draws - draws.mean(1, keepdims=True)
    variance = np.maximum((centred**2).mean((0, 1)), 1e-300)
    lagged = [(centred[:, lag:] * centred[:, :-lag]).mean((0, 1)) / variance for lag in (1, 2)]
    # A slow part hides behind a fast one at lag 1, and shows in the decay from there to lag 2.
    first = np.clip(lagged[0], 1e-3, 0.995)
    decay = np.where(first > 0.4, np.clip(lagged[1] / first, 0, 0.99), first)
    return float((1 + 2 * first / (1 - decay)).max())
