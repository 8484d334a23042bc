"""The covariances that an inverse-Wishart prior should expect of a pilot fit's states.

A weak prior charges each state for all its D (D + 1) / 2 entries, which from about ten columns on
outweighs a clear difference in the means. So the prior is centred on what the states have in
common, as firmly as one state's covariance predicts another's.
"""

import numpy as np
from scipy.special import multigammaln

from bayeshmm.model.rescaling.spreads import COLLAPSED, FEWEST

# The share by which the prior may move a variance of a state of 50 steps or more.
_DISTORTION = 0.14


def expected_covariances(
    usual: np.ndarray, covariances: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """Covariances for the prior to expect, and its weight in steps; None if no state is clear.

    Args:
        usual: The covariance that the prior now expects, (D, D).
        covariances: Each state's, (K, D, D), from this many `steps`.

    Returns:
        One covariance if that suits all states, and otherwise one for each.
    """
    size = len(usual)
    variances = np.diagonal(covariances, 0, 1, 2)
    is_clear = (steps >= FEWEST) & (variances > COLLAPSED**2 * np.diag(usual)).all(1)
    if not is_clear.any():
        return None
    own, n, sd = covariances[is_clear], steps[is_clear], np.sqrt(variances[is_clear])
    units = sd[:, :, None] * sd[:, None, :]
    # Either the states share their covariance, or only their correlations.
    common, scaled = _average(own, n), units * _average(own / units, n)
    if len(n) == 1:
        return common[None], 1.0

    weights = np.geomspace(1, min(size**2, max(size, n.min() / 2)), 8)
    evidence = np.empty((2, len(n), len(weights)))
    for k in range(len(n)):
        others = np.arange(len(n)) != k
        evidence[0, k] = _evidence(own[k], n[k], _average(own[others], n[others]), weights)
        from_correlations = units[k] * _average((own / units)[others], n[others])
        # This one has already seen the state's variances.
        evidence[1, k] = _evidence(own[k], n[k], from_correlations, weights) - size
        # The state will take the option that it likes best, which must leave its variances alone.
        options = np.array([common, *scaled])
        moved = abs(np.diagonal(options, 0, 1, 2) / sd[k] ** 2 - 1).max(1)[:, None]
        distorts = moved * weights / (weights + n[k]) > _DISTORTION * max(1, 50 / n[k])
        taken = np.argmax([_evidence(own[k], n[k], option, weights) for option in options], 0)
        evidence[0, k, distorts[0]] = -np.inf
        evidence[:, k, distorts[taken, np.arange(len(weights))]] = -np.inf
    best = evidence.max(0).sum(0).argmax()
    weight, shares_all = float(weights[best]), evidence[0, :, best] >= evidence[1, :, best]

    expected = np.where(shares_all[:, None, None], common, scaled)
    if weight < size:
        # The states have little in common, so those with enough steps speak for themselves.
        stands_alone = (n >= 2 * size + FEWEST) & (np.linalg.cond(own / units) < COLLAPSED**-2)
        expected = np.where(stands_alone[:, None, None], own, expected)
    if (expected == common).all():
        return common[None], weight
    return np.concatenate([expected, np.repeat(common[None], (~is_clear).sum(), 0)]), weight


def _average(matrices: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Their mean over steps, drawn towards its diagonal if those are too few to make it regular."""
    mean = np.tensordot(steps, matrices, 1) / steps.sum()
    share = np.clip(1 - (steps - 1).sum() / (2 * len(mean)), 1e-11, 1)
    return (1 - share) * mean + share * np.diag(np.diag(mean))


def _evidence(own: np.ndarray, n: float, expected: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The log probability of `n` steps with the covariance `own`, under a prior of each weight."""
    size, scale = len(own), weights[:, None, None] * expected
    df, n = weights + size + 1, n - 1
    before, after = np.linalg.slogdet(scale)[1], np.linalg.slogdet(scale + (n + 1) * own)[1]
    gammas = multigammaln((df + n) / 2, size) - multigammaln(df / 2, size)
    return gammas + df / 2 * before - (df + n) / 2 * after
