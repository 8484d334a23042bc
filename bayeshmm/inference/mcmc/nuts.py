"""NumPyro's No-U-Turn sampler on the marginalised model, whitened by the curvature at a mode."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import ParamInfo

from bayeshmm.inference.mcmc.chains import BLOCK, Chain, Sampler
from bayeshmm.inference.mcmc.splitmix import SPLITMIX
from bayeshmm.inference.modes.laplace import Mode, shrunk_covariance
from bayeshmm.inference.optimise import ascent
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import key_of
from bayeshmm.support.workers import Workers

MAX_TREE_DEPTH = 10
# Warm-up stages. The scaling is learned again after each, unless the first shows it to be right.
_STAGES = (75, 150, 275, 75)


class State(NamedTuple):
    """A chain moves in whitened coordinates z, where free = centre + root @ z."""

    centre: Array
    root: Array
    z: Array
    energy: Array
    gradient: Array
    log_step: Array
    target: Array  # the acceptance rate to tune the step size for; 0 to leave it alone
    averaging: Array  # the state of dual averaging
    anchors: Values  # which settle the free coordinates of random effects


@dataclass(frozen=True)
class Nuts(Sampler):
    name = "nuts"
    title = "NUTS"
    stats = ("lp", "energy", "diverging", "n_steps", "acceptance_rate", "step_size")

    @staticmethod
    @compiled
    def block(
        joint: Joint, batch: Batch, state: State, key_data: Array, span: Array
    ) -> tuple[State, Array]:
        begin, count, thin = span
        joint = joint.anchored(state.anchors)

        def potential(z: Array) -> Array:
            return -ascent.log_density(joint, batch, state.centre + state.root @ z, 1.0)[0]

        init_kernel, sample_kernel = hmc(potential, algo="NUTS")
        _, tune = dual_averaging()

        def step(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            now, rows = carry
            key, step_size = key_of(key_data, begin + i, SPLITMIX), jnp.exp(now.log_step)
            moved = sample_kernel(
                init_kernel(
                    ParamInfo(now.z, now.energy, now.gradient),
                    num_warmup=0,
                    step_size=step_size,
                    adapt_step_size=False,
                    adapt_mass_matrix=False,
                    max_tree_depth=MAX_TREE_DEPTH,
                    rng_key=key,
                )
            )
            averaging = jnp.stack(tune(now.target - moved.accept_prob, tuple(now.averaging)))
            log_step = jnp.where(now.target > 0, averaging[0], now.log_step)
            params, log_jacobian = joint.constrain(now.centre + now.root @ moved.z)
            # A divergence between two kept draws still counts.
            had_diverged = (i % thin > 0) & (rows[i // thin, Nuts.column("diverging")] > 0)
            diverging = moved.diverging | had_diverged
            lp = -moved.potential_energy - log_jacobian
            stats = [lp, moved.energy, diverging, moved.num_steps, moved.accept_prob, step_size]
            row = jnp.concatenate([joint.pack(params), jnp.array(stats, float)])
            now = now._replace(z=moved.z, energy=moved.potential_energy, gradient=moved.z_grad)
            now = now._replace(log_step=log_step, averaging=averaging)
            return now, lax.dynamic_update_index_in_dim(rows, row, i // thin, 0)

        rows = jnp.zeros((BLOCK, len(joint.pack(joint.start)) + len(Nuts.stats)))
        return lax.fori_loop(jnp.int32(0), count * thin, step, (state, rows))

    @classmethod
    def blank_state(cls, joint: Joint) -> State:
        size = joint.num_free
        vector, number = np.zeros(size), np.zeros(())
        return State(vector, np.eye(size), vector, number, vector, number, number, np.zeros(5), {})

    def stat(self, rows: np.ndarray, name: str) -> np.ndarray:
        return rows[..., self.column(name)]

    def start(self, mode: Mode, key_data: np.ndarray) -> Chain:
        """A chain at a random point about `mode`, further out than a typical draw."""
        z = 1.5 * np.random.default_rng(key_data).standard_normal(len(mode.point))
        top = self._placed(mode, 0 * z, 0.0)
        for shrink in 0.5 ** np.arange(10):
            state = self._placed(mode, shrink * z, -np.log(len(z)) / 4)
            # Where the normal approximation is poor, a far point can lie in another mode's basin.
            if state.energy < top.energy + 3 * len(z) + 10:
                return Chain(key_data, 0, state)
        return Chain(key_data, 0, top)

    def warm_up(
        self,
        workers: Workers,
        chains: list[Chain],
        num_warmup: int | None,
        target: float,
        longest: float,
    ) -> tuple[list[Chain], np.ndarray]:
        """Tune the step size and the whitening. Gives the chains and their last draws.

        It gives up once trajectories average more than `longest` steps.
        """
        stages = np.array(_STAGES)
        if num_warmup is not None:
            stages = np.diff((stages.cumsum() * num_warmup) // stages.sum(), prepend=0)
            stages = stages if num_warmup >= 150 else np.array([num_warmup])
        for number, length in enumerate(stages):
            chains, rows = self.tune(workers, chains, int(length), target)
            rows = rows[:, length // 5 :]
            if number == len(stages) - 1 or self.stat(rows, "n_steps").mean() > longest:
                break
            # Chains about one mode share a centre, and pool what they learn.
            modes = [chain.state.centre.tobytes() for chain in chains]
            spreads = {
                mode: self._covariance(
                    chains[modes.index(mode)].state, rows[np.array(modes) == mode]
                )
                for mode in set(modes)
            }
            variances = np.array([np.diag(spread) for spread in spreads.values()])
            settled = (abs(np.log(variances)) < 0.7).all() and self.stat(
                rows, "n_steps"
            ).mean() < 12
            if number == 0 and num_warmup is None and settled:
                break
            chains = [self._rewhitened(c, spreads[m]) for c, m in zip(chains, modes, strict=True)]
        return chains, rows

    def tune(
        self, workers: Workers, chains: list[Chain], length: int, target: float
    ) -> tuple[list[Chain], np.ndarray]:
        """Tune the step size alone, for an acceptance rate of `target`."""

        def changed(chain: Chain, **fields: Array) -> Chain:
            arrays = {name: np.asarray(value, float) for name, value in fields.items()}
            return replace(chain, state=chain.state._replace(**arrays))

        def fresh(chain: Chain) -> list:
            return [chain.state.log_step, chain.state.log_step, 0, 0, chain.state.log_step]

        chains = [changed(chain, target=target, averaging=fresh(chain)) for chain in chains]
        chains, rows = self.run(workers, chains, length, "Warming up (NUTS)")
        return [changed(c, target=0, log_step=c.state.averaging[1]) for c in chains], rows

    def _placed(self, mode: Mode, z: Array, log_step: Array) -> State:
        centre, root, joint = mode.point, mode.root, self.joint.anchored(mode.anchors)
        slope = ascent.Objective(joint, self.batch, True).at(centre + root @ z)
        fields = (-slope.fit.objective, -root.T @ slope.gradient, log_step, 0, np.zeros(5))
        arrays: list = [np.asarray(field, float) for field in fields]
        return State(centre, root, z, *[*arrays, mode.anchors])

    def _covariance(self, state: State, rows: np.ndarray) -> np.ndarray:
        """The covariance of z within chains, with correlations shrunk as far as they are noise."""
        packed = rows[..., : -len(self.stats)]
        joint = self.joint.anchored(state.anchors)
        point = ascent.unconstrain(joint, packed.reshape(-1, packed.shape[-1]))
        z = np.linalg.solve(state.root, (point - state.centre).T).T.reshape(*rows.shape[:2], -1)
        return shrunk_covariance((z - z.mean(1, keepdims=True)).reshape(len(point), -1))

    def _rewhitened(self, chain: Chain, covariance: np.ndarray) -> Chain:
        state, factor = chain.state, np.linalg.cholesky(covariance)
        z = np.linalg.solve(factor, state.z)
        state = state._replace(root=state.root @ factor, z=z, gradient=factor.T @ state.gradient)
        return replace(chain, state=state)
