"""A model as the user states it, before it has seen data."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from bayeshmm.data import Table
from bayeshmm.data.column import counted
from bayeshmm.model.dynamics.base import DynamicsSpec
from bayeshmm.model.dynamics.initial import initial_needs
from bayeshmm.model.dynamics.markov import Transitions
from bayeshmm.model.emissions.binding import bind_channel
from bayeshmm.model.emissions.channel import Channel, columns_of, prefix_of
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.joint import Joint
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.labelled import own_copy
from bayeshmm.model.parameters.parameter import distinct_labels
from bayeshmm.model.terms.stated import needs_of
from bayeshmm.support.limits import MAX_HISTORIES, MAX_STATES
from bayeshmm.support.pytree import Values


def require_few_states(states: tuple) -> tuple:
    if len(states) > MAX_STATES:
        raise ValueError(f"The limit is {MAX_STATES:,} states, got {len(states):,}.")
    return states


def _require_room_for_histories(joint: Joint, moves: DynamicsSpec) -> None:
    if not joint.dynamics.is_plain or joint.dynamics.is_continuous or not moves.has_memory:
        raise ValueError(
            "Mean-adjusted lags need Transitions or LogitTransitions. Here, use plain Lags."
        )
    if joint.num_histories > MAX_HISTORIES:
        raise ValueError(
            f"Mean-adjusted lags follow every run of {1 + joint.memory} states, and the limit is "
            f"{MAX_HISTORIES:,} such runs. Use fewer lags or states, or plain Lags."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Specification:
    """States, emissions and priors. `HMM` documents the arguments."""

    states: Any
    emissions: Any
    _: KW_ONLY
    transitions: Any = field(default_factory=Transitions)
    initial: Any = None
    order_by: str | None = None

    def __post_init__(self) -> None:
        states = require_few_states(distinct_labels("states", self.states))
        object.__setattr__(self, "states", states)
        if isinstance(self.emissions, Mapping):
            object.__setattr__(self, "emissions", dict(self.emissions))
        object.__setattr__(self, "initial", own_copy(self.initial))
        if not self.families or not all(isinstance(f, Family) for f in self.families.values()):
            raise ValueError(
                "emissions must be a family such as Gaussian(), with its brackets, or a dict of "
                f"columns and families; got {self.emissions!r}."
            )
        if not isinstance(self.transitions, DynamicsSpec):
            raise ValueError(
                "transitions must be like Transitions() or Rates(), with its brackets; got "
                f"{self.transitions!r}. For a known matrix, use model.with_params(transition=...)."
            )
        self.transitions.check(self.states, self.initial)
        columns = [c for key in self.families for c in columns_of(key)]
        names = self.emission_names
        if len(set(columns)) < len(columns) or len(set(names)) < len(names):
            raise ValueError(f"Each column may have one family, got {list(self.families)}.")
        if self.order_by is not None and self.order_by not in names:
            raise ValueError(f"order_by must be one of {names}, got {self.order_by!r}.")

    @property
    def families(self) -> Mapping[Hashable, Family]:
        """Each channel's family, under the key None if one family takes all the columns."""
        keyed = isinstance(self.emissions, dict)
        return MappingProxyType(self.emissions if keyed else {None: self.emissions})

    @property
    def emission_names(self) -> list[str]:
        families = self.families.items()
        return [prefix_of(key) + name for key, family in families for name in family.parameters]

    @property
    def needs(self) -> Needs:
        """What all the components read besides the observations."""
        needs = self.transitions.needs | initial_needs(self.initial)
        for family in self.families.values():
            needs |= family.needs | needs_of(sum(family.stated_terms.values(), ()))
        return needs

    @property
    def has_names(self) -> bool:
        """Whether the user named the states."""
        return self.states != tuple(range(len(self.states)))

    def bind(self, table: Table | None, values: Values | None = None, priors: bool = True) -> Joint:
        """Settle shapes and default priors against the data.

        Args:
            values: Parameters to fix. Without a table they must cover every free one.
            priors: False to put defaults in place of the user's priors, which ML ignores.
        """
        values = values or {}
        if table is None:
            self._require_all(values)
        moves, needs = self.transitions, self.needs
        dynamics = moves.bind(self.states, table, values, priors)
        initial = moves.bind_initial(self.states, self.initial, dynamics, table, values, priors)
        others = (*moves.needs.columns, *needs.groups, *needs.covariates, *needs.at_start)
        channels = self._bind_channels(others, table, values, priors)
        joint = Joint(self.states, dynamics, initial, channels, np.array(True), np.array(True))
        if joint.memory:
            _require_room_for_histories(joint, moves)
        elif table is not None:
            # Hamilton's form lets the chain run in over its lags, from the first row's matrix.
            initial.require_one_matrix(table)
        names = [parameter.name for parameter in joint.parameters]
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(
                f"Two parameters would be called {name!r}. Leave out a repeated term, or rename "
                "a column."
            )
        for name in set(values) - set(joint.start):
            raise ValueError(f"There is no parameter {name!r}. The model has {list(joint.start)}.")
        return joint

    def knowing(self, table: Table) -> Self:
        """The model with the symbols of `table` declared, so that any part of it can be scored."""
        channels = zip(self.families.items(), self.bind(table).channels, strict=True)
        families = {key: family.changed(**c.family.settings) for (key, family), c in channels}
        return replace(self, emissions=families.get(None, families))

    def _bind_channels(
        self, others: tuple, table: Table | None, values: Values, priors: bool
    ) -> tuple[Channel, ...]:
        channels = []
        for key, family in self.families.items():
            taken = (*others, *(c for k in self.families if k != key for c in columns_of(k)))
            channels.append(bind_channel(family, key, taken, self.states, table, values, priors))
        return tuple(channels)

    def _require_all(self, values: Values) -> None:
        needed = self.transitions.free_names(self.states, self.initial)
        for key, family in self.families.items():
            needed += [prefix_of(key) + name for name in family.free_names]
        if missing := [name for name in needed if name not in values]:
            raise ValueError(f"Values are needed for {missing}; got {list(values)}.")

    def __repr__(self) -> str:
        names = ", ".join(map(str, self.states))
        title = f"{type(self).__name__} with {counted(len(self.states), 'state')}: {names}"
        dynamics = self.transitions.lines(self.states, self.initial)
        return "\n  ".join([title, *dynamics, *self._describe_emissions()])

    def _describe_emissions(self) -> list[str]:
        lines = []
        for key, family in self.families.items():
            default = [name for name in family.parameters if name not in family.arguments]
            note = f"; default prior on {', '.join(default)}, scaled to the data"
            lines.append(
                f"emissions{'' if key is None else f' {key!r}'}: {family!r}"
                + note * bool(default and "prior" not in family.arguments)
            )
        return lines
