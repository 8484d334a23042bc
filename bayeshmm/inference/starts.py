"""Start values, as guesses of the state at each step.

A guess enters the first climb as soft evidence on the states, so any family turns it into
parameters with no code of its own.
"""

from dataclasses import dataclass

import numpy as np

from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint

_SAMPLE = 1000
# How many steps are averaged, whether spreads count too, and whether to cut at quantiles or to
# cluster. Averaging finds persistent states that overlap, and spreads find changes of variance.
_RECIPES = [
    (1, False, False),
    (1, False, True),
    (7, True, False),
    (5, False, False),
    (15, True, True),
    (1, False, False),
    (1, True, False),
    (3, False, True),
    (25, False, False),
    (3, True, False),
]


@dataclass(frozen=True)
class Guesser:
    """Standardised features of each step, and a guess from them for each seed."""

    features: np.ndarray
    seen: np.ndarray
    batch: Batch
    num_states: int
    exchangeable: bool
    has_memory: bool  # whether neighbouring steps tend to share a state

    @classmethod
    def of(cls, joint: Joint, batch: Batch, exchangeable: bool) -> "Guesser":
        channels = zip(joint.channels, batch.inputs[2:], strict=True)
        features = np.hstack([_standard(c.family.features(observed)) for c, observed in channels])
        seen = ~np.isnan(features).all(1)
        features = np.nan_to_num(features).astype(np.float32)
        has_memory = not joint.transitions.is_independent
        return cls(features, seen, batch, joint.num_states, exchangeable, has_memory)

    def guess(self, number: int, seed: int) -> np.ndarray:
        """A state for each step, or -1. Low numbers are the guesses that most often succeed."""
        rng = np.random.default_rng([seed, number])
        if self.has_memory and not self.exchangeable and number % 6 == 3:
            labels = self._in_order_of_time()
        else:
            labels = self._cluster(number, rng, self.seen, self.num_states)
            if not self.exchangeable and number > 1:
                labels = np.append(rng.permutation(self.num_states), -1)[labels]
        return self._agreeing_with_known(labels)

    def variation(self, path: np.ndarray, number: int, seed: int) -> np.ndarray:
        """A guess like `path`, with two similar states merged and another split in two."""
        rng = np.random.default_rng([seed, number, 1])
        labels, size = np.where(self.seen, path, -1), self.num_states
        counts = np.bincount(labels + 1, minlength=size + 1)[1:]
        x = np.hstack([self.features, abs(self.features)])
        means = np.array([x[labels == k].sum(0) for k in range(size)]) / counts.clip(1)[:, None]
        # Ward's cost of each merger.
        pairs = np.transpose(np.triu_indices(size, 1))
        gaps = (np.diff(means[pairs], axis=1) ** 2).sum((1, 2))
        cost = gaps * counts[pairs].prod(1) / counts[pairs].sum(1).clip(1)
        kept, freed = pairs[np.argsort(cost)[min(number // size, len(pairs) - 1)]]
        labels[labels == freed] = kept
        divided = kept if number % size == freed else number % size
        rows = labels == divided
        if rows.sum() > 1:
            recipe = int(rng.choice([0, 0, 1, 2, 3, 4, 11])) if number >= size else 0
            labels[rows & (self._cluster(recipe, rng, rows, 2) == 1)] = freed
        return self._agreeing_with_known(labels)

    def _cluster(
        self, number: int, rng: np.random.Generator, rows: np.ndarray, count: int
    ) -> np.ndarray:
        """Labels for all steps, from `count` clusters of those in `rows`."""
        window, with_spread, by_quantile = _RECIPES[number % len(_RECIPES)]
        repeat = number >= len(_RECIPES)
        chosen = rng.choice(np.flatnonzero(rows), _SAMPLE)
        x = self.features - self.features[chosen].mean(0)
        if repeat and x.shape[1] > 1:
            x = x * np.array(rng.exponential(size=x.shape[1]), x.dtype)
        if with_spread:
            x = abs(x) if by_quantile else np.hstack([x, 2 * abs(x)])
        if self.has_memory:
            x = _moving_average(x, min(window, 1 + int(rows.sum()) // (8 * count)))
        sample = x[chosen]
        axis = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))[1][:, -1]
        axis = axis * np.sign(axis[abs(axis).argmax()])
        if by_quantile:
            shares = rng.dirichlet(np.full(count, 2 if repeat else 1e6))
            # A little noise breaks ties, so that no state starts empty.
            position = x @ axis + 1e-3 * rng.standard_normal(len(x))
            return np.searchsorted(np.quantile(position[chosen], shares.cumsum()[:-1]), position)
        centres = _k_means(sample, count, rng, steps=1 if repeat and number % 2 else 6)
        labels = _nearest(x, centres[np.argsort(centres @ axis)])
        for empty in np.flatnonzero(np.bincount(labels[rows], minlength=count) == 0):
            # More states than distinct values: split the commonest state, by stretches of time.
            half = rng.random(len(x) // 4 + 1).repeat(4)[: len(x)] < 0.5
            labels[half & (labels == np.bincount(labels[rows]).argmax())] = empty
        return labels

    def _in_order_of_time(self) -> np.ndarray:
        """Equal stretches of each sequence, as a left-to-right model expects."""
        first = self.batch.first
        starts, sequence = np.flatnonzero(first), first.cumsum() - 1
        lengths = np.diff(starts, append=len(first))
        return (np.arange(len(first)) - starts[sequence]) * self.num_states // lengths[sequence]

    def _agreeing_with_known(self, labels: np.ndarray) -> np.ndarray:
        known, labels = self.batch.known, np.where(self.seen, labels, -1)
        if (known < 0).all():
            return labels.astype(known.dtype)
        from scipy.optimize import linear_sum_assignment

        both = (known >= 0) & (labels >= 0)
        overlap = np.zeros((self.num_states, self.num_states))
        np.add.at(overlap, (labels[both], known[both]), 1)
        renamed = np.append(linear_sum_assignment(overlap, maximize=True)[1], -1)
        return np.where(known >= 0, known, renamed[labels]).astype(known.dtype)


def _standard(x: np.ndarray) -> np.ndarray:
    """Columns about their means, with outliers pulled in so that none takes a state to itself."""
    seen = ~np.isnan(x)
    count = np.maximum(seen.sum(0), 1)
    x = x - np.nansum(x, 0) / count
    spread = np.sqrt(np.nansum(x**2, 0) / count)
    return np.clip(x / np.where(spread > 0, spread, 1), -4, 4)


def _moving_average(x: np.ndarray, window: int) -> np.ndarray:
    if window < 2:
        return x
    padded = np.pad(x, ((window // 2 + 1, (window - 1) // 2), (0, 0)), "edge")
    totals = padded.cumsum(0, float)
    return ((totals[window:] - totals[:-window]) / window).astype(x.dtype)


def _nearest(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (np.dot(x, 2 * centres.T) - (centres**2).sum(1)).argmax(1)


def _k_means(x: np.ndarray, count: int, rng: np.random.Generator, steps: int) -> np.ndarray:
    """Greedy k-means++ and a few of Lloyd's steps."""
    centres = x[rng.integers(len(x), size=count)]
    distance = ((x - centres[0]) ** 2).sum(1)
    for k in range(1, count):
        drawn = np.searchsorted(distance.cumsum(), rng.random(3) * distance.sum())
        tries = x[drawn.clip(max=len(x) - 1)]
        distances = np.minimum(distance, ((x - tries[:, None]) ** 2).sum(2))
        best = distances.sum(1).argmin()
        centres[k], distance = tries[best], distances[best]
    for _ in range(steps):
        members = (_nearest(x, centres) == np.arange(count)[:, None]).astype(x.dtype)
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, np.dot(members, x) / np.maximum(sizes, 1), centres)
    return centres
