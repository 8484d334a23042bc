"""On a GPU: the same answers as the CPU, and the smoother beside dynamax's parallel one."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import bayeshmm as bh
from benchmarks import problems
from benchmarks.harness import race, require, timed


def gpu() -> Iterator[dict]:
    if jax.default_backend() == "cpu":
        return
    from dynamax.hidden_markov_model.parallel_inference import hmm_smoother

    cpu = jax.devices("cpu")[0]
    for size, steps in [(4, 100_000), (4, 1_000_000), (16, 100_000)]:
        y, _, params = problems.gaussians(size, steps)
        arrays = (params["initial"], params["transition"], -0.5 * (y[:, None] - params["loc"]) ** 2)

        def smoother(kernel: object, device: object, **options: bool) -> object:
            with jax.enable_x64(True), jax.default_device(device):
                function = jax.jit(lambda *xs: kernel(*xs).smoothed_probs, compiler_options=options)
                inputs = jax.device_put(arrays, device)
                return timed(lambda: function(*inputs).block_until_ready(), 0.3)

        ours, on_cpu = (smoother(bh.kernels.forward_backward, d) for d in (jax.devices()[0], cpu))
        # XLA aborts on dynamax's smoother unless its Triton matrix products are off.
        theirs = smoother(hmm_smoother, jax.devices()[0], xla_gpu_enable_triton_gemm=False)
        work = f"`kernels.forward_backward`, K={size}, T={steps:,}"
        require(all(np.allclose(ours.result, t.result, atol=1e-6) for t in (on_cpu, theirs)), work)
        yield race(work, ours, {"dynamax": theirs.later, "our CPU path": on_cpu.later}, 2)

    y, _, params = problems.gaussians(4, 1_000_000)
    model = bh.HMM(4, bh.Gaussian())
    for work, call, read in [
        ("`fit_ml`, K=4, T=30,000", partial(model.fit_ml, y[:30_000]), lambda fit: fit.centre),
        ("`fit_ml`, K=4, T=1,000,000", partial(model.fit_ml, y), lambda fit: fit.centre),
        (
            "`fit_ml`, K=4, 10,000 sequences of 100",
            partial(model.fit_ml, list(y.reshape(-1, 100))),
            lambda fit: fit.centre,
        ),
        (
            "`fit_bayes`, K=4, T=1,000,000",
            partial(model.fit_bayes, y, num_samples=500),
            lambda fit: fit.params["loc"],
        ),
        ("`decode`, K=4, T=1,000,000", partial(model.with_params(**params).decode, y), np.asarray),
    ]:
        ours = timed(call, 0)
        with jax.default_device(cpu):
            on_cpu = timed(call, 0)
        require(np.allclose(read(ours.result), read(on_cpu.result), atol=1e-3), work)
        yield race(work, ours, {"our CPU path": on_cpu.later}, None)
