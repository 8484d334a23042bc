"""Independent conjugate priors over different parameters of one component."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

from bayeshmm.model.conjugate.base import Conjugate, Goal, Site, draw_each, joined_noise
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class Product(Conjugate):
    """Statistics are a dict under the keys of `factors`, which leaves out fixed parameters."""

    factors: dict[str, Conjugate]

    @property
    def _each(self) -> list[Conjugate]:
        return [self.factors[key] for key in sorted(self.factors)]

    def update(self, statistics: dict[str, Any], values: Values) -> Self:
        factors = {key: f.update(statistics[key], values) for key, f in self.factors.items()}
        return replace(self, factors=factors)

    def mode(self, values: Values) -> Values:
        return _merged(factor.mode(values) for factor in self._each)

    def noise(self) -> tuple[Array, tuple[int, ...]]:
        return joined_noise(self._each)

    def draw(self, log_gamma: Array, normal: Array) -> Values:
        return _merged(draw_each(self._each, log_gamma, normal))

    def log_density(self, values: Values) -> Array:
        return sum(factor.log_density(values) for factor in self._each)

    def log_jacobian(self, values: Values) -> Array:
        return sum(factor.log_jacobian(values) for factor in self._each)

    def declare(self, site: Site, values: Values) -> Values:
        return _merged(factor.declare(site, values) for factor in self._each)

    def for_estimator(self, goal: Goal) -> Self:
        return replace(
            self, factors={key: f.for_estimator(goal) for key, f in self.factors.items()}
        )

    def typical(self) -> dict[str, tuple[Array, Array]]:
        return defaultdict(lambda: (None, None), _merged(f.typical() for f in self._each))

    def constants(self) -> dict[str, list[Array]]:
        return _merged(factor.constants() for factor in self._each)

    def effective(self) -> Values:
        return _merged(factor.effective() for factor in self._each)

    def in_order(self, order: Array, state_axes: dict[str, list[int]]) -> Self:
        factors = {key: f.in_order(order, state_axes) for key, f in self.factors.items()}
        return replace(self, factors=factors)

    def divergence(self, prior: Self) -> Array:
        return sum(factor.divergence(prior.factors[key]) for key, factor in self.factors.items())

    def __str__(self) -> str:
        return " and ".join(map(str, self._each))


def _merged(dicts: Iterable[dict]) -> dict:
    return {name: value for each in dicts for name, value in each.items()}
