"""The cases. Every family meets NUTS, and every conjugate one meets Gibbs too."""

from validation import channels as c
from validation.chain import Chain, Continuous
from validation.experiment import Case
from validation.memory import Stays, TwoClasses
from validation.terms import Curved, Exposed, Lagged, MeanAdjusted
from validation.vectors import Counts, Heavy, Linear

_VECTOR = Linear("vector", 2)
_REGRESSION = Linear("regression", 1, on_x=True, lagged=True)
_VAR = Linear("var", 2, lagged=True)
# In short sequences the first states say much about the transitions.
_SHORT = (4,) * 32
_LONG = (1500, 600, 1)  # long enough for lanes
_GROUPED = (50, 30, 20, 6, 14, 10)

CASES = {
    case.name: case
    for case in (
        Case("gibbs-overlap", "gibbs", (c.GAUSSIAN,), Chain(), lengths=(130,)),
        Case(
            "gibbs-mask", "gibbs", (c.POISSON, c.CATEGORICAL, c.LOG_NORMAL), Chain(3, cyclic=True)
        ),
        Case(
            "gibbs-stationary",
            "gibbs",
            (c.SHARED_SCALE, c.EXPONENTIAL, c.BERNOULLI, c.BINOMIAL),
            Chain(stationary=True),
            lengths=_SHORT,
        ),
        Case("gibbs-vectors", "gibbs", (_VECTOR, Counts()), Chain(3), revealed=0.1),
        Case(
            "gibbs-mixtures",
            "gibbs",
            (c.MIXTURE, c.inflated(c.POISSON), c.inflated(c.EXPONENTIAL)),
            Chain(),
        ),
        Case("gibbs-regression", "gibbs", (_REGRESSION, _VAR), Chain()),
        Case("gibbs-long", "gibbs", (c.GAUSSIAN, c.BERNOULLI), Chain(3), lengths=_LONG),
        Case(
            "nuts-stationary",
            "nuts",
            (c.GAUSSIAN, c.EXPONENTIAL, c.BERNOULLI, c.BINOMIAL, c.CATEGORICAL, Counts(), _VAR),
            Chain(stationary=True),
            lengths=_SHORT,
        ),
        Case(
            "nuts-mask",
            "nuts",
            (c.LOG_NORMAL, c.inflated(c.POISSON), c.MIXTURE, _VECTOR, _REGRESSION),
            Chain(3, cyclic=True),
        ),
        Case(
            "nuts-covariates",
            "nuts",
            (c.STUDENT, c.inflated(c.GAMMA), c.VON_MISES, c.WEIBULL, c.LOGISTIC_REGRESSION),
            Chain(on_x=True),
        ),
        Case(
            "nuts-pooling",
            "nuts",
            (c.POOLED_MEAN, c.POOLED_RATE, c.BETA, c.NEGATIVE_BINOMIAL, c.POISSON_REGRESSION),
            Chain(pooled=True),
            lengths=_GROUPED,
        ),
        Case(
            "nuts-terms",
            "nuts",
            (Curved(), Exposed(), Lagged()),
            Chain(starts_on_x=True),
            lengths=(8,) * 16,
        ),
        Case("nuts-rates", "nuts", (Heavy(),), Continuous(), lengths=(8,) * 16),
        Case("nuts-stays", "nuts", (c.GAUSSIAN,), Stays()),
        Case("nuts-hamilton", "nuts", (MeanAdjusted(),), Chain()),
        Case("gibbs-classes", "gibbs", (c.GAUSSIAN,), TwoClasses(), lengths=(8,) * 16),
        # Metropolis-Hastings takes the posteriors that are nearly normal, and NUTS the rest.
        Case("auto-metropolis", "auto", (c.GAMMA, c.POISSON), Chain(), lengths=(500, 200)),
        Case("nuts-long", "nuts", (c.STUDENT,), Chain(on_x=True), lengths=_LONG),
    )
}
