"""Rounded data, on which a state that is narrower than the grid seems to fit far too well."""

from dataclasses import dataclass

import numpy as np

from bayeshmm.inference.labels.relabel import state_moments
from bayeshmm.inference.optimise.optimum import Optimum
from bayeshmm.model.batch import Batch
from bayeshmm.model.emissions.family import seen_values
from bayeshmm.model.joint import Joint

_SAMPLE = 5000
# At this many steps of the grid, a normal density gives the value under its peak a chance of 1.
_NARROWEST = 1 / np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class Rounding:
    """For each channel, the grid of each column. It is 0 for counts, and if no value repeats."""

    joint: Joint
    grids: list[np.ndarray]

    @classmethod
    def of(cls, joint: Joint, batch: Batch) -> "Rounding":
        grids = []
        for channel, observed in joint.with_data(batch):
            columns = [] if channel.family.support.is_discrete else seen_values(observed)
            grids.append(np.array([_grid(y[:_SAMPLE]) for y in columns]))
        return cls(joint, grids)

    def false_gain(self, optimum: Optimum) -> float:
        """The log-likelihood that states owe to a density that gives one value a chance above 1."""
        if not any(grid.any() for grid in self.grids):
            return 0.0
        gain = 0.0
        by_channel = state_moments(self.joint, self.joint.unpack(optimum.packed))
        for grid, (_, sd) in zip(self.grids, by_channel, strict=True):
            sd = np.asarray(sd)
            if grid.any() and (sd > 0).all():
                gain += optimum.occupancy @ np.log(np.maximum(_NARROWEST * grid / sd, 1)).sum(1)
        return float(gain)


def _grid(y: np.ndarray) -> float:
    gaps = np.diff(np.sort(y))
    return float(gaps[gaps > 0].min()) if gaps.any() and not gaps.all() else 0.0
