"""Evaluating a query at every draw, in memory that does not grow with their number."""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayeshmm.data import Table
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.devices import placed
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import key_of, seed_key_data
from bayeshmm.support.workers import Tick, Workers

_TASKS = 4  # fixed, so that sums do not depend on the number of cores
_BLOCK_WORK = 10_000_000  # states times steps times draws in one compiled call
EFFECTS = 2000  # the effects of a new group that known parameters average over
OWN = "<own>"  # under which a query finds any columns of its draw beyond the parameters


class Answer(NamedTuple):
    """What a query gives at one draw, sorted by how draws combine. Each may be any pytree."""

    mean: Any = None  # averaged
    log_mean: Any = None  # the log of the average of exp
    each: Any = None  # kept for every draw, on a new first axis
    seams: Any = None  # those of a window


# (joint, batch, params, key, extra) -> Answer. A top-level function, so that it compiles once.
Query = Callable[[Joint, Batch, Values, Array, Any], Answer]


def over_draws(
    query: Query,
    joint: Joint,
    batch: Batch,
    packed: np.ndarray,
    extra: Any = None,
    seed: int | None = None,
) -> Answer:
    """The combined answers at the draws (N, packed), each with a random key of its own.

    A group not seen in training gets fresh effects at each draw. At a single draw, averages are
    over many such effects; or, if no `seed` is given, it is a typical group, with none.
    """
    with placed(_work(joint, batch)):
        combined = _over_one if len(packed) == 1 else _over_many
        return combined(query, joint, batch, packed, extra, seed)


def _work(joint: Joint, batch: Batch) -> int:
    return len(batch.first) * joint.num_states


def _over_one(
    query: Query, joint: Joint, batch: Batch, packed: np.ndarray, extra: Any, seed: int | None
) -> Answer:
    key_data = seed_key_data(0 if seed is None else seed)
    is_new = bool(joint.new_groups(batch.inputs))
    typical = is_new and seed is None

    def task(row: np.ndarray, tick: Tick) -> Answer:
        return jax.tree.map(
            np.asarray, at_one_draw(query, typical, joint, batch, row, key_data, extra)
        )

    with Workers(progress=False, cells=_work(joint, batch)) as workers:
        (answer,) = workers.map(task, packed, "")
    if is_new and not typical and jax.tree.leaves(answer[:2]):
        repeated = np.repeat(packed, EFFECTS, 0)
        many = _over_many(_averages(query), joint, batch, repeated, extra, seed)
        answer = many._replace(each=answer.each)
    return answer._replace(each=jax.tree.map(lambda x: x[None], answer.each))


def _over_many(
    query: Query, joint: Joint, batch: Batch, packed: np.ndarray, extra: Any, seed: int | None
) -> Answer:
    key_data = seed_key_data(0 if seed is None else seed)
    # Each size compiles anew, so the number of draws is rounded up to a power of two.
    most = min(1 << (len(packed) - 1).bit_length(), 64)
    size = int(np.clip(_BLOCK_WORK // _work(joint, batch), 1, most))
    inputs = jax.device_put((joint, batch, extra))

    def task(rows: np.ndarray, tick: Tick) -> Answer:
        total, kept = None, []
        for begin in range(rows[0], rows[-1] + 1, size):
            count = min(size, rows[-1] + 1 - begin)
            block = np.resize(packed[begin : begin + count], (size, packed.shape[1]))
            answer = _at_many(query, *inputs, block, key_data, np.array([begin, count], np.int32))
            answer = jax.tree.map(np.asarray, answer)
            kept.append(jax.tree.map(lambda x, count=count: x[:count], answer.each))
            total = answer if total is None else _add(np, total, answer)
            tick(count)
        assert total is not None
        return total._replace(each=_joined(kept))

    shares = np.array_split(np.arange(len(packed)), min(_TASKS, len(packed)))
    with Workers() as workers:
        answers = workers.map(task, shares, "Averaging over draws", len(shares[0]))
    total = reduce(partial(_add, np), answers)
    return Answer(
        jax.tree.map(lambda x: x / len(packed), total.mean),
        jax.tree.map(lambda x: x - np.log(len(packed)), total.log_mean),
        _joined([answer.each for answer in answers]),
    )


def step_scores(joint: Joint, batch: Batch, params: Values, key: Array, extra: None) -> Answer:
    """p(y_t | earlier y), for each step."""
    return Answer(log_mean=joint.hidden(params, batch).log_increments())


def require_possible(joint: Joint, batch: Batch, table: Table, packed: np.ndarray) -> None:
    """Raise ValueError at the first step that these parameters cannot produce."""
    scores = over_draws(step_scores, joint, batch.padded(), packed[None]).log_mean
    scores = scores[: table.num_steps]
    if (step := first_true(~(scores > -np.inf))) is not None:
        raise ValueError(
            f"{table.where(step)}: the model cannot produce this observation"
            f"{'' if table.known is None else ' and known state'} after those before it, so "
            "the data are impossible. Look at the zeros in the initial, transition and emission "
            "probabilities."
        )


@cache
def _averages(query: Query) -> Query:
    """The query without what it keeps for every draw. Cached, so that it compiles once."""
    return lambda *arguments: query(*arguments)._replace(each=None)


@partial(compiled, static_argnums=(0, 1))
def at_one_draw(
    query: Query,
    typical: bool,
    joint: Joint,
    batch: Batch,
    packed: Array,
    key_data: Array,
    extra: Any,
) -> Answer:
    key = None if key_data is None else key_of(key_data)
    params = _params(joint, batch, packed, None if typical else key)
    return query(joint, batch, params, key, extra)


@partial(compiled, static_argnums=0)
def _at_many(
    query: Query,
    joint: Joint,
    batch: Batch,
    extra: Any,
    packed: Array,
    key_data: Array,
    span: Array,
) -> Answer:
    begin, count = span

    @jax.jit
    def at(i: Array) -> Answer:
        key = key_of(key_data, begin + i)
        return query(joint, batch, _params(joint, batch, packed[i], key), key, extra)

    def step(i: Array, total: Answer) -> Answer:
        answer = at(i)
        each = jax.tree.map(lambda rows, x: rows.at[i].set(x), total.each, answer.each)
        return _add(jnp, total, answer)._replace(each=each)

    like = jax.eval_shape(at, count)
    empty = Answer(
        jax.tree.map(jnp.zeros_like, like.mean),
        jax.tree.map(lambda x: jnp.full_like(x, -jnp.inf), like.log_mean),
        jax.tree.map(lambda x: jnp.zeros((len(packed), *x.shape), x.dtype), like.each),
    )
    return lax.fori_loop(jnp.int32(0), count, step, empty)


def _params(joint: Joint, batch: Batch, packed: Array, key: Array) -> Values:
    params = joint.with_new_groups(key, joint.unpack(packed), batch.inputs)
    own = packed[sum(math.prod(p.shape) for p in joint.parameters) :]
    return params | {OWN: own} if own.size else params


def _add(module: Any, a: Answer, b: Answer) -> Answer:
    mean = jax.tree.map(module.add, a.mean, b.mean)
    return Answer(mean, jax.tree.map(module.logaddexp, a.log_mean, b.log_mean))


def _joined(pieces: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)
