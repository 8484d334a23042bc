"""The gamma prior on a rate."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpyro.distributions as dist

from bayeshmm.model.conjugate.base import (
    TINY,
    Conjugate,
    Goal,
    Site,
    counts_for,
    gamma_divergence,
    log_gap,
    over_shared,
    xlogy,
)
from bayeshmm.model.parameters.priors import describe
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Gamma(Conjugate):
    """A rate. Statistics are the number of events and the exposure."""

    name: str = static()
    concentration: Array
    rate: Array
    is_default: Array

    def update(self, statistics: tuple[Array, Array], values: Values) -> Self:
        events, exposure = (over_shared(statistic, self.rate) for statistic in statistics)
        return replace(self, concentration=self.concentration + events, rate=self.rate + exposure)

    def mode(self, values: Values) -> Values:
        mode = (self.concentration - 1) / self.rate
        return {self.name: jnp.where(jnp.isnan(mode), values[self.name], mode)}

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        return self.concentration, (0,)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        return {self.name: jnp.maximum(jnp.exp(log_gamma) / self.rate, TINY)}

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        return jnp.log(jnp.maximum(values[self.name] * self.rate, TINY)), normal

    def log_density(self, values: Values) -> Array:
        rate = values[self.name]
        return (xlogy(self.concentration - 1, rate) - self.rate * rate).sum()

    def declare(self, site: Site, values: Values) -> Values:
        return {self.name: site(self.name, dist.Gamma(self.concentration, self.rate).to_event())}

    def for_estimator(self, goal: Goal) -> Self:
        concentration = counts_for(goal, self.concentration, self.is_default)
        return replace(self, concentration=concentration, rate=self.rate * (goal != "ml"))

    def typical(self) -> dict[str, tuple[Array, Array]]:
        return {self.name: (self.concentration / self.rate, 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        return {self.name: [self.concentration, self.rate]}

    def effective(self) -> Values:
        return {self.name: self.concentration / self.rate}

    def correction(self, statistics: tuple[Array, Array]) -> Array:
        return statistics[0] * log_gap(self.concentration)

    def divergence(self, prior: Self) -> Array:
        return gamma_divergence(self.concentration, self.rate, prior.concentration, prior.rate)

    def __str__(self) -> str:
        return f"Gamma({describe(concentration=self.concentration, rate=self.rate)})"
