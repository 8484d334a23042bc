"""Standard errors of a point estimate, from the curvature at it."""

import numpy as np

from bayeshmm.inference.optimise import ascent
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.transforms import Bounded, Simplex
from bayeshmm.support import limits

# Curvature below this, in unit-free coordinates, is the noise of the differences.
_FLAT = 1e-5


def standard_errors(
    joint: Joint, batch: Batch, packed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each packed entry its standard error by the delta method, and a note.

    An entry on the boundary of its space gets 0 and the note "boundary". One that the data leave
    open gets infinity and "not identified".
    """
    if not joint.num_free:
        return np.zeros(len(packed)), np.full(len(packed), "")
    if joint.num_free > limits.MAX_FREE:
        note = f"over {limits.MAX_FREE:,} parameters"
        return np.full(len(packed), np.nan), np.full(len(packed), note)
    target = ascent.Objective(joint, batch, False)
    information, jacobian = target.curvature(ascent.unconstrain(joint, packed))
    eigenvalues, vectors = np.linalg.eigh(information)
    slopes, flat = jacobian @ vectors, eigenvalues < _FLAT + 1e-12 * eigenvalues[-1]
    errors = np.sqrt((slopes[:, ~flat] ** 2 / eigenvalues[~flat]).sum(1))
    room = _room(joint, packed)
    # Log-odds run off to infinity at a boundary, so the error there dwarfs the room that is left.
    boundary = (room < 1e-7) | (errors > 30 * room) & (room < 1e-3)
    drift = np.sqrt((slopes[:, flat] ** 2).sum(1))
    boundary |= (drift > 0.1 * room) & (room < 1e-4)
    open_ = ~boundary & (drift > 0.01 * np.linalg.norm(jacobian, axis=1)) & (drift > 1e-3 * errors)
    notes = np.select([boundary, open_], ["boundary", "not identified"], "")
    return np.select([boundary, open_], [0, np.inf], errors), notes


def _room(joint: Joint, packed: np.ndarray) -> np.ndarray:
    """How far each probability, or rate that may be zero, is from its boundary."""
    params, room = joint.unpack(packed), {}
    for p in joint.parameters:
        value, room[p.name] = params[p.name], np.full(p.shape, np.inf)
        if isinstance(p.transform, Simplex) or p.name == "initial":
            room[p.name] = np.minimum(value, 1 - value)
        elif isinstance(p.transform, Bounded) and p.transform.low is not None:
            if p.transform.high is None:
                room[p.name] = np.where(value - p.transform.low < 1e-10 * abs(p.start), 0, np.inf)
            else:
                share = (value - p.transform.low) / (p.transform.high - p.transform.low)
                room[p.name] = np.minimum(share, 1 - share)
    return joint.pack(room)
