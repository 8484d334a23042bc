"""Fast, exact Bayesian hidden Markov models, with ML and MAP beside them."""

import warnings

with warnings.catch_warnings():
    # NumPyro imports tqdm.auto, which asks a notebook for ipywidgets. Our bars need none.
    warnings.filterwarnings("ignore", "IProgress not found")
    import tqdm.auto  # noqa: F401

from bayeshmm import kernels
from bayeshmm.data import Data
from bayeshmm.distribution import HiddenMarkov
from bayeshmm.hmm import HMM
from bayeshmm.inference.refusals import NoEstimateError
from bayeshmm.loading import load
from bayeshmm.model.conjugate.normal_inverse_gamma import NormalInverseGamma
from bayeshmm.model.conjugate.normal_inverse_wishart import NormalInverseWishart
from bayeshmm.model.dynamics.classes import Classes
from bayeshmm.model.dynamics.logit import LogitTransitions
from bayeshmm.model.dynamics.markov import Transitions
from bayeshmm.model.dynamics.rates import Rates
from bayeshmm.model.dynamics.semi_markov import SemiMarkov
from bayeshmm.model.emissions.categorical import Bernoulli, Categorical
from bayeshmm.model.emissions.circular import VonMises
from bayeshmm.model.emissions.counts import Binomial, Multinomial, NegativeBinomial
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.emissions.gaussian import Gaussian
from bayeshmm.model.emissions.inflated import ZeroInflated
from bayeshmm.model.emissions.mixture import GaussianMixture
from bayeshmm.model.emissions.multivariate import MultivariateGaussian, MultivariateStudentT
from bayeshmm.model.emissions.positive import Gamma, LogNormal, Weibull
from bayeshmm.model.emissions.proportions import Beta
from bayeshmm.model.emissions.rates import Exponential, Poisson
from bayeshmm.model.emissions.real import StudentT
from bayeshmm.model.emissions.regression.family import Regression
from bayeshmm.model.parameters.parameter import Shared
from bayeshmm.model.terms.stated import Cyclic, Lags, Linear, Offset, Pooled, Smooth
from bayeshmm.network import BayesNet
from bayeshmm.relatives import MarkovChain, Mixture
from bayeshmm.results.diagnostics import FitWarning
from bayeshmm.results.estimate import Estimate
from bayeshmm.results.fit import Fit
from bayeshmm.results.posterior import Posterior
from bayeshmm.workflows.comparison import Comparison
from bayeshmm.workflows.hypotheses import Hypotheses
from bayeshmm.workflows.ranking import compare
from bayeshmm.workflows.selection import select_states

__version__ = "0.4.0"

__all__ = [
    "HMM",
    "BayesNet",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Classes",
    "Comparison",
    "Cyclic",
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
    "Lags",
    "Linear",
    "LogNormal",
    "LogitTransitions",
    "MarkovChain",
    "Mixture",
    "Multinomial",
    "MultivariateGaussian",
    "MultivariateStudentT",
    "NegativeBinomial",
    "NoEstimateError",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Offset",
    "Poisson",
    "Pooled",
    "Posterior",
    "Rates",
    "Regression",
    "SemiMarkov",
    "Shared",
    "Smooth",
    "StudentT",
    "Transitions",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "compare",
    "kernels",
    "load",
    "select_states",
]
