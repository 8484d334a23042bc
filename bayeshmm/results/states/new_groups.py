"""The score of several groups that training did not see.

Given the population, their effects are independent, so each is averaged out by itself. One average
over all of them would need a draw that suits every group at once, and would run far too low.
"""

import jax
import numpy as np
from scipy.special import logsumexp

from bayeshmm.inference.over_draws import EFFECTS, Answer, over_draws
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.results import blocks
from bayeshmm.results.base import Fitted, Prepared
from bayeshmm.support.pytree import Array, Values

_DRAWS, _EFFECTS_A_DRAW = 128, 512


def has_several(joint: Joint, prepared: Prepared) -> bool:
    """Whether the data hold new groups that share no effect."""
    return bool(joint.new_groups(prepared.batch.inputs)) and _clusters(joint, prepared).max() > 1


def score_apart(fit: Fitted, prepared: Prepared) -> float:
    """log E[∏ E[p(a cluster's rows | its past, parameters, effects)]], over draws and effects."""
    table, batch = prepared.table, prepared.batch.padded()
    clusters = np.full(len(batch.first), -1)
    clusters[: table.num_steps] = np.repeat(_clusters(fit.joint, prepared), table.lengths)
    clusters[np.flatnonzero(table.is_past)] = -1
    draws = blocks.spread_draws(fit, min(len(fit.flat), _DRAWS))
    effects = EFFECTS if len(draws) == 1 else _EFFECTS_A_DRAW
    totals = [
        over_draws(_by_cluster, fit.joint, batch, np.tile(draw, (effects, 1)), clusters, seed)
        .log_mean[: clusters.max() + 1]
        .sum()
        for seed, draw in enumerate(draws)
    ]
    return float(logsumexp(totals) - np.log(len(totals)))


def _clusters(joint: Joint, prepared: Prepared) -> np.ndarray:
    """A number for each sequence: 0 with no new group, and the same for those that share one."""
    table, batch = prepared
    clusters = np.zeros(len(table.starts), int)
    sequences = np.repeat(np.arange(len(clusters)), table.lengths)
    for parameter, membership in joint.memberships(batch.inputs):
        codes = membership.codes[: table.num_steps]
        for code in np.unique(codes[codes >= len(parameter.groups)]):
            members = np.bincount(sequences[codes == code], minlength=len(clusters)) > 0
            linked = (clusters > 0) & np.isin(clusters, clusters[members])
            clusters[members | linked] = clusters.max() + 1
    return np.unique(np.append(0, clusters), return_inverse=True)[1][1:]


def _by_cluster(joint: Joint, batch: Batch, params: Values, key: Array, clusters: Array) -> Answer:
    hidden = joint.hidden(params, batch)
    terms = hidden.trellis.repeated(hidden.log_increments())
    return Answer(log_mean=jax.ops.segment_sum(terms, clusters, len(terms)))
