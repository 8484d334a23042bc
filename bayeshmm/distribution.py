"""A hidden Markov model as a NumPyro distribution, for users' own models."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Independent, constraints

from bayeshmm import kernels

Shape = tuple[int, ...]


class HiddenMarkov(Distribution):
    """Sequences of `num_steps` observations, with their states summed out.

    A value is shaped (..., T) plus the emission's event shape. NaN is a missing observation.

    Args:
        initial: The probabilities of the first state, (..., K).
        transition: (..., K, K), or (..., T - 1, K, K) where entry t leads from step t to t + 1.
        emission: A distribution with batch shape (..., K), or (..., T, K) if it varies in time.
        mask: Booleans (..., T), false at steps to treat as missing, such as padding.
        time_varying: Which of "transition" and "emission" have an axis of time. By default, those
            whose axis before the states has the length of one. If a batch has that length too,
            an error asks for this argument.

    >>> import numpyro.distributions as dist
    >>> emission = dist.Categorical(jnp.array([[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]]))
    >>> weather = HiddenMarkov([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], emission, num_steps=2)
    >>> round(float(jnp.exp(weather.log_prob(jnp.array([0, 1])))), 4)
    0.1038
    """

    arg_constraints: ClassVar = {"initial": constraints.simplex, "transition": constraints.simplex}
    pytree_data_fields = ("initial", "transition", "emission", "observed")
    pytree_aux_fields = ("num_steps", "time_varying", "_guessed")

    def __init__(
        self,
        initial: Any,
        transition: Any,
        emission: Distribution,
        num_steps: int,
        *,
        mask: Any = None,
        time_varying: Collection[str] | str | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.initial, self.transition = jnp.asarray(initial), jnp.asarray(transition)
        self.observed = None if mask is None else jnp.asarray(mask, bool)
        self.emission, self.num_steps = emission, num_steps
        self._check()
        leading = {"transition": self.transition.shape[:-2], "emission": emission.batch_shape[:-1]}
        times = {"transition": (num_steps - 1,), "emission": (num_steps,)}
        guess = tuple(name for name in leading if leading[name][-1:] == times[name])
        given = [time_varying] if isinstance(time_varying, str) else time_varying
        if given is not None and not set(given) <= set(guess):
            raise ValueError(
                f"time_varying may name 'transition', shaped (..., {num_steps - 1}, K, K), and "
                f"'emission', with batch shape (..., {num_steps}, K). Got {time_varying!r} with "
                f"shapes {self.transition.shape} and {emission.batch_shape}."
            )
        self.time_varying = guess if given is None else tuple(sorted(given))
        self._guessed = tuple((name, leading[name]) for name in guess if given is None)
        batches = [x[:-1] if name in self.time_varying else x for name, x in leading.items()]
        batches += [
            self.initial.shape[:-1],
            () if self.observed is None else self.observed.shape[:-1],
        ]
        try:
            batch = jnp.broadcast_shapes(*batches)
        except ValueError:
            raise ValueError(
                f"The batch shapes of transition, emission, initial and mask, {batches}, do not "
                f"broadcast. An axis of time has length {num_steps - 1} in transition and "
                f"{num_steps} in emission."
            ) from None
        self._require_unambiguous(batch)
        super().__init__(batch, (num_steps, *emission.event_shape), validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        support = self.emission.support
        if any(jnp.ndim(bound) for bound in jax.tree.leaves(support)):
            # Bounds that differ by state do not line up with steps.
            whole = constraints.integer_greater_than(-jnp.inf)
            support = whole if support.is_discrete else constraints.real
        return constraints.independent(support, self.event_dim - support.event_dim)

    def log_prob(self, value: ArrayLike) -> Array:
        """The log-likelihood of each sequence, with the states summed out."""
        return self._each(kernels.log_likelihood, "()", self.log_emission(value))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        """New sequences of observations."""
        return self.sample_with_states(key, sample_shape)[0]

    def sample_with_states(self, key: Array, sample_shape: Shape = ()) -> tuple[Array, Array]:
        """Observations at every step, masked or not, and the states (..., T) behind them."""
        path_key, key = jax.random.split(key)
        shape, steps, states = (*sample_shape, *self.batch_shape), *self._sizes
        path = self._paths(path_key, jnp.zeros((*shape, steps, states), self.initial.dtype))
        if "emission" in self.time_varying:
            values = self.emission.expand((*shape, steps, states)).sample(key)
        else:
            values = self.emission.expand((steps, *shape, states)).sample(key)
            values = jnp.moveaxis(values, 0, len(shape))
        index = path.reshape(path.shape + (1,) * self.event_dim)
        return jnp.take_along_axis(values, index, path.ndim).squeeze(path.ndim), path

    def filter(self, value: ArrayLike) -> Array:
        """P(state at t | data up to t), (..., T, K)."""
        return self._each(lambda *x: kernels.forward(*x)[1], "(t,k)", self.log_emission(value))

    def smooth(self, value: ArrayLike) -> Array:
        """P(state at t | all data), (..., T, K)."""
        log_emission = self.log_emission(value)
        return self._each(lambda *x: kernels.forward_backward(*x)[2], "(t,k)", log_emission)

    def decode(self, value: ArrayLike) -> Array:
        """The most probable path, (..., T)."""
        return self._each(kernels.viterbi, "(t)", self.log_emission(value))

    def sample_states(self, key: Array, value: ArrayLike) -> Array:
        """A path (..., T) drawn given the data."""
        return self._paths(key, self.log_emission(value))

    def log_emission(self, value: ArrayLike) -> Array:
        """log p(y_t | state k), (..., T, K); 0 at missing steps.

        A vector with a NaN is missing as a whole, unless its entries are independent (`to_event`).
        """
        value = jnp.asarray(value)
        time = value.ndim - self.event_dim
        if time < 0 or value.shape[time:] != self.event_shape:
            raise ValueError(f"A value's shape must end in {self.event_shape}, got {value.shape}.")
        self._require_unambiguous(value.shape[:time])
        batch = jnp.broadcast_shapes(value.shape[:time], self.batch_shape)
        value, time = jnp.broadcast_to(value, batch + self.event_shape), len(batch)
        seen = ~jnp.isnan(value)
        if self.observed is not None:
            seen &= self.observed.reshape(self.observed.shape + (1,) * self.emission.event_dim)
        # Time goes first where the emission has no axis for it.
        place = time if "emission" in self.time_varying else 0
        value, seen = (
            jnp.moveaxis(jnp.expand_dims(x, time + 1), time, place) for x in (value, seen)
        )
        base = self.emission
        while isinstance(base, Independent):
            base = base.base_dist
        seen = seen.all(tuple(range(-base.event_dim, 0)), keepdims=True)
        # Gaps get a valid value: masking a NaN afterwards would still poison the gradient.
        filled = jnp.where(seen, value, base.support.feasible_like(value))
        whole = filled.astype(int) if base.support.is_discrete else filled
        terms = base.log_prob(whole)
        if base.support.is_discrete:
            fraction = (whole != filled).any(tuple(range(-base.event_dim, 0)))
            terms = jnp.where(fraction, -jnp.inf, terms)
        terms = jnp.where(seen.reshape(seen.shape[: seen.ndim - base.event_dim]), terms, 0)
        return jnp.moveaxis(terms.sum(tuple(range(time + 2, terms.ndim))), place, time)

    def expand(self, batch_shape: Shape) -> Distribution:
        self._require_unambiguous(tuple(batch_shape))
        return super().expand(batch_shape)

    @property
    def _sizes(self) -> tuple[int, int]:
        return self.num_steps, self.initial.shape[-1]

    def _each(self, kernel: Callable, output: str, log_emission: Array, *keys: Array) -> Array:
        """`kernel` on each sequence of the batch."""
        moves = "(s,k,k)" if "transition" in self.time_varying else "(k,k)"
        signature = f"{'(w),' * len(keys)}(k),{moves},(t,k)->{output}"
        each = jnp.vectorize(kernel, signature=signature)
        return each(*keys, self.initial, self.transition, log_emission)

    def _paths(self, key: Array, log_emission: Array) -> Array:
        def draw(words: Array, *arrays: Array) -> Array:
            own = jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))
            return kernels.sample_path(own, *arrays)

        keys = jax.random.key_data(jax.random.split(key, log_emission.shape[:-2]))
        return self._each(draw, "(t)", log_emission, keys)

    def _check(self) -> None:
        steps, shape = self.num_steps, self.initial.shape
        if isinstance(steps, bool | jax.Array) or not hasattr(steps, "__index__") or steps < 1:
            raise ValueError(f"num_steps must be a whole number, 1 or more, got {steps!r}.")
        if not isinstance(self.emission, Distribution):
            raise ValueError(f"emission must be a NumPyro distribution, got {self.emission!r}.")
        if not shape or self.transition.shape[-2:] != shape[-1:] * 2:
            raise ValueError(
                "initial must have shape (..., K) and transition (..., K, K), got "
                f"{shape} and {self.transition.shape}."
            )
        if self.emission.batch_shape[-1:] != shape[-1:]:
            raise ValueError(
                f"The emission's batch shape must end in the {shape[-1]} states, got "
                f"{self.emission.batch_shape}. For vectors of independent entries use .to_event(1)."
            )
        if self.observed is not None and self.observed.shape[-1:] != (steps,):
            raise ValueError(f"mask must have shape (..., {steps}), got {self.observed.shape}.")

    def _require_unambiguous(self, batch: Shape) -> None:
        for name, leading in self._guessed:
            if batch[-len(leading) :] == leading and leading != (1,):
                raise ValueError(
                    f"The axis of length {leading[-1]} in {name} could be time or the batch of "
                    f"sequences. Pass time_varying=[{name!r}] for time, or time_varying=[]."
                )
