"""One case of calibration: draw a truth and data, fit, and set the truth beside the draws."""

import warnings
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayeshmm as bh
from validation.chain import Chain
from validation.channels import Channel
from validation.laws import Values

RANKED = 19  # the draws that a truth is ranked among, so there are 20 ranks
APART = {"gibbs": 20, "nuts": 10, "auto": 20}  # the draws from one of those to the next
WARMUP = {"gibbs": None, "nuts": 100, "auto": 100}
GROUPS = 4
_LABELS = ("state", "component", "class")


class Simulated(NamedTuple):
    """A truth by part ("" for the chain), the design with the states, and each channel's data."""

    truth: dict[str, Values]
    steps: Values
    observed: dict[str, np.ndarray]


class Outcome(NamedTuple):
    """Of many data sets. Each frame has a row for each, and a column for each quantity."""

    ranks: pd.DataFrame
    covered: pd.DataFrame


@dataclass(frozen=True)
class Case:
    """A model, a design and a sampler.

    Attributes:
        lengths: Those of the sequences, which belong to the groups in turn.
        revealed: The share of steps whose state is known.
    """

    name: str
    sampler: str
    channels: tuple[Channel, ...]
    chain: Chain
    lengths: tuple[int, ...] = (70, 40, 19, 1)
    revealed: float = 0.0

    def run(self, count: int) -> Outcome:
        """Fit `count` data sets. Every one counts, whatever its fit warned of."""
        ranks, covered = [], []
        for number in range(count):
            simulated = self.simulate(number)
            quantities = self.quantities(simulated, self.fit(simulated, number))
            truth, draws = quantities.iloc[0], quantities.iloc[1:]
            apart = APART[self.sampler]
            ranks.append((draws.iloc[apart - 1 :: apart] < truth).sum())
            low, high = np.quantile(draws, [0.05, 0.95], axis=0)
            covered.append((low <= truth) & (truth <= high))
        return Outcome(pd.DataFrame(ranks), pd.DataFrame(covered))

    def simulate(self, number: int) -> Simulated:
        """The case's name and `number` fix every random choice."""
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), number])
        sequence = np.repeat(np.arange(len(self.lengths)), self.lengths)
        steps = {
            "sequence": sequence,
            "group": sequence % GROUPS,
            "first": np.diff(sequence, prepend=-1) > 0,
            "x": rng.normal(0.5, 1.3, len(sequence)),
            "known": rng.random(len(sequence)) < self.revealed,
            "time": np.cumsum(0.1 + 2 * (np.arange(len(sequence)) * np.pi % 1)),
            "num_states": np.array(self.chain.states),
        }
        truth = {"": self.chain.truth(rng, steps)}
        steps["state"] = self.chain.simulate(rng, truth[""], steps)
        truth |= {c.name: c.truth(rng, self.chain.states, GROUPS) for c in self.channels}
        truth |= {c.name: c.given_design(rng, truth[c.name], steps) for c in self.channels}
        observed = {c.name: c.simulate(rng, truth[c.name], steps) for c in self.channels}
        return Simulated(truth, steps, observed)

    def fit(self, simulated: Simulated, seed: int) -> bh.Posterior:
        _, steps, observed = simulated
        frame = pd.DataFrame({name: steps[name] for name in ("sequence", "group", "x")})
        for channel in self.channels:
            frame[list(channel.columns)] = observed[channel.name]
        known = np.where(steps["known"], steps["state"], np.nan) if self.revealed else None
        families = {c.columns if c.width > 1 else c.name: c.family for c in self.channels}
        time = steps["time"] if self.chain.is_timed else None
        model = bh.HMM(self.chain.states, families, **self.chain.arguments())
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
            return model.fit_bayes(
                bh.Data(frame, sequence="sequence", time=time, known_states=known),
                sampler=self.sampler,
                num_chains=1,
                num_samples=RANKED * APART[self.sampler],
                num_warmup=WARMUP[self.sampler],
                seed=seed,
                progress=False,
            )

    def quantities(self, simulated: Simulated, posterior: bh.Posterior) -> pd.DataFrame:
        """Functions that are blind to labels: a row at the truth, then one for each draw."""
        truth, steps, observed = simulated
        prefixes = {"": ""} | {c.name: "_".join(c.columns) + "_" for c in self.channels}
        draws, columns = posterior.draws, {}
        values: dict[str, Values] = {part: {} for part in truth}
        for part, name in [(each, name) for each in truth for name in truth[each]]:
            drawn = draws[prefixes[part] + name]
            both = np.concatenate([truth[part][name][None], drawn.values[0]])
            values[part][name] = both
            if part == "vonmises" and name == "loc":
                both = (both + np.pi) % (2 * np.pi)
            if name == "initial_coef":
                # One state's slope is 0, and the sign of the other's follows the labels.
                both = abs(both).max(1, keepdims=True)
            columns |= self._extremes(f"{part} {name}".strip(), both, drawn.dims[1:])
        emission = sum(
            c.log_density(values[c.name], observed[c.name], steps) for c in self.channels
        )
        ruled_out = steps["known"][:, None] & (
            steps["state"][:, None] != np.arange(self.chain.states)
        )
        emission = np.where(
            np.expand_dims(ruled_out, (*range(1, emission.ndim - 1),)), -np.inf, emission
        )
        columns["log-likelihood"] = self.chain.log_likelihood(values[""], emission, steps)
        quantities = pd.DataFrame(columns)
        if not np.isfinite(quantities.values).all():
            raise FloatingPointError(f"A draw in the case {self.name!r} is not finite.")
        return quantities

    def _extremes(self, name: str, value: np.ndarray, dims: tuple) -> Values:
        """Each entry's least and greatest value over states and components, or over moves."""
        labelled = [i for i, dim in enumerate(dims) if dim.endswith(_LABELS)]
        value = np.moveaxis(value, labelled, range(-len(labelled), 0))
        if "from_state" in dims:
            value = value[..., self.chain.moves, None]
        value = value.reshape(*value.shape[: value.ndim - len(labelled)], -1)
        ends = {"least ": np.min, "greatest ": np.max} if labelled else {"": np.min}
        return {
            f"{word}{name}{list(entry) or ''}": end(value[:, *entry], -1)
            for entry in np.ndindex(value.shape[1:-1])
            for word, end in ends.items()
        }
