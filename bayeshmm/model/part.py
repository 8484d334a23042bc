"""What the initial distribution, the transitions and each emission channel have in common."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np
import numpyro

from bayeshmm.data import Table
from bayeshmm.model.conjugate import Conjugate, Goal
from bayeshmm.model.parameter import Parameter
from bayeshmm.model.pytree import Array, Values, pytree, static
from bayeshmm.model.states import States


@pytree
class Part(ABC):
    """A factor of the model, with its parameters and their priors.

    Attributes:
        parameters: In an order in which each depends only on earlier ones.
        conjugate: One prior over all the free parameters, if they have a conjugate one.
        prefix: What turns the part's own name for a parameter into the model's name.
    """

    parameters: tuple[Parameter, ...]
    conjugate: Conjugate | None
    prefix: str = static()

    @abstractmethod
    def read(self, table: Table) -> Any:
        """The part's checked inputs, as a pytree of arrays with a row for each step."""

    def columns_used(self, table: Table) -> tuple:
        """The columns that `read` looks at."""
        return ()

    def statistics(self, params: Values, inputs: Any, states: States) -> Any:
        """The sufficient statistics that the conjugate prior's `update` takes."""
        raise NotImplementedError

    @property
    def closed_form(self) -> bool:
        """Whether, given the states, nothing is left that needs a gradient."""
        return self.conjugate is not None or not any(p.size for p in self.parameters)

    def own(self, params: Values) -> Values:
        """This part's parameters, under its own names."""
        return {p.name.removeprefix(self.prefix): params[p.name] for p in self.parameters}

    def prefixed(self, values: Values) -> Values:
        """The inverse of `own`."""
        return {self.prefix + name: value for name, value in values.items()}

    def posterior(
        self, params: Values, inputs: Any, states: States, weight: Array = 1
    ) -> Conjugate:
        """The conjugate posterior given the states, with the data counted `weight` times."""
        assert self.conjugate is not None
        statistics = jax.tree.map(lambda x: weight * x, self.statistics(params, inputs, states))
        return self.conjugate.update(statistics, self.own(params))

    def log_prior(self, params: Values, sampling: Array) -> Array:
        """Up to a constant. With `sampling` false, the density whose mode is the MAP estimate."""
        priors = [(p.distribution(params), params[p.name]) for p in self.parameters]
        total = sum(prior.log_prob(value) for prior, value in priors if prior is not None)
        if self.conjugate is None:
            return total
        own = self.own(params)
        return total + self.conjugate.log_density(own) + sampling * self.conjugate.log_jacobian(own)

    def declare(self, params: Values) -> Values:
        """`params` with this part's added, each as a site of the NumPyro model."""
        params, sites = dict(params), set()
        covered = [p.name for p in self.parameters if p.space is not None and self.conjugate]
        for parameter in self.parameters:
            if parameter.name not in covered:
                params[parameter.name] = parameter.declare(params)

        def site(name: str, prior: Any) -> Array:
            sites.add(self.prefix + name)
            return numpyro.sample(self.prefix + name, prior)

        if self.conjugate is not None:
            fixed = self.own(dict.fromkeys(covered) | params)
            params |= self.prefixed(self.conjugate.declare(site, fixed))
        for name in sorted(set(covered) - sites):
            numpyro.deterministic(name, params[name])
        return params

    def aimed(self, goal: Goal) -> Self:
        """The part with the priors that an estimator uses. ValueError if they have no mode."""
        if self.conjugate is None:
            return self
        try:
            return replace(self, conjugate=self.conjugate.aimed(goal))
        except ValueError as error:
            raise ValueError(f"The prior on {self._free_names} has no mode: {error}.") from None

    def constants(self) -> list[tuple[Parameter, np.ndarray]]:
        """Every array by which this part tells states apart, with the parameter it belongs to."""
        joint = {} if self.conjugate is None else self.prefixed(self.conjugate.constants())
        return [(p, x) for p in self.parameters for x in [*p.constants(), *joint.get(p.name, [])]]

    def describe(self) -> list[str]:
        """A line for each prior and fixed value."""
        lines = [line for p in self.parameters if (line := p.describe())]
        return lines + [f"{self._free_names} ~ {self.conjugate}"] * (self.conjugate is not None)

    @property
    def _free_names(self) -> str:
        return ", ".join(p.name for p in self.parameters if p.space is not None)
