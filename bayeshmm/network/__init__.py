"""Small discrete Bayesian networks with a given graph."""

from bayeshmm.network.fit import NetworkFit
from bayeshmm.network.net import BayesNet

__all__ = ["BayesNet", "NetworkFit"]
