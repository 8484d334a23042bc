"""A pytree as compiled code sees it: its structure, without the names that the user chose."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import jax

from bayeshmm.model.component import Component
from bayeshmm.support.pytree import Array, is_pytree


class Outline:
    """Equal for pytrees that differ only in the names of states, columns, groups and symbols.

    Static fields count through their `key`. A keyed channel's parameters begin with the names of
    its columns, so as fields and as keys of dicts they count under aliases.

    Attributes:
        key: Nested tuples that hold all of the structure that is left.
        order: The positions of the leaves, in an order that does not depend on names either.
        aliases: For each name that holds a column's, one that holds the channel's number instead.
    """

    def __init__(self, structure: Any) -> None:
        self.structure = structure
        numbered = jax.tree.unflatten(structure, range(structure.num_leaves))
        self.aliases = _aliases(numbered)
        self.order: list[int] = []
        self.key = self._describe(numbered)
        self._hash = hash(self.key)

    def build(self, ordered: Sequence[Array]) -> Any:
        """The pytree with its own names, from leaves in `order`."""
        leaves = dict(zip(self.order, ordered, strict=True))
        return jax.tree.unflatten(self.structure, [leaves[i] for i in range(len(leaves))])

    def without_names(self, tree: Any) -> Any:
        """A result with the keys of its dicts under their aliases."""
        return _renamed(tree, self.aliases)

    def with_names(self, tree: Any) -> Any:
        """The inverse of `without_names`."""
        if not self.aliases or isinstance(tree, jax.Array):
            return tree
        return _renamed(tree, {alias: name for name, alias in self.aliases.items()})

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def _describe(self, node: Any) -> Hashable:
        """What is left of `node` without names. Its leaves join `order` as they are met."""
        if isinstance(node, int):
            self.order.append(node)
            return int
        if isinstance(node, dict):
            aliased: dict = {self.aliases.get(name, name): child for name, child in node.items()}
            return dict, *((name, self._describe(aliased[name])) for name in sorted(aliased))
        if is_pytree(node):
            return type(node), *(self._field(node, field) for field in dataclasses.fields(node))
        children, kind = jax.tree.flatten(node, lambda x: x is not node)
        return kind, *map(self._describe, children)

    def _field(self, node: Any, field: dataclasses.Field) -> Hashable:
        value = getattr(node, field.name)
        if not field.metadata.get("static"):
            return self._describe(value)
        value = field.metadata["key"](value)
        return self.aliases.get(value, value) if isinstance(value, str) else value


def _aliases(tree: Any) -> dict[str, str]:
    nodes = jax.tree.leaves(tree, lambda x: isinstance(x, Component))
    keyed = [node for node in nodes if isinstance(node, Component) and node.prefix]
    return {
        name: f"<{number}>{name.removeprefix(component.prefix)}"
        for number, component in enumerate(keyed)
        for name in (component.prefix, *(parameter.name for parameter in component.parameters))
    }


def _renamed(tree: Any, names: dict[str, str]) -> Any:
    def rename(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        return {names.get(name, name): _renamed(child, names) for name, child in node.items()}

    return jax.tree.map(rename, tree, is_leaf=lambda x: isinstance(x, dict))
