"""Draws from the posterior."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeshmm.inference.convergence import Mixing
from bayeshmm.inference.estimators import Labelled
from bayeshmm.results import diagnostics, export, sensitivity
from bayeshmm.results.diagnostics import Diagnostics
from bayeshmm.results.fit import Fit
from bayeshmm.results.labels import entry_names, interval_names
from bayeshmm.results.loo import Loo, loo


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Fit):
    """A fit by MCMC.

    Attributes:
        sampler: "gibbs" or "nuts"; "exact" or "vi" for independent draws.
        sample_stats: The sampler's record of each draw, (chain, draw), under ArviZ's names.
        thin: The iterations for each kept draw. It is above 1 where the chains needed longer.
        num_modes: The number of modes with real mass that chains started from.
    """

    sampler: str
    sample_stats: dict[str, np.ndarray]
    thin: int
    num_modes: int
    mixing: Mixing | None
    labelled: Labelled

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd, central interval of probability `prob`, R-hat and ESS."""
        varies = self.joint.varies
        draws = self.flat[:, varies]
        levels, names = interval_names(prob)
        columns = {"mean": self.centre[varies], "sd": draws.std(0, ddof=int(len(draws) > 1))}
        columns |= dict(zip(names, np.quantile(draws, levels, axis=0), strict=True))
        columns |= {} if self.mixing is None else self.mixing._asdict()
        return pd.DataFrame(columns, entry_names(self.joint))

    @property
    def problems(self) -> list[str]:
        """What the fit warned of."""
        assert self.mixing is not None
        draws, names = self.packed[..., self.joint.varies], entry_names(self.joint)
        mixing = diagnostics.mixing_problems(
            names, draws, self.mixing, self.sample_stats, self.num_modes
        )
        return mixing + diagnostics.state_problems(self.states, self.labelled)

    def diagnostics(self) -> Diagnostics:
        """Whether the draws can be trusted, and what to do if not."""
        assert self.mixing is not None
        facts = [f"{self.title}.", *diagnostics.mixing_facts(entry_names(self.joint), self.mixing)]
        if "diverging" in self.sample_stats:
            facts.append(f"Divergences: {int(self.sample_stats['diverging'].sum())}.")
        if self.labelled.ordered_by is not None:
            facts.append(f"States are ordered by {self.labelled.ordered_by}.")
        if self.num_modes > 1:
            facts.append(f"Chains started from {self.num_modes} modes that hold real mass.")
        return Diagnostics.of(facts, self.problems)

    prior_sensitivity = sensitivity.prior_sensitivity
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
        name = {"nuts": "NUTS", "gibbs": "Gibbs", "exact": "exact draws"}[self.sampler]
        thinned = f", {self.thin} iterations apart" * (self.thin > 1)
        size = f"{chains} chains of {draws:,} draws{thinned}"
        return f"Posterior by {name}, {len(self.states)} states: {size}"
