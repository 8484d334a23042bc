"""A batch arranged for the fastest recursion that the model allows. No result depends on it."""

from dataclasses import replace

import numpy as np

from bayeshmm.kernels.dense import lanes, parallel
from bayeshmm.kernels.dense.underflow import least_safe_move
from bayeshmm.model.batch import Batch
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.dynamics import long_run
from bayeshmm.model.joint import Joint

# With at least this prior count, a move falls below `least_safe_move` with a chance under 1e-17.
_ENOUGH_COUNTS = 1 / 8


def forgets(joint: Joint) -> bool:
    """Whether a filter can be expected to forget where it began, and runs on a CPU.

    Long data are then worth cutting into lanes and windows.
    """
    if joint.transitions.is_independent or parallel.on_accelerator():
        return False
    moves = joint.transitions.possible
    return bool(moves.all() or long_run.is_primitive(moves))


def suits_lanes(joint: Joint, steps: int) -> bool:
    """Whether interleaving this many steps pays."""
    return lanes.suit(steps, joint.num_states) and forgets(joint)


def in_lanes(joint: Joint, batch: Batch) -> Batch:
    """The batch interleaved, if that pays, for many passes."""
    return batch.interleaved() if suits_lanes(joint, len(batch.first)) else batch


def for_fitting(joint: Joint, batch: Batch, start: np.ndarray | None = None) -> Batch:
    """The batch, marked if no move can get rare enough to need logarithms. That saves compiling.

    Samplers are kept from there by the prior, EM by its floor, and gradient ascent by the NaN that
    it would meet. Only packed `start` values may be there already.
    """
    prior = joint.transitions.conjugate
    if not isinstance(prior, Dirichlet) or joint.transitions.pooled:
        return batch
    rarest = 1 if start is None else joint.unpack(start)[prior.name].min()
    refilled = prior.concentration.min() >= _ENOUGH_COUNTS and rarest >= least_safe_move(float)
    return replace(batch, refilled=bool(refilled))
