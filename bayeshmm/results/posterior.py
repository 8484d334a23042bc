"""Draws from the posterior."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayeshmm.data.column import counted
from bayeshmm.inference.labels.ordering import Labelled
from bayeshmm.inference.mcmc.convergence import Mixing, mixing
from bayeshmm.inference.mcmc.sampling import KERNELS
from bayeshmm.inference.modes.basins import Weighed
from bayeshmm.results import diagnostics, export
from bayeshmm.results.checks import evidence, sensitivity
from bayeshmm.results.checks.loo import Loo, loo
from bayeshmm.results.diagnostics import Diagnostics
from bayeshmm.results.fit import Fit
from bayeshmm.results.labels import entry_names, summarised
from bayeshmm.support.limits import require_count


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Fit):
    """A fit by MCMC.

    Attributes:
        sampler: "gibbs", "nuts" or "metropolis"; "exact" or "vi" for independent draws.
        sample_stats: The sampler's record of each draw, (chain, draw), under ArviZ's names.
        thin: The iterations for each kept draw. It is above 1 where the chains needed longer.
        num_modes: The number of modes that hold real mass.
        weighed: If there are several, their masses and the mode of each draw.
    """

    sampler: str
    sample_stats: dict[str, np.ndarray]
    thin: int
    num_modes: int
    mixing: Mixing | None
    labelled: Labelled
    weighed: Weighed | None = field(default=None, kw_only=True)

    @cached_property
    def centre(self) -> np.ndarray:
        """`params`, packed: the mean within the heaviest mode. That of all may lie in no mode."""
        return self.joint.average(self._draws_in(0))

    @property
    def modes(self) -> pd.DataFrame:
        """A row for each mode, heaviest first: its mass, with a standard error, and its means."""
        masses, errors = ([1.0], [0.0]) if self.weighed is None else self.weighed[1:]
        means = np.full((len(masses), self.packed.shape[2]), np.nan)
        for number in range(len(masses)):
            if len(draws := self._draws_in(number)):
                means[number] = self.joint.average(draws)
        frame = pd.DataFrame(means[:, self.joint.varies], columns=list(entry_names(self.joint)))
        weights = pd.DataFrame({"mass": masses, "mass_se": errors})
        return pd.concat([weights, frame], axis=1).rename_axis("mode")

    def mode(self, number: int) -> Self:
        """The posterior within one of the `modes`, from the draws that fall in it."""
        count = 1 if self.weighed is None else len(self.weighed.mass)
        if require_count("A mode's number", number, 0) >= count:
            raise ValueError(f"The modes are numbered from 0 to {count - 1}, got {number}.")
        if self.weighed is None:
            return self
        own = np.flatnonzero(self.weighed.mode == number)
        if not len(own):
            raise ValueError(f"Mode {number} is too light to hold a draw. Raise num_samples.")
        chains = min(len(self.packed), len(own))
        rows = own[: len(own) // chains * chains].reshape(chains, -1)
        packed, stats = self.flat[rows], {k: x.ravel()[rows] for k, x in self.sample_stats.items()}
        mixed = mixing(packed[..., self.joint.varies])
        return replace(
            self, packed=packed, sample_stats=stats, mixing=mixed, num_modes=1, weighed=None
        )

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd, central interval of probability `prob`, R-hat and ESS."""
        mean = self.centre if self.weighed is None else self.joint.average(self.flat)
        table = summarised(self.joint, self.flat, mean, prob)
        return table if self.mixing is None else table.assign(**self.mixing._asdict())

    @property
    def problems(self) -> list[str]:
        """What the fit warned of."""
        problems = diagnostics.mixing_problems(
            entry_names(self.joint), self._checked_mixing, self.sample_stats
        )
        if self.weighed is not None:
            problems = diagnostics.mode_problems(self.weighed) + problems
        return problems + diagnostics.state_problems(self.states, self.labelled)

    def diagnostics(self) -> Diagnostics:
        """Whether the draws can be trusted, and what to do if not."""
        assert self.mixing is not None
        facts = [f"{self.title}.", *diagnostics.mixing_facts(entry_names(self.joint), self.mixing)]
        if "diverging" in self.sample_stats:
            facts.append(f"Divergences: {int(self.sample_stats['diverging'].sum())}.")
        if self.labelled.ordered_by is not None:
            facts.append(f"States are ordered by {self.labelled.ordered_by}.")
        if self.weighed is not None:
            facts.append(f"The modes have masses of {diagnostics.show_masses(self.weighed)}.")
        return Diagnostics.of(facts, self.problems)

    prior_sensitivity = sensitivity.prior_sensitivity
    log_evidence = evidence.log_evidence
    to_arviz = export.to_arviz

    def loo(self, by: str = "step") -> Loo:
        """Leave-one-out cross-validation with no refitting. It warns of unreliable terms.

        Args:
            by: "step" for p(y_t | all other y), or "sequence" for p(sequence | the others).
        """
        result = loo(self, by)
        diagnostics.warn(result.problems, stacklevel=2)
        return result

    @property
    def title(self) -> str:
        chains, draws = self.packed.shape[:2]
        name = "exact draws" if self.sampler == "exact" else KERNELS[self.sampler].title
        thinned = f", {self.thin} iterations apart" if self.thin > 1 else ""
        size = f"{counted(chains, 'chain')} of {counted(draws, 'draw')}{thinned}"
        return f"Posterior by {name}, {counted(len(self.states), 'state')}: {size}"

    def _draws_in(self, mode: int) -> np.ndarray:
        return self.flat if self.weighed is None else self.packed[self.weighed.mode == mode]

    @cached_property
    def _checked_mixing(self) -> Mixing:
        """Dealing draws out among modes would hide slow chains, so the heaviest is checked."""
        heaviest = self.mode(0)
        assert heaviest.mixing is not None
        return heaviest.mixing
