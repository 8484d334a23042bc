"""Exact inference by variable elimination, on logarithms so that no product underflows."""

from collections.abc import Hashable, Mapping
from functools import reduce

import numpy as np
from scipy.special import logsumexp

from bayeshmm.data.column import show_all
from bayeshmm.network.graph import Graph

MAX_CELLS = 2**24  # in one intermediate table
MAX_WORK = 2**30  # cells, over all steps, rows and draws
_BLOCK = 2**21

Scope = tuple[Hashable, ...]
# Axes are draws, rows, and then the nodes of the scope.
Factor = tuple[Scope, np.ndarray]


def log_joint(
    graph: Graph,
    log_tables: Mapping[Hashable, np.ndarray],
    targets: Scope,
    evidence: Mapping[Hashable, np.ndarray],
    rows: int,
) -> np.ndarray:
    """log P(targets, evidence), (draws, rows, *targets).

    Args:
        log_tables: Each node's table, with draws on a first axis.
        evidence: For some other nodes, a code for each row, or -1.
    """
    evidence = {node: codes for node, codes in evidence.items() if (codes >= 0).any()}
    whole = {node for node, codes in evidence.items() if (codes >= 0).all()}
    nodes = graph.ancestry([*targets, *evidence])
    scopes = [{name for name in graph.scope(node) if name not in whole} for node in nodes]
    draws = len(next(iter(log_tables.values())))
    order, widest = _plan(graph, scopes, targets, draws * rows)
    result = np.empty((draws, rows, *graph.shape(targets)))
    room = max(_BLOCK // max(widest, sum(map(graph.size, scopes))), 1)
    for some_rows in _slices(rows, room):
        codes = {node: own[some_rows] for node, own in evidence.items()}
        for some_draws in _slices(draws, max(room // rows, 1)):
            factors = [_factor(graph, n, log_tables[n][some_draws], codes, whole) for n in nodes]
            result[some_draws, some_rows] = _eliminate(factors, order, targets)
    return result


def _plan(graph: Graph, scopes: list[set], targets: Scope, repeats: int) -> tuple[list, int]:
    """An order of elimination that takes the smallest table next, and its widest table."""
    around: dict[Hashable, set] = {n: set() for n in graph.parents}
    for scope in scopes:
        for node in scope:
            around[node] |= scope
    cost = {n: graph.size(own) for n, own in around.items() if own and n not in targets}
    order, tables = [], [set(targets)]
    while cost:
        node = min(cost, key=cost.__getitem__)
        order.append(node)
        tables.append(around[node])
        if cost.pop(node) > MAX_CELLS:
            break
        for other in around[node] & cost.keys():
            around[other] = (around[other] | around[node]) - {node}
            cost[other] = graph.size(around[other])
    widest = max(tables, key=graph.size)
    if graph.size(widest) > MAX_CELLS:
        raise ValueError(
            f"This query needs a table over {show_all(n for n in graph.parents if n in widest)} "
            f"with more than the limit of {MAX_CELLS:,} cells. Ask for fewer nodes at once, give "
            "more evidence, or use a sparser graph."
        )
    work, answer = repeats * sum(map(graph.size, tables)), repeats * graph.size(targets)
    if work > MAX_WORK or answer > 4 * MAX_CELLS:
        raise ValueError(
            f"This query needs {work:,} cells over all rows and draws, and {answer:,} for its "
            f"answer. The limits are {MAX_WORK:,} and {4 * MAX_CELLS:,}. Use fewer rows or draws."
        )
    return order, graph.size(widest)


def _factor(graph: Graph, node: Hashable, table: np.ndarray, codes: dict, whole: set) -> Factor:
    """A node's table, cut to the values of the nodes that every row holds."""
    scope = graph.scope(node)
    held = [axis for axis, name in enumerate(scope) if name in whole]
    table = np.moveaxis(table, [1 + axis for axis in held], range(1, 1 + len(held)))
    table = table[:, *(codes[scope[axis]] for axis in held)] if held else table[:, None]
    if node in codes and node not in whole:
        own = codes[node][:, None]
        excluded = (own >= 0) & (own != np.arange(table.shape[-1]))
        table = np.where(excluded.reshape(len(own), *[1] * (table.ndim - 3), -1), -np.inf, table)
    return tuple(name for name in scope if name not in whole), table


def _eliminate(factors: list[Factor], order: list, targets: Scope) -> np.ndarray:
    for node in order:
        touching = [factor for factor in factors if node in factor[0]]
        factors = [factor for factor in factors if node not in factor[0]]
        rest = tuple(dict.fromkeys(n for scope, _ in touching for n in scope if n != node))
        factors.append((rest, logsumexp(_product(touching, (*rest, node)), -1)))
    return _product(factors, targets)


def _product(factors: list[Factor], scope: Scope) -> np.ndarray:
    def lined_up(own: Scope, table: np.ndarray) -> np.ndarray:
        table = table.reshape(table.shape + (1,) * (len(scope) - len(own)))
        return np.moveaxis(table, range(2, 2 + len(own)), [2 + scope.index(n) for n in own])

    return reduce(np.add, (lined_up(*factor) for factor in factors), np.zeros(()))


def _slices(count: int, size: int) -> list[slice]:
    return [slice(begin, begin + size) for begin in range(0, count, size)]
