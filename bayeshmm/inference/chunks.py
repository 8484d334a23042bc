"""Forward-backward over long data in chunks that stay in the processor's cache.

Arrays of steps x states are fresh memory at every call, and faulting it in costs more than the
arithmetic. Chunks reuse one small set, at the price of running the forward pass twice. Only
filtered probabilities pass between them, so this is exact only where no state can underflow.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayeshmm.kernels import exact, parallel
from bayeshmm.kernels.scaled import least_safe_move
from bayeshmm.kernels.trellis import Trellis, safe_log
from bayeshmm.model.batch import Batch, map_rows
from bayeshmm.model.joint import Joint
from bayeshmm.model.pytree import Array, Values
from bayeshmm.model.states import Expected

_CHUNK_CELLS = 16_000  # steps times states


def chunk_length(joint: Joint, batch: Batch, packed: np.ndarray, least_cells: int) -> int | None:
    """The steps in a chunk, or None to take the data whole, at packed parameters (..., packed)."""
    steps = len(batch.first)
    if steps * joint.num_states < least_cells or parallel.on_accelerator():
        return None
    transition = joint.unpack(packed).get("transition")
    if transition is None or batch.inputs[0] is not None or joint.pooled:
        return None
    if not transition.min() >= least_safe_move(transition.dtype):
        return None
    longest = max(_CHUNK_CELLS // joint.num_states, 100)
    return next(length for length in range(longest, 0, -1) if steps % length == 0)


def log_likelihood(joint: Joint, batch: Batch, params: Values, length: int) -> Array:
    return _forward(joint, batch, params, length)[0]


def expected_totals(
    joint: Joint,
    batch: Batch,
    params: Values,
    length: int,
    totals: Callable[[Batch, Expected], Any],
) -> tuple[Any, Array]:
    """The sum over chunks of `totals(chunk, its expected states)`, and the log-likelihood."""
    total, befores = _forward(joint, batch, params, length)

    def step(after: Array, x: tuple[Array, Array]) -> tuple[Array, Any]:
        number, before = x
        chunk, trellis = _chunk(joint, batch, params, length, number, before)
        weight = trellis.log_weight.at[-1].add(safe_log(after))
        states, _ = joint.expect(trellis._replace(log_weight=weight))
        message = jnp.where(before > 0, states.smoothed[0] / before, 0)
        return message, totals(chunk, replace(states, smoothed=states.smoothed[1:]))

    steps = jnp.arange(len(befores)), befores
    _, each = lax.scan(step, jnp.ones(joint.num_states), steps, reverse=True)
    return jax.tree.map(lambda x: x.sum(0), each), total


def _forward(joint: Joint, batch: Batch, params: Values, length: int) -> tuple[Array, Array]:
    """The log-likelihood, and the filtered probabilities just before each chunk."""

    def step(before: Array, number: Array) -> tuple[Array, tuple[Array, Array]]:
        trellis = _chunk(joint, batch, params, length, number, before)[1]
        log_increments, filtered = exact.filter_states(trellis)
        return filtered[-1], (log_increments[1:].sum(), before)

    start = jnp.full(joint.num_states, 1 / joint.num_states)
    _, (terms, befores) = lax.scan(step, start, jnp.arange(len(batch.first) // length))
    return terms.sum(), befores


def _chunk(
    joint: Joint, batch: Batch, params: Values, length: int, number: Array, before: Array
) -> tuple[Batch, Trellis]:
    """A chunk, and its trellis with one more step in front that stands for all earlier ones."""
    rows = batch.inputs, batch.first, batch.real, batch.known
    inputs, first, real, known = map_rows(
        lambda x: lax.dynamic_slice_in_dim(x, number * length, length), rows
    )
    chunk = Batch(inputs, first, real, known, batch.penalty)
    transition, log_weight, first = joint.trellis(params, chunk)
    log_weight = jnp.concatenate([safe_log(before)[None], log_weight])
    return chunk, Trellis(transition, log_weight, jnp.concatenate([jnp.ones(1, bool), first]))
