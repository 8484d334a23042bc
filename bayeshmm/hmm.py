"""The hidden Markov model, and the ways to fit it."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayeshmm.data import Table
from bayeshmm.inference import estimators
from bayeshmm.inference.prior_draws import draw_prior
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.inference.search.init import Earlier
from bayeshmm.inference.variational import approximation
from bayeshmm.model.conjugate.base import Goal
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.labelled import aligned
from bayeshmm.model.reading import table_for
from bayeshmm.model.specification import Specification
from bayeshmm.results.base import Prepared
from bayeshmm.results.checks.replicates import without_lagged_values
from bayeshmm.results.diagnostics import warn
from bayeshmm.results.estimate import Estimate
from bayeshmm.results.fit import Fit
from bayeshmm.results.posterior import Posterior
from bayeshmm.results.variational import Variational
from bayeshmm.support.limits import require_count
from bayeshmm.support.precision import double
from bayeshmm.support.workers import Workers
from bayeshmm.workflows import backtesting, comparison

_complete = compiled(Joint.complete)


@dataclass(frozen=True, eq=False, repr=False)
class HMM(Specification):
    """A hidden Markov model. It is immutable: fitting returns a new object.

    Args:
        states: Their number, or their names.
        emissions: One family for all columns that have no other role, or `{column: family}` for
            channels that are independent given the state. A tuple of columns keys a vector.
        transitions: The prior on the transition matrix, or another kind of dynamics.
        initial: None for a free distribution with a flat Dirichlet prior, a NumPyro `Dirichlet`,
            fixed probabilities, or "stationary".
        order_by: The emission parameter by which states are numbered, smallest first. By default
            the mean, or the spread where the means cannot be told apart.

    >>> from bayeshmm import Categorical
    >>> weather = HMM(["rainy", "sunny"], Categorical(["walk", "shop", "clean"])).with_params(
    ...     initial=[0.6, 0.4],
    ...     transition=[[0.7, 0.3], [0.4, 0.6]],
    ...     probs=[[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]],
    ... )
    >>> weather.decode(["walk", "shop", "clean"]).tolist()
    ['sunny', 'rainy', 'rainy']
    """

    compare_estimators = comparison.compare_estimators
    backtest = backtesting.backtest

    @double
    def with_params(self, **values: Any) -> Fit:
        """The model at known values of all its free parameters."""
        joint = self.bind(None, values)
        params = joint.start
        if joint.initial.is_stationary and "initial" in params:
            params = jax.device_get(_complete(joint, params))
            given = values.get("initial", params["initial"])
            given = aligned("initial", given, (("state", self.states),), absent=0.0)
            if not np.allclose(given, params["initial"], atol=2e-3):
                raise ValueError("initial follows from the transition matrix here; leave it out.")
        return Fit(self, joint, joint.pack(params)[None, None], None)

    def fit_ml(
        self,
        data: Any,
        *,
        restarts: int | None = None,
        init: Mapping[str, Any] | Fit | None = None,
        max_iter: int = 5000,
        tol: float = 1e-7,
        seed: int = 0,
        progress: bool = True,
        executor: Executor | None = None,
    ) -> Estimate:
        """Maximum likelihood, with no prior: by Baum-Welch, or else by gradient ascent.

        Args:
            restarts: The least number of starts. By default 6 to 30, and the best is then varied.
                Under 6 there is no varying.
            init: Start values, or a fit of this model or of a simpler one. Only what it leaves open
                is searched for, and the result keeps its labels.
            max_iter: The most iterations for one start.
            tol: A start has converged once further iterations gain less log-likelihood than this.
            progress: Whether slow work shows a bar on a terminal or in a notebook.
            executor: Where to run the starts; by default on threads.
        """
        return self._estimate("ml", data, restarts, init, max_iter, tol, seed, progress, executor)

    def fit_map(
        self,
        data: Any,
        *,
        restarts: int | None = None,
        init: Mapping[str, Any] | Fit | None = None,
        max_iter: int = 5000,
        tol: float = 1e-7,
        seed: int = 0,
        progress: bool = True,
        executor: Executor | None = None,
    ) -> Estimate:
        """The mode of the posterior density over the reported parameters. Arguments as `fit_ml`."""
        return self._estimate("map", data, restarts, init, max_iter, tol, seed, progress, executor)

    @double
    def fit_bayes(
        self,
        data: Any,
        *,
        sampler: str = "auto",
        num_chains: int = 4,
        num_samples: int = 1000,
        num_warmup: int | None = None,
        init: Mapping[str, Any] | Fit | None = None,
        seed: int = 0,
        progress: bool = True,
        executor: Executor | None = None,
    ) -> Posterior:
        """Draws from the posterior, with states labelled alike in all of them.

        Chains that mix slowly are run longer and thinned to `num_samples` draws each. If there are
        several modes, the draws fall in each in proportion to its mass.

        Args:
            sampler: "gibbs" for conjugate models, "nuts" for any, "metropolis" where the posterior
                is nearly normal, or "auto" for the fastest that suits.
            num_warmup: Iterations to discard. By default as many as the chains need.
            init: As for `fit_ml`: a start, whose labels the draws keep. Other modes count too.
            executor: Where to run the chains; by default on threads.
        """
        table = table_for(self, data)
        with Workers(progress, executor) as workers:
            joint, run, labelled = estimators.sample(
                self,
                table,
                workers,
                sampler=sampler,
                num_chains=num_chains,
                num_samples=num_samples,
                num_warmup=num_warmup,
                init=_start_from(init),
                seed=seed,
            )
        num_modes = 1 if run.weighed is None else len(run.weighed.mass)
        made = (run.sampler, run.stats, run.thin, num_modes, run.mixing, labelled)
        posterior = Posterior(
            self, joint, run.packed, _used(joint, table), *made, weighed=run.weighed
        )
        warn(posterior.problems, stacklevel=3)
        return posterior

    @double
    def fit_vi(
        self,
        data: Any,
        *,
        factorization: str = "structured",
        restarts: int | None = None,
        init: Mapping[str, Any] | Fit | None = None,
        max_iter: int = 5000,
        tol: float = 1e-7,
        num_samples: int = 4000,
        seed: int = 0,
        progress: bool = True,
        executor: Executor | None = None,
    ) -> Variational:
        """Variational Bayes for conjugate models: as quick as MAP, with intervals too narrow.

        Args:
            factorization: "structured" keeps the states a chain, apart from the parameters.
                "mean_field" makes all steps independent too.
            init: As for `fit_ml`. A variational fit with the same priors is resumed exactly.
            num_samples: The number of independent draws from the approximation.

        Other arguments are as for `fit_ml`, with the ELBO for the log-likelihood.
        """
        table = table_for(self, data)
        with Workers(progress, executor, table.num_steps * len(self.states)) as workers:
            joint, best = approximation.approximate(
                self,
                table,
                workers,
                factorization=factorization,
                restarts=restarts,
                init=_start_from(init),
                resume=(init.joint, init.factors) if isinstance(init, Variational) else None,
                max_iter=max_iter,
                tol=tol,
                num_samples=num_samples,
                seed=seed,
            )
        drawn: Any = ("vi", {}, 1, 1, None, best.labelled)
        climbed = (factorization, best.trace, best.converged, best.factors)
        fit = Variational(self, joint, best.packed[None], _used(joint, table), *drawn + climbed)
        warn(fit.problems, stacklevel=3)
        return fit

    @double
    def sample_prior(self, data: Any, *, num_samples: int = 1000, seed: int = 0) -> Fit:
        """Draws from the prior, for prior predictive `simulate` and `predictive_check`.

        The data only set the columns and the scale of default priors.
        """
        table = table_for(self, data)
        joint = estimators.as_sampled(self, table)[0]
        packed = draw_prior(joint, require_count("num_samples", num_samples), seed)
        return Fit(self, joint, packed[None], _used(joint, table))

    @double
    def numpyro_model(self, data: Any) -> Callable[..., None]:
        """The generative model that NUTS samples, as a NumPyro model of no arguments.

        Each free parameter is a site, and the states are summed out in a factor "log_likelihood".
        Called with `observed=False` it simulates the sites "state" and "observed" instead.
        """
        table = table_for(self, data)
        joint, batch = estimators.as_sampled(self, table)
        return joint.numpyro_model(batch, without_lagged_values(joint, Prepared(table, batch)))

    @double
    def _estimate(
        self,
        goal: Goal,
        data: Any,
        restarts: int | None,
        init: Mapping[str, Any] | Fit | None,
        max_iter: int,
        tol: float,
        seed: int,
        progress: bool,
        executor: Executor | None,
    ) -> Estimate:
        table = table_for(self, data)
        with Workers(progress, executor, table.num_steps * len(self.states)) as workers:
            joint, best, labelled = estimators.estimate(
                self,
                table,
                goal,
                workers,
                restarts=restarts,
                init=_start_from(init),
                max_iter=max_iter,
                tol=tol,
                seed=seed,
            )
        made = (goal, best.log_likelihood, bool(best.converged), best.iterations, labelled)
        estimate = Estimate(self, joint, best.packed[None, None], _used(joint, table), *made)
        warn(estimate.problems, stacklevel=4)
        return estimate


def _start_from(init: Any) -> Mapping[str, Any] | Earlier | None:
    if not isinstance(init, Mapping | Fit | None):
        raise ValueError(f"init must be a dict of parameter values or a fit, got {init!r}.")
    return Earlier(init.joint, init.centre) if isinstance(init, Fit) else init


def _used(joint: Joint, table: Table) -> Table:
    """A fit keeps no column that its model does not read."""
    return table.select(joint.columns_used(table))
