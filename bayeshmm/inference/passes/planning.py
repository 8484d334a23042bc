"""A batch arranged for the fastest recursion that the model allows. No result depends on it."""

from dataclasses import replace

import jax
import numpy as np

from bayeshmm.kernels.dense import lanes, parallel
from bayeshmm.kernels.dense.underflow import least_safe_move
from bayeshmm.model.batch import Batch, aligned_empty
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.dynamics import long_run
from bayeshmm.model.joint import Joint

# With at least this prior count, a move falls below `least_safe_move` with a chance under 1e-17.
_ENOUGH_COUNTS = 1 / 8


def forgets(joint: Joint) -> bool:
    """Whether a filter can be expected to forget where it began, and runs on a CPU.

    Long data are then worth cutting into lanes and windows.
    """
    if joint.dynamics.is_independent or not joint.is_plain or parallel.on_accelerator():
        return False
    moves = joint.dynamics.possible
    return bool(moves.all() or long_run.is_primitive(moves))


def suits_lanes(joint: Joint, steps: int) -> bool:
    """Whether interleaving this many steps pays."""
    return lanes.suit(steps, joint.num_states) and forgets(joint)


def in_lanes(joint: Joint, batch: Batch) -> Batch:
    """The batch interleaved on the host, if that pays, for many passes."""
    if not suits_lanes(joint, len(batch.first)):
        return batch
    return _marked(batch.rows(_interleaved))


def in_lanes_under_jit(batch: Batch) -> Batch:
    """The batch interleaved inside a compiled call, which is quicker for one pass."""
    # Without the barrier it would be fused into each use, where it stops vectorising.
    return _marked(jax.lax.optimization_barrier(batch.rows(lanes.interleave)))


def for_many_passes(joint: Joint, batch: Batch) -> Batch:
    """The batch as a sampler or a gradient ascent takes it."""
    return in_lanes(joint, for_fitting(joint, batch))


def for_fitting(joint: Joint, batch: Batch, start: np.ndarray | None = None) -> Batch:
    """The batch, marked if no move can get rare enough to need logarithms. That saves compiling.

    Samplers are kept from there by the prior, EM by its floor, and gradient ascent by the NaN that
    it would meet. Only packed `start` values may be there already.
    """
    prior = joint.dynamics.conjugate
    if not isinstance(prior, Dirichlet) or joint.dynamics.effects or not joint.is_plain:
        return batch
    rarest = 1 if start is None else joint.unpack(start)[prior.name].min()
    refilled = prior.concentration.min() >= _ENOUGH_COUNTS and rarest >= least_safe_move(float)
    return replace(batch, refilled=bool(refilled))


def _marked(batch: Batch) -> Batch:
    return replace(batch, first=batch.first.reshape(-1, lanes.LANES))


def _interleaved(array: np.ndarray) -> np.ndarray:
    # Most flags are the same at every step.
    if not array.size or (array.itemsize <= 2 and array.min() == array.max()):
        return array
    side_by_side = lanes.side_by_side(array)
    interleaved = aligned_empty(side_by_side.shape, array.dtype)
    interleaved[:] = side_by_side
    return interleaved.reshape(array.shape)
