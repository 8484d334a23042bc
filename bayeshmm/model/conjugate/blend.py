"""A mixture of conjugate priors, which is conjugate too: each state takes one of several scales."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp, ndtr

from bayeshmm.model.conjugate.base import Conjugate, Goal, Site
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Blend(Conjugate):
    """Each state's parameters follow one of the `options`, whichever the other states' follow.

    No one normal-inverse-gamma or Wishart prior suits states of very different spreads. A prior for
    each would tell the states apart; a choice among those same priors leaves them exchangeable.

    Attributes:
        options: Priors of one class, stacked on a first axis. They differ in scales and counts.
        log_weights: Of each option in each state, (options, K), or (options, K, components).
        by_peak: Whether this is for MAP, where the options' peaks are equally high and a state has
            the best. With equal masses, the tightest would have by far the highest peak.
    """

    options: Any
    log_weights: Array
    by_peak: Array
    names: tuple[str, ...] = static()  # the spread's, and then the mean's if that is free

    @classmethod
    def of(cls, options: Sequence[Conjugate], states: tuple[int, ...]) -> "Blend":
        """Equally likely `options`, for parameters whose leading axes have the shape `states`."""
        log_weights = np.full((len(options), *states), -np.log(len(options)))
        names = tuple(options[0].constants())[::-1]
        return cls(_stacked(options), log_weights, np.array(False), names)

    def update(self, statistics: Any, values: Values) -> Self:
        options = jax.vmap(lambda option: option.update(statistics, values))(self.options)
        gain = self._heights(options) - self._heights(self.options)
        return replace(
            self, options=options, log_weights=jax.nn.log_softmax(self.log_weights + gain, 0)
        )

    def chosen(self, choice: Array = None) -> Conjugate:
        """The prior in which each state has its `choice`, by default its likeliest option."""
        choice = jnp.argmax(self.log_weights, 0) if choice is None else choice

        def pick(leaf: Array) -> Array:
            if leaf.shape[1 : 1 + choice.ndim] != choice.shape:
                return leaf[0]
            index = choice.reshape(1, *choice.shape, *[1] * (leaf.ndim - choice.ndim - 1))
            return jnp.take_along_axis(leaf, index, 0)[0]

        return jax.tree.map(pick, self.options)

    def mode(self, values: Values) -> Values:
        return self.chosen().mode(values)

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        shapes, normals = self._option(0).noise()
        return shapes, (int(np.prod(normals)) + self.log_weights[0].size,)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        toss, normal = jnp.split(normal, [self.log_weights[0].size])
        below = jnp.exp(self.log_weights[:-1]).cumsum(0)
        prior = self.chosen((below < ndtr(toss.reshape(below.shape[1:]))).sum(0))
        return prior.draw(log_gamma, normal.reshape(prior.noise()[1]))

    def log_density(self, values: Values) -> Array:
        terms = self._by_state(jax.vmap(lambda option: option.log_terms(values))(self.options))
        terms += self.log_weights - self._heights(self.options)
        return jnp.where(self.by_peak, terms.max(0), logsumexp(terms, 0)).sum()

    def log_jacobian(self, values: Values) -> Array:
        return self._option(0).log_jacobian(values)

    def declare(self, site: Site, values: Values) -> Values:
        drawn: Values = {}
        log_weights = jnp.moveaxis(self.log_weights, 0, -1)
        for name in self.names:
            laws = [self._law(option, name, drawn, values) for option in self._each]
            choice = dist.Categorical(logits=jax.nn.log_softmax(log_weights))
            mixture = dist.MixtureGeneral(choice, laws, support=laws[0].support)
            drawn[name] = site(name, mixture.to_event())
            log_weights += jnp.stack([law.log_prob(drawn[name]) for law in laws], -1)
        return drawn

    def for_estimator(self, goal: Goal) -> Any:
        if goal == "ml":
            return self._option(0).for_estimator(goal)
        return replace(self, by_peak=np.array(goal != "bayes"))

    def typical(self) -> dict[str, tuple[Array, Array]]:
        return self._option(0).typical()

    def constants(self) -> dict[str, list[Array]]:
        return self._option(0).constants()

    def in_order(self, order: np.ndarray, state_axes: dict[str, list[int]]) -> Self:
        options = [option.in_order(order, state_axes) for option in self._each]
        return replace(self, options=_stacked(options), log_weights=self.log_weights[:, order])

    def effective(self) -> Values:
        """Each state's q is taken to be its likeliest option alone, which still gives a bound."""
        return self.chosen().effective()

    def correction(self, statistics: Any) -> Array:
        return self.chosen().correction(statistics)

    def divergence(self, prior: Self) -> Array:
        choice = jnp.argmax(self.log_weights, 0)
        log_chance = jnp.take_along_axis(prior.log_weights, choice[None], 0).sum()
        return self.chosen().divergence(prior.chosen(choice)) - log_chance

    def __str__(self) -> str:
        options = dict.fromkeys(map(str, self._each))
        return f"in each state one of {' or '.join(options)}"

    @property
    def _each(self) -> list[Conjugate]:
        return [self._option(number) for number in range(len(self.log_weights))]

    def _option(self, number: int) -> Any:
        return jax.tree.map(lambda leaf: leaf[number], self.options)

    def _by_state(self, terms: Array) -> Array:
        return terms.reshape(*self.log_weights.shape, -1).sum(-1)

    def _heights(self, options: Any) -> Array:
        return self._by_state(jax.vmap(lambda option: option.log_height(self.by_peak))(options))

    def _law(
        self, option: Conjugate, name: str, drawn: Values, values: Values
    ) -> dist.Distribution:
        """The distribution of one state's `name` under an option, given what is `drawn`."""
        laws = {}

        def note(own: str, law: dist.Distribution) -> Array:
            laws[own] = law.base_dist
            return drawn.get(own, law.support.feasible_like(jnp.ones(law.shape())))

        option.declare(note, values)
        return laws[name].to_event(len(laws[name].batch_shape) - self.log_weights.ndim + 1)


def _stacked(options: Sequence[Conjugate]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *options)
