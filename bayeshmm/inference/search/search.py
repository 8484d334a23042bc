"""The search: many starts, on a part of long data, and then the best few climb to the top."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bayeshmm.inference.ages import with_enough_ages
from bayeshmm.inference.labels.relabel import in_order, matching
from bayeshmm.inference.labels.symmetry import Symmetry, state_axes
from bayeshmm.inference.optimise.optimum import Optimum, begin_at, best_first
from bayeshmm.inference.optimise.problem import Problem, decode
from bayeshmm.inference.search.init import Init
from bayeshmm.inference.search.known import reveals_states
from bayeshmm.inference.search.multistart import WAVE, Multistart
from bayeshmm.inference.search.stretches import Stretches
from bayeshmm.model.batch import Batch
from bayeshmm.model.dynamics.initial import bind_initial
from bayeshmm.support.workers import Workers, no_tick

_FINALISTS, _BESIDES = 7, 3
_ROUGH_AGES = 1e-3  # what the cut-off may do to the log-likelihood at a start


@dataclass
class Search:
    """One search. Its lists of optima are proper, distinct and best first.

    Attributes:
        margin: Optima this far behind the best of all starts are climbed to the top too.
        failures: Gathers words for the climbs that collapsed.
    """

    problem: Problem
    symmetry: Symmetry
    workers: Workers
    max_iter: int
    tol: float
    seed: int
    margin: float = 3.0
    failures: list[str] = field(default_factory=list)

    def run(self, restarts: int | None, init: Init | None) -> list[Optimum]:
        """Optima from `init` if given and from guesses, with `restarts` starts in all.

        By default there are as many starts as it takes, or one if `init` leaves nothing open.
        """
        joint = self.problem.joint
        if reveals_states(joint, self.problem.batch):
            return self._given_states(restarts, init)
        if init is None:
            return self._from_guesses(restarts)
        if restarts is not None and restarts < WAVE:
            found = self._from_guesses(restarts - 1) if restarts > 1 else []
        else:
            found = [] if restarts is None and init.is_whole else self._from_guesses(restarts)
        if init.is_whole:
            return best_first(found + self.finish([joint.pack(joint.start | init.values)]))
        own = self._from_part(init, found, restarts == 1)
        # A dict of values says where to start. A fit of another model is only a lead.
        competes = restarts is not None or init.path is not None
        return self.merged(own, found if competes else [])

    def finish(self, starts: list[np.ndarray]) -> list[Optimum]:
        """The optima above these packed parameters."""
        return self._to_the_top([begin_at(self.problem.inside(packed)) for packed in starts])

    def past(self, start: np.ndarray, gain: float) -> Optimum | None:
        """The optimum that a split and a merge lead to from near `start`, if it gains this much."""
        multistart = self._whole
        near = multistart.climbed(multistart.after_short_runs([begin_at(start)], "Climbing"), 1)
        best = multistart.varied(near, True)
        return best[0] if near and best[0].objective > near[0].objective + gain else None

    def merged(self, optima: list[Optimum], more: list[Optimum]) -> list[Optimum]:
        return self._whole.merged(optima, more)

    def _given_states(self, restarts: int | None, init: Init | None) -> list[Optimum]:
        """Optima where no guess of the states could differ from the next.

        EM then has one start. A gradient may still meet several peaks, as a shared mean does.
        """
        problem, joint = self.problem, self.problem.joint
        if init is not None and init.is_whole:
            start, restarts = joint.start | init.values, restarts or 1
        else:
            start = joint.unpack(problem.from_guess(problem.batch.known, -np.inf, no_tick))
            start |= {} if init is None else init.values
        found = self.finish([joint.pack(start)])
        if problem.uses_em or restarts == 1:
            return found
        others = problem.scattered((restarts or 2 * WAVE) - 1, self.seed)
        stretches = Stretches.of(joint, problem.batch)
        multistart = self._whole if stretches is None else self._multistart_on(stretches.part())
        runs = multistart.after_short_runs([*map(begin_at, others)], "Trying start values")
        ends = multistart.climbed(runs, 3)
        return self.merged(
            found, self._finish_best(ends if stretches is None else self._off_edges(ends))
        )

    def _from_guesses(self, restarts: int | None) -> list[Optimum]:
        if (restarts or WAVE) < WAVE or not (starts := self._from_simpler()):
            return self._from_own_guesses(restarts)
        # The plain chain's search was a whole one, so by default a few more guesses will do.
        return self.merged(self.finish(starts), self._from_own_guesses(restarts or _BESIDES))

    def _from_simpler(self) -> list[np.ndarray]:
        """Optima of any plain chain that the dynamics contain, which no fit may fall below."""
        joint = self.problem.joint
        if (dynamics := joint.dynamics.simpler()) is None:
            return []
        initial = joint.initial
        if initial.is_stationary:
            initial = bind_initial("stationary", joint.states, dynamics, None, {}, True)
        plain = replace(joint, dynamics=dynamics, initial=initial)
        guide = replace(self.problem.guide, dynamics=dynamics, initial=initial).for_estimator(
            "start"
        )
        plain = plain.for_estimator("start" if joint.uses_prior else "ml")
        batch = replace(self.problem.batch, dynamics=None)
        about = Problem(plain, guide, batch), Symmetry.of(plain, batch)
        search = Search(*about, self.workers, self.max_iter, self.tol, self.seed)
        found = [plain.unpack(optimum.packed) for optimum in search.run(None, None)[:2]]
        return [joint.pack(joint.start | x | joint.dynamics.start_from(x)) for x in found]

    def _from_own_guesses(self, restarts: int | None) -> list[Optimum]:
        stretches = Stretches.of(self.problem.joint, self.problem.batch)
        if stretches is None:
            return self._finish_best(self._whole.run(restarts))
        ends = self._multistart_on(stretches.part()).run(restarts)
        ends = self._off_edges(ends)
        if not ends or (restarts or WAVE) < WAVE:
            return self._finish_best(ends)
        joint, leader = self.problem.joint, ends[0].packed
        unusual = stretches.unusual(lambda part: decode(joint, part, leader))
        if not len(unusual):
            return self._finish_best(ends)
        multistart = self._multistart_on(stretches.part(unusual))
        others = multistart.varied(
            multistart.after_short_runs([begin_at(leader)], "Climbing"), False
        )
        # This part has more than its share of odd steps, so only all the data can judge its winner.
        starts = [begin_at(end.packed) for end in self._finalists(ends)]
        starts += [begin_at(self.problem.nudged(end.packed)) for end in self._finalists(others)]
        return self._finish_best(
            self._whole.distinct(self._whole.after_short_runs(starts, "Climbing"))
        )

    def _from_part(self, init: Init, found: list[Optimum], is_lone: bool) -> list[Optimum]:
        """Optima from starts that hold the values of `init`, and differ in the rest."""
        joint, multistart, rests = self.problem.joint, self._whole, []
        plain = joint.pack(joint.start | init.values)
        path = decode(joint, self.problem.batch, plain)[0] if init.path is None else init.path
        emissions = [p for channel in joint.channels for p in channel.parameters if state_axes(p)]
        given = [init.values[p.name] for p in emissions if p.name in init.values]
        if init.path is not None or any(np.ptp(value, 0).any() for value in given):
            guess = multistart.guesser.agreeing_with_known(path)
            rests.append(joint.unpack(self.problem.from_path(guess, init.values, no_tick)))
        else:
            guess = multistart.guesser.guess(0, self.seed)
            rests.append(joint.unpack(self.problem.from_guess(guess, -6.0, no_tick)))
        for optimum in found:
            order = matching(joint, self.symmetry, joint.unpack(optimum.packed), rests[0])
            rests.append(joint.unpack(in_order(joint, optimum.packed, order)))
        starts = [joint.pack(rest | init.values) for rest in rests]
        if is_lone:
            return self.finish(starts)
        starts = [begin_at(self.problem.inside(packed)) for packed in [*starts, plain]]
        ends = multistart.climbed(
            multistart.after_short_runs(starts, "Trying start values"), len(starts)
        )
        return self._finish_best(ends if init.has_labels else multistart.varied(ends, False))

    def _off_edges(self, ends: list[Optimum]) -> list[Optimum]:
        """Optima of a part as starts. All the data may show a move or a symbol that it lacks."""
        return [end._replace(packed=self.problem.nudged(end.packed)) for end in ends]

    def _finish_best(self, ends: list[Optimum]) -> list[Optimum]:
        """Those within the margin climbed to the top; the next ones if all those collapse."""
        while ends:
            finalists = self._finalists(ends)
            if tops := self._to_the_top(finalists):
                return tops
            ends = ends[len(finalists) :]
        return []

    def _finalists(self, ends: list[Optimum]) -> list[Optimum]:
        """The best few, and more for a wider margin."""
        few = ends[: 1 + min(int(self.margin), _FINALISTS)]
        return [end for end in few if end.objective >= few[0].objective - self.margin]

    def _to_the_top(self, starts: list[Optimum]) -> list[Optimum]:
        """Each start climbed, and again with more ages for as long as the best needs them."""
        joint, multistart = self.problem.joint, self._whole
        batch = with_enough_ages(joint, self.problem.batch, starts[0].packed, _ROUGH_AGES)
        while True:
            if batch is not multistart.problem.batch:
                multistart = self._multistart_on(batch)
            task = partial(multistart.problem.finish, self.max_iter, self.tol)
            starts = multistart.distinct(multistart.each(task, starts, "Climbing", 200))
            batch = with_enough_ages(joint, batch, starts[0].packed) if starts else batch
            if batch is multistart.problem.batch:
                return starts

    @cached_property
    def _whole(self) -> Multistart:
        return self._multistart_on(self.problem.batch)

    def _multistart_on(self, batch: Batch) -> Multistart:
        settings = self.workers, self.max_iter, self.seed, self.margin, self.failures
        return Multistart(replace(self.problem, batch=batch), self.symmetry, *settings)
