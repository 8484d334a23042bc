"""Hamilton's (1989) business-cycle model, on the growth of US real GDP from 1959 to 2009.

Growth less its regime's mean follows an AR(4). A quarter's density depends on five regimes, its
own and those of its lags, so the hidden state is that history: 32 states with tied parameters.
The data are from the Federal Reserve Bank of St. Louis, as shipped in statsmodels.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.optimize import minimize
from statsmodels.datasets import macrodata

import bayeshmm as bh

LAGS = 4
HISTORIES = np.array(list(itertools.product((0, 1), repeat=LAGS + 1)))  # the latest regime first
FOLLOWS = (HISTORIES[:, None, :-1] == HISTORIES[None, :, 1:]).all(-1)


def hamilton(y, stay, mean, ar, scale):
    """The distribution of y[LAGS:] given the values before, from a stationary start."""
    moves = jnp.where(np.eye(2, dtype=bool), stay[:, None], 1 - stay[:, None])
    oldest = (1 - stay[::-1]) / (2 - stay.sum())
    initial = oldest[HISTORIES[:, -1]] * moves[HISTORIES[:, 1:], HISTORIES[:, :-1]].prod(1)
    transition = FOLLOWS * moves[HISTORIES[:, :1], HISTORIES[:, 0]]
    past = jnp.stack([y[LAGS - lag : -lag] for lag in range(1, LAGS + 1)], 1)
    loc = (past @ ar)[:, None] + mean[HISTORIES[:, 0]] - mean[HISTORIES[:, 1:]] @ ar
    return bh.HiddenMarkov(initial, transition, dist.Normal(loc, scale), len(past))


def constrain(free):
    stay, mean, ar, log_scale = free[:2], free[2:4], free[4:-1], free[-1]
    return {"stay": jax.nn.sigmoid(stay), "mean": mean, "ar": ar, "scale": jnp.exp(log_scale)}


def fit(y, restarts=8):
    """The maximum log-likelihood, its parameters, and P(low growth | all data) for y[LAGS:]."""
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        y = jnp.array(y)

        @jax.jit
        @jax.value_and_grad
        def loss(free):
            return -hamilton(y, **constrain(free)).log_prob(y[LAGS:])

        means = np.quantile(y, rng.uniform([0, 0.5], [0.3, 1], (restarts, 2)))
        starts = [[*rng.uniform(0, 3, 2), *mean, *[0] * LAGS, np.log(y.std())] for mean in means]
        best = min((minimize(loss, x, jac=True) for x in starts), key=lambda end: end.fun)
        params = jax.device_get(constrain(best.x))
        smoothed = np.array(jax.jit(lambda p: hamilton(y, **p).smooth(y[LAGS:]))(params))
    return -best.fun, params, smoothed[:, HISTORIES[:, 0] == params["mean"].argmin()].sum(1)


if __name__ == "__main__":
    data = macrodata.load_pandas().data
    log_likelihood, params, low = fit(100 * np.diff(np.log(data["realgdp"])))
    print(f"log-likelihood {log_likelihood:.4f}")
    for name, value in params.items():
        print(name, np.round(value, 3))
    quarters = data[1 + LAGS :][low > 0.5].astype(int)
    print("low growth:", *(f"{row.year}Q{row.quarter}" for row in quarters.itertuples()))
