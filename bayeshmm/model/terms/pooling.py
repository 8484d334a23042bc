"""Partial pooling: an effect for each group, drawn from a population."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.model.terms.groups import Membership, by_step, read_groups
from bayeshmm.model.terms.random import RandomEffects
from bayeshmm.support.pytree import Array, Values, pytree, static, unseen


@pytree
class GroupEffects(RandomEffects):
    """Each group's effect, on the link's scale.

    Attributes:
        by: The column of groups.
        owners: For each entry of an effect, the flat position of the one that it equals.
    """

    by: Hashable = static(key=unseen, default=None)
    owners: tuple[int, ...] = static(default=())

    @property
    def groups(self) -> tuple:
        return self.axes[0][1]

    @property
    def columns(self) -> tuple:
        return (self.by, *self.design.columns)

    @property
    def num_apart(self) -> int:
        return len(self.groups)

    def read(self, table: Table, needed: np.ndarray) -> Membership:
        membership = read_groups(table, self.by, self.groups, needed)
        if self.times is None:
            return membership
        return replace(membership, times=self.design.matrix(table, needed)[:, self.times])

    def read_at(self, at: Table, training: Table | None, needed: np.ndarray | None) -> Any:
        """Without its column it is the population, and a missing label is a new group."""
        if self.by not in at.columns:
            return None
        codes, count = at.codes(self.by, self.groups, "Use None for a new group."), len(self.groups)
        membership = Membership.of(np.where(codes < 0, count, codes), count)
        if self.times is None:
            return membership
        return replace(membership, times=self.design.matrix_at(at, training, needed)[:, self.times])

    def added(self, params: Values, inputs: Membership) -> Array:
        added = jnp.moveaxis(by_step(self.effects(params), inputs), 0, -1)
        return added if inputs.times is None else added * inputs.times

    def with_new(self, key: Array | None, params: Values, count: int) -> Array:
        """The known groups' values, then `count` fresh ones; without a key, typical ones."""
        shape = (count, len(self.owners))
        noise = jnp.zeros(shape) if key is None else jax.random.normal(key, shape)
        noise = noise[:, np.array(self.owners)].reshape(count, *self.shape[1:])
        fresh = self.from_effects(params, params[self.spread] * noise)
        return jnp.concatenate([params[self.name], fresh])

    def describe(self) -> str | None:
        if self.transform is None:
            return super().describe() if self.groups else None
        return (
            f"{self.name} ~ Normal({self._mean}, {self.spread}) on {self.link}, "
            f"for each {self.by!r}"
        )

    @property
    def _mean(self) -> str:
        return "0"


@pytree
class GroupValues(GroupEffects):
    """The same, reported as each group's value: the baseline, shifted by its effect."""

    @property
    def against(self) -> Any:
        return getattr(self.link, "odds", None)

    def from_effects(self, params: Values, effects: Array) -> Array:
        return self.link.shifted(params[self.baseline], effects)

    def effects(self, params: Values) -> Array:
        return self.link.effects(params[self.baseline], params[self.name])

    def alone(self, params: Values, inputs: Membership) -> Array:
        return by_step(params[self.name], inputs)

    def varies(self) -> np.ndarray:
        return np.broadcast_to(self.link.varies(self.shape[1:]) & (self.size > 0), self.shape)

    def average(self, draws: np.ndarray) -> np.ndarray:
        return draws[0] if self.transform is None else self.link.average(draws)

    def _origin(self, params: Values) -> Array:
        return self.link.link(params[self.baseline])

    @property
    def _mean(self) -> str:
        return self.baseline
