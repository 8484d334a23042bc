"""Whole paths: Viterbi's algorithm, and backward sampling."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.arithmetic import finite_or_zero, normalise
from bayeshmm.kernels.operators import in_logs
from bayeshmm.kernels.trellis import Trellis
from bayeshmm.support.limits import require_steps


def viterbi(trellis: Trellis) -> tuple[Array, Array]:
    """The most probable path (T,), and the log weight of the best path to each state (T, N).

    Those weights are up to a constant for each step, and all -inf at a step that no path reaches.
    """
    require_steps(len(trellis.log_weight), trellis.log_weight.shape[1])
    transition = in_logs(trellis.transition)

    def step(before: Array, t: Array) -> tuple[Array, Array]:
        best = transition.at(t).push(before - finite_or_zero(before.max()), jnp.max)
        score = jnp.where(trellis.first[t], 0, best) + trellis.log_weight[t]
        return score, score

    _, scores = lax.scan(step, trellis.log_weight[0], jnp.arange(len(trellis.first)))
    return _trace_back(trellis, scores, lambda t, log_weights: log_weights.argmax()), scores


def sample_backward(trellis: Trellis, log_filtered: Array, uniform: Array) -> Array:
    """A path (T,) from P(path | all y), given a `uniform` number for each step."""

    def draw(t: Array, log_weights: Array) -> Array:
        below = normalise(log_weights)[0].cumsum()
        return (below > uniform[t] * below[-1]).argmax()

    return _trace_back(trellis, log_filtered, draw)


def _trace_back(trellis: Trellis, scores: Array, choose: Callable[[Array, Array], Array]) -> Array:
    """From the last step to the first, choose by each state's score and its move to the next."""
    transition, (steps, size) = in_logs(trellis.transition), scores.shape

    def step(later: Array, t: Array) -> tuple[Array, Array]:
        after = (t + 1) % steps
        onward = jnp.where(trellis.first[after], 0, transition.at(after).into(later, size))
        state = choose(t, scores[t] + onward).astype(jnp.int32)
        return state, state

    return lax.scan(step, jnp.int32(0), jnp.arange(steps), reverse=True)[1]
