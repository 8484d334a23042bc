"""A parameter that terms act on, and the entries of it that each term reaches."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.data.column import show, show_all
from bayeshmm.model.parameters.parameter import Axes, Parameter, shape_of
from bayeshmm.model.parameters.transforms import Simplex, Transform
from bayeshmm.model.terms.stated import Term
from bayeshmm.support.pytree import Array, Values

SLOPE_SCALE = 2.5  # on a scale of log-odds, for one sd of a covariate


@dataclass(frozen=True)
class Target:
    """All that binding a term needs to know.

    Attributes:
        name: What the names of the terms' parameters begin with.
        axes: Those of one effect. They begin with the states, or with the moves.
        scale: A large but ordinary effect, on the scale of the `link`.
        slope_scale: The default prior's sd for the effect of one sd of a covariate.
        table: The training data, of which the `needed` steps count. None to fix all at `values`.
        is_centred: Whether the baseline is the value at the terms' averages, or else at 0.
        odds: If the effects are on log-odds between states or between moves, those.
        constraint: That on each group's value.
    """

    name: str
    baseline: Parameter
    axes: Axes
    link: Transform
    scale: Array
    slope_scale: Array
    table: Table | None
    needed: np.ndarray | None
    values: Values
    is_centred: bool = True
    odds: Simplex | None = None
    constraint: constraints.Constraint = field(default_factory=lambda: constraints.real)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.axes)

    @property
    def is_initial(self) -> bool:
        return self.odds is not None and len(self.axes) == 1

    @property
    def is_on_moves(self) -> bool:
        return self.axes[0][0] == "from_state"

    def given(self, name: str) -> Any:
        """The value of a term's parameter, where there are no data to learn it from."""
        if name not in self.values:
            raise ValueError(f"Values are needed for {[name]}; got {list(self.values)}.")
        return self.values[name]

    def owners(self, term: Term) -> np.ndarray:
        """For each entry, the flat position of the one whose effect it takes; -1 for no effect."""
        acts = np.array(np.broadcast_to(self.link.free(self.shape), self.shape))
        if self.is_initial and (term.random or term.only is not None):
            acts = self.link.varies(self.shape)  # on the states' own log weights
        if term.only is not None:
            acts = self._chosen(term, acts)
        if term.shared and self.odds is not None and not self.is_initial:
            # Where a state may not stay, all its moves together have nothing to gain on.
            acts &= (self.odds.leaving == 0) | (term.only is not None)
        if self.odds is not None and not term.is_plain:
            is_void = (acts == self.odds.mask).all(-1) & acts.any(-1)
            if is_void.any() or not acts.any() or (self.is_initial and term.only is None):
                raise ValueError(
                    f"{term!r} cannot act on {self.name}: it must shift some of the allowed states "
                    "or moves against the others. Change its only= or shared=."
                )
        positions = np.arange(acts.size).reshape(acts.shape)
        if term.shared:
            alike = None if self.odds is not None or self.is_on_moves else 0
            positions = np.where(acts, positions, acts.size).min(alike, keepdims=True)
        return np.where(acts, positions, -1)

    def _chosen(self, term: Term, acts: np.ndarray) -> np.ndarray:
        states, chosen = self.axes[0][1], np.zeros_like(acts)
        is_moves, possible = self.is_on_moves, acts if self.odds is None else self.odds.mask
        items: Any = term.only or (None,)
        for item in items:
            is_pair = is_moves and isinstance(item, tuple | list) and len(item) == 2
            if item in states:
                chosen[states.index(item)] = acts[states.index(item)]
            elif is_pair and all(state in states for state in item):
                move = tuple(map(states.index, item))
                if not possible[move]:
                    raise ValueError(
                        f"only= names the move {show(tuple(item))}, which is forbidden."
                    )
                chosen[move] = True
            else:
                pairs = ", or (from, to) pairs of them" if is_moves else ""
                raise ValueError(
                    f"only= of {term!r} names {show(item)}. It takes a list of the states "
                    f"{show_all(states)}{pairs}."
                )
        return chosen
