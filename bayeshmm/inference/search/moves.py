"""Split-and-merge moves: from the path of one optimum, guesses at the paths of better ones.

A move splits one state in two, and merges two of the states that then exist. There are far too many
to climb from each, so they are ranked by a stand-in for the model that takes no pass over time:
normal features in each state, and a Markov chain through the guessed path.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from bayeshmm.inference.search import clusters
from bayeshmm.inference.search.starts import Guesser

_FEWEST = 4  # steps in a state that is worth splitting
_MERGERS = 4  # those that are scored in full for each split
# To hand less than this share of a state to a neighbour is no move: a climb would hand it back.
_REAL_SHARE = 0.15


class Move(NamedTuple):
    """A guess of the states.

    Attributes:
        gain: The change in log-likelihood that the stand-in expects.
        size: The number of steps in the state that is split.
        parents: For each state, the one that held most of its steps before.
    """

    gain: float
    size: int
    guess: np.ndarray
    parents: np.ndarray


class _Split(NamedTuple):
    """Rows that leave `state` for a new one, and the two states that then merge."""

    gain: float
    state: int
    rows: np.ndarray
    kept: int
    freed: int


def best_moves(guesser: Guesser, path: np.ndarray, fit: np.ndarray, count: int) -> list[Move]:
    """The `count` most promising moves from `path`, where each step has the log density `fit`."""
    stand_in, size = _StandIn(guesser, path), guesser.num_states
    fit, splits = fit[guesser.seen], []
    for state in range(size):
        rows = np.flatnonzero(stand_in.labels == state)
        if len(rows) >= _FEWEST:
            for part in _parts(stand_in, rows, fit[rows], guesser.has_memory):
                splits += stand_in.mergers(state, rows[part])
    # Each pair of a split state and a merger has its turn before any has a second.
    turns: dict[tuple, int] = {}
    ranked = []
    for split in sorted({round(s.gain, 6): s for s in splits}.values(), key=lambda s: -s.gain):
        kind = split.state, split.kept, split.freed
        turns[kind] = turns.get(kind, 0) + 1
        ranked.append((0 if split.gain > 0 and turns[kind] <= 2 else turns[kind], split))
    moves = []
    for _, split in sorted(ranked, key=lambda pair: pair[0])[:count]:
        labels, parents = stand_in.labels.copy(), np.arange(size + 1)
        labels[split.rows] = size
        labels[labels == split.freed] = split.kept
        labels[labels == size], parents[split.freed] = split.freed, split.state
        guess = np.full(len(path), -1)
        guess[guesser.seen] = labels
        steps = int(stand_in.sizes[split.state])
        moves.append(Move(split.gain, steps, guesser.agreeing_with_known(guess), parents[:size]))
    return moves


def plain_scores(guesser: Guesser, path: np.ndarray) -> np.ndarray:
    """Log densities (T, K) for the states of `path`, if they differ only in mean and in size."""
    stand_in = _StandIn(guesser, path)
    white, scores = stand_in.x @ stand_in.whitening, np.zeros((len(path), guesser.num_states))
    for state in range(guesser.num_states):
        is_own = stand_in.labels == state
        count = is_own.sum()
        squares = ((white - white[is_own].sum(0) / max(count, 1)) ** 2).sum(1)
        # A step is nearer to a mean that it is part of.
        squares[is_own] *= (count / max(count - 1, 1)) ** 2
        variance = (squares[is_own].sum() / white.shape[1] + 1) / (count + 1)
        scores[guesser.seen, state] = -(squares / variance + white.shape[1] * np.log(variance)) / 2
    return scores


def _parts(
    stand_in: "_StandIn", rows: np.ndarray, fit: np.ndarray, has_memory: bool
) -> Iterator[np.ndarray]:
    """Ways to part the `rows` of one state: by level, by spread, by crowding and by misfit."""
    raw = stand_in.x[rows]
    spread = np.sqrt(raw.var(0) + stand_in.floor)
    x = (raw - raw.mean(0)) / spread
    size, misfit = np.log(((x**2).mean(1, keepdims=True)) + 1e-12), -fit[:, None]
    views = [np.clip(x, -3, 3), size]
    if has_memory:
        short, long = (min(window, 1 + len(rows) // 8) for window in (5, 25))
        views += [clusters.moving_average(view, short) for view in (x, clusters.roughness(x))]
        views += [clusters.moving_average(view, long) for view in (x, size)]
        misfits = [clusters.moving_average(misfit, window) for window in (short, long)]
    else:
        misfits = [misfit]
    if x.shape[1] > 1:
        # Factors that move the columns together in every state would hide a difference in level.
        white = raw @ stand_in.whitening
        views += [white, clusters.moving_average(white, min(5, 1 + len(rows) // 8) * has_memory)]
    parts = [clusters.halves(view) for view in views]
    # The stretches that fit worst, down to halfway between the very worst and the usual.
    parts += [each[:, 0] > (each.max() + np.median(each)) / 2 for each in misfits]
    column = int(abs(clusters.main_axis(x[:: 1 + len(x) // clusters.SAMPLE])).argmax())
    parts.append(clusters.densest(raw[:, column], np.sqrt(12 * stand_in.floor[column])))
    for part in parts:
        if 2 <= part.sum() <= len(rows) - 2:
            yield part if 2 * part.sum() < len(rows) else ~part


class _StandIn:
    """The log-likelihood of labels for the seen steps, if features were normal in each state."""

    def __init__(self, guesser: Guesser, path: np.ndarray) -> None:
        self.x, self.labels = guesser.features[guesser.seen], path[guesser.seen].astype(int)
        self._size, self._has_memory = guesser.num_states, guesser.has_memory
        gaps = np.diff(np.sort(self.x[:: 1 + len(self.x) // 5000], 0), axis=0)
        # Rounded values and indicators are no tighter than their grid, however often they repeat.
        self.floor = np.min(gaps, 0, where=gaps > 1e-9, initial=10) ** 2 / 6
        self._groups = [self._group(self.labels == k) for k in range(self._size)]
        self.sizes = np.bincount(self.labels, minlength=self._size)
        count, _, squares = map(np.array, zip(*self._groups, strict=True))
        self._now = self._of_features(count, squares).sum() + self._of_chain(
            self._moves(self.labels)
        )

    @cached_property
    def whitening(self) -> np.ndarray:
        """A matrix that gives the features a unit covariance within states, on average."""
        means = np.array([mean for _, mean, _ in self._groups])
        some = slice(None, None, 1 + len(self.x) // 5000)
        within = self.x[some] - means[self.labels[some]]
        variances, directions = np.linalg.eigh(within.T @ within / len(within))
        return directions / np.sqrt(variances.clip(0) + 1e-6 * variances[-1] + self.floor.min())

    def mergers(self, state: int, rows: np.ndarray) -> list[_Split]:
        """The best moves in which `rows` leave `state`. They form the state numbered last."""
        labels, new = self.labels.copy(), self._size
        labels[rows] = new
        groups = [*self._groups, self._group(rows)]
        groups[state] = self._group(labels == state)
        count, mean, squares = map(np.array, zip(*groups, strict=True))
        apart = self._of_features(count, squares)

        i, j = np.triu_indices(new + 1, 1)
        is_move = (j < new) | ((i != state) & (len(rows) >= _REAL_SHARE * self.sizes[state]))
        i, j = i[is_move], j[is_move]
        both = count[i] + count[j]
        between = (count[i] * count[j] / np.maximum(both, 1))[:, None] * (mean[i] - mean[j]) ** 2
        change = self._of_features(both, squares[i] + squares[j] + between) - apart[i] - apart[j]

        moves, splits = self._moves(labels), []
        for pair in np.argsort(-change, kind="stable")[:_MERGERS]:
            kept, freed = sorted((int(i[pair]), int(j[pair])), key=lambda k: (k == new, -count[k]))
            merged = moves.copy()
            merged[kept] += merged[freed]
            merged[:, kept] += merged[:, freed]
            merged[freed] = merged[:, freed] = 0
            gain = apart.sum() + change[pair] + self._of_chain(merged) - self._now
            splits.append(_Split(float(gain), state, rows, kept, freed))
        return splits

    def _group(self, rows: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of these rows, their mean, and their squares about it."""
        x = self.x[rows]
        mean = x.sum(0) / max(len(x), 1)
        return len(x), mean, ((x - mean) ** 2).sum(0)

    def _of_features(self, count: np.ndarray, squares: np.ndarray) -> np.ndarray:
        # A few points say little of a spread, so they are not trusted with a tiny one.
        few = np.exp(-np.maximum(count - 2, 0) * 4.0)[:, None]
        variance = squares / np.maximum(count - 1, 1)[:, None] + self.floor + few
        return -count / 2 * np.log(variance).sum(1)

    def _moves(self, labels: np.ndarray) -> np.ndarray:
        size = self._size + 1
        return np.bincount(labels[:-1] * size + labels[1:], minlength=size**2).reshape(size, size)

    def _of_chain(self, moves: np.ndarray) -> float:
        counts = moves if self._has_memory else moves.sum(0, keepdims=True)
        return xlogy(counts, counts / np.maximum(counts.sum(1, keepdims=True), 1)).sum()
