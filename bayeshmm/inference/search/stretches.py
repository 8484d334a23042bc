"""Long data in stretches, so that starts can be tried on a part and yet miss nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint

_PART_STEPS = 20_000  # longer data are searched on a part
_PART_OF_COSTLY_STEPS = 2500  # where each takes a matrix exponential, or many ages
_STRETCH = 250
_WINDOWS = (5, 25, 125)  # the lengths of episode that are looked for
_UNUSUAL = 8  # the most stretches that each length adds, at each extreme


@dataclass(frozen=True)
class Stretches:
    """The number of each real step's stretch. Every `stride`-th one is in the usual part."""

    batch: Batch
    numbers: np.ndarray
    stride: int

    @classmethod
    def of(cls, joint: Joint, batch: Batch) -> "Stretches | None":
        """None if the data go whole. Stretches are whole sequences where beginnings matter."""
        steps = int(batch.real.sum())
        dynamics = joint.dynamics.simpler() or joint.dynamics
        is_costly = dynamics.is_continuous or dynamics is not joint.dynamics
        part = _PART_OF_COSTLY_STEPS if is_costly else _PART_STEPS
        stride = min(steps // part, 100)
        if stride < 2:
            return None
        sequence = batch.first[:steps].cumsum() - 1
        if sequence[-1] > 20 * stride and np.bincount(sequence).max() < part / 10:
            return cls(batch, sequence, stride)
        can_begin_anywhere = dynamics.is_plain and dynamics.possible.all()
        if not (can_begin_anywhere and np.all(joint.start.get("initial", 1))):
            return None
        return cls(batch, np.arange(steps) // _STRETCH, stride)

    def part(self, extra: np.ndarray | None = None) -> Batch:
        """The usual stretches, which are spread over the data, and the `extra` ones."""
        chosen = self.numbers % self.stride == 0
        if extra is not None:
            chosen |= np.isin(self.numbers, extra)
        return self.batch.take(np.flatnonzero(chosen))

    def unusual(self, decode: Callable[[Batch], tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """The stretches with an episode that fits much worse, or better, than any usual one.

        `decode` gives each step's state and its log density there. An episode that fits too well
        is tighter than its state.
        """
        path, fit = np.empty(len(self.numbers), np.int16), np.empty(len(self.numbers))
        # Parts like the usual one share its compiled code.
        remainders = (self.numbers % self.stride).astype(np.uint8)
        sizes = np.bincount(remainders)
        for steps in np.split(np.argsort(remainders, kind="stable"), sizes.cumsum()[:-1]):
            path[steps], fit[steps] = (x[: len(steps)] for x in decode(self.batch.take(steps)))
        seen = fit != 0
        usual = np.bincount(path, fit) / np.maximum(np.bincount(path, seen), 1)
        surprise, found = np.where(seen, fit - usual[path], 0), []
        for window in _WINDOWS:
            count = len(surprise) // window
            totals = surprise[: count * window].reshape(count, window).sum(1)
            numbers = self.numbers[window // 2 :: window][:count]
            for extreme in (totals, -totals):
                # The highest of many more windows is somewhat higher by chance alone.
                limit = 1.5 * extreme[numbers % self.stride == 0].max(initial=0)
                beyond = np.flatnonzero(extreme > limit)
                found.append(numbers[beyond[np.argsort(-extreme[beyond])[:_UNUSUAL]]])
        return np.unique(np.concatenate(found))
