"""A chain in continuous time, seen at any times."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy.sparse.csgraph import shortest_path

from bayeshmm.data import Table
from bayeshmm.data.column import label, show, show_all
from bayeshmm.kernels.exponential import product, transition_over
from bayeshmm.kernels.hidden import Process
from bayeshmm.model.batch import Batch, map_rows
from bayeshmm.model.dynamics import long_run
from bayeshmm.model.dynamics.base import Dynamics, DynamicsSpec
from bayeshmm.model.dynamics.distinct import by_step, distinct, rows_in
from bayeshmm.model.dynamics.markov import direct_moves, move_axes
from bayeshmm.model.dynamics.rate_matrix import RATE, bind_rates, check_prior
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.labelled import own_copy
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.parameters.transforms import MaskedPositive
from bayeshmm.model.terms.binding import bind_terms
from bayeshmm.model.terms.design import declared_categories
from bayeshmm.model.terms.stated import (
    Pooled,
    Term,
    as_terms,
    column_name,
    covariate_list,
    needs_of,
    refuse_lags,
)
from bayeshmm.model.terms.target import Target
from bayeshmm.support.pytree import Array, Values, pytree, static

MAX_STATES = 50


@pytree
class RateDynamics(Dynamics):
    """The move over a gap is expm(Q gap).

    Its inputs are the "effects" of each step, which hold until the next, and as `distinct` rows
    the gap and the effects that lead into each step.
    """

    exact_states: tuple[int, ...] = static(default=())

    is_plain = is_continuous = True

    @property
    def exact(self) -> tuple[int, ...]:
        return self.exact_states

    @property
    def possible(self) -> np.ndarray:
        """Between two rows the chain may make any number of moves."""
        return np.isfinite(shortest_path(self.parameters[0].start > 0))

    def for_terms(self, table: Table) -> tuple[Table, np.ndarray]:
        return table, ~np.roll(table.is_first, -1)

    def read(self, table: Table) -> dict:
        needed, effects = self.for_terms(table)[1], []
        for effect in self.effects:
            # No move follows a last step, but a stationary start reads the rates of a lone one.
            effects.append(effect.read(table, needed | effect.design.known(table)))
        before = np.arange(table.num_steps) - ~table.is_first
        moves = {"gap": table.gaps(), "effects": map_rows(lambda x: x[before], effects)}
        return {"effects": effects} | distinct(moves, table.num_steps)

    def read_at(self, at: Table, training: Table | None, baseline: str | None = None) -> Any:
        return super().read_at(at, training) if self.effects else None

    def rates(self, params: Values, inputs: Any) -> Array:
        own, rates = self.predictors(inputs).get(RATE), params[RATE][..., None]
        return rates if own is None else rates * jnp.exp(own.total(params))

    def transition(self, params: Values, inputs: Any) -> Array:
        return _by_step(self._over_gaps(params, inputs)[1], inputs)

    def process(self, params: Values, batch: Batch, is_stationary: bool) -> Process:
        inputs = batch.dynamics
        rates, probs = self._over_gaps(params, inputs)
        transition, timed = _by_step(probs, inputs), None
        if batch.entered is not None:
            # The density of entering an exact state at the very time of a step.
            is_exact = np.isin(np.arange(self.num_states), self.exact)
            entering = _by_step(product(probs, rates * is_exact[:, None]), inputs)
            timed = jnp.where(batch.entered[:, None, None], entering, transition)
        initial = self.initial(params, inputs, is_stationary)
        return Process(initial, transition, self.space, timed=timed, **self.steps_of(batch))

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        if not is_stationary:
            return params["initial"]
        shares = long_run.stationary(jnp.moveaxis(self.rates(params, inputs), -1, 0))
        return shares if self.effects else shares[0]

    def expected_moves(self, params: Values, inputs: dict) -> Array:
        """The rates times the gap into each step, (K, K, T)."""
        moves = rows_in(inputs)
        return jnp.moveaxis(_by_step(self.rates(params, moves) * moves["gap"], inputs), 0, -1)

    def _over_gaps(self, params: Values, inputs: dict) -> tuple[Array, Array]:
        moves = rows_in(inputs)
        rates = self.rates(params, moves)
        return rates, transition_over(rates * moves["gap"])


def _by_step(matrices: Array, inputs: dict) -> Array:
    return by_step(jnp.moveaxis(matrices, -1, 0), inputs)


@dataclass(frozen=True, eq=False)
class Rates(DynamicsSpec):
    """Moves in continuous time, for rows at any times. The data need `time=`, or dates.

    The parameter is `transition_rate`, (from_state, to_state), per unit of time or for dates per
    day. Its diagonal is 0.

    Args:
        covariates: Column names and terms, which add to the log of each rate. The values of a row
            hold until the next.
        allowed: A boolean K x K mask of the direct moves. Its diagonal is ignored.
        exact: Absorbing states, such as death, that are entered at the very time of the row that
            records them, and not at some time before it.
        pooled_by: A column of groups, each with its own rates, partially pooled.
        categories: `{covariate: its labels}`, the baseline first. By default those in the data.
        prior: A NumPyro prior on each rate, or with a K x K shape. The default follows the gaps.
    """

    covariates: Any = ()
    allowed: Any = None
    exact: Any = ()
    pooled_by: Hashable = None
    _: KW_ONLY
    categories: Any = None
    prior: dist.Distribution | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariates", covariate_list(self.covariates))
        names = tuple(name for name in self.covariates if not isinstance(name, Term))
        object.__setattr__(self, "categories", declared_categories(self.categories, names))
        object.__setattr__(self, "allowed", own_copy(self.allowed))
        is_several = isinstance(self.exact, list | tuple | set | range | np.ndarray)
        exact = tuple(map(label, self.exact if is_several else [self.exact]))
        object.__setattr__(self, "exact", exact)
        if self.pooled_by is not None:
            column_name("pooled_by", self.pooled_by)
        refuse_lags(self._terms, "the rates")

    @property
    def needs(self) -> Needs:
        return needs_of(self._terms) | Needs(earlier_rows=1, elapsed_time=True)

    @property
    def names(self) -> tuple[str, ...]:
        return (RATE,) if self.pooled_by is None else (RATE, f"{RATE}_spread")

    def check(self, states: tuple, initial: Any) -> None:
        if len(states) > MAX_STATES:
            raise ValueError(f"Rates takes at most {MAX_STATES} states, got {len(states):,}.")
        self._moves(states)
        check_prior(self.prior, len(states))
        super().check(states, initial)

    def check_stationary(self) -> None:
        """Covariates that are constant within each sequence give it one rate matrix."""

    def bind(
        self, states: tuple, table: Table | None, values: Values, priors: bool
    ) -> RateDynamics:
        moves, prior = self._moves(states), self.prior if priors else None
        baseline = bind_rates(move_axes(states), moves, prior, table, values)
        dynamics = RateDynamics((baseline,), None, "", len(states), self._exact(states))
        needed = None if table is None else dynamics.for_terms(table)[1]
        link = MaskedPositive.of(baseline.start > 0)
        target = Target(RATE, baseline, baseline.axes, link, 1.0, 1.0, table, needed, values)
        effects = bind_terms(replace(target, constraint=constraints.nonnegative), self._terms)
        return replace(dynamics, parameters=(baseline, *effects))

    def describe(self, states: tuple) -> str:
        prior = "the default prior" if self.prior is None else Stored.of(self.prior)
        parts = [f"rates of {self._moves(states).sum()} moves in continuous time, under {prior}"]
        parts += [f"log-linear in {show_all(self.covariates)}"] * bool(self.covariates)
        parts += [f"exact times for {show_all(self.exact)}"] * bool(self.exact)
        return "; ".join(
            parts + [f"pooled by {show(self.pooled_by)}"] * (self.pooled_by is not None)
        )

    def _exact(self, states: tuple) -> tuple[int, ...]:
        for state in (state for state in self.exact if state not in states):
            raise ValueError(f"exact names {show(state)}, but the states are {show_all(states)}.")
        return tuple(sorted({states.index(state) for state in self.exact}))

    def _moves(self, states: tuple) -> np.ndarray:
        """The checked mask of direct moves."""
        moves, exact = direct_moves(self.allowed, states), list(self._exact(states))
        for k in (k for k in exact if self.allowed is not None and moves[k].any()):
            raise ValueError(
                f"The exact state {show(states[k])} must be absorbing, but allowed= lets it move."
            )
        moves[exact] = False
        return moves

    @cached_property
    def _terms(self) -> tuple[Term, ...]:
        pooled = () if self.pooled_by is None else (Pooled(self.pooled_by),)
        return (*pooled, *as_terms(self.covariates, self.categories))
