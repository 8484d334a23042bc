"""Running Markov chains in blocks, so that they report progress and stop when asked."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
import numpy as np

from bayeshmm.inference.passes.planning import for_many_passes
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array
from bayeshmm.support.workers import Tick, Workers

BLOCK = 256  # the most draws that one compiled call returns
_BLOCK_SECONDS = 0.4  # each block allocates its memory anew, which tells on long data


@dataclass(frozen=True)
class Chain:
    """Where a chain stands: its random stream, its iterations so far and the sampler's state."""

    key_data: np.ndarray
    iteration: int
    state: Any


@dataclass(frozen=True)
class Sampler(ABC):
    """A Markov kernel. Each draw is a row of packed parameters followed by the `stats`."""

    joint: Joint
    batch: Batch

    name: ClassVar[str]
    title: ClassVar[str]
    stats: ClassVar[tuple[str, ...]]

    @classmethod
    @abstractmethod
    def blank_state(cls, joint: Joint) -> Any:
        """A chain's state of the right shapes, to compile with."""

    @staticmethod
    @abstractmethod
    def block(
        joint: Joint, batch: Batch, state: Any, key_data: Array, span: Array
    ) -> tuple[Any, Array]:
        """Compiled: `span` is (first iteration, draws, iterations a draw). Gives BLOCK rows."""

    def run(
        self, workers: Workers, chains: list[Chain], count: int, label: str, thin: int = 1
    ) -> tuple[list[Chain], np.ndarray]:
        """The chains after `count` draws, `thin` iterations apart, and those (chain, draw, row)."""
        ends = workers.map(partial(self._run_one, count, thin), chains, label, max(count, 1))
        return [chain for chain, _ in ends], np.array([rows for _, rows in ends])

    @classmethod
    def column(cls, stat: str) -> int:
        """Where a row holds one of the `stats`, counted from its end."""
        return cls.stats.index(stat) - len(cls.stats)

    def on_device(self) -> tuple[Joint, Batch]:
        """The first two arguments of `block`."""
        return jax.device_put((self.joint, for_many_passes(self.joint, self.batch)))

    def _run_one(self, count: int, thin: int, chain: Chain, tick: Tick) -> tuple[Chain, np.ndarray]:
        joint, batch = self.on_device()
        state, done, size = chain.state, 0, 1
        rows = np.empty((count, len(self.joint.pack(self.joint.start)) + len(self.stats)))
        while done < count:
            began, size = time.perf_counter(), min(size, count - done)
            span = np.array([chain.iteration + done * thin, size, thin], np.int32)
            state, block = self.block(joint, batch, state, chain.key_data, span)
            rows[done : done + size] = np.asarray(block)[:size]
            done += size
            tick(size)
            rate = size / (time.perf_counter() - began)
            size = int(np.clip(rate * _BLOCK_SECONDS, 1, min(BLOCK, 16 * size)))
        iteration = chain.iteration + count * thin
        return replace(chain, iteration=iteration, state=jax.device_get(state)), rows
