"""What the transition matrix implies.

Each result is an xarray DataArray. That of a posterior has the dimensions chain and draw first.
"""

from typing import TYPE_CHECKING

import jax
import numpy as np

from bayeshmm.model import markov
from bayeshmm.model.parameter import Axes
from bayeshmm.model.precision import double
from bayeshmm.results.base import Fitted
from bayeshmm.results.labels import labelled

if TYPE_CHECKING:
    import xarray as xr

_stationary = jax.jit(markov.stationary)


def transition_matrix(fit: Fitted) -> "xr.DataArray":
    """P(next = to_state | now = from_state)."""
    matrices, axes = _matrices(fit)
    return labelled(
        matrices, (*axes, ("from_state", fit.states), ("to_state", fit.states)), "transition"
    )


@double
def stationary(fit: Fitted) -> "xr.DataArray":
    """The long-run share of time in each state. ValueError if it depends on the start."""
    matrices, axes = _matrices(fit)
    for possible in np.unique(matrices.reshape(-1, *matrices.shape[-2:]) > 0, axis=0):
        markov.require_one_closed_class(possible, fit.states)
    return labelled(_stationary(matrices), (*axes, ("state", fit.states)), "stationary")


def dwell_time(fit: Fitted) -> "xr.DataArray":
    """The expected number of steps that a visit to each state lasts; inf if it never ends.

    Summarise a posterior's by quantiles, since their mean may not exist.
    """
    matrices, axes = _matrices(fit)
    # The moves are added up, since 1 less the diagonal loses digits in a sticky state.
    leaving = (matrices * (1 - np.eye(len(fit.states)))).sum(-1)
    with np.errstate(divide="ignore", over="ignore"):
        return labelled(1 / leaving, (*axes, ("state", fit.states)), "dwell_time")


def _matrices(fit: Fitted) -> tuple[np.ndarray, Axes]:
    """Transition matrices, and their axes between the draws and the states."""
    packed = fit.packed if len(fit.flat) > 1 else fit.flat[0]
    return fit.joint.unpack(packed)["transition"], ()
