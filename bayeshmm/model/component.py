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
from bayeshmm.model.terms.pooling import GroupEffects
from bayeshmm.model.terms.predictor import Effect, Predictor
from bayeshmm.model.terms.random import RandomEffects, Spread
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
        return tuple(column for effect in self.effects for column in effect.columns)

    # Terms. Their inputs are a list under "effects", in the order of `effects`.

    @property
    def effects(self) -> list[Effect]:
        """The parameters that make others vary by step."""
        return [p for p in self.parameters if isinstance(p, Effect)]

    @property
    def pooled(self) -> list[GroupEffects]:
        """Those that hold a value for each group."""
        return [p for p in self.parameters if isinstance(p, GroupEffects)]

    def for_terms(self, table: Table) -> tuple[Table, np.ndarray]:
        """The table as the terms read it, and the steps at which they count."""
        return table, np.ones(table.num_steps, bool)

    def read_at(self, at: Table, training: Table | None, baseline: str | None = None) -> Any:
        """The inputs for the values of `at=`, a row each: of all terms, or those on `baseline`."""
        about = (None, None) if training is None else self.for_terms(training)
        inputs = [
            effect.read_at(at, *about) if baseline in (None, effect.baseline) else None
            for effect in self.effects
        ]
        return {"effects": inputs} if any(x is not None for x in inputs) else None

    def with_inputs(self, inputs: Any) -> list[tuple[Effect, Any]]:
        """Each effect that has inputs, with them."""
        own = inputs["effects"] if self.effects and inputs is not None else ()
        return [(effect, x) for effect, x in zip(self.effects, own, strict=False) if x is not None]

    def predictors(self, inputs: Any) -> dict[str, Predictor]:
        """For each parameter that varies by step, how it does."""
        terms: dict[str, list] = {}
        for effect, x in self.with_inputs(inputs):
            terms.setdefault(effect.baseline, []).append((effect, x))
        return {name: Predictor(own) for name, own in terms.items()}

    # Priors.

    def statistics(self, params: Values, inputs: Any, states: States) -> Any:
        """The sufficient statistics that the conjugate prior's `update` takes."""
        raise NotImplementedError

    @property
    def closed_form(self) -> bool:
        """Whether, given the states, nothing is left that needs a gradient."""
        covered = self.conjugate is not None and not self.effects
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
        random = [p for p in self.parameters if isinstance(p, RandomEffects)]
        covered, later = self._covered, [p.name for p in random]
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
        return params | {parameter.name: parameter.declare(params) for parameter in random}

    def for_estimator(self, goal: Goal) -> Self:
        """The component with the priors that an estimator uses. ValueError if they have no mode."""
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
        plain = [p for p in self.parameters if not isinstance(p, Effect | Spread)]
        free = [p.name for p in plain if p.transform is not None]
        return free if self.conjugate is not None else []
