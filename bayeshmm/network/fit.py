"""A network with its tables, and the queries that it answers."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bayeshmm.data import Table, as_untimed
from bayeshmm.data.column import show, show_all
from bayeshmm.network.contraction import MAX_CELLS, Scope, log_joint
from bayeshmm.network.graph import Graph, as_nodes, require_nodes
from bayeshmm.results.labels import interval_names, labelled
from bayeshmm.support.limits import require_count, require_room
from bayeshmm.support.masks import first_true
from bayeshmm.support.seeds import seed_key_data

if TYPE_CHECKING:
    import xarray as xr

Tables = dict[Hashable, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class NetworkFit:
    """Known, estimated or posterior tables.

    Under Bayes, `tables` are the posterior means. A row's probability is linear in each table, and
    the tables are independent, so queries at the means are the exact posterior predictive.
    """

    graph: Graph
    tables: Tables
    samples: Tables | None
    title: str

    @property
    def params(self) -> "xr.Dataset":
        """Each table, on the dimensions `<node>_value`."""
        return self._dataset(self.tables)

    @property
    def draws(self) -> "xr.Dataset":
        """The tables, with the dimensions chain and draw first."""
        return self._dataset({node: draws[None] for node, draws in self._draws.items()})

    def table(self, node: Hashable) -> pd.DataFrame:
        """P(node | parents), a row for each combination of the parents."""
        require_nodes([node], self.graph.parents)
        parents, columns = self.graph.parents[node], self._index((node,))
        rows = self.tables[node].reshape(-1, len(columns))
        return pd.DataFrame(rows, self._index(parents) if parents else None, columns, copy=True)

    def query(self, targets: Any, given: Mapping | None = None) -> pd.Series:
        """P(targets | given), over the values of one node or the combinations of several."""
        targets = self._targets(targets)
        probs = self._conditional(self._point, targets, given)[0]
        return pd.Series(probs, self._index(targets), name="probability")

    def interval(self, targets: Any, given: Any = None, prob: float = 0.9) -> pd.DataFrame:
        """`query`, with the central interval of each probability over the draws of the tables."""
        if self.samples is None:
            raise ValueError("Intervals need a posterior. Fit the network with fit_bayes.")
        levels, names = interval_names(prob)
        targets = self._targets(targets)
        ends = np.quantile(self._conditional(self.samples, targets, given), levels, axis=0)
        return self.query(targets, given).to_frame().assign(**dict(zip(names, ends, strict=True)))

    def predict(self, data: Any, targets: Any) -> pd.DataFrame:
        """P(targets | the row's other nodes), for each row. Missing values are summed out."""
        table, targets = as_untimed(data), self._targets(targets)
        return table.to_frame(self._by_row(table, targets), self._index(targets))

    def classify(self, data: Any, targets: Any) -> Any:
        """Each row's most probable label; for several nodes, their most probable combination."""
        table, nodes = as_untimed(data), self._targets(targets)
        best = np.unravel_index(self._by_row(table, nodes).argmax(1), self.graph.shape(nodes))
        labels = self._labels(dict(zip(nodes, best, strict=True)))
        labels = labels.iloc[table.steps].set_axis(table.index)
        return labels[targets] if isinstance(targets, str | int) else labels

    def score(self, data: Any, pointwise: bool = False) -> Any:
        """The log of the mean over draws of P(data), or with `pointwise` a Series of each row's."""
        table = as_untimed(data)
        evidence = self._evidence(table, ())
        if pointwise:
            terms = log_joint(self.graph, _logs(self._point), (), evidence, table.num_steps)
            return table.to_series(terms[0], "log_density")
        rows, counts = np.unique(np.column_stack(list(evidence.values())), False, False, True, 0)
        distinct = dict(zip(evidence, rows.T, strict=True))
        terms = log_joint(self.graph, _logs(self._draws), (), distinct, len(rows))
        return float(logsumexp((terms * counts).sum(1)) - np.log(len(terms)))

    def simulate(self, rows: int, *, seed: int = 0) -> pd.DataFrame:
        """New rows, from one draw of the tables picked at random."""
        sizes = {"rows": require_count("rows", rows), "labels": sum(self.graph.shape(self.tables))}
        require_room("The simulation", "Ask for fewer rows.", 8 * MAX_CELLS, **sizes)
        rng, draws = np.random.default_rng(seed_key_data(seed)), self._draws
        draw = rng.integers(len(next(iter(draws.values()))))
        codes: dict = {}
        for node, parents in self.graph.parents.items():
            probs = draws[node][draw][tuple(codes[parent] for parent in parents)]
            codes[node] = rng.multinomial(1, probs, size=rows).argmax(1)
        return self._labels(codes)

    def __repr__(self) -> str:
        shown = (self.table(node).round(4).to_string(max_rows=16) for node in self.tables)
        return "\n\n".join([f"{self.title} of a network with {len(self.tables)} nodes", *shown])

    @property
    def _point(self) -> Tables:
        return {node: table[None] for node, table in self.tables.items()}

    @property
    def _draws(self) -> Tables:
        return self._point if self.samples is None else self.samples

    def _targets(self, targets: Any) -> Scope:
        nodes = as_nodes(targets, "targets")
        if not nodes:
            raise ValueError("targets must name at least one node.")
        require_nodes(nodes, self.graph.parents)
        return nodes

    def _conditional(self, tables: Tables, targets: Scope, given: Any) -> np.ndarray:
        """P(targets | given) at each draw, (draws, combinations)."""
        if not isinstance(given, Mapping | pd.Series | None):
            raise ValueError(f"given must be a dict of nodes and their values, got {given!r}.")
        given = {} if given is None else dict(given)
        require_nodes(given, self.graph.parents)
        if both := [node for node in targets if node in given]:
            raise ValueError(f"{show_all(both)} cannot be both asked for and given.")
        evidence = self.graph.codes(as_untimed(pd.DataFrame([given])), given) if given else {}
        joint = log_joint(self.graph, _logs(tables), targets, evidence, 1)
        joint = joint.reshape(len(joint), -1)
        if np.isneginf(joint).all(1).any():
            stated = ", ".join(f"{node}={show(value)}" for node, value in given.items())
            raise ValueError(f"The evidence {stated} {_IMPOSSIBLE}")
        return softmax(joint, 1)

    def _by_row(self, table: Table, targets: Scope) -> np.ndarray:
        evidence = self._evidence(table, targets)
        joint = log_joint(self.graph, _logs(self._point), targets, evidence, table.num_steps)
        joint = joint.reshape(table.num_steps, -1)
        if (step := first_true(np.isneginf(joint).all(1))) is not None:
            raise ValueError(f"{table.where(step)}: the evidence {_IMPOSSIBLE}")
        return softmax(joint, 1)

    def _evidence(self, table: Table, targets: Scope) -> Tables:
        """Every other node must be a column, so that a misspelt name cannot go unnoticed."""
        others = [node for node in self.graph.parents if node not in targets]
        if absent := [node for node in others if node not in table.columns]:
            raise ValueError(
                f"The data have no column for {show_all(absent)}. If a node is unobserved, add it "
                "as a column of NaN."
            )
        return self.graph.codes(table, others)

    def _index(self, nodes: Scope) -> pd.Index:
        levels = [pd.Index(self.graph.levels[n], name=n, tupleize_cols=False) for n in nodes]
        return levels[0] if len(nodes) == 1 else pd.MultiIndex.from_product(levels)

    def _labels(self, codes: Tables) -> pd.DataFrame:
        return pd.DataFrame({node: self._index((node,)).take(own) for node, own in codes.items()})

    def _dataset(self, tables: Tables) -> "xr.Dataset":
        import xarray as xr

        return xr.Dataset(
            {
                node: labelled(table, self.graph.axes(node), str(node))
                for node, table in tables.items()
            }
        )


_IMPOSSIBLE = (
    "is impossible under these tables. Look at their zeros; fit_map and fit_bayes leave none by "
    "default."
)


def _logs(tables: Tables) -> Tables:
    with np.errstate(divide="ignore"):
        return {node: np.log(table) for node, table in tables.items()}
