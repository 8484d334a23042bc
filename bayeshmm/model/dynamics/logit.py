"""Transitions that depend on covariates, through a multinomial logit."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.data.column import show_all
from bayeshmm.kernels.arithmetic import largest, sum_states
from bayeshmm.model.dynamics import long_run
from bayeshmm.model.dynamics.base import DynamicsSpec
from bayeshmm.model.dynamics.distinct import by_step, distinct, rows_in
from bayeshmm.model.dynamics.logit_coefficients import Intercepts, MoveCoefficients, describe_rows
from bayeshmm.model.dynamics.markov import MarkovDynamics, Transitions, move_axes
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.parameter import Parameter, checked
from bayeshmm.model.parameters.priors import show
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.model.terms.binding import bind_group_values, bind_slopes, bind_terms, kind_of
from bayeshmm.model.terms.design import declared_categories
from bayeshmm.model.terms.slopes import Standardised
from bayeshmm.model.terms.stated import (
    Pooled,
    Term,
    as_terms,
    covariate_list,
    needs_of,
    refuse_lags,
)
from bayeshmm.model.terms.target import SLOPE_SCALE, Target
from bayeshmm.support.pytree import Array, Values, pytree

COEF = "transition_coef"
INTERCEPT = "transition_intercept"


@pytree
class LogitDynamics(MarkovDynamics):
    """A transition matrix for each step. All its parameters but the spreads add to the log-odds."""

    allowed: Array

    @property
    def possible(self) -> np.ndarray:
        return np.asarray(self.allowed)

    def read(self, table: Table) -> dict:
        effects = {"effects": self.effects_of_moves(table)}
        return effects | distinct(effects, table.num_steps)

    def transition(self, params: Values, inputs: Any) -> Array:
        # Steps are the last axis until the end, so that all of this is vectorised.
        logits = self.predictors(rows_in(inputs))[COEF].total(params)
        logits = jnp.where(self.allowed[..., None], logits, -jnp.inf)
        odds = jnp.exp(logits - lax.stop_gradient(largest(logits, 1))[:, None])
        return by_step(jnp.moveaxis(odds * (1 / sum_states(odds, 1))[:, None], -1, 0), inputs)

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        if is_stationary:
            return long_run.stationary(self.transition(params, inputs))
        return params["initial"]

    def matched(self, params: Values, counts: np.ndarray) -> Values:
        coef = np.zeros_like(params[COEF])
        coef[..., 0] = _log_odds(counts + 0.5, Simplex.of(self.possible))
        return {COEF: coef}


def _log_odds(counts: np.ndarray, odds: Simplex) -> np.ndarray:
    """Of each move against its row's reference, and 0 for a forbidden one."""
    against = (counts * odds.reference).sum(1, keepdims=True)
    return np.log(np.where(odds.mask, counts / against, 1))


@dataclass(frozen=True, eq=False)
class LogitTransitions(DynamicsSpec):
    """Transitions whose log-odds against staying are linear in covariates.

    The covariates of row t act on the move into t, so a sequence's first row may lack them. The
    parameter is `transition_coef`, (from_state, to_state, transition_term), in the data's units.

    Args:
        covariates: Column names and terms. Text and categorical columns become indicators.
        allowed: A boolean K x K mask. Moves outside it have probability exactly 0. A state that
            may not stay has its first allowed move as the reference.
        pooled_by: A column of groups, each with its own intercepts, partially pooled.
        categories: `{covariate: its labels}`, the baseline first. By default those in the data.
        concentration: As in `Transitions`, for the matrix at the mean of the covariates.
        stickiness: Likewise.
        slope_scale: The prior sd of the change in log-odds per standard deviation of a term.
    """

    covariates: Any
    allowed: Any = None
    pooled_by: Hashable = None
    _: KW_ONLY
    categories: Any = None
    concentration: Any = None
    stickiness: float = 0.0
    slope_scale: float = SLOPE_SCALE

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariates", covariate_list(self.covariates))
        if not self.covariates:
            raise ValueError("LogitTransitions needs a covariate. Without any, use Transitions.")
        names = tuple(name for name in self.covariates if not isinstance(name, Term))
        object.__setattr__(self, "categories", declared_categories(self.categories, names))
        refuse_lags(self._terms, "the transitions")
        if self.pooled_by in names:
            raise ValueError(f"{self.pooled_by!r} cannot be both a covariate and pooled_by.")
        checked("slope_scale", self.slope_scale, (), constraints.positive)
        for name in ("concentration", "allowed"):
            object.__setattr__(self, name, getattr(self._at_mean, name))

    @property
    def needs(self) -> Needs:
        # A row's covariates are read only if another row comes before it.
        return needs_of(self._terms) | Needs(earlier_rows=1) | self._at_mean.needs

    @property
    def names(self) -> tuple[str, ...]:
        return (COEF,) if self.pooled_by is None else (COEF, f"{INTERCEPT}_spread")

    def check(self, states: tuple, initial: Any) -> None:
        self._at_mean.prior_counts(states)
        super().check(states, initial)

    def check_stationary(self) -> None:
        """Covariates that are constant within each sequence give it one matrix."""

    def bind(
        self, states: tuple, table: Table | None, values: Values, priors: bool
    ) -> LogitDynamics:
        at_mean = self._at_mean if priors else Transitions(allowed=self.allowed)
        counts, axes = at_mean.prior_counts(states), move_axes(states)
        odds, moved = Simplex.of(counts > 0), None if table is None else ~table.is_first
        about = odds, 1.0, self.slope_scale if priors else SLOPE_SCALE, table, moved, values
        target = Target("transition", Parameter(COEF, axes, counts), axes, *about, False, odds)
        linear = [term for term in self._terms if kind_of(term) == "coef"]
        slopes = bind_slopes(target, linear, "coef", _log_odds(counts, odds))
        parameters: list = [coef := MoveCoefficients(**vars(slopes), counts=counts)]
        if self.pooled_by is not None:
            centre = np.zeros(coef.shape[-1])
            if isinstance(coef.transform, Standardised):
                centre = coef.transform.basis.centre
            pooled = replace(target, name=INTERCEPT, baseline=coef, link=Intercepts(centre, odds))
            parameters += bind_group_values(pooled, Pooled(self.pooled_by))
        parameters += bind_terms(target, [term for term in self._terms if term not in linear])
        return LogitDynamics(tuple(parameters), None, "", len(states), odds.mask)

    def describe(self, states: tuple) -> str:
        rows = describe_rows(self._at_mean.prior_counts(states))
        prior = f"{rows}, slopes per sd ~ Normal(0, {show(self.slope_scale)})"
        return f"logit in {show_all(self.covariates)}; {prior}{self._at_mean.describe_pooling()}"

    @property
    def _at_mean(self) -> Transitions:
        return Transitions(self.concentration, self.stickiness, self.allowed, self.pooled_by)

    @cached_property
    def _terms(self) -> tuple[Term, ...]:
        return as_terms(self.covariates, self.categories)
