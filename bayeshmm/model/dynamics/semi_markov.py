"""A semi-Markov chain: a stay lasts a random number of steps, and then the state changes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.kernels.arithmetic import safe_log
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.kernels.stays.ageing import Stays
from bayeshmm.kernels.stays.hidden import StaysProcess
from bayeshmm.model.batch import FEWEST_AGES, Batch
from bayeshmm.model.dynamics import dwell, long_run
from bayeshmm.model.dynamics.base import Dynamics, DynamicsSpec
from bayeshmm.model.dynamics.distinct import distinct, rows_in
from bayeshmm.model.dynamics.hazards import Hazards, hazards
from bayeshmm.model.dynamics.markov import MarkovDynamics, Transitions, direct_moves, move_axes
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.counts import NegativeBinomial
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.constrained import Rows
from bayeshmm.model.parameters.labelled import own_copy
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.terms.stated import needs_of
from bayeshmm.support.limits import MAX_AGE_STEPS, require_room
from bayeshmm.support.pytree import Array, Values, pytree, static

NEXT = "next_state"


@pytree
class SemiMarkovDynamics(Dynamics):
    """Its parameters are those of the `family` of the stays, and then the next state's.

    A state that is never left is its own next state.
    """

    family: Family = static(key=lambda family: (family.outline(), repr(family.settings)))

    @property
    def has_cutoff(self) -> bool:
        return dwell.longest_count(self.family) is None

    @property
    def possible(self) -> np.ndarray:
        return (self.parameters[-1].start > 0) | np.eye(self.num_states, dtype=bool)

    def space_with(self, ages: int) -> StateSpace:
        return StateSpace(self.num_states, np.arange(self.num_states).repeat(self._ages(ages)))

    def read(self, table: Table) -> dict | None:
        if not self.has_cutoff:
            sizes = {"steps": table.num_steps, "states": self.num_states, "ages": self._ages(0)}
            require_room("A free table of stays", "Use a shorter one.", MAX_AGE_STEPS, **sizes)
        if not self.effects:
            return None
        effects = {"effects": self.effects_of_moves(table)}
        return effects | distinct(effects, table.num_steps)

    def stay_values(self, params: Values, inputs: Any) -> Values:
        """The family's parameters at each row of the inputs, or else at one, (R, K, ...)."""
        own = self.parameters[:-1]
        channel = Channel(own, None, dwell.PREFIX, self.family, (dwell.DWELL,), True, True, ())
        varying = (
            {} if inputs is None else channel.by_step(params, rows_in(inputs), self.num_states)
        )
        rows = max(map(len, varying.values()), default=1)
        values = channel.by_state(params, self.num_states).items()
        return {name: jnp.broadcast_to(x, (rows, *x.shape)) for name, x in values} | varying

    def hazards(self, params: Values, inputs: Any, ages: int) -> Hazards:
        """Of each row and state, (R, K, M)."""
        values, size = self.stay_values(params, inputs), 2 * self._ages(ages)
        sizes = {
            "rows": len(next(iter(values.values()))),
            "states": self.num_states,
            "lengths": size,
        }
        require_room("The stays' distributions", "Round their covariates, so they repeat.", **sizes)
        found = hazards(*dwell.log_probs(self.family, values, size))
        return found._replace(doubt=found.doubt * (1 - jnp.diagonal(params[NEXT])))

    def transition(self, params: Values, inputs: Any) -> Array:
        """One step between the states, from an age as in the long run, (R, K, K)."""
        leaving = 1 / self.hazards(params, inputs, FEWEST_AGES).mean[..., None]
        return leaving * params[NEXT] + (1 - leaving) * np.eye(self.num_states)

    def process(self, params: Values, batch: Batch, is_stationary: bool) -> StaysProcess:
        inputs, which = batch.dynamics, None
        if inputs is not None and (len(batch.first) > 1 or "which" in inputs):
            which = inputs.get("which", jnp.arange(len(batch.first)))

        def by_step(by_row: Array) -> Array:
            return by_row[0] if which is None else by_row[which]

        own = self.hazards(params, inputs, batch.ages)
        if is_stationary:
            shares = long_run.stationary(params[NEXT]) * own.mean
            start, begin = by_step(shares / shares.sum(-1, keepdims=True)), own.ages
        else:
            start, begin = params["initial"], jnp.full_like(own.ages, -jnp.inf).at[..., 0].set(0)
        stays = Stays(own.leave, own.stay, begin, safe_log(params[NEXT]))
        initial = start[..., None] * by_step(jnp.exp(begin))
        chain = initial.reshape(*initial.shape[:-2], -1), stays.operator(which)
        about = {"stays": stays, "which": which, "start": start, "doubt": own.doubt}
        about |= self.steps_of(batch)
        return StaysProcess(*chain, self.space_with(batch.ages), **about)

    def simpler(self) -> MarkovDynamics:
        states = self.parameters[-1].axes[0][1]
        return Transitions(allowed=self.possible).bind(states, None, {}, True)

    def start_from(self, simpler: Values) -> Values:
        matrix, usual = simpler["transition"], self.parameters[-1].start
        moves = matrix * (1 - np.eye(self.num_states)) + 1e-300 * usual
        starts = dwell.like_geometric(self.family, self.parameters, np.diagonal(matrix))
        return starts | {NEXT: moves / moves.sum(1, keepdims=True)}

    def _ages(self, asked: int) -> int:
        longest = dwell.longest_count(self.family)
        return asked if longest is None else longest + 2


@dataclass(frozen=True, eq=False)
class SemiMarkov(DynamicsSpec):
    """Stays whose lengths have a distribution of their own, which need not be geometric.

    The parameters are `dwell_<name>` for those of the family, and `next_state`, (from_state,
    to_state), whose diagonal is 0. A sequence begins a new stay, or with `initial="stationary"`
    in equilibrium. Its last stay is right-censored.

    Args:
        dwell: A family of counts; a stay lasts one step more than its count. The default is
            `NegativeBinomial()`, which contains the plain HMM. `Categorical(30)` is a free table of
            1 to 30 steps. With terms, the covariates of row t act on the move into t.
        allowed: A boolean K x K mask of the next states. Its diagonal is ignored.
        concentration: The Dirichlet prior of `next_state`: a number or a K x K matrix.
    """

    dwell: Any = None
    allowed: Any = None
    _: KW_ONLY
    concentration: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dwell", NegativeBinomial() if self.dwell is None else self.dwell)
        dwell.check_dwell(self.dwell)
        for name in ("allowed", "concentration"):
            object.__setattr__(self, name, own_copy(getattr(self, name)))

    @property
    def needs(self) -> Needs:
        terms = dwell.terms_in(self.dwell)
        # A row's covariates are read only if another row comes before it.
        return needs_of(terms) | Needs(earlier_rows=int(bool(terms)))

    @property
    def names(self) -> tuple[str, ...]:
        return (*(dwell.PREFIX + name for name in self.dwell.free_names), NEXT)

    def free_names(self, states: tuple, initial: Any) -> list[str]:
        has_choice = (self._next(states).allowed.sum(1) > 1).any()
        return [x for x in super().free_names(states, initial) if x != NEXT or has_choice]

    def check(self, states: tuple, initial: Any) -> None:
        self._next(states).prior_counts(states)
        super().check(states, initial)

    def check_stationary(self) -> None:
        """Covariates that are constant within each sequence give it one equilibrium."""

    def bind(
        self, states: tuple, table: Table | None, values: Values, priors: bool
    ) -> SemiMarkovDynamics:
        stays, moves = (
            dwell.bind_dwell(self.dwell, states, table, values, priors),
            self._next(states),
        )
        matrix, prior = moves.bind_matrix(NEXT, states, values, priors)
        if matrix.size:
            matrix = Rows(**vars(matrix), rows=prior)
        else:
            matrix = Parameter(NEXT, move_axes(states), matrix.start)
        return SemiMarkovDynamics((*stays.parameters, matrix), None, "", len(states), stays.family)

    def describe(self, states: tuple) -> str:
        return f"stays of 1 + {self.dwell!r}; next states' {self._next(states).describe(states)}"

    def _next(self, states: tuple) -> Transitions:
        moves = direct_moves(self.allowed, states)
        counts = 1.0 if self.concentration is None else self.concentration
        return Transitions(counts, allowed=moves | np.diag(~moves.any(1)))
