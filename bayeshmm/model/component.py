"""What the initial distribution, the transitions and each emission channel have in common."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np
import numpyro

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import States
from bayeshmm.model.conjugate.base import Conjugate, Goal
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.terms.pooling import GroupValues
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Component(ABC):
    """A factor of the model, with its parameters and their priors.

    Attributes:
        parameters: In an order in which each depends only on earlier ones.
        conjugate: One prior over all the free parameters, if they have a conjugate one.
        prefix: What turns the component's own name for a parameter into the model's name.
    """

    parameters: tuple[Parameter, ...]
    conjugate: Conjugate | None
    prefix: str = static()

    @abstractmethod
    def read(self, table: Table) -> Any:
        """The component's checked inputs, as a pytree of arrays with a row for each step."""

    def columns_used(self, table: Table) -> tuple:
        """The columns that `read` looks at."""
        return tuple(parameter.by for parameter in self.pooled)

    @property
    def pooled(self) -> list[GroupValues]:
        """The parameters that hold a value for each group."""
        return [p for p in self.parameters if isinstance(p, GroupValues)]

    def read_groups(self, table: Table) -> dict:
        """What pooling adds to the inputs: under "groups", each such parameter's `Membership`."""
        return {"groups": {p.name: p.read(table) for p in self.pooled}} if self.pooled else {}

    def statistics(self, params: Values, inputs: Any, states: States) -> Any:
        """The sufficient statistics that the conjugate prior's `update` takes."""
        raise NotImplementedError

    @property
    def closed_form(self) -> bool:
        """Whether, given the states, nothing is left that needs a gradient."""
        covered = self.conjugate is not None and not self.pooled
        return covered or not any(p.size for p in self.parameters)

    def own(self, params: Values) -> Values:
        """This component's parameters, under its own names."""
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
        total = sum(parameter.log_prior(params, sampling) for parameter in self.parameters)
        if self.conjugate is None:
            return total
        own = self.own(params)
        return total + self.conjugate.log_density(own) + sampling * self.conjugate.log_jacobian(own)

    def declare(self, params: Values) -> Values:
        """`params` with this component's added, each as a site of the NumPyro model."""
        params, sites = dict(params), set()
        covered, later = self._covered, [p.name for p in self.pooled]
        for parameter in self.parameters:
            if parameter.name not in covered + later:
                params[parameter.name] = parameter.declare(params)

        def site(name: str, prior: Any) -> Array:
            sites.add(self.prefix + name)
            return numpyro.sample(self.prefix + name, prior)

        if self.conjugate is not None:
            fixed = self.own(dict.fromkeys(covered + later) | params)
            params |= self.prefixed(self.conjugate.declare(site, fixed))
        for name in sorted(set(covered) - sites):
            numpyro.deterministic(name, params[name])
        return params | {parameter.name: parameter.declare(params) for parameter in self.pooled}

    def for_estimator(self, goal: Goal) -> Self:
        """The component with the priors that an estimator uses. ValueError if they have no mode."""
        if self.pooled and goal in ("ml", "map"):
            raise ValueError(
                f"{self.pooled[0].population} is pooled by {self.pooled[0].by!r}, and the density "
                "grows without bound as the spread between groups goes to zero. Use fit_bayes, "
                "which integrates over the groups' values."
            )
        if self.conjugate is None:
            return self
        try:
            return replace(self, conjugate=self.conjugate.for_estimator(goal))
        except ValueError as error:
            raise ValueError(f"The prior on {self._free_names} has no mode: {error}.") from None

    def constants(self) -> list[tuple[Parameter, np.ndarray]]:
        """Every array by which this component tells states apart, with its parameter."""
        joint = {} if self.conjugate is None else self.prefixed(self.conjugate.constants())
        return [(p, x) for p in self.parameters for x in [*p.constants(), *joint.get(p.name, [])]]

    def describe(self) -> list[str]:
        """A line for each prior and fixed value."""
        lines = [line for p in self.parameters if (line := p.describe())]
        if self.conjugate is not None:
            lines.append(f"{self._free_names} ~ {self.conjugate}")
        return lines

    @property
    def _free_names(self) -> str:
        return ", ".join(self._covered)

    @property
    def _covered(self) -> list[str]:
        """The parameters under the conjugate prior."""
        own = {name for p in self.pooled for name in (p.name, p.spread)}
        free = [p.name for p in self.parameters if p.transform is not None and p.name not in own]
        return free if self.conjugate is not None else []
