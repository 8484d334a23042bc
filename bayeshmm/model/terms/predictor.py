"""How a parameter varies by step: link⁻¹(link(baseline) + the sum of its terms' effects)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.terms.design import Design
from bayeshmm.support.pytree import Array, Values, pytree, static, unseen


@pytree
class Effect(Parameter):
    """The coefficients of a term.

    Attributes:
        baseline: The name of the parameter that it acts on.
        link: The scale on which it does.
        design: Of the covariates that it reads.
        odds: If it is on log-odds against a state or a move, the `Simplex` that says which.
    """

    baseline: str = static(default="")
    link: Any = None
    design: Design = static(key=unseen, default=Design())
    odds: Any = None

    @property
    def columns(self) -> tuple:
        return self.design.columns

    @property
    def against(self) -> Any:
        return self.odds

    def read(self, table: Table, needed: np.ndarray) -> Any:
        """Its inputs. Those of steps that are not `needed` are valid, and mean nothing."""
        raise NotImplementedError

    def read_at(self, at: Table, training: Table | None, needed: np.ndarray | None) -> Any:
        """Its inputs for the values of `at=`, as in `Design.matrix_at`. None for no effect."""
        raise NotImplementedError

    def added(self, params: Values, inputs: Any) -> Array:
        """What it adds on the link's scale. Steps are the last axis, where they vectorise."""
        raise NotImplementedError

    def alone(self, params: Values, inputs: Any) -> Array:
        """The parameter at each step, (T, ...), if this is its only term."""
        return self.shifted(params, self.added(params, inputs))

    def shifted(self, params: Values, total: Array) -> Array:
        """The parameter at each step, given all that its terms add."""
        return self.link.shifted(params[self.baseline], jnp.moveaxis(total, -1, 0))


@dataclass(frozen=True)
class Predictor:
    """The effects on one parameter, each with its inputs."""

    terms: list[tuple[Effect, Any]]

    def total(self, params: Values) -> Array:
        """The sum of the effects, (..., T)."""
        return sum(effect.added(params, inputs) for effect, inputs in self.terms)

    def value(self, params: Values) -> Array:
        """The parameter at each step, (T, ...)."""
        (first, inputs), *others = self.terms
        return first.shifted(params, self.total(params)) if others else first.alone(params, inputs)
