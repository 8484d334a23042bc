"""The same models in other libraries, each at its best settings and started at the truth."""

import logging
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro.infer import NUTS, init_to_value

from benchmarks.harness import installed, once

CHAINS, WARMUP, DRAWS = 2, 500, 1000


def forward_scan(log_initial: Any, log_transition: Any, log_emission: Any) -> Any:
    """The usual hand-written log-space forward algorithm."""

    def step(log_alpha: Any, x: tuple) -> tuple:
        moves = log_transition if x[0] is None else x[0]
        return logsumexp(log_alpha[:, None] + moves, axis=0) + x[1], None

    varying = log_transition[1:] if log_transition.ndim == 3 else None
    return logsumexp(
        jax.lax.scan(step, log_initial + log_emission[0], (varying, log_emission[1:]))[0]
    )


def numpyro_gaussians(y: np.ndarray, size: int) -> Callable[[], None]:
    def model() -> None:
        initial = numpyro.sample("initial", dist.Dirichlet(np.ones(size)))
        transition = numpyro.sample("transition", dist.Dirichlet(np.ones((size, size))).to_event(1))
        loc = numpyro.sample("loc", dist.Normal(y.mean(), 2.5 * y.std()).expand([size]))
        scale = numpyro.sample("scale", dist.LogNormal(0, 1).expand([size]))
        log_emission = dist.Normal(loc, scale).log_prob(y[:, None])
        numpyro.factor("y", forward_scan(jnp.log(initial), jnp.log(transition), log_emission))

    return model


def numpyro_nuts(model: Callable[[], None], start: dict) -> tuple[dict[str, np.ndarray], float]:
    """Draws (chain, draw, ...) and their seconds, compiled beforehand and one chain a core."""

    @jax.enable_x64(True)
    def prepare(seed: int) -> tuple:
        kernel = NUTS(model, init_strategy=init_to_value(values=start))
        state = kernel.init(jax.random.key(seed), WARMUP)

        def run(state: Any) -> Any:
            def step(state: Any, _: None) -> tuple:
                return (state := kernel.sample(state, (), {})), state.z

            free = jax.lax.scan(step, state, length=WARMUP + DRAWS)[1]
            return jax.vmap(kernel.postprocess_fn((), {}))(free)

        return jax.jit(run).lower(state).compile(), state

    @jax.enable_x64(True)
    def sample(job: tuple) -> dict:
        return jax.device_get(job[0](job[1]))

    jobs = [prepare(seed) for seed in range(CHAINS)]
    with ThreadPoolExecutor(CHAINS) as pool:
        chains, seconds = once(lambda: list(pool.map(sample, jobs)))
    return {name: np.array([chain[name][WARMUP:] for chain in chains]) for name in start}, seconds


@cache
def stan_model() -> Any:
    """The compiled Stan program, or None without CmdStan."""
    if not installed("cmdstanpy"):
        return None
    import cmdstanpy

    try:
        cmdstanpy.cmdstan_path()
    except ValueError:
        return None
    logging.getLogger("cmdstanpy").disabled = True
    source = shutil.copy(Path(__file__).with_name("gaussians.stan"), tempfile.mkdtemp())
    return cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})


def stan_nuts(y: np.ndarray, start: dict) -> tuple[dict[str, np.ndarray], float]:
    data = {"T": len(y), "K": len(start["loc"]), "y": y}
    options = {
        "chains": CHAINS,
        "parallel_chains": CHAINS,
        "iter_warmup": WARMUP,
        "iter_sampling": DRAWS,
    }
    model = stan_model()
    fit, seconds = once(
        lambda: model.sample(data, inits=start, seed=1, show_progress=False, **options)
    )
    draws = {name: fit.stan_variable(name) for name in start}
    return {name: x.reshape(CHAINS, DRAWS, *x.shape[1:]) for name, x in draws.items()}, seconds


def hmmlearn_gaussians(params: dict) -> Any:
    from hmmlearn import hmm

    size = len(params["loc"])
    peer = hmm.GaussianHMM(size, covars_prior=0, init_params="", implementation="scaling")
    peer.startprob_, peer.transmat_ = params["initial"], params["transition"]
    peer.means_, peer.covars_ = params["loc"][:, None], params["scale"][:, None] ** 2
    peer.n_features = 1
    return peer


HMMLEARN_FAMILIES = ("MultivariateGaussian", "GaussianMixture", "Poisson", "Categorical")


def hmmlearn_family(name: str, params: dict) -> Any:
    """hmmlearn's model for one of those families of ours, with no prior."""
    from hmmlearn import hmm

    size, common = len(params["initial"]), {"init_params": "", "implementation": "scaling"}
    if name == "MultivariateGaussian":
        peer = hmm.GaussianHMM(size, "full", covars_prior=0, **common)
        peer.means_, peer.covars_ = params["loc"], params["covariance_matrix"]
    elif name == "GaussianMixture":
        peer = hmm.GMMHMM(size, params["probs"].shape[1], **common)
        peer.weights_, peer.means_ = params["probs"], params["loc"][..., None]
        peer.covars_ = params["scale"][..., None] ** 2
    elif name == "Poisson":
        peer = hmm.PoissonHMM(size, **common)
        peer.lambdas_ = params["rate"][:, None]
    else:
        peer = hmm.CategoricalHMM(size, **common)
        peer.emissionprob_ = params["probs"]
    peer.startprob_, peer.transmat_ = params["initial"], params["transition"]
    return peer


def hmmlearn_em(
    build: Callable[[Any], Any], start: Any, goal: float, y: np.ndarray, lengths: Any
) -> Callable[[], float]:
    """A call that fits the model `build(start)` until its objective is within 0.01 of `goal`."""

    class Monitor(type(build(start).monitor_)):
        @property
        def converged(self) -> bool:
            return self.history[-1] > goal - 0.01

    def fit() -> float:
        peer = build(start)
        peer.n_iter, peer.monitor_ = 5000, Monitor(0, 5000, False)
        return peer.fit(y.reshape(len(y), -1), lengths).monitor_.history[-1]

    return fit


def dynamax() -> Any:
    """Its HMMs, without the global precision that it sets, which slows every float64 product."""
    from dynamax import hidden_markov_model

    jax.config.update("jax_default_matmul_precision", None)
    return hidden_markov_model


def dynamax_em(y: np.ndarray, start: dict, goal: float) -> Callable[[], float]:
    """A call that runs compiled EM on sequences (N, T) until it is within 0.01 of `goal`."""
    flat = dict.fromkeys(
        ["initial_probs_concentration", "transition_matrix_concentration"], 1 + 1e-9
    )
    flat |= {
        f"emission_prior_{name}": 1e-9 for name in ("mean_concentration", "concentration", "scale")
    }

    @jax.enable_x64(True)
    def fit() -> float:
        params, data = first, jnp.asarray(y[..., None])
        for _ in range(500):
            params, log_likelihood = step(params, data)
            if not log_likelihood < goal - 0.01:
                break
        return float(log_likelihood)

    @jax.jit
    def step(params: Any, data: Any) -> tuple:
        statistics, log_likelihoods = jax.vmap(lambda y: peer.e_step(params, y))(data)
        state = peer.initialize_m_step_state(params, props)
        return peer.m_step(params, props, statistics, state)[0], log_likelihoods.sum()

    with jax.enable_x64(True):
        peer = dynamax().DiagonalGaussianHMM(len(start["loc"]), 1, **flat)
        first, props = peer.initialize(
            initial_probs=start["initial"],
            transition_matrix=start["transition"],
            emission_means=start["loc"][:, None],
            emission_scale_diags=start["scale"][:, None],
        )
    return fit
