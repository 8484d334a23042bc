from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest

import bayeshmm as bh

POISSON = bh.HMM(2, bh.Poisson())


def counts(rates, steps=135, stay=0.85, seed=0):
    random = np.random.default_rng(seed)
    moves = (random.random(steps) > stay) * random.integers(1, max(len(rates), 2), steps)
    return random.poisson(np.array(rates)[moves.cumsum() % len(rates)])


@pytest.mark.parametrize("rates", [[8], [3, 20], [2, 15, 45]])
@pytest.mark.slow
def test_finds_the_number_of_states(rates):
    sizes = list(range(1, len(rates) + 2))
    result = bh.select_states(POISSON, counts(rates), sizes, num_chains=2, num_samples=300)
    table = result.table
    assert result.criterion == "loo" and result.best == len(rates) == table["bic"].idxmin()
    assert [len(fit.states) for fit in result.fits.values()] == sizes
    assert table["loo_diff"].max() == 0 and (table["holdout_se"] > 0).all()
    assert all(text in table["problems"][k] for k in sizes for text in result.fits[k].problems)
    assert f"Recommended: {len(rates)} state" in repr(result)
    ax = result.plot()
    assert len(ax.containers) == 4 and result.plot(ax) is ax
    plt.close("all")


def test_scores_are_those_of_separate_fits_on_the_executor():
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *args):
            self.tasks += 1
            return super().submit(*args)

    y = counts([3, 20])
    with Counting(1) as pool:
        result = bh.select_states(POISSON, y, [2, 1], estimator="map", holdout=35, executor=pool)
    assert pool.tasks and "loo" not in result.table and result.best == 2
    held_out = POISSON.fit_map(y[:100]).score(y[100:], given=y[:100])
    assert result.table["holdout"][2] == pytest.approx(held_out)
    assert result.table["aic"][2] == pytest.approx(POISSON.fit_ml(y).aic)


def test_warnings_go_to_the_table_and_later_fits_still_warn():
    y = counts([3, 5])
    result = bh.select_states(POISSON, y, [2], estimator="ml", max_iter=1)
    assert "did not converge" in result.table["problems"][2]
    with pytest.warns(bh.FitWarning, match="did not converge") as caught:
        POISSON.fit_ml(y, max_iter=1)
    assert caught[0].filename == __file__


def test_the_report_says_what_speaks_against_its_choice():
    result = bh.select_states(POISSON, counts([3, 5]), [1, 2], estimator="ml", max_iter=1)
    table = result.table.assign(aic=[9, 0], bic=[0, 9], problems=["", "<b>one\ntwo"])
    report = replace(result, table=table.drop(columns="holdout"), best=2, criterion="aic")
    verdict, others, *notes = repr(report).splitlines()[3:]
    assert "Its fit has problems" in verdict and others == "Other criteria differ: 1 by bic."
    assert notes == ["With 2: <b>one", "With 2: two"]
    html = report._repr_html_()
    assert "<table" in html and "&lt;b&gt;one" in html and "<b>" not in html


def test_a_symbol_first_met_in_the_tail_is_scored():
    model = bh.HMM(1, bh.Categorical())
    result = bh.select_states(model, list("aabab" * 4 + "c"), [1], estimator="map", holdout=1)
    assert result.table["holdout"][1] == pytest.approx(np.log(1 / 23))


@pytest.mark.parametrize(
    ("initial", "best", "bic"), [("stationary", 3, [703.33, 700.98]), (None, 2, [707.12, 708.46])]
)
def test_bic_on_the_earthquakes(reference, initial, best, bic):
    y, model = reference("earthquakes")[0]["count"], bh.HMM(2, bh.Poisson(), initial=initial)
    result = bh.select_states(model, y, [2, 3], estimator="ml", holdout=None)
    np.testing.assert_allclose(result.table["bic"], bic, atol=0.01)
    assert result.best == best


@pytest.mark.slow
def test_priors_beat_ml_on_short_series():
    scores = []
    for seed in range(25):
        y = counts([2, 6], steps=130, seed=seed)
        with bh.results.diagnostics.quietly():
            options = {"sampler": "gibbs", "num_chains": 2, "num_samples": 300}
            result = POISSON.compare_estimators(y, holdout=100, **options)
        scores.append(result.scores["per_step"])
    ml, *others = np.mean(scores, 0)
    assert min(others) > ml


@pytest.mark.parametrize(
    "model",
    [
        bh.HMM(2, bh.Poisson(), transitions=bh.Transitions(allowed=[[1, 1], [0, 1]])),
        bh.HMM(2, bh.Poisson(), transitions=bh.Transitions(concentration=[[5, 1], [1, 5]])),
        bh.HMM(2, bh.Poisson(rate=dist.Gamma(np.array([1.0, 9.0]), 1.0))),
        bh.HMM(2, bh.Poisson(rate=[1, 5])),
        bh.HMM(2, bh.Poisson(), initial=[1, 0]),
    ],
)
def test_refuses_a_fixed_number_of_states(model):
    with pytest.raises(ValueError, match="fix the number of states at 2"):
        bh.select_states(model, [1, 2, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_states": 3}, "must list"),
        ({"num_states": []}, "empty"),
        ({"num_states": range(1, 10**12)}, "limit is 1,000"),
        ({"num_states": [0, 1]}, "1 or more"),
        ({"estimator": "em"}, "estimator must be"),
        ({"criterion": "waic"}, "criterion must be"),
        ({"criterion": "loo", "estimator": "ml"}, "needs a posterior"),
        ({"criterion": "holdout", "holdout": None}, "needs holdout"),
        ({"data": bh.Data([1, 2], known_states=[0, None])}, "known_states"),
    ],
)
def test_refuses_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        bh.select_states(POISSON, **{"data": [1, 2, 3]} | options)
