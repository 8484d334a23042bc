"""A network as the user states it, and the ways to fill in its tables."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table, as_untimed
from bayeshmm.data.column import show, show_all
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.inference.refusals import NoEstimateError
from bayeshmm.model.conjugate.base import Goal
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.parameters.labelled import Axes, LabelledArray, aligned, own_copy, with_labels
from bayeshmm.model.parameters.parameter import checked, distinct_labels
from bayeshmm.network.fit import NetworkFit
from bayeshmm.network.graph import Graph, parents_of, require_nodes
from bayeshmm.results.diagnostics import warn
from bayeshmm.support.limits import require_count
from bayeshmm.support.masks import first_true
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array
from bayeshmm.support.seeds import seed_key_data

MAX_VALUES = 20_000_000


class BayesNet:
    """A discrete Bayesian network. A node's table has an axis for each parent, and then its own.

    Args:
        graph: `{node: its parents}`.
        categories: `{node: its labels}`. By default those in the data, or 0, 1, 2 and so on.
        concentration: Of the Dirichlet prior on each row: a number, or `{node: number or table}`.
            By default one count a cell, which makes MAP Laplace's correction.

    >>> net = BayesNet({"rain": [], "wet": ["rain"]})
    >>> lawn = net.with_params(rain=[0.8, 0.2], wet=[[0.9, 0.1], [0.1, 0.9]])
    >>> lawn.query("rain", given={"wet": 1}).round(4).tolist()
    [0.3077, 0.6923]
    """

    def __init__(self, graph: Any, categories: Any = None, concentration: Any = None) -> None:
        self._parents = parents_of(graph)
        if not isinstance(categories, Mapping | None):
            raise ValueError(f"categories must be a dict of nodes and labels, got {categories!r}.")
        self._categories = {
            node: distinct_labels(f"The categories of {show(node)}", labels)
            for node, labels in (categories or {}).items()
        }
        if not isinstance(concentration, Mapping | None):
            checked("concentration", concentration, (), constraints.positive)
            concentration = dict.fromkeys(self._parents, concentration)
        self._concentration = {node: own_copy(c) for node, c in (concentration or {}).items()}
        require_nodes([*self._categories, *self._concentration], self._parents)

    @double
    def with_params(self, tables: Mapping | None = None, /, **named: Any) -> NetworkFit:
        """The network with known tables, by keyword or in a dict."""
        tables = {**(tables or {}), **named}
        require_nodes(tables, self._parents)
        if missing := [node for node in self._parents if node not in tables]:
            raise ValueError(f"Tables are needed for {show_all(missing)}.")
        tables = {node: _by_node(table) for node, table in tables.items()}
        graph = self._graph({node: _levels(node, table) for node, table in tables.items()})
        checked_tables = {}
        for node in graph.parents:
            name, shape = f"The table of {show(node)}", graph.shape(graph.scope(node))
            table = aligned(name, tables[node], graph.axes(node), absent=0.0)
            if np.shape(table) != shape:
                raise ValueError(
                    f"{name} must have shape {shape}, with axes {show_all(graph.scope(node))}; "
                    f"got {np.shape(table)}."
                )
            checked_tables[node] = checked(name, table, graph.axes(node), constraints.simplex)
        return NetworkFit(graph, checked_tables, None, "Known tables")

    @double
    def fit_ml(self, data: Any) -> NetworkFit:
        """Relative frequencies in a complete data frame."""
        return self._estimate(data, "ml")

    @double
    def fit_map(self, data: Any) -> NetworkFit:
        """The mode of the posterior over the tables."""
        return self._estimate(data, "map")

    @double
    def fit_bayes(self, data: Any, *, num_samples: int = 4000, seed: int = 0) -> NetworkFit:
        """The exact posterior, with independent draws from it for intervals."""
        from scipy.stats import loggamma

        count = require_count("num_samples", num_samples)
        rng = np.random.default_rng(seed_key_data(seed))
        graph, prior, counts = self._counted(as_untimed(data), "bayes", count)
        posterior, shapes = jax.device_get(_posterior(prior, counts))
        log_gamma = loggamma.rvs(shapes, size=(count, *shapes.shape), random_state=rng)
        draws = _split(graph, _draws(posterior, log_gamma))
        return NetworkFit(graph, _split(graph, posterior.typical()["probs"][0]), draws, "Posterior")

    def __repr__(self) -> str:
        lines = [
            f"  {n} <- {', '.join(map(str, p))}" if p else f"  {n}"
            for n, p in self._parents.items()
        ]
        return "\n".join([f"BayesNet with {len(lines)} nodes", *lines])

    def _graph(self, found: dict[Hashable, tuple], copies: int = 1) -> Graph:
        graph = Graph(self._parents, found | self._categories)
        rows = {node: graph.size(parents) for node, parents in self._parents.items()}
        if copies * sum(rows.values()) * max(graph.shape(rows)) > MAX_VALUES:
            raise ValueError(
                f"The tables need more than the limit of {MAX_VALUES:,} values"
                f"{f' over {copies:,} draws' * (copies > 1)}. The largest is that of "
                f"{show(max(rows, key=lambda n: graph.size(graph.scope(n))))}. Use fewer parents"
                f"{', labels or num_samples' if copies > 1 else ' or labels'}."
            )
        return graph

    def _estimate(self, data: Any, goal: Goal) -> NetworkFit:
        graph, prior, counts = self._counted(as_untimed(data), goal)
        tables = _split(graph, _mode(prior, counts, prior.typical()["probs"][0]))
        unseen = [node for node, own in _split(graph, counts).items() if not own.sum(-1).all()]
        if goal == "ml" and unseen:
            problem = (
                f"Some combinations of the parents of {show_all(unseen)} never occur, so ML says "
                "nothing of those rows, and they are left uniform. Use fit_map or fit_bayes."
            )
            warn([problem], stacklevel=4)
        return NetworkFit(graph, tables, None, f"{goal.upper()} estimate")

    def _counted(self, table: Table, goal: Goal, copies: int = 1) -> tuple[Graph, Dirichlet, Array]:
        """One prior over the rows of all tables, and their counts."""
        found = {node: table.categories.get(node) or table.levels(node) for node in self._parents}
        graph = self._graph(found, copies)
        codes = graph.codes(table, graph.parents)
        for node, own in codes.items():
            if (step := first_true(own < 0)) is not None:
                raise ValueError(
                    f"{table.where(step, node)}: the value is missing, and a network is "
                    "learned from complete rows. Drop the row, or give the gap a label of its own."
                )
        priors, counts = [], []
        for node in graph.parents:
            scope = graph.scope(node)
            cells = np.ravel_multi_index([codes[name] for name in scope], graph.shape(scope))
            counts.append(np.bincount(cells, minlength=graph.size(scope)))
            priors.append(self._prior(node, graph.axes(node), goal))
        stacked = _stack(graph, [prior.concentration for prior in priors])
        return graph, replace(priors[0], concentration=stacked), _stack(graph, counts)

    def _prior(self, node: Hashable, axes: Axes, goal: Goal) -> Dirichlet:
        given, name = self._concentration.get(node, 1), f"The concentration of {show(node)}"
        concentration = checked(name, _by_node(given), axes, constraints.positive)
        prior = Dirichlet("probs", concentration, np.array(node not in self._concentration))
        try:
            return prior.for_estimator(goal)
        except ValueError as error:
            raise NoEstimateError(f"The prior on {show(node)} has no mode: {error}.") from None


def _by_node(table: Any) -> Any:
    """A table whose axes, if they are named after nodes, have the names of `Graph.axes`."""
    table = with_labels(table)
    if not isinstance(table, LabelledArray):
        return table
    if table.ndim == 2 and (table.labels[0], table.dims[0]) == ((0,), None):
        table = table.split(0)[1][0]  # The one row of a node without parents.
    table = table.unstacked()
    dims = (f"{str(dim).removesuffix('_value')}_value" for dim in table.dims)
    return replace(table, dims=tuple(dims))


def _levels(node: Hashable, table: Any) -> tuple:
    """The labels that a node's table gives it, or else 0, 1, 2 and so on."""
    if not isinstance(table, LabelledArray):
        return tuple(range((np.shape(table) or (1,))[-1]))
    own = table.dims.index(f"{node}_value") if f"{node}_value" in table.dims else -1
    return table.labels[own] or tuple(range(table.shape[own]))


def _stack(graph: Graph, tables: list[np.ndarray]) -> np.ndarray:
    """The rows of all tables. Short ones are padded with zeros, which a Dirichlet forbids."""
    widths = graph.shape(graph.parents)
    rows = (np.reshape(table, (-1, width)) for table, width in zip(tables, widths, strict=True))
    return np.vstack(
        [np.pad(x, ((0, 0), (0, max(widths) - x.shape[1]))) for x in rows], dtype=float
    )


def _split(graph: Graph, stacked: Array) -> dict[Hashable, np.ndarray]:
    """The inverse of `_stack`. A leading axis is kept."""
    ends = np.cumsum([graph.size(parents) for parents in graph.parents.values()])
    tables = {}
    for node, rows in zip(graph.parents, np.split(np.array(stacked), ends, -2), strict=False):
        shape = graph.shape(graph.scope(node))
        tables[node] = rows[..., : shape[-1]].reshape(rows.shape[:-2] + shape)
    return tables


@compiled
def _posterior(prior: Dirichlet, counts: Array) -> tuple[Dirichlet, Array]:
    """With the shapes of the gammas that a draw from it needs."""
    posterior = prior.update(counts, {})
    return posterior, posterior.noise()[0]


@compiled
def _mode(prior: Dirichlet, counts: Array, fallback: Array) -> Array:
    return prior.update(counts, {}).mode({"probs": fallback})["probs"]


@compiled
def _draws(posterior: Dirichlet, log_gamma: Array) -> Array:
    return posterior.draw(log_gamma, None)["probs"]
