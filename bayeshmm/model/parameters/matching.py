"""Like labels in every draw, for what a model treats alike: components and classes."""

import numpy as np


def like_orders(profile: np.ndarray) -> np.ndarray:
    """For features (N, labels, F), the orders (N, labels) that make the draws alike.

    Sorting each draw by the first feature would mix up those that differ only in another. So draws
    are sorted by the feature that parts them best, matched to the average, and only then numbered.
    """
    from scipy.optimize import linear_sum_assignment

    if len(profile) == 1 or profile.shape[1] == 1:
        return np.argsort(profile[..., 0], -1, kind="stable")
    ranked = np.sort(profile, 1)
    clarity = ranked.mean(0).var(0) / (ranked.var(0).mean(0) + 1e-300)
    order = np.argsort(profile[..., clarity.argmax()], 1)
    for _ in range(3):
        placed = np.take_along_axis(profile, order[..., None], 1)
        centre, variance = placed.mean(0), placed.var(0).mean(0) + 1e-300
        cost = ((profile[:, None] - centre[:, None]) ** 2 / variance).sum(-1)
        order = np.array([linear_sum_assignment(each)[1] for each in cost])
    return order[:, np.argsort(centre[:, 0], kind="stable")]
