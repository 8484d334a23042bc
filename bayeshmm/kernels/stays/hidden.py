"""The hidden states of a semi-Markov chain. Whole paths take the plain recursions of `Ageing`."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import lax

from bayeshmm.kernels.arithmetic import log_sum, safe_log
from bayeshmm.kernels.hidden import Hidden, Process
from bayeshmm.kernels.stays import passes
from bayeshmm.kernels.stays.ageing import Stays
from bayeshmm.kernels.trellis import Filtered, Smoothed
from bayeshmm.support.pytree import Array


@dataclass(frozen=True, kw_only=True)
class StaysProcess(Process):
    """A `Process` whose transition is `stays.operator(which)`.

    Attributes:
        start: P(state at a first step), (K,) or (T, K).
        doubt: (R, K), from 0 to 1: how far the later ages differ from the last, which holds them.
    """

    stays: Stays
    which: Array
    start: Array
    doubt: Array

    def given(self, log_emission: Array) -> "StaysHidden":
        trellis = super().given(log_emission).trellis
        log_weight = log_emission + jnp.where(self.first[:, None], safe_log(self.start), 0)
        times = jnp.ones(len(self.first)) if self.times is None else 1.0 * self.times
        steps = passes.Steps(log_weight, trellis.first, times, trellis.counted * times, self.which)
        return StaysHidden(self, trellis, steps=steps)

    def inner_sample(self, key: Array) -> Array:
        size, steps = self.stays.leave.shape[-1], len(self.first)
        which = jnp.zeros(steps, int) if self.which is None else self.which
        start = safe_log(jnp.broadcast_to(self.start, (steps, self.space.num_states)))

        def draw(log_probs: Array, uniform: Array) -> Array:
            below = jnp.exp(log_probs).cumsum()
            return (below > uniform * below[-1]).argmax()

        def step(before: tuple, x: tuple) -> tuple[tuple, Array]:
            (state, age), (is_first, row, start, uniform) = before, x
            ends = jnp.log(uniform[0]) < self.stays.leave[row, state, age]
            new = draw(jnp.where(is_first, start, self.stays.next_state[state]), uniform[1])
            state = jnp.where(is_first | ends, new, state)
            age = lax.cond(
                is_first,
                lambda: draw(self.stays.begin[row, state], uniform[0]),
                lambda: jnp.where(ends, 0, jnp.minimum(age + 1, size - 1)),
            )
            return (state, age), state * size + age

        rows = self.first, which, start, jax.random.uniform(key, (steps, 2))
        return lax.scan(step, (0, 0), rows)[1]

    def lumped(self, probs: Array) -> Array:
        """It reads the last age alone, so `probs` may hold only that, (T, K)."""
        oldest = probs.reshape(len(probs), self.space.num_states, -1)[..., -1]
        doubt = self.doubt[0] if self.which is None else self.doubt[self.which]
        return jnp.where(self.real[:, None], oldest * doubt, 0).sum()


@dataclass(frozen=True)
class StaysHidden(Hidden):
    """P(path | data), by the tuned passes wherever no whole path is asked for."""

    process: StaysProcess
    steps: passes.Steps = field(kw_only=True)

    def log_likelihood(self) -> Array:
        return passes.log_likelihood(self.process.stays, self.steps)

    def filter(self) -> Filtered:
        return self.predict()[0]

    def predict(self) -> tuple[Filtered, Array]:
        passed = passes.forward(self.process.stays, self.steps)[0]
        predicted = jnp.where(self.process.first[:, None], self.process.start, passed.predicted)
        return Filtered(passed.log_increments, passed.filtered), predicted

    def smooth(self) -> Smoothed:
        passed, result = passes.smooth(self.process.stays, self.steps)
        return Smoothed(passed.log_increments, passed.filtered, result.smoothed, None)

    def switches(self) -> tuple[Array, Array]:
        passed, result = passes.smooth(self.process.stays, self.steps)
        return result.switched, passed.log_increments

    def given_rest(self, unobserved: Hidden) -> Array:
        assert isinstance(unobserved, StaysHidden)
        around = passes.smooth(self.process.stays, self.steps)[1].log_around
        with_step, without = (log_sum(around + x.steps.log_weight) for x in (self, unobserved))
        return with_step - without

    def inner_filter(self, steps: Array) -> Filtered:
        passed, found = passes.forward(self.process.stays, self.steps, steps)
        return Filtered(passed.log_increments, found.reshape(len(steps), -1))

    def cutoff_error(self) -> Array:
        """About the most by which more ages could move the log-likelihood."""
        return self.process.lumped(passes.forward(self.process.stays, self.steps)[0].oldest)
