"""Coordinate ascent on the evidence lower bound (ELBO) of a conjugate model.

The approximation is q(parameters) q(states). The first factor is a conjugate posterior for each
part; a climb handles their arrays end to end, as one vector.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from bayeshmm.inference.em import extrapolate
from bayeshmm.inference.workers import Tick
from bayeshmm.kernels import exact, independent, meanfield
from bayeshmm.kernels.trellis import Trellis
from bayeshmm.model.averaged import averaged
from bayeshmm.model.batch import Batch
from bayeshmm.model.channel import Channel
from bayeshmm.model.expectations import divergence, effective
from bayeshmm.model.joint import Joint
from bayeshmm.model.pytree import Array
from bayeshmm.model.states import Expected


class Point(NamedTuple):
    """q(parameters), the bound once q(states) has followed it, and the next q(parameters)."""

    vector: np.ndarray
    elbo: float
    ahead: np.ndarray
    occupancy: np.ndarray
    probs: Array  # (T, K), left on the device


class Climbed(NamedTuple):
    """The end of a climb, and the bound after each of its steps."""

    end: Point
    trace: np.ndarray
    converged: bool


def priors_of(joint: Joint) -> tuple:
    """Each part's conjugate prior, or None."""
    return tuple(part.conjugate for part in joint.parts)


def as_vector(factors: tuple) -> np.ndarray:
    return np.concatenate(jax.tree.leaves(factors), axis=None, dtype=float)


def as_factors(joint: Joint, vector: np.ndarray) -> tuple:
    """The inverse of `as_vector`."""
    leaves, structure = jax.tree.flatten(priors_of(joint))
    leaves = [np.asarray(leaf) for leaf in leaves]
    pieces = zip(leaves, np.split(vector, np.cumsum([x.size for x in leaves])[:-1]), strict=True)
    return jax.tree.unflatten(structure, [x.reshape(y.shape).astype(y.dtype) for y, x in pieces])


def given_states_at(joint: Joint, batch: Batch, packed: np.ndarray) -> np.ndarray:
    """q(parameters) given the exact state probabilities at these parameters."""
    return step(joint, batch, as_vector(priors_of(joint)), None, packed).ahead


def step(
    joint: Joint, batch: Batch, vector: np.ndarray, probs: Array, packed: np.ndarray | None = None
) -> Point:
    """Update q(states): as a chain, or step by step from `probs`. Then update q(parameters)."""
    unused = np.zeros(sum(math.prod(parameter.shape) for parameter in joint.parameters))
    given = (False, unused) if packed is None else (True, packed)
    out, probs = _step(joint, batch, vector, probs, *given)
    ahead, (elbo,), occupancy = np.split(np.asarray(out), [len(vector), len(vector) + 1])
    return Point(vector, float(elbo) if np.isfinite(elbo) else -np.inf, ahead, occupancy, probs)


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
    best = step(joint, batch, vector, None)
    joint, batch = jax.device_put((joint, batch))

    def advance(vector: np.ndarray) -> Point:
        tick(1)
        return step(joint, batch, vector, best.probs if mean_field else None)

    if mean_field:
        best = advance(vector)
    trace, calm, reach = [best.elbo], 0, 1.0
    while len(trace) <= max_iter and best.elbo > -np.inf and calm < 2:
        before, best = best, advance(best.ahead)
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
            landed = advance(leap)
            if landed.elbo >= best.elbo:
                best, reach = landed, reach * (3 if length == reach else 1)
            else:
                reach = max(length / 3, 1.0)
            trace.append(best.elbo)
        calm = calm + 1 if best.elbo - before.elbo < tol + 1e-14 * abs(best.elbo) else 0
    return Climbed(best, np.array(trace), calm >= 2)


@jax.jit
def _step(
    joint: Joint, batch: Batch, vector: Array, probs: Array, is_given: Array, packed: Array
) -> tuple[Array, Array]:
    """With `is_given`, states are weighed at `packed` instead, which saves compiling twice."""
    size, priors = joint.num_states, priors_of(joint)
    factors = ravel_pytree(priors)[1](vector)
    given = joint.unpack(packed)
    either = partial(jax.tree.map, partial(jnp.where, is_given))

    params, extra = joint.complete(joint.start), 0.0
    for part, q, inputs in zip(joint.parts, factors, batch.inputs, strict=True):
        if q is None:
            continue
        if isinstance(part, Channel):
            at_given = part.by_state(given, size), 0.0
            own, terms = either(at_given, averaged(part, q, params, inputs, size))
            extra += terms
        else:
            own = either(part.own(given), effective(q))
        params |= part.prefixed(own)

    trellis = joint.trellis(params, batch)
    trellis = trellis._replace(log_weight=trellis.log_weight + extra)
    probs, moves, terms = _states(joint, trellis, probs)
    states = Expected(probs, moves, size)
    updated = [
        part.conjugate and part.posterior(params, inputs, states)
        for part, inputs in zip(joint.parts, batch.inputs, strict=True)
    ]
    cost = sum(divergence(q, p) for q, p in zip(factors, priors, strict=True) if p is not None)
    elbo = jnp.where(batch.real, terms, 0).sum() - cost
    occupancy = moves.sum(0) + joint.initial.statistics(params, batch.inputs[1], states)
    return jnp.concatenate([ravel_pytree(updated)[0], elbo[None], occupancy]), probs


def _states(joint: Joint, trellis: Trellis, probs: Array) -> tuple[Array, Array, Array]:
    """State probabilities, expected moves, and each step's term of the bound."""
    if probs is not None:
        return meanfield.sweep(trellis, probs)
    if joint.transitions.is_independent:
        return independent.smooth(trellis)
    result = exact.smooth_states(trellis)
    return result.smoothed, trellis.transition * result.transition_gradient, result.log_increments
