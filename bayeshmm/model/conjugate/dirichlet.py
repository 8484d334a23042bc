"""The Dirichlet prior on rows of probabilities, and the beta prior on one."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy import special

from bayeshmm.model.conjugate.base import (
    TINY,
    Conjugate,
    Goal,
    Site,
    counts_for,
    digamma,
    over_shared,
    xlogy,
)
from bayeshmm.model.parameters.priors import describe
from bayeshmm.model.parameters.transforms import filled
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Dirichlet(Conjugate):
    """Rows of probabilities. Statistics are counts.

    A cell with a concentration of 0 has its `fixed` value, or is forbidden. The others share what
    the fixed ones leave.
    """

    name: str = static()
    concentration: Array
    is_default: Array
    fixed: Array = None

    def update(self, statistics: Array, values: Values) -> Self:
        posterior = self.concentration + over_shared(statistics, self.concentration)
        return replace(self, concentration=jnp.where(self.concentration > 0, posterior, 0))

    def mode(self, values: Values) -> Values:
        counts = jnp.maximum(self.concentration - 1, 0)
        total = counts.sum(-1, keepdims=True)
        return {
            self.name: jnp.where(total > 0, filled(self.fixed, counts / total), values[self.name])
        }

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        return jnp.where(self.concentration > 0, self.concentration, 1), (0,)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        allowed = self.concentration > 0
        probs = jax.nn.softmax(jnp.where(allowed, log_gamma, -jnp.inf))
        # A draw too small for a float must not turn into a forbidden cell.
        return {self.name: filled(self.fixed, jnp.where(allowed, jnp.maximum(probs, TINY), 0))}

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        # The gammas' sum is independent of the probabilities.
        allowed = self.concentration > 0
        total = jnp.where(allowed, jnp.exp(log_gamma), 0).sum(-1, keepdims=True)
        if self.fixed is not None:
            total /= jnp.maximum(1 - self.fixed.sum(-1, keepdims=True), TINY)
        return jnp.log(jnp.maximum(values[self.name] * total, TINY)), normal

    def log_density(self, values: Values) -> Array:
        power = jnp.where(self.concentration > 0, self.concentration - 1, 0)
        return xlogy(power, values[self.name]).sum()

    def declare(self, site: Site, values: Values) -> Values:
        if (self.concentration > 0).all():
            return {self.name: site(self.name, dist.Dirichlet(self.concentration).to_event())}
        rows = []
        for i, row in enumerate(self.concentration.reshape(-1, self.concentration.shape[-1])):
            cells = np.flatnonzero(row)
            probs = site(f"{self.name}_{i}", dist.Dirichlet(row[cells])) if len(cells) > 1 else 1
            rows.append(jnp.zeros(len(row)).at[cells].set(probs))
        return {self.name: filled(self.fixed, jnp.stack(rows).reshape(self.concentration.shape))}

    def for_estimator(self, goal: Goal) -> Self:
        return replace(self, concentration=counts_for(goal, self.concentration, self.is_default))

    def typical(self) -> dict[str, tuple[Array, Array]]:
        total = np.maximum(self.concentration.sum(-1, keepdims=True), TINY)
        return {self.name: (filled(self.fixed, self.concentration / total), 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        return {self.name: [x for x in (self.concentration, self.fixed) if x is not None]}

    @property
    def _expected_logs(self) -> Array:
        counts = self.concentration
        return digamma(_or_one(counts)) - digamma(_or_one(counts.sum(-1, keepdims=True)))

    def effective(self) -> Values:
        probs = jnp.maximum(jnp.exp(self._expected_logs), TINY)
        return {self.name: filled(self.fixed, jnp.where(self.concentration == 0, 0, probs))}

    def divergence(self, prior: Self) -> Array:
        def log_beta(counts: Array) -> Array:
            cells = special.gammaln(_or_one(counts))
            return cells.sum() - special.gammaln(_or_one(counts.sum(-1))).sum()

        pull = ((self.concentration - prior.concentration) * self._expected_logs).sum()
        return pull + log_beta(prior.concentration) - log_beta(self.concentration)

    def __str__(self) -> str:
        rest = "" if self.fixed is None else f" over what {describe(fixed=self.fixed)} leaves"
        return f"Dirichlet({describe(concentration=self.concentration)}){rest}"


def _or_one(counts: Array) -> Array:
    return jnp.where(counts == 0, 1, counts)


@pytree
class Beta(Conjugate):
    """One probability: the first cell of a Dirichlet over success and failure."""

    cells: Dirichlet

    @classmethod
    def of(cls, name: str, successes: Array, failures: Array, is_default: bool) -> "Beta":
        return cls(Dirichlet(name, np.stack([successes, failures], -1), np.array(is_default)))

    def _both(self, values: Values) -> Values:
        probs = values[self.cells.name]
        return {self.cells.name: jnp.stack([probs, 1 - probs], -1)}

    def _first(self, values: Values) -> Values:
        return {self.cells.name: values[self.cells.name][..., 0]}

    def update(self, statistics: tuple[Array, Array], values: Values) -> Self:
        return replace(self, cells=self.cells.update(jnp.stack(statistics, -1), values))

    def mode(self, values: Values) -> Values:
        return self._first(self.cells.mode(self._both(values)))

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        return self.cells.noise()

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        probs = self._first(self.cells.draw(log_gamma, normal))[self.cells.name]
        return {self.cells.name: jnp.minimum(probs, np.nextafter(1, 0))}

    def noise_at(self, values: Values, log_gamma: Array, normal: Array) -> tuple[Array, Array]:
        return self.cells.noise_at(self._both(values), log_gamma, normal)

    def log_density(self, values: Values) -> Array:
        return self.cells.log_density(self._both(values))

    def declare(self, site: Site, values: Values) -> Values:
        prior = dist.Beta(self.cells.concentration[..., 0], self.cells.concentration[..., 1])
        return {self.cells.name: site(self.cells.name, prior.to_event())}

    def for_estimator(self, goal: Goal) -> Self:
        return replace(self, cells=self.cells.for_estimator(goal))

    def typical(self) -> dict[str, tuple[Array, Array]]:
        return {self.cells.name: (self.cells.typical()[self.cells.name][0][..., 0], 1.0)}

    def constants(self) -> dict[str, list[Array]]:
        return self.cells.constants()

    def effective(self) -> Values:
        both = self.cells.effective()[self.cells.name]
        return {self.cells.name: jnp.minimum(both[..., 0] / both.sum(-1), 1 - 2.0**-53)}

    def correction(self, statistics: tuple[Array, Array]) -> Array:
        return sum(statistics) * jnp.log(self.cells.effective()[self.cells.name].sum(-1))

    def divergence(self, prior: Self) -> Array:
        return self.cells.divergence(prior.cells)

    def __str__(self) -> str:
        successes, failures = np.moveaxis(self.cells.concentration, -1, 0)
        return f"Beta({describe(concentration1=successes, concentration0=failures)})"
