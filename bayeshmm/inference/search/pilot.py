"""Default priors that do not overrule the data: search, scale them to the states found, repeat."""

from dataclasses import replace

import numpy as np

from bayeshmm.inference.optimise import em
from bayeshmm.inference.optimise.collapse import on_repeated_value
from bayeshmm.inference.optimise.optimum import Optimum, begin_at
from bayeshmm.inference.optimise.problem import Problem
from bayeshmm.inference.search.init import Init
from bayeshmm.inference.search.multistart import WAVE
from bayeshmm.inference.search.search import Search
from bayeshmm.model.conjugate.base import Goal
from bayeshmm.model.joint import Joint
from bayeshmm.model.rescaling import has_default_scales, rescaled
from bayeshmm.model.specification import Specification
from bayeshmm.support.workers import no_tick

_SEARCHES = 3  # after the first
_CLIMBS = 8  # between searches; each can tighten a state of n steps about root n times
_SAME, _CLEAR = 0.5, 20.0  # in log-likelihood
_LONGEST = 5000  # steps; in longer data, a state of any real share outweighs the prior


def under_suited_priors(
    model: Specification,
    joint: Joint,
    goal: Goal,
    search: Search,
    restarts: int | None,
    init: Init | None,
) -> tuple[Joint, list[Optimum]]:
    """The model with its final priors, and the optima that a search finds under those.

    Args:
        joint: The model with its priors scaled to the data as a whole.
        search: A search for `goal` under those.
    """
    usual, optima = joint, search.run(restarts, init)
    for _ in range(_SEARCHES if has_default_scales(model, joint) else 0):
        # A climb that was cut short says little of the states, and must not be taken further.
        if not optima or (goal == "map" and not optima[0].converged):
            break
        suited, leader = _settled(model, usual, joint, goal, search.problem, optima[0])
        if suited is usual and (unheld := _held_back(usual, search, optima[0], restarts, init)):
            suited, leader = _settled(model, usual, joint, goal, search.problem, unheld)
        if suited is joint:
            break
        again = replace(search, problem=Problem.of(suited, search.problem.batch, goal))
        found = again.finish([leader.packed, *(optimum.packed for optimum in optima[1:])])
        found = again.merged(found, again.run(restarts, init))
        if not found:
            break
        joint, search, optima = suited, again, found
        if abs(found[0].log_likelihood - leader.log_likelihood) < _SAME:
            break
    return joint, optima


def _held_back(
    usual: Joint, search: Search, leader: Optimum, restarts: int | None, init: Init | None
) -> Optimum | None:
    """A far better fit that ML finds from the leader: a few steps too tight for the usual prior."""
    problem = search.problem
    is_long = problem.batch.real.sum() > _LONGEST
    if is_long or init is not None or (restarts or WAVE) < WAVE or not problem.uses_em:
        return None
    likelihood = replace(problem, joint=usual.for_estimator("ml"))
    best = replace(search, problem=likelihood, margin=0, failures=[]).past(leader.packed, _CLEAR)
    return None if best is None else best._replace(packed=problem.nudged(best.packed))


def _settled(
    model: Specification, usual: Joint, joint: Joint, goal: Goal, problem: Problem, leader: Optimum
) -> tuple[Joint, Optimum]:
    """Priors that suit `leader`, once it has climbed under them."""
    heights, batch = [leader.log_likelihood], problem.batch
    for _ in range(_CLIMBS):
        params = _unshrunk(usual, problem, leader)
        suited = rescaled(model, usual, batch, params, leader.occupancy)
        if suited is not usual and (mute := on_repeated_value(joint, batch, leader.packed)).any():
            # A state on one repeated value would draw the prior ever tighter, so it has no say.
            suited = rescaled(model, usual, batch, params, leader.occupancy * ~mute)
        if suited is joint:
            break
        problem = Problem.of(suited, batch, goal)
        end = problem.climb(100, 1e-2, begin_at(leader.packed), no_tick)
        if end.objective == -np.inf:
            break
        joint, leader = suited, end
        # A state that closes in on a repeated value loses its say, which leads back to a height.
        if min(abs(leader.log_likelihood - height) for height in heights) < _SAME:
            break
        heights.append(leader.log_likelihood)
    return joint, leader


def _unshrunk(usual: Joint, problem: Problem, leader: Optimum) -> dict[str, np.ndarray]:
    """The leader's parameters, after a step of EM with no prior if the model allows one."""
    if not problem.uses_em:
        return usual.unpack(leader.packed)
    ahead = em.step(usual.for_estimator("ml"), problem.batch, leader.packed)[1]
    return usual.unpack(np.where(np.isfinite(ahead), ahead, leader.packed))
