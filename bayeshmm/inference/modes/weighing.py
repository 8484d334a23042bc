"""Draws from a posterior with several modes, in proportion to their masses.

Chains seldom cross between modes, so the time that they spend in each says little of its mass.
Each mode therefore gets chains of its own, its mass comes from bridge sampling, and the draws are
dealt out by those masses.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bayeshmm.inference.labels.relabel import clearest, in_order, ordering_keys, sorting
from bayeshmm.inference.mcmc.convergence import mixing
from bayeshmm.inference.mcmc.sampling import Run, Sampling
from bayeshmm.inference.modes import bridge
from bayeshmm.inference.modes.basins import FEWEST, Basins, Weighed, aligned
from bayeshmm.inference.modes.laplace import REAL_MASS, Mode, scattered
from bayeshmm.inference.optimise.optimum import begin_at
from bayeshmm.support.seeds import seed_key_data

_SCOUTS = 2  # the short chains from each mode that show whether it has a basin of its own
_SCOUT_WARMUP, _SCOUT_DRAWS = 100, 200
_TRIES = 3  # at getting enough draws from a basin that chains keep leaving
_APART = 1.1  # an R-hat at which chains may have found a mode that the search did not


def draw(sampling: Sampling, sampler: str, order_by: str | None) -> Run:
    """The draws of one call of `fit_bayes`."""
    run = _draw(sampling, sampler, order_by)
    assert run.mixing is not None
    if run.weighed is not None or not sampling.has_curvature:
        return run
    if not np.nanmax(run.mixing.r_hat, initial=1) > _APART or sampling.num_samples < _SCOUT_DRAWS:
        return run
    ends = [begin_at(packed) for packed in run.packed[:4, -1]]
    wider = replace(sampling, optima=sampling.optima + ends, known_modes=None)
    return _draw(wider, sampler, order_by) if len(wider.modes) > len(sampling.modes) else run


def _draw(sampling: Sampling, sampler: str, order_by: str | None) -> Run:
    if len(sampling.optima) == 1 or not sampling.has_curvature or len(sampling.modes) == 1:
        return sampling.run(sampler)
    if sampler == "metropolis":
        raise ValueError(
            "The posterior has several modes, and Metropolis-Hastings proposes about one. Use "
            "sampler='auto'."
        )
    pool, modes = _Pool(sampling, sampler), sampling.modes
    pool.add(modes, _SCOUTS * len(modes), _SCOUT_DRAWS, _SCOUT_WARMUP)
    about = [scattered(sampling.joint, sampling.batch, mode) for mode in modes]
    basins = Basins.of(sampling.joint, sampling.symmetry, about, pool.packed)
    if basins.count == 1:
        return sampling.run(sampler)

    mass, _ = pool.masses(basins)
    heavy = np.flatnonzero(mass > REAL_MASS).tolist()
    if len(heavy) == 1:
        return replace(sampling, known_modes=pool.modes_in(basins, heavy[0])).run(sampler)
    total = sampling.num_chains * sampling.num_samples
    for basin in heavy:
        pool.fill(
            basins, basin, max(1.1 * mass[basin] * total, 2 * bridge.MOST * (mass[basin] > 0.01))
        )
    mass, error = pool.masses(basins)
    for basin in heavy:
        pool.fill(basins, basin, mass[basin] * total)
    return pool.dealt(basins, mass, error, order_by)


@dataclass
class _Pool:
    """The draws of every chain that has run, one chain after another."""

    sampling: Sampling
    sampler: str
    runs: list[Run] = field(default_factory=list)

    @property
    def packed(self) -> np.ndarray:
        return np.concatenate([run.packed.reshape(-1, run.packed.shape[2]) for run in self.runs])

    def modes_in(self, basins: Basins, basin: int) -> list[Mode]:
        return [self.sampling.modes[i] for i in basins.optima_in(basin)]

    def add(self, modes: list[Mode], chains: int, draws: int, warmup: int | None) -> None:
        sizes: dict = {"num_chains": chains, "num_samples": draws, "num_warmup": warmup}
        stream = (len(self.runs),)
        more = replace(self.sampling, known_modes=modes, stream=stream, lengthens=False, **sizes)
        self.runs.append(more.run(self.sampler))

    def fill(self, basins: Basins, basin: int, wanted: float) -> None:
        """Run chains from a basin until the pool has about `wanted` draws in it."""
        chains = max(self.sampling.num_chains, _SCOUTS)
        for attempt in range(_TRIES):
            lacking = wanted - np.count_nonzero(basins.holding(self.packed) == basin)
            if lacking <= 0.05 * wanted * (attempt > 0):
                return
            draws = max(int(np.ceil(2**attempt * lacking / chains)), FEWEST)
            self.add(self.modes_in(basins, basin), chains, draws, self.sampling.num_warmup)

    def masses(self, basins: Basins) -> tuple[np.ndarray, np.ndarray]:
        """Each basin's probability, and its standard error."""
        sampling, packed = self.sampling, self.packed
        holding = basins.holding(packed)
        visited = np.flatnonzero(np.bincount(holding, minlength=basins.count) >= FEWEST)
        tasks = [
            bridge.Task(
                basin,
                self.modes_in(basins, basin)[0],
                packed[holding == basin],
                seed_key_data(sampling.seed, basin, len(self.runs), 0),
            )
            for basin in visited.tolist()
        ]
        task = partial(bridge.mass_of, basins, sampling.batch)
        logs, errors = np.full(basins.count, -np.inf), np.zeros(basins.count)
        found = sampling.workers.map(task, tasks, "Weighing modes", 2 * bridge.MOST)
        logs[visited], errors[visited] = np.transpose(found)
        mass = np.exp(logs - np.logaddexp.reduce(logs))
        slopes = (np.diag(mass) - np.outer(mass, mass))[:, mass > 0]
        return mass, np.sqrt(slopes**2 @ errors[mass > 0] ** 2)

    def dealt(
        self, basins: Basins, mass: np.ndarray, error: np.ndarray, order_by: str | None
    ) -> Run:
        """Chains that each visit the modes at random, as often as their masses say."""
        sampling, packed = self.sampling, self.packed
        joint, symmetry, holding = sampling.joint, sampling.symmetry, basins.holding(packed)
        shape, order = (sampling.num_chains, sampling.num_samples), np.argsort(-mass, kind="stable")
        shares = (np.arange(shape[0] * shape[1]) + 0.5) / (shape[0] * shape[1])
        mode = np.searchsorted(mass[order].cumsum()[:-1], shares).reshape(shape[::-1]).T
        mode = np.random.default_rng(seed_key_data(sampling.seed, 0, 0, 0, 0)).permuted(
            mode, axis=1
        )

        source, draws = np.empty(shape, int), np.empty((*shape, packed.shape[1]))
        best = sampling.optima[0]
        name = clearest(ordering_keys(joint, joint.unpack(best.packed), order_by), best.occupancy)
        for number in np.unique(mode):
            own, wanted = np.flatnonzero(holding == order[number]), mode == number
            source[wanted] = own[np.arange(wanted.sum()) * len(own) // wanted.sum()]
            pivot = self.modes_in(basins, order[number])[0].packed
            # Modes have no states in common, so only their order can give them like labels.
            key = ordering_keys(joint, joint.unpack(pivot), order_by)[name]
            pivot = in_order(joint, pivot, sorting(symmetry, key.value))
            draws[wanted] = aligned(joint, symmetry, packed[source[wanted]], pivot)
        stats = {
            name: np.concatenate([run.stats[name].ravel() for run in self.runs])[source]
            for name in self.runs[0].stats
        }
        kept = order[: max(mode.max() + 1, np.count_nonzero(mass > REAL_MASS))]
        weighed = Weighed(mode, mass[kept] / mass[kept].sum(), error[kept])
        thin, mixed = max(run.thin for run in self.runs), mixing(draws[..., joint.varies])
        return Run(
            self.runs[0].sampler, draws, stats, thin, mixed, weighed if len(kept) > 1 else None
        )
