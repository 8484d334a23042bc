"""Variational Bayes from start to finish: checks, starts, the best bound, labels and draws."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bayeshmm.data import Table
from bayeshmm.inference.estimators import (
    bound_to,
    checked_settings,
    on_suited_device,
    posterior_modes,
)
from bayeshmm.inference.labels import relabel
from bayeshmm.inference.labels.ordering import Labelled, order_states
from bayeshmm.inference.labels.symmetry import state_axes
from bayeshmm.inference.mcmc import direct
from bayeshmm.inference.optimise.optimum import Optimum
from bayeshmm.inference.optimise.problem import Problem
from bayeshmm.inference.over_draws import require_possible
from bayeshmm.inference.refusals import NoEstimateError
from bayeshmm.inference.search.init import Earlier, read_init
from bayeshmm.inference.search.pilot import under_suited_priors
from bayeshmm.inference.search.search import Search
from bayeshmm.inference.variational import elbo
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.dither import dithered
from bayeshmm.model.joint import Joint
from bayeshmm.model.specification import Specification
from bayeshmm.support.limits import require_count, require_draws
from bayeshmm.support.workers import Workers

FACTORIZATIONS = ("structured", "mean_field")


class Approximation(NamedTuple):
    """Each component's factor of q(parameters) or None, with draws (N, packed) and the climb."""

    factors: tuple
    packed: np.ndarray
    trace: np.ndarray
    converged: bool
    labelled: Labelled


@on_suited_device
def approximate(
    model: Specification,
    table: Table,
    workers: Workers,
    *,
    factorization: str,
    restarts: int | None,
    init: Mapping[str, Any] | Earlier | None,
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
    restarts, max_iter, tol = checked_settings(restarts, max_iter, tol, seed)
    joint, batch, symmetry = bound_to(model, table)
    batch = dithered(joint, batch)
    # In a mixture the two are the same.
    mean_field = factorization == "mean_field" and not joint.dynamics.is_independent
    _require_suitable(joint, batch, mean_field)
    require_draws(1, require_count("num_samples", num_samples), len(joint.varies))

    start = read_init(joint, table, init)
    is_lone = start is not None and start.is_whole and (restarts or 1) == 1
    if is_lone:
        # This climb only settles the priors, so a rough one will do.
        search = Search(Problem.of(joint, batch, "start"), symmetry, workers, 50, 10.0, seed)
        joint = under_suited_priors(model, joint, "start", search, 1, start)[0]
        optima: list[Optimum] = []
    else:
        joint, optima = posterior_modes(
            model, joint, batch, symmetry, workers, seed, restarts, start
        )
    problem, starts = Problem.of(joint, batch, "start"), [optimum.packed for optimum in optima]
    vectors = []
    if resume is not None and _have_same_priors(joint, resume[0]):
        vectors.append(elbo.as_vector(resume[1]))
    elif start is not None and start.is_whole:
        starts.append(problem.inside(joint.pack(joint.start | start.values)))
    vectors += [elbo.given_states_at(joint, batch, packed).ahead for packed in starts]
    task = partial(elbo.climb, joint, batch, mean_field, max_iter, tol)
    climbs = workers.map(task, vectors, "Raising the bound", 50)
    if not any(climbed.end.elbo > -np.inf for climbed in climbs):
        require_possible(joint, batch, table, joint.pack(joint.start))
        raise NoEstimateError("The variational bound is not finite from any start. Use fit_bayes.")
    end, trace, converged = max(climbs, key=lambda climbed: climbed.end.elbo)

    factors = elbo.as_factors(joint, end.vector)
    packed = direct.draw(joint, factors, num_samples, seed)
    order, labelled = np.arange(joint.num_states), Labelled(end.occupancy)
    if start is None or not start.has_labels:
        order, labelled = order_states(model, joint, symmetry, packed, end.occupancy)
    elif not is_lone:
        order = start.order(problem, symmetry, joint.average(packed))
        labelled = Labelled(end.occupancy[order])
    ordered = in_order(joint, factors, order), relabel.in_order(joint, packed, order)
    return joint, Approximation(*ordered, trace, converged, labelled)


def in_order(joint: Joint, factors: tuple, order: np.ndarray) -> tuple:
    """The factors with their states in `order`."""
    axes = {p.name: state_axes(p) for p in joint.parameters}
    pairs = zip(joint.components, factors, strict=True)
    return tuple(q and q.in_order(order, component.own(axes)) for component, q in pairs)


def _require_suitable(joint: Joint, batch: Batch, mean_field: bool) -> None:
    if not joint.num_free:
        raise ValueError("Every parameter is fixed, so there is nothing to approximate.")
    if names := direct.obstacles(joint):
        raise NoEstimateError(
            f"fit_vi needs conjugate priors, and there is none here for {', '.join(names)}. "
            "Use fit_bayes, which takes any model."
        )
    for channel, observed in joint.with_data(batch):
        if channel.conjugate is not None and (
            reason := channel.family.obstacle_to_averaging(observed)
        ):
            raise NoEstimateError(f"fit_vi cannot take {reason}. Use fit_bayes.")
    if mean_field and (batch.weight is not None or not joint.dynamics.is_plain):
        raise ValueError("factorization='mean_field' needs a plain matrix, and no weights.")
    if mean_field and not joint.dynamics.possible.all():
        i, j = np.argwhere(~joint.dynamics.possible)[0]
        raise ValueError(
            f"factorization='mean_field' cannot take forbidden moves, such as {joint.states[i]!r} "
            f"to {joint.states[j]!r}: with independent steps, any doubt about when the state "
            "changes gives weight to one. Use factorization='structured'."
        )


def _have_same_priors(joint: Joint, other: Joint) -> bool:
    both: Any = [jax.tree.flatten(elbo.priors_of(x)) for x in (joint, other)]
    (ours, layout), (theirs, same) = both
    return layout == same and all(map(np.array_equal, ours, theirs, strict=True))
