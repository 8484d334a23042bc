"""What the transition matrix implies.

Each result is an xarray DataArray on ([chain, draw,] [at,] states). `at` is a dict or data frame of
covariate values, held fixed, and of groups. Covariates left out are at their training mean; with
no group the answer is the population's, and the group None is a new one, drawn afresh at each draw.
Under `Classes` there is a result for each class. Under `Rates`, a step is one unit of time.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.model.dynamics import passage
from bayeshmm.model.dynamics.semi_markov import SemiMarkovDynamics
from bayeshmm.model.parameters.parameter import checked
from bayeshmm.results import blocks
from bayeshmm.results.base import Fitted
from bayeshmm.results.diagnostics import warn
from bayeshmm.results.dynamics.conditions import Matrices, over_time
from bayeshmm.results.dynamics.stays import StayMatrices
from bayeshmm.support.limits import require_count
from bayeshmm.support.precision import double

if TYPE_CHECKING:
    import xarray as xr

# With a smaller share of valid draws, the data speak against a chain in continuous time.
_LEAST_VALID = 0.05
_LONGEST = 2048
_NO_RATES = (
    "A chain in continuous time, seen at intervals, makes every move that it can make in several "
    "hops, and does not alternate between states more often than by chance."
)


@double
def transition_matrix(fit: Fitted, at: Any = None, *, steps: float = 1) -> "xr.DataArray":
    """P(state `steps` steps later = to_state | now = from_state)."""
    matrices = _matrices(fit, at)
    if matrices.are_rates:
        time = float(checked("steps", steps, (), constraints.nonnegative))
        return matrices.labelled(over_time(matrices.flat, time), "transition")
    return matrices.labelled(matrices.after(require_count("steps", steps, 0)), "transition")


@double
def stationary(fit: Fitted, at: Any = None, *, periodic: bool = False) -> "xr.DataArray":
    """The long-run share of time in each state. ValueError if it depends on the start.

    Args:
        periodic: Whether the rows of `at` are the steps of a cycle that repeats, such as the hours
            of a day. Otherwise each is held for ever, which is wrong for anything that changes
            as fast as the states do.
    """
    matrices = _matrices(fit, at)
    if periodic and not matrices.at.several:
        raise ValueError(
            "periodic=True needs the steps of one cycle, as in at={'hour': range(24)}."
        )
    return matrices.labelled(matrices.shares(periodic), "stationary")


@double
def dwell_time(fit: Fitted, at: Any = None) -> "xr.DataArray":
    """The expected number of steps that a visit to each state lasts; inf if it never ends.

    A posterior's mean may not exist, so the result's `summary()` gives quantiles.
    """
    matrices = _matrices(fit, at)
    with np.errstate(divide="ignore", over="ignore"):
        return matrices.labelled(1 / matrices.leaving, "dwell_time")


@double
def dwell_distribution(
    fit: Fitted, at: Any = None, *, longest: int | None = None
) -> "xr.DataArray":
    """The probability that a stay lasts each number of steps, on a last dimension `length`.

    Args:
        longest: The last length. By default enough for 99.9% of the stays, up to 2,048.
    """
    matrices = _matrices(fit, at)
    if longest is None:
        typical = _matrices(replace(fit, packed=fit.centre[None, None]), at).stay_lengths(_LONGEST)
        ending = typical.cumsum(-1)
        longest = 1 + int((ending < 0.999 * ending[..., -1:]).sum(-1).max())
    sizes = {"draws": len(matrices.flat), "states": len(fit.states)}
    blocks.require_room(
        "The stays", "Lower longest.", lengths=require_count("longest", longest), **sizes
    )
    probs = matrices.stay_lengths(longest).reshape(*matrices.values.shape[:3], -1, longest)
    axes = ("state", fit.states), ("length", tuple(range(1, longest + 1)))
    return matrices.at.labelled(probs, axes, "dwell_distribution")


@double
def first_passage_time(fit: Fitted, at: Any = None) -> "xr.DataArray":
    """The expected number of steps from from_state until the chain is next in to_state.

    The diagonal holds return times. It is inf where the chain may never arrive. A posterior's
    mean may not exist, so the result's `summary()` gives quantiles.
    """
    matrices = _matrices(fit, at)
    return matrices.labelled(matrices.passage_times(), "first_passage_time")


@double
def transition_rates(fit: Fitted, interval: float = 1.0, at: Any = None) -> "xr.DataArray":
    """The rate matrix Q of a chain in continuous time, with transition = expm(Q * `interval`).

    Rates are per unit of `interval`, the time between steps. ValueError if there is no such Q.
    Draws of a posterior that have none are left out, which gives the posterior under the prior cut
    to chains in continuous time; `attrs["valid_share"]` is the share that have one.
    """
    interval = float(checked("interval", interval, (), constraints.positive))
    matrices = _matrices(fit, at)
    if matrices.has_memory:
        raise ValueError("These states have more memory than a chain in continuous time has.")
    if matrices.are_rates:
        rates = passage.generator(matrices.flat) / interval
        return matrices.labelled(rates, "transition_rate").assign_attrs(valid_share=1.0)
    rates, valid = passage.rates(matrices.flat)
    valid = valid.reshape(matrices.values.shape[:3]).all(2)
    share, count = float(valid.mean()), int(valid.sum(1).min())
    if share < _LEAST_VALID or not count:
        which = "the transition matrix" if valid.size == 1 else f"{1 - share:.1%} of the draws"
        raise ValueError(
            f"No valid rate matrix exists for {which}: its logarithm is complex or has a negative "
            f"rate. {_NO_RATES} Sample more often, allow every move, or use transition_matrix()."
        )
    if share < 0.99:
        left_out = (
            f"{1 - share:.1%} of the draws have no valid rate matrix and are left out, so these "
            f"rates assume a chain in continuous time. {count:,} draws a chain remain."
        )
        warn([left_out], stacklevel=3)
    # Chains are cut to one length, so that ArviZ can still compare them.
    kept = np.argsort(~valid, axis=1, kind="stable")[:, :count]
    rates = rates.reshape(matrices.values.shape)[np.arange(len(kept))[:, None], kept]
    result = replace(matrices, values=rates / interval)
    return result.labelled(result.flat, "transition_rate").assign_attrs(valid_share=share)


def _matrices(fit: Fitted, at: Any) -> Matrices:
    is_semi_markov = isinstance(fit.joint.dynamics, SemiMarkovDynamics)
    return (StayMatrices if is_semi_markov else Matrices).of(fit, at)
