"""Transitions that depend on covariates, through a multinomial logit."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.data.column import show_all
from bayeshmm.kernels.arithmetic import largest, sum_states
from bayeshmm.model.dynamics.base import DynamicsSpec
from bayeshmm.model.dynamics.logit_coefficients import (
    Intercepts,
    MoveCoefficients,
    Standardised,
    describe_prior,
)
from bayeshmm.model.dynamics.markov import MarkovDynamics, Transitions, move_axes
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.labelled import aligned
from bayeshmm.model.parameters.parameter import Axes, checked, shape_of
from bayeshmm.model.parameters.priors import show
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.model.terms.basis import Basis
from bayeshmm.model.terms.design import (
    Design,
    centres_and_units,
    covariate_names,
    declared_categories,
)
from bayeshmm.model.terms.groups import by_step
from bayeshmm.model.terms.pooling import pool
from bayeshmm.support.pytree import Array, Values, pytree, static, unseen

COEF = "transition_coef"
INTERCEPT = "transition_intercept"


@pytree
class LogitDynamics(MarkovDynamics):
    """A transition matrix for each step.

    Attributes:
        centre: Each term's training mean, and 0 for the intercept. None without training data.
    """

    design: Design = static(key=unseen)
    allowed: Array
    centre: Array

    @property
    def possible(self) -> np.ndarray:
        return np.asarray(self.allowed)

    def read(self, table: Table) -> dict:
        return {"terms": self.design.matrix(table, moved_into(table))} | self.read_groups(table)

    def read_at(self, table: Table) -> dict:
        blocks, end = [np.zeros((table.num_steps, 0))], 1
        for column, levels in zip(self.design.columns, self.design.levels, strict=True):
            own = Design((column,), (levels,))
            begin, end = end, end + len(own.terms)
            if column in table.columns:
                blocks.append(own.matrix(table, np.ones(table.num_steps, bool)))
            elif self.centre is None:
                raise ValueError(
                    f"The transitions depend on {column!r}, and these parameters have no training "
                    f"data to take its mean from. Give a value: at={{{column!r}: ...}}."
                )
            else:
                blocks.append(np.tile(self.centre[begin:end], (table.num_steps, 1)))
        return {"terms": np.hstack(blocks)} | (super().read_at(table) or {})

    def levels_of(self, covariate: Any) -> tuple | None:
        return self.design.levels[self.design.columns.index(covariate)]

    def columns_used(self, table: Table) -> tuple:
        return (*self.design.columns, *super().columns_used(table))

    def transition(self, params: Values, inputs: Any) -> Array:
        # Steps are the last axis until the end, so that all of this is vectorised.
        coef = params[COEF]
        intercepts = coef[..., :1]
        for name, membership in inputs.get("groups", {}).items():
            intercepts = jnp.moveaxis(by_step(params[name], membership), 0, -1)
        logits = intercepts + coef[..., 1:] @ inputs["terms"].T
        logits = jnp.where(self.allowed[..., None], logits, -jnp.inf)
        odds = jnp.exp(logits - lax.stop_gradient(largest(logits, 1))[:, None])
        return jnp.moveaxis(odds * (1 / sum_states(odds, 1))[:, None], -1, 0)


@dataclass(frozen=True, eq=False)
class LogitTransitions(DynamicsSpec):
    """Transitions whose log-odds against staying are linear in covariates.

    The covariates of row t act on the move into t, so a sequence's first row may lack them. The
    parameter is `transition_coef`, (from_state, to_state, transition_term), in the data's units.

    Args:
        covariates: Column names. Text and categorical columns become indicators.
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
    slope_scale: float = 2.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariates", covariate_names(self.covariates))
        if not self.covariates:
            raise ValueError("LogitTransitions needs a covariate. Without any, use Transitions.")
        categories = declared_categories(self.categories, self.covariates)
        object.__setattr__(self, "categories", categories)
        if self.pooled_by in self.covariates:
            raise ValueError(f"{self.pooled_by!r} cannot be both a covariate and pooled_by.")
        checked("slope_scale", self.slope_scale, (), constraints.positive)
        for name in ("concentration", "allowed"):
            object.__setattr__(self, name, getattr(self._at_mean, name))

    @property
    def needs(self) -> Needs:
        # A row's covariates are read only if another row comes before it.
        return Needs(self.covariates, earlier_rows=1) | self._at_mean.needs

    @property
    def names(self) -> tuple[str, ...]:
        return (COEF,) if self.pooled_by is None else (COEF, f"{INTERCEPT}_spread")

    def check(self, states: tuple, initial: Any) -> None:
        self._at_mean.prior_counts(states)
        super().check(states, initial)

    def check_stationary(self) -> None:
        raise ValueError(
            "initial='stationary' needs one transition matrix, but covariates change it at "
            "every step. Leave initial out to estimate it, or give its probabilities."
        )

    def bind(
        self, states: tuple, table: Table | None, values: Values, priors: bool
    ) -> LogitDynamics:
        at_mean = self._at_mean if priors else Transitions(allowed=self.allowed)
        counts = at_mean.prior_counts(states)
        odds = Simplex.of(counts > 0)
        moves = odds.free(counts.shape)
        needed = None if table is None else moved_into(table)
        design = Design.of(table, self.covariates, needed, categories=self.categories)
        terms = ("intercept", *design.terms)
        if len(set(terms)) < len(terms):
            raise ValueError(f"The terms {show_all(terms)} repeat a name. Rename that column.")
        axes = (*move_axes(states), ("transition_term", terms))
        transform = centre = None
        if table is None or needed is None:
            start = _known(values[COEF], axes, odds)
        else:
            centre, unit = centres_and_units(design.matrix(table, needed), needed, design.terms)
            centre, unit = np.append(0, centre), np.append(1, unit)
            start = np.zeros(shape_of(axes))
            against = (counts * odds.reference).sum(1, keepdims=True)
            start[..., 0] = np.log(np.where(moves, counts / against, 1))
            if moves.any():
                mask = np.broadcast_to(moves[..., None], start.shape)
                transform = Standardised.of(mask, Basis(centre, unit))
        scale = np.array(self.slope_scale if priors else 2.5, float)
        coef = MoveCoefficients(
            COEF, axes, start, transform, None, odds, counts, scale, odds.leaving > 2
        )
        pooled: tuple = ()
        if self.pooled_by is not None:
            link = Intercepts(np.zeros(len(terms)) if centre is None else centre, odds)
            about = (link, constraints.real, self.pooled_by, 1.0)
            pooled = pool(INTERCEPT, coef, axes[:2], *about, table, values, odds)
        return LogitDynamics((coef, *pooled), None, "", len(states), design, odds.mask, centre)

    def describe(self, states: tuple) -> str:
        prior = describe_prior(self._at_mean.prior_counts(states), self.slope_scale)
        return f"logit in {show_all(self.covariates)}; {prior}{self._at_mean.describe_pooling()}"

    @property
    def _at_mean(self) -> Transitions:
        return Transitions(self.concentration, self.stickiness, self.allowed, self.pooled_by)


def moved_into(table: Table) -> np.ndarray:
    """Whether a move leads into each step."""
    moved = np.ones(table.num_steps, bool)
    moved[table.starts] = False
    return moved


def _known(given: Any, axes: Axes, odds: Simplex) -> np.ndarray:
    """The checked coefficients of `with_params`."""
    shape, states, terms = shape_of(axes), axes[0][1], axes[2][1]
    given = aligned(COEF, given, axes)
    if np.shape(given) != shape:
        raise ValueError(
            f"{COEF} must have shape {shape}: from_state, to_state and the terms "
            f"{show_all(terms)}; got {np.shape(given)}. If a covariate holds labels, declare them "
            "with LogitTransitions(..., categories={covariate: labels})."
        )
    coef = checked(COEF, given, axes, constraints.real)
    if (wrong := coef.any(-1) & ~odds.free(shape[:2])).any():
        i, j = np.argwhere(wrong)[0]
        why = "is the reference of its row" if odds.mask[i, j] else "is forbidden by allowed="
        raise ValueError(
            f"{COEF} must be 0 for the move from {states[i]!r} to {states[j]!r}, which {why}; "
            f"got {show(coef[i, j])}."
        )
    return coef
