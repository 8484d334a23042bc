"""Queries that give a whole array at every draw: in blocks, and within a limit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayeshmm.inference.over_draws import Query, over_draws
from bayeshmm.model.batch import Batch
from bayeshmm.results.base import Fitted
from bayeshmm.support import limits
from bayeshmm.support.seeds import seed_key_data

MAX_VALUES = 100_000_000  # in one result: 800 MB of floats
_BLOCK_VALUES = 4_000_000


def require_room(what: str, remedy: str, **sizes: int) -> None:
    """Raise ValueError if an array of these named sizes is above the limit."""
    limits.require_room(what, remedy, MAX_VALUES, **sizes)


def spread_draws(fit: Fitted, count: int) -> np.ndarray:
    """`count` packed draws, evenly spaced over all chains, and repeated if there are fewer."""
    return fit.flat[np.arange(count) * len(fit.flat) // count]


def in_blocks(
    query: Query, fit: Fitted, batch: Batch, packed: np.ndarray, extra: Any = None, seed: int = 0
) -> Iterator[Any]:
    """What `query` keeps of each draw, for one block of draws after another."""
    count = -(-len(packed) // max(_BLOCK_VALUES // len(batch.first), 8))
    for i, block in enumerate(np.array_split(packed, count)):
        yield over_draws(query, fit.joint, batch, block, extra, int(seed_key_data(seed, i)[0])).each
