"""The hidden states at one value of the parameters: before any data, and given them.

All that goes in or comes out is in the K reported states, except where "inner" is said.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from bayeshmm.kernels import exact
from bayeshmm.kernels.arithmetic import finite_or_zero, log_sum, safe_log, sum_states
from bayeshmm.kernels.dense import independent
from bayeshmm.kernels.operators import Transition, in_logs, moves_along
from bayeshmm.kernels.plain import forward
from bayeshmm.kernels.plain.backward import backward
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.kernels.statistics import Drawn, Expected
from bayeshmm.kernels.trellis import Filtered, Smoothed, Trellis
from bayeshmm.support.pytree import Array


@dataclass(frozen=True)
class Process:
    """P(path): a Markov chain over inner states, for sequences packed end to end.

    Attributes:
        real: Whether a step is not padding. `first`, `refilled` and `times` are as in `Trellis`.
        is_independent: Whether every row of the transition matrix is `initial`.
        timed: If the data record the very time of some moves, the transition with their densities.
    """

    initial: Array
    transition: Transition
    space: StateSpace
    first: Array
    real: Array
    refilled: bool
    is_independent: bool
    times: Array = None
    timed: Array = None

    def given(self, log_emission: Array) -> "Hidden":
        """The states given observations with the log densities (T, K), or (T, N)."""
        about = self.space.spread(log_emission), self.first, self.real, self.refilled, self.times
        moves = self.transition if self.timed is None else self.timed
        return Hidden(self, Trellis.build(self.initial, moves, *about))

    def inner_sample(self, key: Array) -> Array:
        """A path of inner states (T,)."""
        nothing = jnp.zeros((len(self.first), self.space.num_states))
        return replace(self, timed=None).given(nothing).inner_sample(key)[0]

    def lumped(self, probs: Array) -> Array:
        """How much of these probabilities of inner states (T, N) a cut-off treats wrongly."""
        return jnp.zeros(())

    def can_leave(self) -> Array:
        """Whether each state (K,) has a move to another."""
        members = self.space.members
        reached = jax.vmap(in_logs(self.transition).at(1).push)(jnp.where(members, 0.0, -jnp.inf))
        return (jnp.isfinite(reached) & ~members).any(1)


@dataclass(frozen=True)
class Hidden:
    """P(path | data). A step's "increment" is log p(y_t | earlier y of its sequence)."""

    process: Process
    trellis: Trellis

    def log_likelihood(self) -> Array:
        """log p(data), with the path summed out."""
        return exact.log_likelihood(self.trellis)

    def log_increments(self) -> Array:
        """(T,)."""
        return self.filter().log_increments

    def filter(self) -> Filtered:
        """The increments, and P(state at t | y up to t)."""
        log_increments, filtered = exact.filter_states(self.trellis)
        return Filtered(log_increments, self._space.summed(filtered))

    def predict(self) -> tuple[Filtered, Array]:
        """`filter`, and P(state at t | earlier y), (T, K)."""
        (log_increments, filtered), predicted = self.inner_predict()
        return Filtered(log_increments, self._space.summed(filtered)), self._space.summed(predicted)

    def smooth(self) -> Smoothed:
        """`filter`, and P(state at t | all y)."""
        return self._summed(self._inner_smooth())

    def viterbi(self) -> tuple[Array, Array]:
        """The states on the most probable inner path (T,), and its scores as in `exact.viterbi`."""
        path, scores = exact.viterbi(self.trellis)
        return self._space.named(path), scores

    def sample(self, key: Array) -> tuple[Array, Array]:
        """A random path (T,), and the increments."""
        path, log_increments = self.inner_sample(key)
        return self._space.named(path), log_increments

    def expected(self) -> tuple[Expected, Smoothed]:
        """The E step: the expected states and moves of the real steps, and `smooth`."""
        result, space, first = self._inner_smooth(), self._space, self.trellis.first
        moves = jax.tree.map(jnp.multiply, self.trellis.transition, result.transition_gradient)
        smoothed = jnp.where(self.process.real, self.trellis.repeated(result.smoothed).T, 0).T
        inner = Expected(smoothed, moves, space.size, first)
        states = Expected(space.summed(smoothed), moves, space.num_states, first, inner)
        return states, self._summed(result)

    def drawn(self, key: Array) -> tuple[Drawn, Array]:
        """Gibbs's counterpart of the E step: a random path with its moves, and the increments."""
        trellis, space, first, moves = self.trellis, self._space, self.process.first, None
        path, log_increments = self.inner_sample(key)
        inner = Drawn(path, first, space.size, key)
        if not trellis.is_dense:
            moves = moves_along(trellis.transition, path, trellis.counted, space.size)
        elif not self._is_plain:
            moves = inner.moves()
        states = Drawn(space.named(path), first, space.num_states, key, moves, inner)
        return states, log_increments

    def switches(self) -> tuple[Array, Array]:
        """P(state at t differs from state at t - 1 | all y), (T,), and the increments."""
        passed = forward.forward(self.trellis)
        smoothed = jnp.exp(passed.log_filtered + backward(self.trellis, passed)[0])
        # Given the state now, later data say nothing more about the state before it.
        log_stayed = self._log_stayed(jnp.roll(passed.log_filtered, 1, axis=0))
        switched = smoothed * -jnp.expm1(log_stayed - finite_or_zero(passed.log_predicted))
        return jnp.where(self.trellis.first, 0, sum_states(switched)), passed.log_increments

    def given_rest(self, unobserved: "Hidden") -> Array:
        """log p(y_t | all other y), (T,), where `unobserved` has the weights of missing steps."""
        passed = forward.forward(self.trellis)
        around = passed.log_predicted + backward(self.trellis, passed)[0]
        with_step, without = (log_sum(around + x.trellis.log_weight) for x in (self, unobserved))
        return with_step - without

    def after(self, past: "Hidden", steps: Array) -> tuple["Hidden", Array]:
        """These steps as the sequel of `past`, and the increments of that.

        Each step with a number in `steps` (T,) takes the filtered probabilities of that step of the
        past, whatever came before. The others have -1.
        """
        log_increments, filtered = past.inner_filter(steps)
        trellis, is_past = self.trellis, steps >= 0
        log_weight = jnp.where(is_past[:, None], safe_log(filtered), trellis.log_weight)
        trellis = replace(trellis, log_weight=log_weight, first=trellis.first | is_past)
        return Hidden(self.process, trellis), log_increments

    def inner_filter(self, steps: Array) -> Filtered:
        """All increments, and the filtered probabilities of the inner states at these steps."""
        log_increments, filtered = exact.filter_states(self.trellis)
        return Filtered(log_increments, filtered[steps])

    def inner_predict(self) -> tuple[Filtered, Array]:
        """As `predict`, for the inner states."""
        passed = exact.filter_states(self.trellis)
        untimed = replace(self.trellis, transition=self.process.transition)
        return passed, exact.predict_states(self.process.initial, untimed, passed.filtered)

    def inner_sample(self, key: Array) -> tuple[Array, Array]:
        """As `sample`, for the inner states."""
        return exact.sample_states(key, self.trellis)

    def inner_forward(self) -> forward.Forward:
        """The plain forward recursion, from which `inner_step` can go on."""
        return forward.forward(self.trellis)

    def inner_step(self, log_filtered: Array) -> forward.Forward:
        """Go on from inner probabilities (N,) over the one step that this holds."""
        transition, is_first = in_logs(self.trellis.transition).at(0), self.process.first[0]
        return forward.step(log_filtered, transition, self.trellis.log_weight[0], is_first)

    @property
    def _space(self) -> StateSpace:
        return self.process.space

    @property
    def _is_plain(self) -> bool:
        """Whether the transition is a matrix over the reported states."""
        return self.trellis.is_dense and self._space.reported is None

    def _inner_smooth(self) -> Smoothed:
        return (independent if self.process.is_independent else exact).smooth_states(self.trellis)

    def _summed(self, inner: Smoothed) -> Smoothed:
        filtered, smoothed = map(self._space.summed, (inner.filtered, inner.smoothed))
        return inner._replace(filtered=filtered, smoothed=smoothed)

    def _log_stayed(self, log_before: Array) -> Array:
        """log P(inner state at t, and the same reported state at t - 1 | earlier y), (T, N)."""
        if self._is_plain:
            return log_before + safe_log(jnp.diagonal(self.trellis.transition, 0, -2, -1))
        transition, members = in_logs(self.trellis.transition), self._space.members

        def at_step(t: Array) -> Array:
            from_each = jax.vmap(transition.at(t).push)(jnp.where(members, log_before[t], -jnp.inf))
            return jnp.where(members, from_each, -jnp.inf).max(0)

        return jax.vmap(at_step)(jnp.arange(len(log_before)))
