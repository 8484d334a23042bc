"""The oracle for every recursion: weigh each path of a short sequence, one by one."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp


class Enumerated(NamedTuple):
    log_likelihood: float
    paths: np.ndarray
    probs: np.ndarray
    smoothed: np.ndarray
    moves: np.ndarray


def enumerate_paths(initial, transition, log_emission):
    steps, states = np.shape(log_emission)
    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    transition = np.broadcast_to(transition, (steps - 1, states, states))
    time = np.arange(steps)
    with np.errstate(divide="ignore"):
        log_joint = (
            np.log(initial)[paths[:, 0]]
            + np.log(transition)[time[:-1], paths[:, :-1], paths[:, 1:]].sum(1)
            + np.asarray(log_emission)[time, paths].sum(1)
        )
    total = logsumexp(log_joint)
    probs = np.exp(log_joint - total)
    visits = np.eye(states)[paths]
    smoothed = np.einsum("p,ptk->tk", probs, visits)
    moves = np.einsum("p,pti,ptj->tij", probs, visits[:, :-1], visits[:, 1:])
    return Enumerated(total, paths, probs, smoothed, moves)
