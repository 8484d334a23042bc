"""What every fit holds. Queries are functions of this, and `Fit` gathers them as methods."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayeshmm.data import Table
from bayeshmm.inference.ages import with_enough_ages
from bayeshmm.inference.over_draws import Answer, Query, over_draws, require_possible
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.model.reading import table_for
from bayeshmm.model.specification import Specification
from bayeshmm.results.labels import dataset
from bayeshmm.support.masks import first_true
from bayeshmm.support.precision import double

if TYPE_CHECKING:
    import xarray as xr


class Prepared(NamedTuple):
    """Data for a query, as the user's rows and as compiled functions take them."""

    table: Table
    batch: Batch


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """A model with draws of its parameters.

    Attributes:
        model: The model as the user stated it.
        joint: Its density, with shapes and priors settled.
        packed: The draws, (chain, draw, packed parameters).
        table: The training data, in the columns that the model uses.
    """

    model: Specification
    joint: Joint
    packed: np.ndarray
    table: Table | None

    @property
    def states(self) -> tuple:
        """The names of the states."""
        return self.joint.states

    @property
    def params(self) -> "xr.Dataset":
        """The estimate, or the posterior mean."""
        return dataset(self.joint, self.centre)

    @property
    def draws(self) -> "xr.Dataset":
        """The parameters, with the dimensions chain and draw first."""
        return dataset(self.joint, self.packed)

    @property
    def flat(self) -> np.ndarray:
        """The draws of all chains, (N, packed parameters)."""
        return self.packed.reshape(-1, self.packed.shape[2])

    @cached_property
    def centre(self) -> np.ndarray:
        """`params`, packed."""
        return self.joint.average(self.flat)

    @double
    def prepare(self, data: Any, given: Any = None, padded: bool = True) -> Prepared:
        """Check `data`, by default the training data, and put any earlier data before it."""
        if data is None and self.table is None:
            raise ValueError("These parameters were not fitted to data, so pass some.")
        if data is None and given is None:
            return self._training
        table = table_for(self.model, self.table if data is None else data, given)
        return self._read(table, padded)

    def ask(self, query: Query, batch: Batch, extra: Any = None, seed: int = 0) -> Answer:
        """The answers to `query`, combined over all draws."""
        return over_draws(query, self.joint, batch, self.flat, extra, seed)

    def require_possible(self, prepared: Prepared, log_likelihoods: np.ndarray) -> None:
        """Raise ValueError, naming the row, if a draw cannot produce the data."""
        if (draw := first_true(~(log_likelihoods > -np.inf))) is not None:
            require_possible(self.joint, prepared.batch, prepared.table, self.flat[draw])

    def __getstate__(self) -> dict[str, Any]:
        """Pickles and copies leave out what is cached, which includes the data a second time."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _training(self) -> Prepared:
        assert self.table is not None
        return self._read(self.table, True)

    def _read(self, table: Table, padded: bool) -> Prepared:
        batch = self.joint.read(table, padded)
        return Prepared(table, with_enough_ages(self.joint, batch, self.flat))
