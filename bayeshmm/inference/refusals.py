"""Why a model has no estimate from these data, in words that name the remedy."""

import numpy as np

from bayeshmm.data import Table
from bayeshmm.data.column import show_all
from bayeshmm.inference.optimise.problem import Problem, decode
from bayeshmm.inference.search.search import Search
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint

_OUTLIERS = 4  # a state with no more steps than this sits on outliers


class NoEstimateError(ValueError):
    """The estimator has no answer for this model and these data, though another may."""


def require_moves(joint: Joint, batch: Batch, table: Table) -> None:
    """Raise ValueError if transitions are to be estimated, and no sequence could show one."""
    if joint.dynamics.is_independent or not any(p.size for p in joint.dynamics.parameters):
        return
    if batch.entered is not None and not batch.entered.any():
        exact = show_all([joint.states[k] for k in joint.dynamics.exact])
        raise ValueError(
            f"No row records an entry into {exact}, and exact= lets no other row enter. Mark those "
            "rows with Data(..., known_states=...), or give the state a symbol of its own with "
            "Categorical(allowed=...). If the last rows are held out, pass holdout=None."
        )
    informative = joint.recorded_steps(batch)[: table.num_steps]
    if np.add.reduceat(informative, table.starts, dtype=int).max() > 1:
        return
    raise ValueError(
        f"The data hold no transition to learn from: they are {table.describe()}, and no sequence "
        "has two observed steps. A row is a step and each item of a list is a sequence, so pass "
        "one series as np.ravel(data), or a list of rows as np.array(data). For rows that are "
        "independent, use Mixture."
    )


def no_proper_estimate(search: Search, table: Table, goal: str, is_lone: bool) -> NoEstimateError:
    """The error for a search in which every climb broke down."""
    failure = next(iter(search.failures), "the likelihood is not finite")
    if is_lone:
        return NoEstimateError(
            f"There is no proper {goal.upper()} estimate from this one start: {failure}. Give "
            "other start values, or leave out init and restarts for a whole search."
        )
    remedy = "Look for repeated values and for constant or duplicated columns; or use"
    if len(steps := _outliers(search)):
        remedy = (
            f"A state closes in on {'; '.join(table.where(int(step)) for step in steps)}, far from "
            "all the rest. If that is a mistake, make it NaN; or use heavier tails (StudentT),"
        )
    return NoEstimateError(
        f"There is no proper {goal.upper()} estimate: from every start, {failure}. {remedy} fewer "
        "states, or the default priors with fit_map or fit_bayes."
    )


def _outliers(search: Search) -> np.ndarray:
    """The steps that have a state nearly to themselves, once priors keep it from collapsing."""
    guide, batch = search.problem.guide, search.problem.batch
    problem = Problem(guide, guide, batch)
    optima = Search(problem, search.symmetry, search.workers, 100, 0.1, search.seed).run(3, None)
    if not optima:
        return np.zeros(0, int)
    path = np.where(guide.observed_steps(batch), decode(guide, batch, optima[0].packed)[0], -1)
    states, sizes = np.unique(path[path >= 0], return_counts=True)
    if sizes.max() < 5 * _OUTLIERS:
        return np.zeros(0, int)
    return np.flatnonzero(np.isin(path, states[sizes <= _OUTLIERS]))[:_OUTLIERS]
