"""How many ages of a stay to tell apart, so that the cut-off does not show in any result."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.over_draws import Answer, over_draws
from bayeshmm.kernels.stays.hidden import StaysHidden
from bayeshmm.model.batch import Batch
from bayeshmm.model.dynamics.semi_markov import SemiMarkovDynamics
from bayeshmm.model.joint import Joint
from bayeshmm.support.limits import MAX_AGE_STEPS, MAX_AGES
from bayeshmm.support.pytree import Array, Values

# What the cut-off may do to the log-likelihood: at a typical draw, and on average over draws.
TYPICAL, ON_AVERAGE = 1e-8, 1e-3
_DRAWS = 32


def with_enough_ages(
    joint: Joint, batch: Batch, packed: np.ndarray, typical: float = TYPICAL
) -> Batch:
    """The batch with as many ages as these packed draws need on it; itself if it has them."""
    if not joint.dynamics.has_cutoff:
        return batch
    packed = np.atleast_2d(packed)
    packed, padded = packed[:: -(-len(packed) // _DRAWS)], batch.padded()
    longest = np.diff(np.flatnonzero(batch.first), append=len(batch.first)).max()
    while True:
        errors, reach = map(np.nan_to_num, over_draws(_error, joint, padded, packed).each)
        if is_negligible(errors, typical):
            return batch if padded.ages == batch.ages else replace(batch, ages=padded.ages)
        ages = max(2 * padded.ages, 1 << int(min(np.median(reach), longest)).bit_length())
        if ages > MAX_AGES or ages * joint.num_states * len(padded.first) > MAX_AGE_STEPS:
            raise ValueError(
                f"Stays here may last over {padded.ages:,} steps. SemiMarkov follows at most "
                f"{MAX_AGES:,} ages, and {MAX_AGE_STEPS:,} for steps x states x ages. Use longer "
                "steps; or if a state is never left, say so with allowed=."
            )
        padded = replace(padded, ages=ages)


def is_negligible(errors: np.ndarray, typical: float = TYPICAL) -> bool:
    """Of an error at each draw. A rare draw far out in a tail does not set the cost for all."""
    return bool(np.median(errors) < typical and np.minimum(errors, 1).mean() < ON_AVERAGE)


def _error(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    """The cut-off's error, and the longest mean stay, which saves trying fewer ages."""
    hidden, dynamics = joint.hidden(params, batch), joint.dynamics
    assert isinstance(hidden, StaysHidden) and isinstance(dynamics, SemiMarkovDynamics)
    own = dynamics.hazards(params, batch.dynamics, batch.ages)
    return Answer(each=(hidden.cutoff_error(), jnp.where(own.doubt > 1e-3, own.mean, 0).max()))
