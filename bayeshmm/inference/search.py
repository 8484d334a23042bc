"""The search for optima: many starts race, and the best few are climbed to the top."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayeshmm.inference import ascent, em
from bayeshmm.inference.optimum import Optimum, collapse
from bayeshmm.inference.relabel import in_order, profiles
from bayeshmm.inference.starts import Guesser
from bayeshmm.inference.symmetry import Symmetry
from bayeshmm.inference.workers import Tick, Workers, no_tick
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate import Goal
from bayeshmm.model.joint import Joint
from bayeshmm.model.pytree import Values
from bayeshmm.model.spaces import Simplex

_HEAT = 24  # steps that every start gets
_ROUGH = 1e-3  # the tolerance that is enough to rank optima
_GUESS_WEIGHT = -6.0  # the log weight of states other than the guessed one
_RACE_STEPS = 20_000  # longer data race on a part
_STRETCH = 250


@dataclass(frozen=True)
class Problem:
    """An objective and its data, with the climbing method that suits them.

    Attributes:
        joint: The model with the estimator's priors.
        guide: The model with priors that keep start values inside every boundary.
    """

    joint: Joint
    guide: Joint
    batch: Batch

    @classmethod
    def of(cls, joint: Joint, batch: Batch, goal: Goal) -> "Problem":
        return cls(joint.aimed(goal), joint.aimed("start"), batch)

    @property
    def uses_em(self) -> bool:
        return all(part.closed_form for part in self.joint.parts)

    def evaluate(self, packed: np.ndarray) -> Optimum:
        if self.uses_em:
            return em.step(self.joint, self.batch, packed)[0]
        surface = ascent.Surface(self.joint, self.batch, False)
        return surface.at(ascent.unconstrain(self.joint, packed)).fit

    def climb(self, max_iter: int, tol: float, start: Optimum, tick: Tick) -> Optimum:
        """Go on from `start`, until `max_iter` steps have been taken in all."""
        steps = max(max_iter - start.iterations, 0)
        if self.uses_em:
            end = em.climb(self.joint, self.batch, start.packed, steps, tol, tick)
        else:
            end = _ascend(self.joint, self.batch, start.packed, steps, tol, tick)
        return end._replace(iterations=start.iterations + end.iterations)

    def finish(self, max_iter: int, tol: float, start: Optimum, tick: Tick) -> Optimum:
        """`climb`, then by gradient where EM was blind to the pull of a stationary start."""
        end = self.climb(max_iter, tol, start, tick)
        if not (self.uses_em and self.joint.initial.is_stationary and end.objective > -np.inf):
            return end
        last = _ascend(self.joint, self.batch, end.packed, max_iter - end.iterations, tol, tick)
        return last._replace(iterations=end.iterations + last.iterations)

    def heat(self, guesser: Guesser, seed: int, steps: int, number: int, tick: Tick) -> Optimum:
        """Turn one guess of the states into parameters, and climb a little from there."""
        packed = self.guide.pack(self.guide.start)
        # Priors or fixed values that differ by state are a guess in themselves.
        if guesser.exchangeable or number != 2:
            guess = guesser.guess(number, seed)
            hinted = replace(self.batch, known=guess, penalty=np.array(_GUESS_WEIGHT))
            if self.uses_em:
                packed = em.step(self.guide, hinted, packed)[1]
            else:
                packed = _ascend(self.guide, hinted, packed, 20, 1.0, tick).packed
        return self.climb(steps, _ROUGH, begin_at(packed), tick)


@dataclass(frozen=True)
class Found:
    """Proper optima, best first, and what went wrong with any others."""

    optima: list[Optimum]
    failure: str | None


def begin_at(packed: np.ndarray) -> Optimum:
    return Optimum(packed, np.nan, np.nan, np.zeros(0))


def default_restarts(num_states: int) -> int:
    return 1 if num_states == 1 else int(np.clip(6 * num_states, 12, 30))


def search(
    problem: Problem,
    symmetry: Symmetry,
    workers: Workers,
    *,
    restarts: int,
    init: Values | None,
    max_iter: int,
    tol: float,
    seed: int,
    margin: float = 3.0,
) -> Found:
    """Climb from `init`, if given, and from guesses, `restarts` in all.

    Optima within `margin` of the best in the race are climbed to the top too.
    """
    failures: list[str] = []

    def run(task: Callable, items: list, on: Problem, label: str, work: int) -> list[Optimum]:
        ends = sorted(workers.map(task, items, label, work), key=lambda end: -end.objective)
        ends = [end._replace(packed=on.joint.tidied(end.packed[None])[0]) for end in ends]
        faults = [collapse(on.joint, on.batch, end) for end in ends]
        failures.extend(filter(None, faults))
        proper = [end for end, fault in zip(ends, faults, strict=True) if not fault]
        return _distinct(on.joint, [end for end in proper if end.objective > -np.inf])

    def finish(starts: list[Optimum]) -> list[Optimum]:
        return run(partial(problem.finish, max_iter, tol), starts, problem, "Climbing", 200)

    given = [] if init is None else [_filled(problem, symmetry, init, seed)]
    field: list[Optimum] = []
    race, steps = problem, min(_HEAT, max_iter)
    if restarts > len(given):
        race = replace(problem, batch=_part_of(problem))
        guesser = Guesser.of(race.joint, race.batch, symmetry.is_full)
        heat = partial(race.heat, guesser, seed, steps)
        field = run(heat, list(range(restarts - len(given))), race, "Trying start values", steps)

    finalists: list[Optimum] = []
    rough = partial(race.climb, min(max_iter, 300), max(tol, _ROUGH))
    while field and not finalists:
        count = max(3, restarts // 4)
        leaders, field = field[:count], field[count:]
        finalists = run(rough, leaders, race, "Climbing", 100)
        if finalists and restarts > 1 and not symmetry.is_full:
            for _ in range(problem.joint.num_states):
                swaps = _swaps(problem.joint, symmetry, finalists[0])
                tried = run(partial(race.climb, steps, _ROUGH), swaps, race, "Trying labels", steps)
                leader = finalists[0].objective
                finalists += run(rough, tried[:2], race, "Climbing", 100)
                finalists.sort(key=lambda end: -end.objective)
                if finalists[0].objective < leader + 0.01:
                    break
        finalists = _distinct(race.joint, finalists)
        close = sum(end.objective > finalists[0].objective - margin for end in finalists[:4])
        finalists = finish(finalists[:close]) or finish(finalists[close:])
    optima = sorted(finalists + finish(given), key=lambda end: -end.objective)
    return Found(optima, next(iter(failures), None))


def _filled(problem: Problem, symmetry: Symmetry, init: Values, seed: int) -> Optimum:
    """The user's start, with any emission parameters that it lacks taken from a first guess."""
    joint = problem.joint
    rest = joint.start
    if any(p.size and p.name not in init for channel in joint.channels for p in channel.parameters):
        guesser = Guesser.of(joint, problem.batch, symmetry.is_full)
        rest = joint.unpack(problem.heat(guesser, seed, 0, 0, no_tick).packed)
    return begin_at(joint.pack(rest | init))


def _ascend(
    joint: Joint, batch: Batch, packed: np.ndarray, steps: int, tol: float, tick: Tick
) -> Optimum:
    surface = ascent.Surface(joint, batch, False, tick)
    return surface.climb(ascent.unconstrain(joint, packed), steps, tol)[0]


def _distinct(joint: Joint, ends: list[Optimum]) -> list[Optimum]:
    """The climbs, less any that repeats an earlier one under other labels."""
    if not ends:
        return []
    # Sorting each feature over the states forgets their labels.
    shapes = np.sort(profiles(joint, joint.unpack(np.array([end.packed for end in ends]))), 1)
    slack = 0.1 * np.ptp(shapes, axis=1) + 1e-12
    kept: list[int] = []
    for i, end in enumerate(ends):
        level = [j for j in kept if abs(end.objective - ends[j].objective) < 0.02]
        if not any((abs(shapes[i] - shapes[j]) <= slack[j]).mean() > 0.7 for j in level):
            kept.append(i)
    return [ends[i] for i in kept]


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
