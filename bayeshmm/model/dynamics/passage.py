"""What a transition matrix implies over many steps, and between steps. All take (M, K, K)."""

import numpy as np
from scipy import linalg, special

# A logarithm this far from a rate matrix, relative to its size, is still only rounding.
_ROUNDING = 1e-9


def power(matrices: np.ndarray, steps: int) -> np.ndarray:
    """The matrices of `steps` moves. Rows are renormalised, or rounding would grow with `steps`."""
    result = np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape)
    for bit in f"{steps:b}":
        result = result @ result @ matrices if bit == "1" else result @ result
        result = result / result.sum(-1, keepdims=True)
    return result


def first_passage(matrices: np.ndarray) -> np.ndarray:
    """The mean number of steps from state i until the next time in state j; inf if not certain.

    States other than the target are eliminated one by one, as for the stationary distribution.
    Nothing is subtracted, so rare moves keep full precision. Targets share the work by halves.
    """

    def solve(moves: np.ndarray, times: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        if len(targets) == 1:
            return [times]
        low, high = np.array_split(targets, 2)
        return solve(*_without(moves, times, high), low) + solve(*_without(moves, times, low), high)

    with np.errstate(divide="ignore", over="ignore"):
        columns = solve(matrices, np.ones(matrices.shape[:2]), np.arange(matrices.shape[-1]))
    return np.stack(columns, -1)


def lumped(matrices: np.ndarray, stationary: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Moves between the sets of states in `members`, from within each as in the long run."""
    return _shares(stationary, members) @ matrices @ members.T


def first_passage_between(
    matrices: np.ndarray, stationary: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """`first_passage` between sets of states, as in `lumped`."""
    columns = []
    for target in members:
        # The target's states become one, numbered first, and the others stay apart.
        sets = np.vstack([target, np.eye(len(target), dtype=bool)[~target]])
        times = first_passage(lumped(matrices, stationary, sets))[:, sets.argmax(0), 0]
        columns.append((_shares(stationary, members) * times[:, None]).sum(-1))
    return np.stack(columns, -1)


def _shares(stationary: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The long-run distribution within each set of states, (M, sets, states)."""
    weights = np.where(members.sum(1, keepdims=True) > 1, stationary[:, None], 1) * members
    if not weights.any(-1).all():
        raise ValueError("A state is left for good, so what follows it depends on its history.")
    return weights / weights.sum(-1, keepdims=True)


def _without(
    moves: np.ndarray, times: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the chain is next seen if it is not watched in `states`, and after how long."""
    moves, times = moves.copy(), times.copy()
    for k in states:
        into = moves[:, :, k].copy()
        into[:, k] = moves[:, :, k] = 0
        leaving = moves[:, k].sum(-1)
        times[:, k] /= leaving
        moves[:, k] /= np.where(leaving > 0, leaving, 1)[:, None]
        times += into * np.where(into > 0, times[:, k, None], 0)
        moves += into[:, :, None] * moves[:, None, k]
    return moves, times


def generator(rates: np.ndarray) -> np.ndarray:
    """Rates of moves, with minus each row's sum on the diagonal."""
    return rates - np.eye(rates.shape[-1]) * rates.sum(-1, keepdims=True)


def rates(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal logarithms, and whether each is a rate matrix: real, with no negative rate."""
    off = ~np.eye(matrices.shape[-1], dtype=bool)
    # Taking the identity off first keeps the digits of a very sticky chain.
    change = matrices * off - ~off * (matrices * off).sum(-1, keepdims=True)
    values, vectors = np.linalg.eig(change)
    values = values.astype(complex)
    exists = ~((abs(values.imag) < 1e-14) & (values.real < 1e-14 - 1)).any(-1)
    regular = exists & (np.linalg.cond(vectors) < 1e4)
    logs, vectors = np.zeros(matrices.shape), vectors[regular]
    logs[regular] = (
        vectors * special.log1p(values[regular])[:, None] @ np.linalg.inv(vectors)
    ).real
    for n in np.flatnonzero(exists & ~regular):
        logs[n] = linalg.logm(matrices[n]).real
    slack = _ROUNDING * abs(logs).max((1, 2), keepdims=True)
    valid = exists & ((logs >= -slack) | ~off).all((1, 2))
    logs = np.where(off & (logs > slack * (matrices == 0)), logs, 0)
    return logs - ~off * logs.sum(-1, keepdims=True), valid
