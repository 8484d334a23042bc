"""Many starts climb a little, and the leader's states are split and merged."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayeshmm.inference.labels.relabel import in_order, matching
from bayeshmm.inference.labels.symmetry import Symmetry, swap
from bayeshmm.inference.optimise.collapse import collapse
from bayeshmm.inference.optimise.optimum import Optimum, begin_at, best_first
from bayeshmm.inference.optimise.problem import Problem, decode, decode_scores
from bayeshmm.inference.search.moves import Move, best_moves, plain_scores
from bayeshmm.inference.search.rounding import Rounding
from bayeshmm.inference.search.starts import Guesser
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.support.pytree import Values
from bayeshmm.support.workers import Tick, Workers, no_tick

WAVE = 6  # starts that are tried before asking whether they agree
_SHORT_RUN = 20  # steps that every start gets
_ROUGH = 1e-3  # the tolerance that is enough to rank optima
_HOPELESS = 200  # a short run this far behind the best is climbed no further
# The log weight of states other than the guessed one. Soft guesses let rare values find their own.
_WEIGHTS = (-6.0, -6.0, -2.5, -6.0, -1.5, -4.0, -2.5)
_MANY = 30  # parameters a state
_PLAIN_ROUNDS = 6
_RUGGED = 3.0  # with another peak within this of the best, there may well be a higher one
_SHAKES, _SHAKE_ROUNDS = 18, 4
_STRETCH = 10  # steps that are left out together
_BLUR = 0.05
# How far a move's expected gain may be too low: in all, and for each step of the state it splits.
_DOUBT, _DOUBT_A_STEP = 15, 0.1


@dataclass
class Multistart:
    """Climbs on one batch. Its lists of optima are proper, distinct and best first.

    Attributes:
        margin: Optima this far behind the best are wanted too.
        failures: Gathers words for the climbs that collapsed.
    """

    problem: Problem
    symmetry: Symmetry
    workers: Workers
    max_iter: int
    seed: int
    margin: float
    failures: list[str]

    @cached_property
    def guesser(self) -> Guesser:
        return Guesser.of(self.problem.joint, self.problem.batch, self.symmetry.is_full)

    def run(self, restarts: int | None) -> list[Optimum]:
        """Optima from at least `restarts` starts; or with less than a wave, from those alone."""
        size = self.problem.joint.num_states
        if restarts is None and size == 1:
            restarts = 1
        if restarts is not None and restarts < WAVE:
            return self.climbed(self._short_runs(range(restarts)), 3)
        short_runs, used = self._short_runs(range(WAVE)), WAVE
        ends = self.climbed(short_runs, 3)
        behind = np.array(
            [ends[0].objective - short_run.objective for short_run in short_runs] if ends else []
        )
        agreeing = (behind < 0.1).sum()
        is_agreed = bool(agreeing >= WAVE - 1) and self.symmetry.is_full
        # Where the rest are all far behind, what a leader can lack is a state merged or split.
        is_far_ahead = agreeing >= 2 and agreeing + (behind > _HOPELESS).sum() == WAVE
        if not is_agreed and not (is_far_ahead and self.symmetry.is_full):
            used = int(np.clip(5 * size, 12, 30))
            ends = self.merged(ends, self.climbed(self._short_runs(range(WAVE, used)), used // 5))
        if not ends:
            # Outliers may have taken a state each in every guess. A move can put them in one.
            guess = self.problem.from_guess(self.guesser.guess(0, self.seed), _WEIGHTS[0], no_tick)
            ends = self.climbed(self._variations(begin_at(guess), False), 3)
        ends = self.varied(ends, is_agreed)
        if self.failures and not is_agreed and not self.problem.joint.uses_prior:
            ends = self.merged(ends, self._by_way_of_priors())
        ends = self._shaken(ends)
        if restarts is not None and restarts > used:
            more = self.climbed(self._short_runs(range(used, restarts)), max(3, restarts // 4))
            ends = self.varied(self.merged(ends, more), False)
        return ends

    def varied(self, ends: list[Optimum], is_agreed: bool) -> list[Optimum]:
        """`ends`, and what moves from the leader reach, for as long as they find a new leader.

        If the starts agreed, only the moves that promise something are tried.
        """
        for _ in range(2 * self.problem.joint.num_states):
            if not ends:
                break
            leader = ends[0]
            ends = self.merged(ends, self.climbed(self._variations(leader, is_agreed), 3))
            if ends[0].objective < leader.objective + 0.05:
                break
            is_agreed = False
        return ends

    def after_short_runs(self, starts: Sequence[Optimum], label: str) -> list[Optimum]:
        """Each start after a few steps."""
        return self.each(
            partial(self.problem.climb, self._steps, _ROUGH), starts, label, _SHORT_RUN
        )

    def climbed(self, short_runs: list[Optimum], count: int) -> list[Optimum]:
        """The best `count` distinct runs climbed further; the next ones if all those collapse."""
        short_runs = self.distinct(short_runs)
        climb = partial(self.problem.climb, min(self.max_iter, 200), _ROUGH)
        while short_runs:
            behind = short_runs[0].objective - np.array(
                [short_run.objective for short_run in short_runs]
            )
            near = max(
                (behind[:count] < _HOPELESS).sum(), (behind[: 2 * count] < self.margin).sum()
            )
            if ends := self.each(climb, short_runs[:near], "Climbing", 100):
                return self.distinct(ends)
            short_runs = short_runs[near:]
        return []

    def each(self, task: Callable, items: Sequence, label: str, work: int) -> list[Optimum]:
        """Where each climb ends, less those that broke down. They need not be distinct."""
        joint, proper = self.problem.joint, []
        for end in self.workers.map(task, items, label, work):
            if failure := collapse(joint, self.problem.batch, end):
                self.failures.append(failure)
            elif end.objective > -np.inf:
                objective = end.objective - self._rounding.false_gain(end)
                packed = joint.tidied(end.packed[None])[0]
                proper.append(end._replace(packed=packed, objective=objective))
        return best_first(proper)

    def merged(self, ends: list[Optimum], more: list[Optimum]) -> list[Optimum]:
        return self.distinct(best_first(ends + more)) if more else ends

    def distinct(self, ends: list[Optimum]) -> list[Optimum]:
        """The climbs, less any that repeats an earlier one, perhaps under other labels."""
        joint, kept = self.problem.joint, ends[:1]

        def repeats(end: Optimum, other: Optimum) -> bool:
            if other.objective - end.objective > 0.02:
                return False
            # Equal heights are two peaks only if there is a valley between them.
            order = matching(joint, self.symmetry, *map(joint.unpack, (end.packed, other.packed)))
            middle = joint.average(np.array([in_order(joint, end.packed, order), other.packed]))
            return self.problem.evaluate(middle).objective > end.objective - 0.1

        for end in ends[1:]:
            if not any(repeats(end, other) for other in kept):
                kept.append(end)
        return kept

    def _shaken(self, ends: list[Optimum]) -> list[Optimum]:
        """`ends`, and more from near the best few if the likelihood is rugged there.

        A fit to a random half of the data lies about as far off as the next peak does. This is
        bootstrap restarting (Wood, 2001).
        """
        rng = np.random.default_rng([self.seed, WAVE])
        for _ in range(0 if self.problem.joint.uses_prior else _SHAKE_ROUNDS):
            close = [end for end in ends[:3] if end.objective > ends[0].objective - _RUGGED]
            if len(close) < 2:
                break
            items = [(close[i % len(close)], rng.integers(2**31)) for i in range(_SHAKES)]
            task = partial(_run_from_half, self.problem, self._steps)
            runs = self.each(task, items, "Varying the best", 2 * _SHORT_RUN)
            ends = self.merged(ends, self.climbed(runs, 4))
            if ends[0].objective < close[0].objective + 0.05:
                break
        return ends

    def _by_way_of_priors(self) -> list[Optimum]:
        """Optima from those under weak priors, since a collapse may have cut a good run short."""
        guide = self.problem.guide
        guided = replace(self, problem=replace(self.problem, joint=guide), failures=[]).run(None)
        starts = [begin_at(end.packed) for end in guided[:2]]
        return self.climbed(self.after_short_runs(starts, "Climbing"), 2)

    def _short_runs(self, numbers: range) -> list[Optimum]:
        task = partial(_run_from_guess, self.problem, self.guesser, self.seed, self._steps)
        return self.each(task, numbers, "Trying start values", _SHORT_RUN)

    def _variations(self, leader: Optimum, is_agreed: bool) -> list[Optimum]:
        joint, label = self.problem.joint, "Varying the best"
        path, fit = decode(joint, self.problem.batch, leader.packed)
        moves = best_moves(self.guesser, path, fit, min(2 * joint.num_states + 2, 24))
        if is_agreed:
            moves = [m for m in moves if m.gain + _DOUBT + _DOUBT_A_STEP * m.size > -self.margin]
        near = [(move, self._inherited(leader, move)) for move in moves]
        ends = self.each(
            partial(_run_from_move, self.problem, self._steps), near, label, _SHORT_RUN
        )
        starts = _swaps(joint, self.symmetry, leader)
        if not is_agreed and joint.num_free > _MANY * joint.num_states:
            starts.append(self._from_stand_in(leader, path))
        return best_first(ends + self.after_short_runs(starts, label))

    def _from_stand_in(self, leader: Optimum, path: np.ndarray) -> Optimum:
        """A start from the path that a plainer model settles on, beginning at `path`.

        A state with many parameters fits whatever steps it is given, and so keeps wrong ones.
        """
        for _ in range(_PLAIN_ROUNDS):
            scores = plain_scores(self.guesser, path)
            path = decode_scores(self.problem.joint, self.problem.batch, leader.packed, scores)
        return begin_at(self.problem.from_path(self.guesser.agreeing_with_known(path), {}, no_tick))

    def _inherited(self, leader: Optimum, move: Move) -> Values:
        """The emission parameters of each state's parent, if any state may take any other's."""
        if not self.symmetry.is_full:
            return {}
        joint = self.problem.joint
        params = joint.unpack(in_order(joint, leader.packed, move.parents))
        emissions = [p for channel in joint.channels for p in channel.parameters]
        # An estimate may lie on a boundary, where it would rule out the steps that the move brings.
        movable = [p for p in emissions if np.all(params[p.name] * (1 - params[p.name]))]
        return {p.name: params[p.name] for p in movable}

    @cached_property
    def _rounding(self) -> Rounding:
        return Rounding.of(self.problem.joint, self.problem.batch)

    @property
    def _steps(self) -> int:
        return min(_SHORT_RUN, self.max_iter)


def _run_from_guess(
    problem: Problem, guesser: Guesser, seed: int, steps: int, number: int, tick: Tick
) -> Optimum:
    if number == 2 and not guesser.exchangeable:
        # Priors or fixed values that differ by state are a guess in themselves.
        packed = problem.guide.pack(problem.guide.start)
    else:
        weight = _WEIGHTS[number % len(_WEIGHTS)]
        near = problem.joint.dynamics.scattered(np.random.default_rng([seed, number, 1]))
        packed = problem.from_guess(guesser.guess(number, seed), weight, tick, near)
    return problem.climb(steps, _ROUGH, begin_at(packed), tick)


def _run_from_move(problem: Problem, steps: int, item: tuple[Move, Values], tick: Tick) -> Optimum:
    move, near = item
    return problem.climb(steps, _ROUGH, begin_at(problem.from_path(move.guess, near, tick)), tick)


def _run_from_half(problem: Problem, steps: int, item: tuple[Optimum, int], tick: Tick) -> Optimum:
    (end, seed), size = item, len(problem.batch.first)
    kept = np.random.default_rng(seed).random(size // _STRETCH + 1).repeat(_STRETCH)[:size] < 0.5
    half = replace(problem, batch=problem.batch.thinned(kept))
    moved = half.climb(steps // 2, _ROUGH, begin_at(problem.nudged(end.packed, _BLUR)), tick)
    return problem.climb(steps, _ROUGH, begin_at(problem.nudged(moved.packed, _BLUR)), tick)


def _swaps(joint: Joint, symmetry: Symmetry, end: Optimum) -> list[Optimum]:
    """`end` with two states exchanged, for pairs that the model tells apart."""
    block = {state: i for i, states in enumerate(symmetry.blocks) for state in states}
    pairs = [(i, j) for i, j in itertools.combinations(block, 2) if block[i] != block[j]]
    starts = []
    for i, j in sorted(pairs, key=lambda pair: abs(pair[0] - pair[1]))[:30]:
        swapped = joint.unpack(in_order(joint, end.packed, swap(joint.num_states, i, j)))
        for p in joint.parameters:
            if isinstance(p.transform, Simplex):
                # The mask may not fit the new labels, and EM cannot leave a zero.
                swapped[p.name] = (swapped[p.name] + 0.01 * p.start) * p.transform.mask
        starts.append(begin_at(joint.pack(swapped)))
    return starts
