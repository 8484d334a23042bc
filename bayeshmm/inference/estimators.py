"""ML, MAP and Bayes from start to finish: a specification and a table in, labelled values out."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.inference import gibbs, relabel
from bayeshmm.inference.chains import seed_words
from bayeshmm.inference.convergence import Mixing
from bayeshmm.inference.devices import placed
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.problem import Problem
from bayeshmm.inference.queries import require_possible
from bayeshmm.inference.sampling import SAMPLERS, Run, Sampling, compile_ahead
from bayeshmm.inference.search import Search, begin_at
from bayeshmm.inference.symmetry import Symmetry, told_apart
from bayeshmm.inference.workers import Workers
from bayeshmm.model import limits
from bayeshmm.model.conjugate import Goal
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameter import checked
from bayeshmm.model.pytree import Values
from bayeshmm.model.spaces import Simplex
from bayeshmm.model.specification import Specification

T = TypeVar("T")


class NoEstimateError(ValueError):
    """The estimator has no answer for this model and these data, though another may."""


class Labelled(NamedTuple):
    """How the states of a fit came out.

    Attributes:
        occupancy: The expected number of steps in each state.
        ordered_by: Words for the key that ordered the states, if any did.
        overlapping: Pairs of states that this key does not tell apart.
    """

    occupancy: np.ndarray
    ordered_by: str | None = None
    overlapping: tuple[tuple[int, int], ...] = ()


def require_count(name: str, value: Any, least: int = 1) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, got {value!r}.")
    return int(value)


def on_suited_device(function: Callable[..., T]) -> Callable[..., T]:
    """Run a function of a model and a table on the device that suits their size."""

    @functools.wraps(function)
    def placed_function(model: Specification, table: Table, *args: Any, **options: Any) -> T:
        with placed(table.num_steps * len(model.states)):
            return function(model, table, *args, **options)

    return placed_function


@on_suited_device
def estimate(
    model: Specification,
    table: Table,
    goal: Goal,
    workers: Workers,
    *,
    restarts: int | None,
    init: Mapping[str, Any] | None,
    max_iter: int,
    tol: float,
    seed: int,
) -> tuple[Joint, Optimum, Labelled]:
    """The best proper optimum for `goal`, "ml" or "map"."""
    seed_words(seed)
    joint = model.bind(table, priors=goal != "ml")
    batch = joint.read(table)
    try:
        problem = Problem.of(joint, batch, goal)
    except ValueError as error:
        raise NoEstimateError(f"There is no {goal.upper()} estimate. {error}") from None
    symmetry = Symmetry.of(joint, batch)
    start = None if init is None else start_values(joint, init)
    restarts = None if restarts is None else require_count("restarts", restarts)
    limits.require_runs("restarts", restarts or 1)
    tol = float(checked("tol", tol, (), constraints.nonnegative))
    search = Search(problem, symmetry, workers, require_count("max_iter", max_iter, 0), tol, seed)
    optima = search.run(restarts, start)
    if not optima:
        require_possible(joint, batch, table, joint.pack(joint.start | (start or {})))
        failure = next(iter(search.failures), "the likelihood is not finite")
        raise NoEstimateError(
            f"There is no proper {goal.upper()} estimate: from every start, "
            f"{failure}. Look for repeated values and for "
            "constant or duplicated columns; or use fewer states, or the default priors with "
            "fit_map or fit_bayes."
        )
    best = optima[0]
    order, labelled = np.arange(joint.num_states), Labelled(best.occupancy)
    hints = _told_apart_by_priors(model, table) if start is None and goal == "ml" else start
    if hints and (start is None or (restarts or 1) > 1):
        order = relabel.matching(joint, symmetry, joint.unpack(best.packed), hints)
        labelled = Labelled(best.occupancy[order])
    elif start is None:
        order, labelled = order_states(model, joint, symmetry, best.packed[None], best.occupancy)
    return joint, best._replace(packed=relabel.in_order(joint, best.packed, order)), labelled


@on_suited_device
def sample(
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
    """Posterior draws, and the number of modes that chains started from."""
    if sampler not in SAMPLERS:
        raise ValueError(f"sampler must be one of {SAMPLERS}, got {sampler!r}.")
    seed_words(seed)
    sizes = require_count("num_chains", num_chains), require_count("num_samples", num_samples)
    num_warmup = None if num_warmup is None else require_count("num_warmup", num_warmup, 0)
    joint = model.bind(table)
    if not joint.num_free:
        raise ValueError("Every parameter is fixed, so there is nothing to sample.")
    if sampler == "gibbs" and (names := gibbs.obstacles(joint)):
        raise ValueError(
            f"Gibbs needs conjugate priors, and there is none here for {', '.join(names)}. "
            "Use sampler='nuts' or 'auto'."
        )
    limits.require_draws(sizes[0], max(sizes[1], num_warmup or 0), len(joint.varies))
    if (sampler == "nuts" or gibbs.obstacles(joint)) and joint.num_free > limits.MAX_FREE:
        raise ValueError(
            f"The limit for NUTS is {limits.MAX_FREE:,} free parameters, got {joint.num_free:,}. "
            "Use fewer states or groups, conjugate priors with Gibbs, or fit_map."
        )
    batch = joint.read(table)
    compiled = compile_ahead(joint, batch, sampler)
    symmetry, problem = Symmetry.of(joint, batch), Problem.of(joint, batch, "start")
    optima = Search(problem, symmetry, workers, 300, 1e-3, seed).run(None, None, margin=12)
    if not optima:
        require_possible(joint, batch, table, joint.pack(joint.start))
        optima = [begin_at(joint.pack(joint.start))]
    sampling = Sampling(joint, batch, symmetry, workers, optima, *sizes, num_warmup, seed)
    compiled.result()
    run = sampling.run(sampler)
    draws = run.packed.reshape(-1, run.packed.shape[2])
    some = draws[np.linspace(0, len(draws) - 1, 15).astype(int)]
    occupancy = np.median([problem.evaluate(packed).occupancy for packed in some], 0)
    order, labelled = order_states(model, joint, symmetry, draws, occupancy)
    mixing = []
    for diagnostic in run.mixing:
        spread = np.zeros(draws.shape[1])
        spread[joint.varies] = diagnostic
        mixing.append(relabel.in_order(joint, spread, order)[joint.varies])
    run = run._replace(packed=relabel.in_order(joint, run.packed, order), mixing=Mixing(*mixing))
    return joint, run, labelled, sampling.num_modes


def order_states(
    model: Specification, joint: Joint, symmetry: Symmetry, draws: np.ndarray, occupancy: np.ndarray
) -> tuple[np.ndarray, Labelled]:
    """One order of the states for all aligned draws (N, packed)."""
    if symmetry.is_trivial:
        return np.arange(joint.num_states), Labelled(occupancy)

    def keys_at(packed: np.ndarray) -> dict[str, relabel.Key]:
        return relabel.ordering_keys(joint, joint.unpack(packed), model.order_by)

    keys = keys_at(joint.average(draws))
    name = relabel.clearest(keys, occupancy)
    order = relabel.sorting(symmetry, keys[name].value)
    overlapping = []
    if model.has_names:
        some = np.array([keys_at(x)[name].value[order] for x in draws[:: 1 + len(draws) // 200]])
        for block in symmetry.blocks:
            for pair in itertools.pairwise(block.tolist()):
                if len(draws) > 1:
                    unclear = (some[:, pair[0]] >= some[:, pair[1]]).mean() > 0.05
                else:
                    unclear = keys[name].gaps(occupancy, order[list(pair)])[0] < 1.645
                overlapping += [pair] * bool(unclear)
    return order, Labelled(occupancy[order], name, tuple(overlapping))


def start_values(joint: Joint, init: Mapping[str, Any]) -> Values:
    """The checked values that `init` gives for free parameters."""
    parameters = {parameter.name: parameter for parameter in joint.parameters}
    values = {}
    for name, value in init.items():
        if name not in parameters:
            raise ValueError(f"init has no parameter {name!r}. The model has {list(parameters)}.")
        parameter = parameters[name]
        if parameter.space is None:
            continue
        values[name] = checked(f"init's {name}", value, parameter.axes, parameter.space.constraint)
        if isinstance(parameter.space, Simplex) and values[name][~parameter.space.mask].any():
            raise ValueError(f"init's {name} gives weight to a move that allowed= forbids.")
    return values


def _told_apart_by_priors(model: Specification, table: Table) -> Values:
    """Typical values of the parameters whose priors differ by state. They label an ML fit."""
    if not any(set(family.arguments) - set(family.fixed) for family in model.families.values()):
        return {}
    return told_apart(model.bind(table))
