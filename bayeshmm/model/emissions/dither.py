"""Columns that are constant, or that the others determine, made fit to learn from.

Along such a direction a state's variance is only its prior's sum of squares over its number of
steps. The larger a state, the higher then its density, and the fit would gain by emptying the rest.
A trace of noise there gives all states the same variance.
"""

from dataclasses import replace

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.family import Observed, scales_of
from bayeshmm.model.joint import Joint

_FLAT = 1e-6  # of a column's spread: a direction with less has none
_NOISE = 1e-4


def dithered(joint: Joint, batch: Batch) -> Batch:
    """The batch for a fit under priors. It is the very same object if no direction is flat."""
    inputs = list(batch.observed)
    width = sum(len(channel.columns) for channel in joint.channels)
    for i, channel in enumerate(joint.channels):
        spreads = [p for p in channel.parameters if p.size and p.name.endswith(("scale", "matrix"))]
        if width > 1 and spreads and channel.family.support is constraints.real:
            is_full = spreads[0].dims[-1:] == (channel.prefix + "other_column",)
            inputs[i] = _dithered(inputs[i], is_full)
    if all(new is old for new, old in zip(inputs, batch.observed, strict=True)):
        return batch
    return replace(batch, observed=tuple(inputs))


def _dithered(observed: Observed, has_correlations: bool) -> Observed:
    y, seen = (observed[name].reshape(len(observed[name]), -1) for name in ("y", "seen"))
    is_constant = y.min(0) == y.max(0)
    if not (has_correlations or is_constant.any()):
        return observed
    _, spread, within = map(np.atleast_1d, scales_of(observed))
    flat = np.eye(len(within))[is_constant]
    # Changes, each of length 1, so that neither far states nor wide ones hide the tight ones.
    changes = np.diff(y[seen.all(1)], axis=0) / within
    changes = changes[changes.any(1)]
    if has_correlations and len(changes) > 2 * len(within):
        changes /= np.linalg.norm(changes, axis=1, keepdims=True)
        variances, directions = np.linalg.eigh(changes.T @ changes / len(changes))
        flat = directions.T[variances < _FLAT**2]
    if not len(flat):
        return observed
    noise = np.random.default_rng(0).standard_normal((len(y), len(flat))) @ flat
    size = np.maximum(_NOISE * within, _FLAT * spread)
    return observed | {"y": (y + size * noise).reshape(observed["y"].shape)}
