"""A mixture of normal distributions that follows posterior draws, skewed or in several modes."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, softmax

from bayeshmm.inference.search import clusters

_MOST, _ROUNDS = 8, 25
_DRAWS_A_COORDINATE = 25  # that each component needs


class Proposal(NamedTuple):
    """The weight, mean and lower Cholesky factor of each component."""

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    @classmethod
    def fitted(cls, x: np.ndarray, modes: np.ndarray, rng: np.random.Generator) -> "Proposal":
        """By EM, from clusters of the draws (N, d) within each of their `modes`."""
        size, labels = x.shape[1], np.zeros(len(x), int)
        for mode in np.unique(modes):
            own = x[modes == mode]
            own = (own - own.mean(0)) / (own.std(0) + 1e-300)
            count = int(np.clip(len(own) // (_DRAWS_A_COORDINATE * (size + 1)), 1, _MOST))
            centres = clusters.k_means(own, count, rng, steps=6)
            labels[modes == mode] = labels.max() + 1 + clusters.nearest(own, centres)
        shares = 1.0 * (labels[:, None] == np.unique(labels))
        for _ in range(_ROUNDS if shares.shape[1] > 1 else 1):
            counts = shares.sum(0) + 1e-9
            means = (shares.T @ x + 1e-9 * x.mean(0)) / counts[:, None]
            sums = np.array([(x - m).T * w @ (x - m) for m, w in zip(means, shares.T, strict=True)])
            # Few draws say little of a shape, so each leans on that of all, and that on no tilt.
            pooled, trust = sums.sum(0) / len(x), len(x) / (len(x) + 4 * size)
            pooled = trust * pooled + (1 - trust) * np.diag(np.diag(pooled))
            lean = 2 * size + 2
            covariances = (sums + lean * pooled) / (counts + lean)[:, None, None]
            law = cls(counts / counts.sum(), means, np.linalg.cholesky(covariances))
            shares = softmax(law._by_component(x), 1)
        return law

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return logsumexp(self._by_component(x), 1)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        sizes = rng.multinomial(count, self.weights)
        each = zip(sizes, self.means, self.roots, strict=True)
        return np.vstack([m + rng.standard_normal((n, len(m))) @ root.T for n, m, root in each])

    def _by_component(self, x: np.ndarray) -> np.ndarray:
        columns = []
        for weight, mean, root in zip(*self, strict=True):
            squares = (solve_triangular(root, (x - mean).T, lower=True) ** 2).sum(0)
            columns.append(np.log(weight) - np.log(np.diag(root)).sum() - squares / 2)
        return np.column_stack(columns) - x.shape[1] / 2 * np.log(2 * np.pi)
