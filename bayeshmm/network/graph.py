"""The nodes of a network, their parents and their values."""

import graphlib
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshmm.data import Table
from bayeshmm.data.column import show, show_all
from bayeshmm.model.parameters.labelled import Axes

Parents = dict[Hashable, tuple[Hashable, ...]]


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes with their parents and labels, parents first."""

    parents: Parents
    levels: dict[Hashable, tuple]

    def scope(self, node: Hashable) -> tuple[Hashable, ...]:
        """The axes of a node's table."""
        return (*self.parents[node], node)

    def axes(self, node: Hashable) -> Axes:
        """The dimensions of a node's table, with their labels."""
        return tuple((f"{own}_value", self.levels[own]) for own in self.scope(node))

    def shape(self, nodes: Iterable[Hashable]) -> tuple[int, ...]:
        return tuple(len(self.levels[node]) for node in nodes)

    def size(self, nodes: Iterable[Hashable]) -> int:
        return math.prod(self.shape(nodes))

    def ancestry(self, nodes: Iterable[Hashable]) -> list[Hashable]:
        """`nodes` and their ancestors. The tables of all others sum to 1."""
        found = set(nodes)
        for node in reversed(self.parents):
            if node in found:
                found.update(self.parents[node])
        return [node for node in self.parents if node in found]

    def codes(self, table: Table, nodes: Iterable[Hashable]) -> dict[Hashable, np.ndarray]:
        """Each node's column as positions among its labels, -1 where missing."""
        advice = "Declare every label when you build the network: BayesNet(..., categories=...)."
        return {node: table.codes(node, self.levels[node], advice) for node in nodes}


def parents_of(graph: Any) -> Parents:
    """A user's `{node: parents}`, checked and sorted. A node named only as a parent is a root."""
    if not isinstance(graph, Mapping) or not graph:
        raise ValueError("The graph must be a dict such as {'rain': [], 'wet': ['rain']}.")
    parents = {node: as_nodes(own, f"The parents of {show(node)}") for node, own in graph.items()}
    try:
        order = graphlib.TopologicalSorter(parents).static_order()
        return {node: parents.get(node, ()) for node in order}
    except graphlib.CycleError as error:
        cycle = " -> ".join(map(show, error.args[1]))
        raise ValueError(f"The graph has a cycle: {cycle}. Remove one of these arrows.") from None


def as_nodes(nodes: Any, what: str) -> tuple[Hashable, ...]:
    """One name, or a list of distinct ones."""
    names = (nodes,) if isinstance(nodes, str | int) else nodes
    if np.iterable(names) and not isinstance(names, set):
        names = tuple(names)
        if all(isinstance(name, Hashable) for name in names) and len(set(names)) == len(names):
            return names
    raise ValueError(f"{what} must be a list of distinct node names, got {nodes!r}.")


def require_nodes(names: Iterable[Hashable], parents: Parents) -> None:
    for name in names:
        if name not in parents:
            raise ValueError(f"There is no node {show(name)}. The nodes are {show_all(parents)}.")
