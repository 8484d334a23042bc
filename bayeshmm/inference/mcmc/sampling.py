"""From optima to trustworthy draws: choose a sampler, warm it up, and run until it has mixed.

Every choice here follows from the draws and never from a clock, so a seed fixes the result.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from bayeshmm.inference.labels.symmetry import Symmetry
from bayeshmm.inference.mcmc import gibbs, metropolis
from bayeshmm.inference.mcmc.chains import Chain, Sampler
from bayeshmm.inference.mcmc.convergence import (
    MAX_R_HAT,
    MIN_ESS,
    Mixing,
    autocorrelation_time,
    mixing,
)
from bayeshmm.inference.mcmc.gibbs import Gibbs
from bayeshmm.inference.mcmc.metropolis import Metropolis
from bayeshmm.inference.mcmc.nuts import Nuts
from bayeshmm.inference.modes import laplace
from bayeshmm.inference.modes.basins import Weighed, aligned
from bayeshmm.inference.optimise.optimum import Optimum
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support import limits
from bayeshmm.support.precision import double
from bayeshmm.support.seeds import seed_key_data
from bayeshmm.support.workers import Workers

KERNELS = {kernel.name: kernel for kernel in (Nuts, Gibbs, Metropolis)}
SAMPLERS = ("auto", *KERNELS)
_GIBBS_WARMUP, _METROPOLIS_WARMUP = 100, 25
_WARMUP_AUTOCORRELATIONS = 20  # Gibbs warms up for at least this many autocorrelation times
_TARGETS = (0.8, 0.95, 0.99)  # acceptance rates for NUTS, each tried if the last diverged
_MOST_WEIGHED = 2000  # free parameters; the curvature at each mode would take minutes
_LONG_TRAJECTORY = 100  # leapfrog steps
# A leapfrog step and a proposal each cost about this many Gibbs sweeps.
_LEAPFROG, _PROPOSAL = 1.5, 0.6
_NUTS_DRAW = 10  # and an effective draw of NUTS at least this many
_MOST_PROPOSALS = 6  # for each kept draw, unless the chains turn out to need more
# Work is states times steps. Sampling longer stops at this much, some 10 s of one core.
_BUDGET = 1e9
_OVERHEAD = 1000  # the work that an iteration costs on no data at all
_A_PARAMETER = 20  # and that for each parameter, where there are many


class Run(NamedTuple):
    """Aligned draws (chain, draw, packed), and how they were made."""

    sampler: str
    packed: np.ndarray
    stats: dict[str, np.ndarray]
    thin: int
    mixing: Mixing | None
    weighed: Weighed | None = None


def _never(run: Run) -> bool:
    return False


def _diverged(run: Run) -> bool:
    return bool(run.stats["diverging"].any())


def _stuck(run: Run) -> bool:
    """Whether a tail holds the chains so long that running twice as long would not do."""
    assert run.mixing is not None
    return bool((run.mixing.ess_tail < 0.05 * run.packed[..., 0].size).any())


def _first_choice(joint: Joint, batch: Batch, sampler: str) -> type[Sampler]:
    if sampler != "auto":
        return KERNELS[sampler]
    if gibbs.suits(joint, batch):
        return Gibbs
    return Metropolis if metropolis.may_suit(joint, batch) else Nuts


def compile_ahead(joint: Joint, batch: Batch, sampler: str) -> Future:
    """Compile the sampler on a thread of its own, while the search for optima compiles and runs."""
    device = jax.config.jax_default_device

    @double
    def run_no_draws() -> None:
        if joint.random:
            return  # Their chains' state takes its shape from a mode.
        kernel = _first_choice(joint, batch, sampler)
        with jax.default_device(device):
            state, span = kernel.blank_state(joint), np.array([0, 0, 1], np.int32)
            kernel.block(*kernel(joint, batch).on_device(), state, seed_key_data(0), span)

    threads = ThreadPoolExecutor(1)
    future = threads.submit(run_no_draws)
    threads.shutdown(wait=False)
    return future


@dataclass
class Sampling:
    """One set of chains, which start at the modes above `optima` in turn.

    Attributes:
        stream: Sets this one's random numbers apart from those of others with the same seed.
        lengthens: Whether chains run on until they have mixed.
    """

    joint: Joint
    batch: Batch
    symmetry: Symmetry
    workers: Workers
    optima: list[Optimum]
    num_chains: int
    num_samples: int
    num_warmup: int | None
    seed: int
    known_modes: list[laplace.Mode] | None = None
    stream: tuple[int, ...] = ()
    lengthens: bool = True

    def run(self, sampler: str) -> Run:
        if sampler == "metropolis":
            return self._sample_metropolis(*self._warm_metropolis())
        may_switch = sampler == "auto" and self.has_curvature and self.lengthens
        if _first_choice(self.joint, self.batch, sampler) is not Gibbs:
            if may_switch and (run := self._metropolis_if_faster(_NUTS_DRAW)):
                return run
            nuts = Nuts(self.joint, self.batch)
            return self._sample_nuts(nuts, *self._warm_nuts(nuts))
        kernel = Gibbs(self.joint, self.batch)
        is_tried = not may_switch
        for stage in self._warm_gibbs(kernel):
            chains, autocorrelation = stage
            # Another sampler must also save more than the seconds that it takes to compile.
            if not is_tried and autocorrelation > 4 and autocorrelation * self._work > 60_000:
                is_tried = True
                if run := self._metropolis_if_faster(autocorrelation):
                    return run
        if may_switch and (run := self._nuts_if_faster(autocorrelation)):
            return run
        most = self._affordable(1)
        thin = int(min(np.ceil(autocorrelation / 6), most))
        return self._sample(kernel, chains, thin, most)[1]

    @property
    def modes(self) -> list[laplace.Mode]:
        """The modes that hold real mass."""
        if self.known_modes is None:
            task = partial(laplace.approximate, self.joint, self.batch)
            found = self.workers.map(task, self.optima, "Weighing modes", 3 * self.joint.num_free)
            self.known_modes = laplace.with_real_mass(self.joint, self.symmetry, found)
        return self.known_modes

    @property
    def has_curvature(self) -> bool:
        """Whether the matrix that NUTS and the weighing of modes need is worth its time."""
        return self.joint.num_free <= min(limits.MAX_FREE, _MOST_WEIGHED)

    @property
    def _starts(self) -> list:
        return self.known_modes or self.optima

    @property
    def _work(self) -> float:
        """Of one sweep. The matrix product starts to tell at about 16 states."""
        size = self.joint.num_states
        overhead = max(_OVERHEAD, _A_PARAMETER * self.joint.num_free)
        return len(self.batch.first) * size * (1 + size / 32) + overhead

    def _affordable(self, sweeps: float) -> int:
        """The most iterations a draw that the budget allows, if each costs `sweeps`."""
        total = self._work * sweeps * self.num_chains * self.num_samples
        return int(np.clip(_BUDGET / total, 2, 128))

    def _spread(self, starts: list) -> list:
        """A start and a random stream for each chain."""
        streams = [seed_key_data(self.seed, c, *self.stream) for c in range(self.num_chains)]
        return [(starts[c % len(starts)], key_data) for c, key_data in enumerate(streams)]

    def _warm_gibbs(self, kernel: Gibbs) -> Iterator[tuple[list[Chain], float]]:
        """After each stage: the chains, and how many sweeps they take to forget where they were."""
        # A first sweep scatters a chain, which is no way to stay in one of several modes.
        first = int(not self.lengthens)
        chains = [
            Chain(key_data, first, start.packed) for start, key_data in self._spread(self._starts)
        ]
        goal = _GIBBS_WARMUP if self.num_warmup is None else self.num_warmup
        done, autocorrelation = 0, 1.0
        if not goal:
            yield chains, autocorrelation
        while done < goal:
            chains, rows = kernel.run(self.workers, chains, goal - done, "Warming up (Gibbs)")
            packed, done = rows[:, max(goal // 5 - done, 0) :, : -len(kernel.stats)], goal
            if done >= 20:
                autocorrelation = autocorrelation_time(
                    self._aligned(packed)[..., self.joint.varies]
                )
            if self.num_warmup is None and done < _WARMUP_AUTOCORRELATIONS * autocorrelation:
                # The next estimate comes from the new draws alone, so they must be most of all.
                longest = 250 * self._affordable(1)
                goal = min(4 * done, longest) if 2 * done <= longest else done
            yield chains, autocorrelation

    def _warm_metropolis(self) -> tuple[list[Chain], float]:
        streams = [key_data for _, key_data in self._spread([None])]
        return Metropolis(self.joint, self.batch).warm_up(self.workers, self.modes[0], streams)

    def _metropolis_if_faster(self, sweeps: float) -> Run | None:
        """It gives way unless an effective draw costs less than `sweeps`, and its chains mix."""
        if not metropolis.may_suit(self.joint, self.batch):
            return None
        if len(self.modes) > 1 or not metropolis.covers(self.joint, self.batch, self.modes[0]):
            return None
        chains, autocorrelation = self._warm_metropolis()
        if autocorrelation * _PROPOSAL > min(sweeps, _NUTS_DRAW):
            return None
        run = self._sample_metropolis(chains, autocorrelation, _stuck)
        return None if self._needs_more(run) else run

    def _sample_metropolis(
        self,
        chains: list[Chain],
        autocorrelation: float,
        gives_up: Callable[[Run], bool] = _never,
    ) -> Run:
        kernel = Metropolis(self.joint, self.batch)
        warmup = _METROPOLIS_WARMUP if self.num_warmup is None else self.num_warmup
        chains = kernel.run(self.workers, chains, warmup, "Warming up")[0]
        thin = min(round(autocorrelation), _MOST_PROPOSALS, self._affordable(_PROPOSAL))
        return self._sample(kernel, chains, thin, 2 * _MOST_PROPOSALS, gives_up)[1]

    def _warm_nuts(self, nuts: Nuts, longest: float = np.inf) -> tuple[list[Chain], np.ndarray]:
        chains = [nuts.start(mode, key_data) for mode, key_data in self._spread(self.modes)]
        return nuts.warm_up(self.workers, chains, self.num_warmup, _TARGETS[0], longest)

    def _nuts_if_faster(self, autocorrelation: float) -> Run | None:
        """NUTS wins where Gibbs is slow and yet the data make the posterior nearly normal."""
        is_slow = autocorrelation > 12 and autocorrelation * self._work > 150_000
        if not is_slow or self.optima[0].occupancy.min(initial=np.inf) < 300 or len(self.modes) > 1:
            return None
        nuts, longest = Nuts(self.joint, self.batch), min(autocorrelation / _LEAPFROG, 32)
        chains, rows = self._warm_nuts(nuts, longest)
        if not rows.size or nuts.stat(rows, "diverging").any():
            return None
        if nuts.stat(rows, "n_steps").mean() > longest:
            return None
        run = self._sample(nuts, chains, 1, 1)[1]
        return None if _diverged(run) or self._needs_more(run) else run

    def _sample_nuts(self, nuts: Nuts, chains: list[Chain], rows: np.ndarray) -> Run:
        """Sample, with smaller steps for as long as trajectories diverge.

        Where those get long the posterior has a funnel, which minutes of work would not mend.
        """
        targets = list(_TARGETS[1:])
        diverged = bool(nuts.stat(rows, "diverging").sum() > 0.02 * rows[..., 0].size)
        steps = nuts.stat(rows, "n_steps").mean() if rows.size else 10
        while True:
            if diverged and steps <= _LONG_TRAJECTORY:
                tuned, rows = nuts.tune(self.workers, chains, 100, targets.pop(0))
                if (longer := nuts.stat(rows, "n_steps").mean()) <= _LONG_TRAJECTORY:
                    chains, steps = tuned, longer
                else:
                    targets = []
            most = min(self._affordable(_LEAPFROG * steps), 4)
            if steps > _LONG_TRAJECTORY:
                most, targets = 1, []
            chains, run = self._sample(nuts, chains, 1, most, _diverged if targets else _never)
            diverged = _diverged(run)
            if not diverged or not targets:
                return run

    def _sample(
        self,
        kernel: Sampler,
        chains: list[Chain],
        thin: int,
        most: int,
        gives_up: Callable[[Run], bool] = _never,
    ) -> tuple[list[Chain], Run]:
        """Draw; until the chains have mixed, run as long again and keep every other draw."""
        label = f"Sampling ({kernel.title})"
        chains, rows = kernel.run(self.workers, chains, self.num_samples, label, thin)
        run, stalls = self._assess(kernel, rows, thin), 0
        while self.lengthens and self._needs_more(run) and 2 * thin <= most and stalls < 2:
            if gives_up(run):
                break
            chains, more = kernel.run(
                self.workers, chains, self.num_samples, "Sampling longer", thin
            )
            pairs = np.concatenate([rows, more], 1).reshape(len(rows), -1, 2, rows.shape[2])
            rows, thin = pairs[:, :, 1].copy(), 2 * thin
            if "diverging" in kernel.stats:
                column = kernel.column("diverging")
                rows[..., column] = pairs[..., column].max(2)
            run = self._assess(kernel, rows, thin)
            # Chains that sit in separate modes will not meet, however long they run.
            assert run.mixing is not None
            stalls += bool(np.nanmax(run.mixing.r_hat) > 1.4)
        return chains, run

    def _assess(self, kernel: Sampler, rows: np.ndarray, thin: int) -> Run:
        size = rows.shape[2] - len(kernel.stats)
        stats = {name: rows[..., size + i].copy() for i, name in enumerate(kernel.stats)}
        packed = self._aligned(rows[..., :size])
        mixed = mixing(packed[..., self.joint.varies]) if self.lengthens else None
        return Run(kernel.name, packed, stats, thin, mixed)

    def _aligned(self, packed: np.ndarray) -> np.ndarray:
        return aligned(self.joint, self.symmetry, packed, self._starts[0].packed)

    def _needs_more(self, run: Run) -> bool:
        """Whether more iterations would help. They cannot make up for asking too few draws."""
        assert run.mixing is not None
        r_hat, bulk, tail = run.mixing
        total = self.num_chains * self.num_samples
        ess = np.minimum(bulk, tail)
        unsettled = (r_hat > MAX_R_HAT) & (ess < 0.75 * total) & (total >= 1000)
        # Metropolis-Hastings must not fall short where NUTS, with as many draws, would do.
        least = min(MIN_ESS, total / 2) if run.sampler == Metropolis.name else 0
        return bool(((ess < max(0.1 * total, least)) | unsettled).any())
