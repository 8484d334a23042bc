"""ML, MAP and Bayes from start to finish: a specification and a table in, labelled values out."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.inference.ages import ON_AVERAGE, with_enough_ages
from bayeshmm.inference.labels import relabel
from bayeshmm.inference.labels.ordering import Labelled, order_states
from bayeshmm.inference.labels.symmetry import Symmetry, only_permutes, told_apart
from bayeshmm.inference.mcmc import direct, gibbs
from bayeshmm.inference.mcmc.convergence import Mixing, mixing
from bayeshmm.inference.mcmc.sampling import SAMPLERS, Run, Sampling, compile_ahead
from bayeshmm.inference.modes import weighing
from bayeshmm.inference.modes.laplace import with_distinct_paths
from bayeshmm.inference.optimise.marginal import independent_blocks, integrated
from bayeshmm.inference.optimise.optimum import Optimum, begin_at, best_first
from bayeshmm.inference.optimise.problem import Problem
from bayeshmm.inference.over_draws import require_possible
from bayeshmm.inference.refusals import NoEstimateError, no_proper_estimate, require_moves
from bayeshmm.inference.search.init import Earlier, Init, read_init
from bayeshmm.inference.search.known import hides_nothing
from bayeshmm.inference.search.multistart import WAVE
from bayeshmm.inference.search.pilot import under_suited_priors
from bayeshmm.inference.search.search import Search
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate.base import Goal
from bayeshmm.model.emissions.dither import dithered
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import checked
from bayeshmm.model.rescaling import has_default_scales
from bayeshmm.model.specification import Specification
from bayeshmm.support import limits
from bayeshmm.support.devices import placed
from bayeshmm.support.limits import require_count
from bayeshmm.support.pytree import Values
from bayeshmm.support.seeds import seed_key_data
from bayeshmm.support.workers import Workers

_MARGIN = 12  # an optimum this far below the highest may still be wide enough to hold real mass
_INTEGRATED = (
    2  # the optima from which the likelihood with its random effects integrated is climbed
)


def on_suited_device[T](function: Callable[..., T]) -> Callable[..., T]:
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
    init: Mapping[str, Any] | Earlier | None,
    max_iter: int,
    tol: float,
    seed: int,
) -> tuple[Joint, Optimum, Labelled]:
    """The best proper optimum for `goal`, "ml" or "map"."""
    restarts, max_iter, tol = checked_settings(restarts, max_iter, tol, seed)
    joint, as_given, symmetry = bound_to(model, table, priors=goal != "ml")
    batch = as_given if goal == "ml" else dithered(joint, as_given)
    try:
        problem, blocks = Problem.of(joint, batch, goal), independent_blocks(joint, batch)
    except ValueError as error:
        raise NoEstimateError(f"There is no {goal.upper()} estimate. {error}") from None
    start = read_init(joint, table, init)
    search = Search(problem, symmetry, workers, max_iter, tol, seed)
    if goal == "ml":
        optima = search.run(restarts, start)
        if search.failures and symmetry.is_full and not problem.uses_em:
            # A climb can step past the value that a state collapses on, which leaves it empty.
            optima = [optimum for optimum in optima if optimum.occupancy.min() > 0.5]
    else:
        joint, optima = under_suited_priors(model, joint, goal, search, restarts, start)
    if not optima:
        require_possible(
            joint, batch, table, joint.pack(joint.start | (start.values if start else {}))
        )
        is_lone = restarts == 1 or (restarts is None and start is not None)
        raise no_proper_estimate(search, table, goal, is_lone)
    best = optima[0]
    if len(blocks):
        batch = with_enough_ages(joint, batch, best.packed)
        climb = partial(integrated, joint.for_estimator(goal), batch, max_iter)
        best = best_first(workers.map(climb, optima[:_INTEGRATED], "Integrating effects", 1000))[0]
    elif batch is not as_given:
        as_given = with_enough_ages(joint, as_given, best.packed)
        log_likelihood = replace(problem, batch=as_given).evaluate(best.packed).log_likelihood
        best = best._replace(log_likelihood=log_likelihood)
    if start is not None and start.has_labels:
        is_its_own = start.is_whole and (restarts or 1) == 1
        order = (
            np.arange(joint.num_states)
            if is_its_own
            else start.order(problem, symmetry, best.packed)
        )
        labelled = Labelled(best.occupancy[order])
    elif goal == "ml" and (hints := _told_apart_by_priors(model, table)):
        order = relabel.matching(joint, symmetry, joint.unpack(best.packed), hints)
        labelled = Labelled(best.occupancy[order])
    else:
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
    init: Mapping[str, Any] | Earlier | None,
    seed: int,
) -> tuple[Joint, Run, Labelled]:
    """Posterior draws."""
    if sampler not in SAMPLERS:
        raise ValueError(f"sampler must be one of {SAMPLERS}, got {sampler!r}.")
    seed_key_data(seed)
    sizes = require_count("num_chains", num_chains), require_count("num_samples", num_samples)
    num_warmup = None if num_warmup is None else require_count("num_warmup", num_warmup, 0)
    joint, batch, symmetry = bound_to(model, table)
    batch = dithered(joint, batch)
    _require_sampleable(joint, batch, sampler, sizes[0], max(sizes[1], num_warmup or 0))
    start = read_init(joint, table, init)
    is_exact = sampler == "auto" and not direct.obstacles(joint) and hides_nothing(joint, batch)
    compiled = None if is_exact else compile_ahead(joint, batch, sampler)
    # A start of the user's joins a whole search, or the masses of other modes would be missed.
    restarts = None if start is None else WAVE
    joint, optima = posterior_modes(model, joint, batch, symmetry, workers, seed, restarts, start)
    if not optima:
        require_possible(joint, batch, table, joint.pack(joint.start))
        optima = [begin_at(joint.pack(joint.start))]
    if compiled is None:
        run = direct.exact_posterior(joint, batch, optima[0].packed, sizes, seed)
    else:
        compiled.result()
        wider = with_enough_ages(joint, batch, optima[0].packed)
        while True:
            batch = wider
            sampling = Sampling(joint, batch, symmetry, workers, optima, *sizes, num_warmup, seed)
            run = weighing.draw(sampling, sampler, model.order_by)
            draws = run.packed.reshape(-1, run.packed.shape[2])
            if (wider := with_enough_ages(joint, batch, draws, ON_AVERAGE)) is batch:
                break

    mode = run.weighed.mode if run.weighed else np.zeros(sizes, int)
    by_mode = [run.packed[mode == number] for number in np.unique(mode)]
    heaviest = by_mode[0]
    problem = Problem.of(joint, batch, "start")
    some = heaviest[np.linspace(0, len(heaviest) - 1, 1 if is_exact else 15).astype(int)]
    occupancy = np.median([problem.evaluate(packed).occupancy for packed in some], 0)
    if start is not None and start.has_labels:
        # The start may lie in any mode, so it is matched to what they have in common.
        common = joint.average(np.array([joint.average(draws) for draws in by_mode]))
        order = start.order(problem, symmetry, common)
        labelled = Labelled(occupancy[order])
    else:
        order, labelled = order_states(model, joint, symmetry, heaviest, occupancy)
    return joint, _in_order(joint, run, order), labelled


@on_suited_device
def as_sampled(model: Specification, table: Table) -> tuple[Joint, Batch]:
    """The model and data with the priors and ages that `sample` would use, from any pilot fit."""
    joint = model.bind(table)
    batch = joint.read(table)
    if not (has_default_scales(model, joint) or joint.dynamics.has_cutoff):
        return joint, batch
    with Workers(progress=False) as workers:
        about = dithered(joint, batch), Symmetry.of(joint, batch), workers
        joint, optima = posterior_modes(model, joint, *about, 0)
    return joint, with_enough_ages(joint, batch, optima[0].packed) if optima else batch


def checked_settings(
    restarts: Any, max_iter: Any, tol: Any, seed: Any
) -> tuple[int | None, int, float]:
    """A search's `restarts`, `max_iter` and `tol`, once they and its seed are checked."""
    seed_key_data(seed)
    restarts = None if restarts is None else require_count("restarts", restarts)
    limits.require_runs("restarts", restarts or 1)
    tol = float(checked("tol", tol, (), constraints.nonnegative))
    return restarts, require_count("max_iter", max_iter, 0), tol


def bound_to(
    model: Specification, table: Table, priors: bool = True
) -> tuple[Joint, Batch, Symmetry]:
    """How every fit begins: the model's density, the checked data, and which states are alike."""
    joint = model.bind(table, priors=priors)
    batch = joint.read(table)
    require_moves(joint, batch, table)
    return joint, batch, Symmetry.of(joint, batch)


def posterior_modes(
    model: Specification,
    joint: Joint,
    batch: Batch,
    symmetry: Symmetry,
    workers: Workers,
    seed: int,
    restarts: int | None = None,
    start: Init | None = None,
) -> tuple[Joint, list[Optimum]]:
    """The model with its final priors, and the optima of its posterior that may hold real mass."""
    search = Search(Problem.of(joint, batch, "start"), symmetry, workers, 300, 1e-3, seed, _MARGIN)
    joint, optima = under_suited_priors(model, joint, "start", search, restarts, start)
    return joint, with_distinct_paths(joint, batch, optima)


def _require_sampleable(joint: Joint, batch: Batch, sampler: str, chains: int, draws: int) -> None:
    if not joint.num_free:
        raise ValueError("Every parameter is fixed, so there is nothing to sample.")
    if sampler == "gibbs" and (names := gibbs.obstacles(joint)):
        raise ValueError(
            f"Gibbs needs conjugate priors, and there is none here for {', '.join(names)}. "
            "Use sampler='nuts' or 'auto'."
        )
    if sampler == "gibbs" and batch.weight is not None:
        raise ValueError(
            "Gibbs cannot take weights, since each copy of a sequence needs a path of its own. "
            "Use sampler='nuts' or 'auto', or write the copies out."
        )
    if sampler == "metropolis" and joint.random:
        raise ValueError(
            "Metropolis-Hastings needs a posterior that is nearly normal, and with Pooled or "
            "Smooth it is not. Use sampler='nuts' or 'auto'."
        )
    limits.require_draws(chains, draws, len(joint.varies))
    by_gibbs = sampler in ("auto", "gibbs") and gibbs.suits(joint, batch)
    if not by_gibbs and joint.num_free > limits.MAX_FREE:
        raise ValueError(
            f"The limit for NUTS is {limits.MAX_FREE:,} free parameters, got {joint.num_free:,}. "
            "Use fewer states or groups, conjugate priors with Gibbs, or fit_map."
        )


def _in_order(joint: Joint, run: Run, order: np.ndarray) -> Run:
    assert run.mixing is not None
    if (np.diff(order) > 0).all():
        return run
    packed = relabel.in_order(joint, run.packed, order)
    if not only_permutes(joint):
        return run._replace(packed=packed, mixing=mixing(packed[..., joint.varies]))
    mixed = np.zeros((len(run.mixing), len(joint.varies)))
    mixed[:, joint.varies] = run.mixing
    mixed = relabel.in_order(joint, mixed, order)[:, joint.varies]
    return run._replace(packed=packed, mixing=Mixing(*mixed))


def _told_apart_by_priors(model: Specification, table: Table) -> Values:
    """Typical values of the parameters whose priors differ by state. They label an ML fit."""
    if not any(set(family.arguments) - set(family.fixed) for family in model.families.values()):
        return {}
    return told_apart(model.bind(table))
