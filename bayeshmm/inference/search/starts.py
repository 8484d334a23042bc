"""Start values, as guesses of the state at each step.

A guess enters the first climb as evidence on the states, so any family turns it into parameters
with no code of its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeshmm.inference.search import clusters
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint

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
_FARTHEST = 4  # standard deviations; outliers are pulled in, so that none takes a state to itself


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
        channels = joint.with_data(batch)
        features = np.hstack([channel.family.features(observed) for channel, observed in channels])
        seen, has_memory = ~np.isnan(features).all(1), not joint.dynamics.is_independent
        features = clusters.standardised(features)
        return cls(features, seen, batch, joint.num_states, exchangeable, has_memory)

    def guess(self, number: int, seed: int) -> np.ndarray:
        """A state for each step, or -1. Low numbers are the guesses that most often succeed."""
        rng = np.random.default_rng([seed, number])
        if self.has_memory and not self.exchangeable and number % 6 == 3:
            labels = self._in_order_of_time()
        else:
            labels = self._cluster(number, rng)
            if not self.exchangeable and number > 1:
                labels = np.append(rng.permutation(self.num_states), -1)[labels]
        return self.agreeing_with_known(labels)

    def agreeing_with_known(self, labels: np.ndarray) -> np.ndarray:
        """The labels, renamed to match any known states, and -1 where nothing is seen."""
        known, labels = self.batch.known, np.where(self.seen, labels, -1)
        if (known < 0).all():
            return labels.astype(known.dtype)
        renamed = renamed_to_match(labels, known, self.num_states)
        return np.where(known >= 0, known, renamed).astype(known.dtype)

    @cached_property
    def _bounded(self) -> np.ndarray:
        return np.clip(self.features, -_FARTHEST, _FARTHEST).astype(np.float32)

    def _cluster(self, number: int, rng: np.random.Generator) -> np.ndarray:
        """Labels for all steps, from clusters of those that are seen."""
        window, with_spread, by_quantile = _RECIPES[number % len(_RECIPES)]
        repeat, rows, count = number >= len(_RECIPES), self.seen, self.num_states
        chosen = rng.choice(np.flatnonzero(rows), clusters.SAMPLE)
        x = self._bounded - self._bounded[chosen].mean(0)
        if repeat and x.shape[1] > 1:
            x = x * np.array(rng.exponential(size=x.shape[1]), x.dtype)
        if with_spread:
            x = abs(x) if by_quantile else np.hstack([x, 2 * abs(x)])
        if self.has_memory:
            x = clusters.moving_average(x, min(window, 1 + int(rows.sum()) // (8 * count)))
        sample = x[chosen]
        axis = clusters.main_axis(sample)
        if by_quantile:
            shares = rng.dirichlet(np.full(count, 2 if repeat else 1e6))
            # A little noise breaks ties, so that no state starts empty.
            position = x @ axis + 1e-3 * rng.standard_normal(len(x))
            return np.searchsorted(np.quantile(position[chosen], shares.cumsum()[:-1]), position)
        centres = clusters.k_means(sample, count, rng, steps=1 if repeat and number % 2 else 6)
        labels = clusters.nearest(x, centres[np.argsort(centres @ axis)])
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


def renamed_to_match(labels: np.ndarray, others: np.ndarray, num_states: int) -> np.ndarray:
    """`labels` under the names that agree with `others` at the most steps. -1 stays -1."""
    from scipy.optimize import linear_sum_assignment

    names = linear_sum_assignment(overlap(labels, others, num_states), maximize=True)[1]
    return np.append(names, -1)[labels]


def overlap(labels: np.ndarray, others: np.ndarray, num_states: int) -> np.ndarray:
    """How many steps have each pair of a label and another, (K, K). -1 is no label."""
    both, counts = (others >= 0) & (labels >= 0), np.zeros((num_states, num_states))
    np.add.at(counts, (labels[both], others[both]), 1)
    return counts
