"""Fast, exact Bayesian hidden Markov models, with ML and MAP beside them."""

import warnings

with warnings.catch_warnings():
    # NumPyro imports tqdm.auto, which asks a notebook for ipywidgets. Our bars need none.
    warnings.filterwarnings("ignore", "IProgress not found")
    import tqdm.auto  # noqa: F401

from bayeshmm import kernels
from bayeshmm.comparison import Comparison
from bayeshmm.data import Data
from bayeshmm.distribution import HiddenMarkov
from bayeshmm.hmm import HMM
from bayeshmm.hypotheses import Hypotheses
from bayeshmm.inference.estimators import NoEstimateError
from bayeshmm.loading import load
from bayeshmm.model.emissions.categorical import Bernoulli, Categorical
from bayeshmm.model.emissions.circular import VonMises
from bayeshmm.model.emissions.counts import Binomial, Multinomial, NegativeBinomial
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.emissions.gaussian import Gaussian, NormalInverseGamma
from bayeshmm.model.emissions.inflated import ZeroInflated
from bayeshmm.model.emissions.mixture import GaussianMixture
from bayeshmm.model.emissions.multivariate import MultivariateGaussian
from bayeshmm.model.emissions.positive import Gamma, LogNormal, Weibull
from bayeshmm.model.emissions.proportions import Beta
from bayeshmm.model.emissions.rates import Exponential, Poisson
from bayeshmm.model.emissions.real import StudentT
from bayeshmm.model.emissions.regression import Regression
from bayeshmm.model.emissions.wishart import NormalInverseWishart
from bayeshmm.model.logit import LogitTransitions
from bayeshmm.model.parameter import Shared
from bayeshmm.model.pooling import Pooled
from bayeshmm.model.transitions import Transitions
from bayeshmm.network import BayesNet
from bayeshmm.relatives import MarkovChain, Mixture
from bayeshmm.results.diagnostics import FitWarning
from bayeshmm.results.estimate import Estimate
from bayeshmm.results.fit import Fit
from bayeshmm.results.posterior import Posterior
from bayeshmm.selection import select_states

__version__ = "0.4.0"

__all__ = [
    "HMM",
    "BayesNet",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Comparison",
    "Data",
    "Estimate",
    "Exponential",
    "Family",
    "Fit",
    "FitWarning",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "HiddenMarkov",
    "Hypotheses",
    "LogNormal",
    "LogitTransitions",
    "MarkovChain",
    "Mixture",
    "Multinomial",
    "MultivariateGaussian",
    "NegativeBinomial",
    "NoEstimateError",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Poisson",
    "Pooled",
    "Posterior",
    "Regression",
    "Shared",
    "StudentT",
    "Transitions",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "kernels",
    "load",
    "select_states",
]
