"""The search for optima: many starts race, the leader is varied, and the best few finish."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bayeshmm.inference.optimum import Optimum, collapse
from bayeshmm.inference.problem import Problem
from bayeshmm.inference.relabel import in_order, matching
from bayeshmm.inference.starts import Guesser
from bayeshmm.inference.symmetry import Symmetry
from bayeshmm.inference.workers import Tick, Workers, no_tick
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.pytree import Values
from bayeshmm.model.spaces import Simplex

_HEAT = 20  # steps that every start gets
_ROUGH = 1e-3  # the tolerance that is enough to rank optima
_HOPELESS = 200  # a heat this far behind the best is climbed no further
_WAVE = 6  # starts that are tried before asking whether they agree
# The log weight of states other than the guessed one. Soft guesses let rare values find their own.
_WEIGHTS = (-6.0, -6.0, -2.5, -6.0, -1.5, -4.0, -2.5)
_RACE_STEPS = 20_000  # longer data race on a part
_STRETCH = 250


def begin_at(packed: np.ndarray) -> Optimum:
    return Optimum(packed, np.nan, np.nan, np.zeros(0))


@dataclass
class Search:
    """One search. `failures` gathers words for the climbs that collapsed."""

    problem: Problem
    symmetry: Symmetry
    workers: Workers
    max_iter: int
    tol: float
    seed: int
    failures: list[str] = field(default_factory=list)

    def run(self, restarts: int | None, init: Values | None, margin: float = 3.0) -> list[Optimum]:
        """Proper optima, best first, from `init` if given and from guesses, `restarts` in all.

        By default there are as many starts as it takes. Optima within `margin` of the best in the
        race are climbed to the top too.
        """
        given = [] if init is None else [self._filled(init)]
        finalists: list[Optimum] = []
        if restarts is None and init is None:
            finalists = self._finish(self._race_until_agreed(), margin)
        elif restarts is not None and restarts > len(given):
            heats = self._heats(range(restarts - len(given)))
            finalists = self._finish(self._rough(heats, max(3, restarts // 4)), margin)
        return _best_first(finalists + self._finish(given, np.inf))

    @cached_property
    def _race(self) -> Problem:
        return replace(self.problem, batch=_part_of(self.problem))

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser.of(self._race.joint, self._race.batch, self.symmetry.is_full)

    def _race_until_agreed(self) -> list[Optimum]:
        """One wave of starts; and unless most of them agree, variations on the leader."""
        size = self.problem.joint.num_states
        heats = self._heats(range(_WAVE if size > 1 else 1))
        ends = self._rough(heats, 3)
        behind = np.array([ends[0].objective - heat.objective for heat in heats] if ends else [])
        agreeing = (behind < 0.1).sum()
        if size == 1 or (agreeing >= _WAVE - 1 and self.symmetry.is_full):
            return ends
        # Where the rest are all far behind, what a leader can lack is a state merged or split.
        if (
            agreeing < 2
            or agreeing + (behind > _HOPELESS).sum() < _WAVE
            or not self.symmetry.is_full
        ):
            count = int(np.clip(5 * size, 12, 30))
            ends = self._merged(ends, self._rough(self._heats(range(_WAVE, count)), count // 5))
        for number in range(size + 1):
            if not ends:
                break
            leader = ends[0]
            ends = self._merged(ends, self._rough(self._variations(leader, number), 2))
            if ends[0].objective < leader.objective + 0.05:
                break
        return ends

    def _heats(self, numbers: range) -> list[Optimum]:
        task = partial(_heat, self._race, self._guesser, None, self.seed, self._steps)
        return self._each(task, list(numbers), self._race, "Trying start values", _HEAT)

    def _variations(self, leader: Optimum, round_: int) -> list[Optimum]:
        race, size = self._race, self.problem.joint.num_states
        path = race.path(leader.packed)
        task = partial(_heat, race, self._guesser, path, self.seed + round_, self._steps)
        ends = self._each(task, list(range(min(2 * size, 24))), race, "Varying the best", _HEAT)
        swaps = _swaps(race.joint, self.symmetry, leader)
        climb = partial(race.climb, self._steps, _ROUGH)
        return _best_first(ends + self._each(climb, swaps, race, "Varying the best", _HEAT))

    def _rough(self, heats: list[Optimum], count: int) -> list[Optimum]:
        """The best `count` distinct heats climbed further; the next ones if all those collapse."""
        heats, race = self._distinct(self._race, heats), self._race
        climb = partial(race.climb, min(self.max_iter, 200), max(self.tol, _ROUGH))
        while heats:
            near = sum(heat.objective > heats[0].objective - _HOPELESS for heat in heats[:count])
            if ends := self._each(climb, heats[:near], race, "Climbing", 100):
                return self._distinct(race, ends)
            heats = heats[near:]
        return []

    def _finish(self, ends: list[Optimum], margin: float) -> list[Optimum]:
        task = partial(self.problem.finish, self.max_iter, self.tol)
        while ends:
            count = sum(not end.objective < ends[0].objective - margin for end in ends[:4])
            if tops := self._each(task, ends[:count], self.problem, "Climbing", 200):
                return self._distinct(self.problem, tops)
            ends = ends[count:]
        return []

    def _each(
        self, task: Callable, items: list, on: Problem, label: str, work: int
    ) -> list[Optimum]:
        """Where each climb ends, best first, less those that broke down."""
        proper = []
        for end in self.workers.map(task, items, label, work):
            if failure := collapse(on.joint, on.batch, end):
                self.failures.append(failure)
            elif end.objective > -np.inf:
                proper.append(end._replace(packed=on.joint.tidied(end.packed[None])[0]))
        return _best_first(proper)

    def _merged(self, ends: list[Optimum], more: list[Optimum]) -> list[Optimum]:
        return self._distinct(self._race, _best_first(ends + more))

    def _distinct(self, on: Problem, ends: list[Optimum]) -> list[Optimum]:
        """The climbs, less any that repeats an earlier one, perhaps under other labels."""
        joint, kept = on.joint, ends[:1]

        def repeats(end: Optimum, other: Optimum) -> bool:
            if other.objective - end.objective > 0.02:
                return False
            # Equal heights are two peaks only if there is a valley between them.
            order = matching(joint, self.symmetry, *map(joint.unpack, (end.packed, other.packed)))
            middle = joint.average(np.array([in_order(joint, end.packed, order), other.packed]))
            return on.evaluate(middle).objective > end.objective - 0.1

        for end in ends[1:]:
            if not any(repeats(end, other) for other in kept):
                kept.append(end)
        return kept

    def _filled(self, init: Values) -> Optimum:
        """The user's start, with any emission parameters that it lacks taken from a first guess."""
        joint, rest = self.problem.joint, self.problem.joint.start
        if any(p.size and p.name not in init for c in joint.channels for p in c.parameters):
            guess = self._guesser.guess(0, self.seed)
            rest = joint.unpack(self._race.from_guess(guess, _WEIGHTS[0], no_tick))
        packed = joint.pack(rest | init)
        on_edge = np.isin(packed[joint.varies], (0, 1)).any() and self.problem.joint.uses_prior
        if on_edge and self.problem.evaluate(packed).objective == -np.inf:
            # An ML estimate may hold zeros, where a prior has no density.
            packed = packed + 0.001 * (joint.pack(joint.start) - packed)
        return begin_at(packed)

    @property
    def _steps(self) -> int:
        return min(_HEAT, self.max_iter)


def _heat(
    problem: Problem,
    guesser: Guesser,
    path: np.ndarray | None,
    seed: int,
    steps: int,
    number: int,
    tick: Tick,
) -> Optimum:
    """Climb a little from one guess of the states: a fresh one, or a variation on `path`."""
    if path is None and number == 2 and not guesser.exchangeable:
        # Priors or fixed values that differ by state are a guess in themselves.
        packed = problem.guide.pack(problem.guide.start)
    else:
        guess = (
            guesser.guess(number, seed) if path is None else guesser.variation(path, number, seed)
        )
        packed = problem.from_guess(guess, _WEIGHTS[number % len(_WEIGHTS)], tick)
    return problem.climb(steps, _ROUGH, begin_at(packed), tick)


def _best_first(ends: list[Optimum]) -> list[Optimum]:
    return sorted(ends, key=lambda end: -end.objective)


def _swaps(joint: Joint, symmetry: Symmetry, end: Optimum) -> list[Optimum]:
    """`end` with two states exchanged, for pairs that the model tells apart."""
    block = {state: i for i, states in enumerate(symmetry.blocks) for state in states}
    pairs = [(i, j) for i, j in itertools.combinations(block, 2) if block[i] != block[j]]
    starts = []
    for i, j in sorted(pairs, key=lambda pair: abs(pair[0] - pair[1]))[:30]:
        order = np.arange(joint.num_states)
        order[[i, j]] = j, i
        swapped = joint.unpack(in_order(joint, end.packed, order))
        for p in joint.parameters:
            if isinstance(p.space, Simplex):
                # The mask may not fit the new labels, and EM cannot leave a zero.
                swapped[p.name] = (swapped[p.name] + 0.01 * p.start) * p.space.mask
        starts.append(begin_at(joint.pack(swapped)))
    return starts


def _part_of(problem: Problem) -> Batch:
    """Stretches spread over long data. Whole sequences, if it matters where sequences begin."""
    batch, joint = problem.batch, problem.joint
    steps = int(batch.real.sum())
    stride = min(steps // _RACE_STEPS, 100)
    if stride < 2:
        return batch
    sequence = batch.first[:steps].cumsum() - 1
    pieces = np.arange(steps) // _STRETCH
    if sequence[-1] > 20 * stride and np.bincount(sequence).max() < _RACE_STEPS / 10:
        pieces = sequence
    elif not all(np.all(joint.start.get(name, 1)) for name in ("initial", "transition")):
        return batch
    return batch.take(np.flatnonzero(pieces % stride == 0))
