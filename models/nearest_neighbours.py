"""A density with no model, from the k nearest neighbours, beside a Gaussian mixture.

The data are simulated from two Gaussians, so the mixture has the right form and should come closer.
"""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import bayeshmm as bh

model = bh.Mixture(2, bh.Gaussian())
truth = model.with_params(weights=[0.6, 0.4], loc=[0, 3], scale=[0.5, 1])
y = truth.simulate(500)["y"].to_numpy()
grid = np.linspace(-2, 6, 400)


def neighbour_density(k):
    """The share of the data within reach of the k-th neighbour, over the width of that reach."""
    distance, _ = KDTree(y[:, None]).query(grid[:, None], [k])
    return (k - 1) / len(y) / (2 * distance[:, 0])


def model_density(fit):
    return np.exp(fit.score(grid, pointwise=True).to_numpy())


densities = pd.DataFrame(
    {"truth": model_density(truth), "mixture": model_density(model.fit_ml(y))}
    | {f"k = {k}": neighbour_density(k) for k in (4, 40, 250)},
    pd.Index(grid.round(2), name="y"),
)
gaps = densities.drop(columns="truth").sub(densities["truth"], axis=0).abs()
errors = gaps.sum() * (grid[1] - grid[0])

print(densities[::50].round(3))
print("\nIntegrated absolute error. A small k is spiky, and a large one blurs the two peaks.")
print(errors.round(3).to_string())
