"""The HMM's simpler relatives: states without memory, and states that are seen."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np

from bayeshmm.data import Table
from bayeshmm.hmm import HMM
from bayeshmm.model.dynamics.independent import Independent
from bayeshmm.model.emissions.categorical import Categorical
from bayeshmm.model.emissions.channel import Channel, spare_columns
from bayeshmm.model.emissions.visible import Visible
from bayeshmm.model.parameters.labelled import own_copy
from bayeshmm.model.parameters.parameter import distinct_labels
from bayeshmm.model.specification import require_few_states
from bayeshmm.support.pytree import Values


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(HMM):
    """A finite mixture: each row draws its state from `weights`, whatever came before.

    With `Data(known_states=...)` it is a classifier: naive Bayes with a dict of channels, and full
    Bayes with one channel keyed by a tuple of columns. Other arguments are as for `HMM`.

    Args:
        weights: None for a flat Dirichlet prior, a NumPyro `Dirichlet`, or fixed probabilities.

    >>> from bayeshmm import Bernoulli
    >>> coins = Mixture(["fair", "bent"], Bernoulli([0.5, 0.9])).with_params(weights=[0.9, 0.1])
    >>> coins.smooth([1]).round(3).to_numpy().tolist()
    [[0.833, 0.167]]
    """

    _: KW_ONLY
    weights: Any = None
    transitions: Any = field(init=False, default=None)
    initial: Any = field(init=False, default=None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", own_copy(self.weights))
        object.__setattr__(self, "transitions", Independent(self.weights))
        super().__post_init__()


@dataclass(frozen=True, eq=False, repr=False)
class MarkovChain(HMM):
    """A Markov chain whose states are observed. The data are their labels, and gaps are summed out.

    Args:
        states: Their names, or their number for the labels 0, 1, 2 and so on.
        column: The column of labels, if the data have others besides covariates and groups.

    Other arguments are as for `HMM`.

    >>> chain = MarkovChain(["dry", "wet"], initial="stationary")
    >>> weather = chain.with_params(transition=[[0.8, 0.2], [0.4, 0.6]])
    >>> round(float(np.exp(weather.score(["dry", "wet", "wet"]))), 4)
    0.08
    """

    emissions: Any = field(init=False, default=None)
    _: KW_ONLY
    column: Hashable = None
    order_by: None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if isinstance(self.column, tuple) or not isinstance(self.column, Hashable):
            raise ValueError(f"column must name one column, got {self.column!r}.")
        states = require_few_states(distinct_labels("states", self.states))
        family = Categorical(states, np.eye(len(states)))
        object.__setattr__(self, "states", states)
        emissions = family if self.column is None else {self.column: family}
        object.__setattr__(self, "emissions", emissions)
        super().__post_init__()

    def knowing(self, table: Table) -> Self:
        return self

    def _bind_channels(
        self, others: tuple, table: Table | None, values: Values, priors: bool
    ) -> tuple[Channel, ...]:
        spare = () if table is None else spare_columns(table, others)
        if self.column is None and len(spare) > 1:
            raise ValueError(
                f"A Markov chain takes one column of states, but the data have {len(spare)}: "
                f"{list(spare)[:12]}. Pass that column alone, or name it with column=."
            )
        return tuple(map(Visible.of, super()._bind_channels(others, table, {}, priors)))

    def _describe_emissions(self) -> list[str]:
        return [f"column: {self.column!r}"] if self.column is not None else []
