"""Fast, exact Bayesian hidden Markov models, with ML and MAP beside them."""

from bayeshmm import kernels
from bayeshmm.comparison import Comparison
from bayeshmm.data import Data
from bayeshmm.hmm import HMM
from bayeshmm.inference.estimators import NoEstimateError
from bayeshmm.model.emissions.categorical import Bernoulli, Categorical
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.emissions.gaussian import Gaussian, NormalInverseGamma
from bayeshmm.model.emissions.multivariate import MultivariateGaussian
from bayeshmm.model.emissions.rates import Exponential, Poisson
from bayeshmm.model.emissions.wishart import NormalInverseWishart
from bayeshmm.model.parameter import Shared
from bayeshmm.model.transitions import Transitions
from bayeshmm.results.diagnostics import FitWarning
from bayeshmm.results.estimate import Estimate
from bayeshmm.results.fit import Fit
from bayeshmm.results.posterior import Posterior

__version__ = "0.1.0"

__all__ = [
    "HMM",
    "Bernoulli",
    "Categorical",
    "Comparison",
    "Data",
    "Estimate",
    "Exponential",
    "Family",
    "Fit",
    "FitWarning",
    "Gaussian",
    "MultivariateGaussian",
    "NoEstimateError",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Poisson",
    "Posterior",
    "Shared",
    "Transitions",
    "kernels",
]

_ON_DEMAND = {
    "model.emissions.real": ["StudentT"],
    "model.emissions.positive": ["Gamma", "LogNormal", "Weibull"],
    "model.emissions.proportions": ["Beta"],
    "model.emissions.counts": ["NegativeBinomial", "Binomial", "Multinomial"],
    "model.emissions.circular": ["VonMises"],
    "model.emissions.mixture": ["GaussianMixture"],
    "model.emissions.inflated": ["ZeroInflated"],
    "model.emissions.regression": ["Regression"],
    "model.logit": ["LogitTransitions"],
    "model.pooling": ["Pooled"],
    "distribution": ["HiddenMarkov"],
    "selection": ["select_states"],
    "loading": ["load"],
    "hypotheses": ["Hypotheses"],
    "network": ["BayesNet"],
    "relatives": ["MarkovChain", "Mixture"],
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _ON_DEMAND.items():
        if name in names:
            return getattr(import_module(f"bayeshmm.{module}"), name)
    raise AttributeError(name)
