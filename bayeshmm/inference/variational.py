"""Variational Bayes from start to finish: checks, starts, the best bound, labels and draws."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.inference import bound, gibbs, relabel
from bayeshmm.inference.chains import seed_words
from bayeshmm.inference.convergence import mixing
from bayeshmm.inference.estimators import (
    Labelled,
    NoEstimateError,
    on_suited_device,
    order_states,
    require_count,
    start_values,
)
from bayeshmm.inference.problem import Problem
from bayeshmm.inference.queries import require_possible
from bayeshmm.inference.sampling import Run
from bayeshmm.inference.search import Search
from bayeshmm.inference.symmetry import Symmetry, state_axes
from bayeshmm.inference.workers import Workers
from bayeshmm.model.averaged import obstacle
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate import draw_each, joined_noise
from bayeshmm.model.joint import Joint
from bayeshmm.model.limits import require_draws, require_runs
from bayeshmm.model.parameter import checked
from bayeshmm.model.pytree import Array
from bayeshmm.model.specification import Specification

FACTORIZATIONS = ("structured", "mean_field")


class Approximation(NamedTuple):
    """For each part its factor of q(parameters) or None, with draws (N, packed) and the climb."""

    factors: tuple
    packed: np.ndarray
    trace: np.ndarray
    converged: bool
    labelled: Labelled


def obstacles(joint: Joint) -> list[str]:
    """The parameters that have no variational update."""
    stationary = joint.initial.is_stationary and joint.transitions.conjugate is not None
    return gibbs.obstacles(joint) + ["initial='stationary'"] * stationary


@on_suited_device
def approximate(
    model: Specification,
    table: Table,
    workers: Workers,
    *,
    factorization: str,
    restarts: int | None,
    init: Mapping[str, Any] | None,
    resume: tuple[Joint, tuple] | None,
    max_iter: int,
    tol: float,
    num_samples: int,
    seed: int,
) -> tuple[Joint, Approximation]:
    """The highest bound from the best few modes, and from `init`.

    Args:
        resume: The model and factors of an earlier fit, used for `init` if the priors are the same.
    """
    if factorization not in FACTORIZATIONS:
        raise ValueError(f"factorization must be one of {FACTORIZATIONS}, got {factorization!r}.")
    seed_words(seed)
    restarts = None if restarts is None else require_count("restarts", restarts)
    limits = (
        require_count("max_iter", max_iter, 0),
        checked("tol", tol, (), constraints.nonnegative),
    )
    joint = model.bind(table)
    batch = joint.read(table)
    # In a mixture the two are the same.
    mean_field = factorization == "mean_field" and not joint.transitions.is_independent
    _require_suitable(joint, batch, mean_field)
    require_runs("restarts", restarts or 1)
    require_draws(1, require_count("num_samples", num_samples), len(joint.varies))

    start = None if init is None else start_values(joint, init)
    symmetry, problem = Symmetry.of(joint, batch), Problem.of(joint, batch, "start")
    vectors, optima = [], []
    if resume is not None and _have_same_priors(joint, resume[0]):
        vectors = [bound.as_vector(resume[1])]
    elif start is not None:
        optima = Search(problem, symmetry, workers, 0, 0, seed).run(1, start)
    if start is None or (restarts or 1) > 1:
        fresh = restarts and restarts - (start is not None)
        optima += Search(problem, symmetry, workers, 300, 1e-3, seed).run(fresh, None, margin=12)
    vectors += [bound.given_states_at(joint, batch, optimum.packed).ahead for optimum in optima]
    task = partial(bound.climb, joint, batch, mean_field, limits[0], float(limits[1]))
    climbs = workers.map(task, vectors, "Raising the bound", 50)
    if not any(climbed.end.elbo > -np.inf for climbed in climbs):
        require_possible(joint, batch, table, joint.pack(joint.start))
        raise NoEstimateError("The variational bound is not finite from any start. Use fit_bayes.")
    end, trace, converged = max(climbs, key=lambda climbed: climbed.end.elbo)

    factors = bound.as_factors(joint, end.vector)
    packed = draw(joint, factors, num_samples, seed)
    order, labelled = np.arange(joint.num_states), Labelled(end.occupancy)
    if start is None:
        order, labelled = order_states(model, joint, symmetry, packed, end.occupancy)
    elif start and (restarts or 1) > 1:
        order = relabel.matching(joint, symmetry, joint.unpack(joint.average(packed)), start)
        labelled = Labelled(end.occupancy[order])
    ordered = in_order(joint, factors, order), relabel.in_order(joint, packed, order)
    return joint, Approximation(*ordered, trace, converged, labelled)


def sample_exactly(
    model: Specification,
    table: Table,
    workers: Workers,
    *,
    sampler: str,
    num_chains: int,
    num_samples: int,
    num_warmup: int | None,
    seed: int,
) -> tuple[Joint, Run, Labelled, int]:
    """`estimators.sample` where the data leave nothing hidden, so that q is the posterior."""
    sizes = require_count("num_chains", num_chains), require_count("num_samples", num_samples)
    require_count("num_warmup", num_warmup or 0, 0)
    joint = model.bind(table)
    batch, start = joint.read(table), joint.pack(joint.start)
    require_draws(*sizes, len(joint.varies))
    point = bound.given_states_at(joint, batch, start)
    if point.elbo == -np.inf:
        require_possible(joint, batch, table, start)
    packed = draw(joint, bound.as_factors(joint, point.ahead), sizes[0] * sizes[1], seed)
    packed = packed.reshape(*sizes, -1)
    run = Run("exact", packed, {}, 1, mixing(packed[..., joint.varies]))
    return joint, run, Labelled(point.occupancy), 1


def draw(joint: Joint, factors: tuple, count: int, seed: int) -> np.ndarray:
    """Independent draws (count, packed). NumPy's gammas are far faster than JAX's on a CPU."""
    rng, (shapes, normals) = np.random.default_rng(seed_words(seed)), _noise(factors)
    shapes, size = np.asarray(shapes), (count, len(shapes))
    # A gamma of small shape underflows, so it is built from one of that shape plus 1.
    small = shapes < 1
    log_gamma = np.log(rng.standard_gamma(shapes + small, size))
    log_gamma[:, small] -= rng.standard_exponential((count, small.sum())) / shapes[small]
    packed = _draws(joint, factors, log_gamma, rng.standard_normal((count, len(normals))))
    return joint.tidied(np.asarray(packed))


def in_order(joint: Joint, factors: tuple, order: np.ndarray) -> tuple:
    """The factors with their states in `order`."""
    moved = {}
    for part, q in zip(joint.parts, factors, strict=True):
        arrays = {} if q is None else part.prefixed(q.constants())
        for parameter in part.parameters:
            for array in arrays.get(parameter.name, []):
                moved[id(array)] = array[np.ix_(*[order] * len(state_axes(parameter)))]
    return jax.tree.map(lambda array: moved.get(id(array), array), factors)


def _require_suitable(joint: Joint, batch: Batch, mean_field: bool) -> None:
    if not joint.num_free:
        raise ValueError("Every parameter is fixed, so there is nothing to approximate.")
    if names := obstacles(joint):
        raise NoEstimateError(
            f"fit_vi needs conjugate priors, and there is none here for {', '.join(names)}. "
            "Use fit_bayes, which takes any model."
        )
    for channel, observed in zip(joint.channels, batch.inputs[2:], strict=True):
        if channel.conjugate is not None and (reason := obstacle(channel, observed)):
            raise NoEstimateError(f"fit_vi cannot take {reason}. Use fit_bayes.")
    for i, j in np.argwhere(joint.start["transition"] == 0)[:1] if mean_field else ():
        raise ValueError(
            f"factorization='mean_field' cannot take forbidden moves, such as {joint.states[i]!r} "
            f"to {joint.states[j]!r}: with independent steps, any doubt about when the state "
            "changes gives weight to one. Use factorization='structured'."
        )


def _have_same_priors(joint: Joint, other: Joint) -> bool:
    both: Any = [jax.tree.flatten(bound.priors_of(x)) for x in (joint, other)]
    (ours, layout), (theirs, same) = both
    return layout == same and all(map(np.array_equal, ours, theirs))


@jax.jit
def _noise(factors: tuple) -> tuple[Array, Array]:
    shapes, size = joined_noise([q for q in factors if q is not None])
    return shapes, np.zeros(size)


@jax.jit
def _draws(joint: Joint, factors: tuple, log_gamma: Array, normal: Array) -> Array:
    parts = [part for part in joint.parts if part.conjugate is not None]

    def one(log_gamma: Array, normal: Array) -> Array:
        params, drawn = joint.start, draw_each([q for q in factors if q], log_gamma, normal)
        for part, values in zip(parts, drawn, strict=True):
            params |= part.prefixed(values)
        return joint.pack(joint.complete(params))

    return jax.vmap(one)(log_gamma, normal)
