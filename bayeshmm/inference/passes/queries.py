"""The score and the states of data over draws, in lanes and windows where the data are long."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.over_draws import Answer, Query, at_one_draw, over_draws
from bayeshmm.inference.passes.planning import in_lanes_under_jit, suits_lanes
from bayeshmm.inference.passes.windows import Window, Windows, path_seams, seams, summed
from bayeshmm.kernels.arithmetic import largest, sum_states
from bayeshmm.kernels.dense import lanes
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array, Values


def by_windows(
    query: Query, joint: Joint, batch: Batch, packed: np.ndarray, seed: int | None = None
) -> Answer:
    """`over_draws`, but in windows where there is one draw and long data.

    The query's `extra` is a window's edges, or None. Each array that it gives is one number that
    adds up over the real steps, or has a row for each step. The query must take interleaved steps.
    `batch` need not be padded, since windows have a length of their own.
    """
    windows = Windows(joint, batch)
    whole: dict[int, np.ndarray] = {}

    def suited(steps: Batch) -> Query:
        return _interleaving(query) if suits_lanes(joint, len(steps.first)) else query

    def task(window: Window) -> tuple[Answer, Array]:
        steps = windows.batch(window)
        *answer, seams = at_one_draw(
            suited(steps), False, joint, steps, packed[0], None, window.edges
        )
        leaves, structure = jax.tree.flatten(Answer(*answer))
        for i, rows in enumerate(map(np.asarray, leaves)):
            if rows.ndim:
                if i not in whole:
                    whole.setdefault(i, np.empty((len(batch.first), *rows.shape[1:]), rows.dtype))
                whole[i][window.place] = rows[window.begin : window.end]
        return jax.tree.unflatten(structure, [0 if x.ndim else x for x in leaves]), seams

    each = None if len(packed) > 1 or joint.new_groups(batch.inputs) else windows.map(task)
    if each is None:
        batch = batch.padded()
        return over_draws(suited(batch), joint, batch, packed, None, seed)
    leaves, structure = jax.tree.flatten(summed(each))
    answer = jax.tree.unflatten(structure, [whole.get(i, x) for i, x in enumerate(leaves)])
    return answer._replace(each=jax.tree.map(lambda x: x[None], answer.each))


@cache
def _interleaving(query: Query) -> Query:
    """The query on interleaved steps. Cached, so that it compiles once."""
    return lambda joint, batch, *rest: query(joint, in_lanes_under_jit(batch), *rest)


def log_likelihood(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    """log p(data), as `log_mean`."""
    answer = filtered(joint, batch, params, key, edges)
    return Answer(log_mean=answer.each, seams=answer.seams)


def filtered(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    """P(state at t | y up to t) as `mean`, (T, K), and log p(data) as `each`."""
    hidden = joint.hidden(params, batch)
    log_increments, probs = hidden.filter()
    return _answer(batch, probs, log_increments, seams(hidden.trellis, edges, probs))


def predicted(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    """As `filtered`, for P(state at t | earlier y)."""
    hidden = joint.hidden(params, batch)
    passed, probs = hidden.predict()
    ends = seams(hidden.trellis, edges, passed.filtered)
    return _answer(batch, probs, passed.log_increments, ends)


def smoothed(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    """As `filtered`, for P(state at t | all y)."""
    hidden = joint.hidden(params, batch)
    passed = hidden.smooth()
    ends = seams(hidden.trellis, edges, passed.filtered, passed.smoothed)
    # Dividing by the sum undoes rounding, so that a certain state has exactly 1.
    probs = (passed.smoothed.T / sum_states(passed.smoothed)).T
    return _answer(batch, probs, passed.log_increments, ends)


def viterbi(joint: Joint, batch: Batch, params: Values, key: Array, edges: Array) -> Answer:
    """The most probable path (T,), and whether some step cannot be reached, as `mean`."""
    hidden = joint.hidden(params, batch)
    path, scores = hidden.viterbi()
    unreached = ~(largest(scores) > -jnp.inf).all()
    in_order = lanes.deinterleave(path, batch.first).astype(int)
    return Answer((in_order, unreached), seams=path_seams(hidden.trellis, edges, path, scores))


def _answer(batch: Batch, probs: Array, log_increments: Array, ends: Array) -> Answer:
    # Rounding can leave a certain state a hair above 1.
    probs = lanes.deinterleave(lanes.stored(jnp.minimum(probs, 1), batch.first), batch.first)
    return Answer(probs, each=batch.total(log_increments), seams=ends)
