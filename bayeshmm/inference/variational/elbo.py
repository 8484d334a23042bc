"""Coordinate ascent on the evidence lower bound (ELBO) of a conjugate model.

The approximation is q(parameters) q(states). The first factor is a conjugate posterior for each
part; a climb handles their arrays end to end, as one vector.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from bayeshmm.inference.optimise.em import extrapolate
from bayeshmm.inference.passes.e_step import Method, Totals, stepper, totals_of
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.kernels.dense import meanfield
from bayeshmm.kernels.hidden import Hidden
from bayeshmm.kernels.statistics import Expected
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.joint import Joint
from bayeshmm.support.devices import resident
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.workers import Tick


class Point(NamedTuple):
    """q(parameters), the bound once q(states) has followed it, and the next q(parameters)."""

    vector: np.ndarray
    elbo: float
    ahead: np.ndarray
    occupancy: np.ndarray
    probs: Array  # (T, K) of a mean field, left on the device


class Climbed(NamedTuple):
    """The end of a climb, and the bound after each of its steps."""

    end: Point
    trace: np.ndarray
    converged: bool


def priors_of(joint: Joint) -> tuple:
    """Each component's conjugate prior, or None."""
    return tuple(component.conjugate for component in joint.components)


def as_vector(factors: tuple) -> np.ndarray:
    return np.concatenate(jax.tree.leaves(factors), axis=None, dtype=float)


def as_factors(joint: Joint, vector: np.ndarray) -> tuple:
    """The inverse of `as_vector`."""
    leaves, structure = jax.tree.flatten(priors_of(joint))
    leaves = [np.asarray(leaf) for leaf in leaves]
    pieces = zip(leaves, np.split(vector, np.cumsum([x.size for x in leaves])[:-1]), strict=True)
    return jax.tree.unflatten(structure, [x.reshape(y.shape).astype(y.dtype) for y, x in pieces])


def given_states_at(joint: Joint, batch: Batch, packed: np.ndarray) -> Point:
    """A step from the exact state probabilities at these parameters."""
    vector = as_vector(priors_of(joint))
    return _point(vector, stepper(_CHAIN, joint, batch, packed)((vector, True, packed)), None)


def steps(joint: Joint, batch: Batch) -> Callable[[np.ndarray, Array], Point]:
    """`step(vector, probs)` updates q(states), as a chain or step by step from `probs`.

    Then it updates q(parameters).
    """
    as_chain, arrays = stepper(_CHAIN, joint, batch), cache(lambda: resident((joint, batch)))

    def step(vector: np.ndarray, probs: Array) -> Point:
        at = _under(joint, vector)
        if probs is None:
            return _point(vector, as_chain(at), None)
        return _point(vector, *_mean_field_step(*arrays(), at, probs))

    return step


def chain_probs(joint: Joint, batch: Batch, vector: np.ndarray) -> Array:
    """The state probabilities (T, K) of q(states) as a chain, for a mean field to start from."""
    return _chain_probs(joint, batch, _under(joint, vector))


def _under(joint: Joint, vector: np.ndarray) -> tuple:
    """The point `at` of `_weigh` for q(parameters)."""
    return vector, False, np.zeros(sum(math.prod(p.shape) for p in joint.parameters))


def _point(vector: np.ndarray, out: Array, probs: Array) -> Point:
    out, size = np.asarray(out), len(vector)
    elbo = float(out[size]) if np.isfinite(out[size]) else -np.inf
    return Point(vector, elbo, out[:size], out[size + 1 :], probs)


def climb(
    joint: Joint,
    batch: Batch,
    mean_field: bool,
    max_iter: int,
    tol: float,
    vector: np.ndarray,
    tick: Tick,
) -> Climbed:
    """Ascend until two cycles running gain less than `tol`, or for `max_iter` steps.

    A cycle is one step and an extrapolated one, which is kept only if it raises the bound.
    """
    sizes = [np.size(leaf) for leaf in jax.tree.leaves(priors_of(joint))]
    step = steps(joint, batch)

    def advance(vector: np.ndarray, probs: Array) -> Point:
        tick(1)
        return step(vector, probs)

    best = advance(vector, chain_probs(joint, batch, vector) if mean_field else None)
    trace, calm, reach = [best.elbo], 0, 1.0
    while len(trace) <= max_iter and best.elbo > -np.inf and calm < 2:
        before, best = best, advance(best.ahead, best.probs)
        if not best.elbo >= before.elbo:
            # An exact step cannot lose, so a tiny loss is rounding at the top.
            return Climbed(
                before, np.array(trace), math.isclose(best.elbo, before.elbo, abs_tol=1e-4)
            )
        trace.append(best.elbo)
        if len(trace) <= max_iter:
            three = before.vector, best.vector, best.ahead
            units = np.maximum.reduceat(abs(best.ahead), np.cumsum([0, *sizes[:-1]])) + 1e-300
            leap, length = extrapolate(*three, units.repeat(sizes), np.min(three, 0) <= 0, reach)
            landed = advance(leap, best.probs)
            if landed.elbo >= best.elbo:
                best, reach = landed, reach * (3 if length == reach else 1)
            else:
                reach = max(length / 3, 1.0)
            trace.append(best.elbo)
        calm = calm + 1 if best.elbo - before.elbo < tol + 1e-14 * abs(best.elbo) else 0
    return Climbed(best, np.array(trace), calm >= 2)


def _weigh(joint: Joint, batch: Batch, at: tuple) -> tuple[Values, Hidden]:
    """The weights of paths under q(parameters), and the values about which statistics are taken.

    With `is_given`, states are weighed at `packed` instead, which saves compiling twice.
    """
    vector, is_given, packed = at
    size, given = joint.num_states, joint.unpack(packed)
    either = partial(jax.tree.map, partial(jnp.where, is_given))
    params, extra = joint.complete(joint.start), 0.0
    for component, q, inputs in zip(
        joint.components, _factors(joint, vector), batch.inputs, strict=True
    ):
        if q is None:
            continue
        if isinstance(component, Channel):
            averaged = component.family.averaged(q, component.by_state(params, size), inputs)
            at_given = component.by_state(given, size), 0.0
            own, terms = either(at_given, averaged)
            extra += terms
        else:
            own = either(component.own(given), q.effective())
        params |= component.prefixed(own)
    return params, joint.hidden(params, batch, extra)


def _factors(joint: Joint, vector: Array) -> tuple:
    return ravel_pytree(priors_of(joint))[1](vector)


def _update(joint: Joint, at: tuple, params: Values, totals: Totals) -> Array:
    updated = [
        component.conjugate and component.conjugate.update(statistics, component.own(params))
        for component, statistics in zip(joint.components, totals.statistics, strict=True)
    ]
    pairs = zip(_factors(joint, at[0]), priors_of(joint), strict=True)
    elbo = totals.log_likelihood - sum(q.divergence(p) for q, p in pairs if p is not None)
    return jnp.concatenate([ravel_pytree(updated)[0], elbo[None], totals.occupancy])


_CHAIN = Method(_weigh, _update)


@compiled
def _chain_probs(joint: Joint, batch: Batch, at: tuple) -> Array:
    return _weigh(joint, batch, at)[1].smooth().smoothed


@compiled
def _mean_field_step(joint: Joint, batch: Batch, at: tuple, probs: Array) -> tuple[Array, Array]:
    params, hidden = _weigh(joint, batch, at)
    probs, moves, terms = meanfield.sweep(hidden.trellis, probs)
    totals = totals_of(joint, batch, params, Expected(probs, moves, joint.num_states), terms)
    return _update(joint, at, params, totals), probs
