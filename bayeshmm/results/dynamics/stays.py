"""What semi-Markov stays imply, where that takes more than their means."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayeshmm.inference.ages import is_negligible
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.kernels.arithmetic import log_sum, safe_log
from bayeshmm.kernels.operators import in_logs
from bayeshmm.kernels.stays.ageing import Stays
from bayeshmm.model.batch import FEWEST_AGES
from bayeshmm.model.dynamics import dwell, long_run
from bayeshmm.model.dynamics.semi_markov import NEXT, SemiMarkovDynamics
from bayeshmm.model.joint import Joint
from bayeshmm.results.dynamics.conditions import Matrices, params_at_draw
from bayeshmm.support.limits import MAX_AGES, require_room
from bayeshmm.support.pytree import Array, Values

_MOST_CYCLES = 10_000


@dataclass(frozen=True)
class StayMatrices(Matrices):
    """`values` are single steps, from a stay whose age is as in the long run."""

    @property
    def has_memory(self) -> bool:
        return True

    def after(self, steps: int) -> np.ndarray:
        if steps < 2:
            return super().after(steps)
        sizes = {"matrices": len(self.flat), "steps": steps, "moves": self.flat[0].size}
        remedy = "Ask for fewer steps, or use stationary()."
        require_room("These transitions", remedy, 5_000_000_000, ages=self._ages, **sizes)
        return self._at_draws(_after, self._ages, steps)

    def passage_times(self) -> np.ndarray:
        # Only what is left of the first stay sets these apart from a chain with the same means.
        longer = self._at_draws(_longer_by, self._ages)[..., None]
        return super().passage_times() + longer * (1 - np.eye(len(self.fit.states)))

    def shares(self, periodic: bool) -> np.ndarray:
        held = super().shares(False)  # which refuses a long run that depends on the start
        return self._at_draws(_periodic, self._ages) if periodic else held

    def stay_lengths(self, longest: int) -> np.ndarray:
        return self._at_draws(_lengths, longest)

    @cached_property
    def _ages(self) -> int:
        ages = FEWEST_AGES
        while ages < MAX_AGES and not is_negligible(self._at_draws(_lumped, ages), 1e-11):
            ages *= 2
        return ages

    def _at_draws(self, function: Callable, size: int, extra: Any = 0) -> np.ndarray:
        joint = self.fit.joint
        inputs = joint.dynamics.read_at(self.at.table, self.fit.table)
        values = np.asarray(_each(function, size, joint, self.fit.flat, inputs, np.array(extra)))
        values = np.broadcast_to(values, (len(values), self.at.count, *values.shape[2:]))
        return values.reshape(-1, *values.shape[2:])


@partial(compiled, static_argnums=(0, 1))
def _each(
    function: Callable, size: int, joint: Joint, packed: Array, inputs: Any, extra: Array
) -> Array:
    def at_draw(x: tuple) -> Array:
        return function(joint.dynamics, params_at_draw(joint, inputs, *x), inputs, size, extra)

    return lax.map(at_draw, (packed, jnp.arange(len(packed))))


# Each of these gives a result for each row of the inputs, at one draw.


def _lumped(dynamics: SemiMarkovDynamics, params: Values, inputs: Any, ages: int, _: Any) -> Array:
    own = dynamics.hazards(params, inputs, ages)
    return (jnp.exp(own.ages[..., -1]) * own.doubt).sum(-1)


def _lengths(dynamics: SemiMarkovDynamics, params: Values, inputs: Any, size: int, _: Any) -> Array:
    logs = dwell.log_probs(dynamics.family, dynamics.stay_values(params, inputs), size)[0]
    return jnp.exp(logs) * (1 - jnp.diagonal(params[NEXT]))[:, None]


def _longer_by(
    dynamics: SemiMarkovDynamics, params: Values, inputs: Any, ages: int, _: Any
) -> Array:
    """What is left of a stay at a random step, less the mean stay. It averages what is past."""
    own = dynamics.hazards(params, inputs, ages)
    shares, age = jnp.exp(own.ages), jnp.arange(own.ages.shape[-1])
    beyond = shares[..., -1] * jnp.exp(own.stay[..., -1] - own.leave[..., -1])
    return 1 + shares @ age + beyond - own.mean


def _after(
    dynamics: SemiMarkovDynamics, params: Values, inputs: Any, ages: int, steps: Array
) -> Array:
    stays, size = _stays(dynamics, params, inputs, ages), dynamics.num_states
    moves = in_logs(stays.operator(jnp.arange(len(stays.leave))))

    def from_state(row: Array, state: Array) -> Array:
        start = jnp.where(jnp.arange(size)[:, None] == state, stays.begin[row], -jnp.inf)
        end = lax.fori_loop(0, steps, lambda _, x: moves.at(row).push(x), start.ravel())
        return jnp.exp(log_sum(end.reshape(size, -1)))

    each = jax.vmap(jax.vmap(from_state, (None, 0)), (0, None))
    return each(jnp.arange(len(stays.leave)), jnp.arange(size))


def _periodic(
    dynamics: SemiMarkovDynamics, params: Values, inputs: Any, ages: int, _: Any
) -> Array:
    """Go round the cycle until the ages repeat."""
    stays, rows = (found := _stays(dynamics, params, inputs, ages)), jnp.arange(len(found.leave))
    moves = in_logs(stays.operator(rows))

    def cycle(probs: Array) -> tuple[Array, Array]:
        end, each = lax.scan(lambda x, row: (moves.at(row).push(x),) * 2, safe_log(probs), rows)
        return jnp.exp(end), jnp.exp(each).reshape(stays.leave.shape).sum(-1)

    def again(now: tuple) -> tuple:
        probs, _, count = now
        after = cycle(probs)[0]
        # Keeping a part of the last keeps stays of one fixed length from going round for ever.
        return 0.1 * probs + 0.9 * after, abs(after - probs).sum(), count + 1

    start = (long_run.stationary(params[NEXT])[:, None] * jnp.exp(stays.begin[0])).ravel()
    probs = lax.while_loop(lambda x: (x[1] > 1e-12) & (x[2] < _MOST_CYCLES), again, (start, 1.0, 0))
    return cycle(probs[0])[1]


def _stays(dynamics: SemiMarkovDynamics, params: Values, inputs: Any, ages: int) -> Stays:
    own = dynamics.hazards(params, inputs, ages)
    return Stays(own.leave, own.stay, own.ages, safe_log(params[NEXT]))
