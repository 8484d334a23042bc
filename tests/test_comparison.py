import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshmm as bh
from bayeshmm.workflows.learning import LearningCurve

rng = np.random.default_rng(0)
STATE = np.arange(120) // 15 % 2
Y = rng.normal(4.0 * STATE, 1)
MODEL = bh.HMM(["low", "high"], bh.Gaussian())


@pytest.fixture(scope="module")
def comparison():
    return MODEL.compare_estimators(Y, sampler="gibbs")


def by_hand(fit, y, start):
    """For each step from `start`, the log of the mean over draws of p(y[t] | y[:t])."""
    draws = fit.draws.stack(n=("chain", "draw")).transpose("n", ...)
    belief, terms = draws["initial"].values, []
    for value in y:
        joint = belief * stats.norm.pdf(value, draws["loc"].values, draws["scale"].values)
        terms.append(np.log(joint.sum(1).mean()))
        belief = np.einsum("ni,nij->nj", joint / joint.sum(1)[:, None], draws["transition"].values)
    return np.array(terms[start:])


def test_scores_equal_scoring_the_tail_by_hand(comparison):
    for name, fit in comparison.fits.items():
        expected = by_hand(fit, Y, 96).sum()
        total, per_step, diff, _ = comparison.scores.loc[name]
        np.testing.assert_allclose([total, per_step], [expected, expected / 24], rtol=1e-9)
        assert diff == total - comparison.scores["log_density"].max()
    assert "Fitted to 96 of 120 steps" in repr(comparison)


def test_a_difference_and_its_error_come_from_the_same_terms():
    # A tail unlike the head is where a posterior's joint score parts from the sum of its terms.
    y = np.r_[Y[:96], np.random.default_rng(1).normal(4, 2.5, 24)]
    result = MODEL.compare_estimators(y, sampler="gibbs")
    terms = {name: by_hand(fit, y, 96) for name, fit in result.fits.items()}
    top = max(terms.values(), key=sum)
    expected = [[(x - top).sum(), 24 * stats.sem(x - top)] for x in terms.values()]
    np.testing.assert_allclose(result.scores[["diff", "dse"]], expected, atol=1e-9)
    assert result.fits["bayes"].score(y[96:], given=y[:96]) > terms["bayes"].sum() + 1
    choice = bh.select_states(MODEL, y, [2], sampler="gibbs")
    assert choice.table.loc[2, "holdout"] == pytest.approx(terms["bayes"].sum())


def test_only_observed_steps_are_scored():
    padded = np.r_[Y, [np.nan] * 16]
    plain, result = (
        MODEL.compare_estimators(y, len(y) - 96, estimators=["ml", "map"]) for y in (Y, padded)
    )
    np.testing.assert_allclose(result.scores, plain.scores, atol=1e-9)
    with pytest.raises(ValueError, match=r"16 step.* nothing is observed"):
        MODEL.compare_estimators(padded, 16)
    with pytest.raises(ValueError, match="nothing is observed"):
        bh.select_states(MODEL, padded, holdout=16)


def test_the_count_that_default_map_adds_is_told(comparison):
    note = "adds one count that the posterior lacks"
    assert comparison.extra_counts == ["transition", "initial"]
    assert f"For transition, initial, map {note}" in repr(comparison)
    assert [note in ax.get_xlabel() for ax in comparison.plot()] == [True] * 2 + [False] * 3
    legend = comparison.plot_transitions()[0, -1].get_legend()
    assert note in legend.get_texts()[1].get_text().replace("\n", " ")
    assert note in comparison.plot_learning_curve([96]).get_xlabel()
    plt.close("all")
    # The counted moves are 4, 2 and 2, 1. With the flat prior stated, MAP is their share.
    moves = list("aaabaabbaa")
    for given, stay, names in [(None, 5 / 8, ["transition"]), (1.0, 4 / 6, [])]:
        chain = bh.MarkovChain(["a", "b"], transitions=bh.Transitions(given), initial=[1, 0])
        result = chain.compare_estimators(moves, None, estimators=["map"])
        assert result.parameters.loc["transition[a, a]", "map"] == pytest.approx(stay)
        assert result.extra_counts == names and (note in repr(result)) == bool(names)


def test_each_sequence_gives_up_its_own_tail():
    result = MODEL.compare_estimators([Y[:50], Y[50:]], holdout=10, estimators=["map"])
    fit = result.fits["map"]
    expected = (by_hand(fit, Y[:50], 40) + by_hand(fit, Y[50:], 60)).sum()
    np.testing.assert_allclose(result.scores.loc["map"], [expected, expected / 20, 0, 0], rtol=1e-9)


def test_the_table_holds_each_fits_values(comparison):
    table, summary = comparison.parameters, comparison.fits["bayes"].summary()
    np.testing.assert_array_equal(
        table[["bayes", "bayes 5%", "bayes 95%"]], summary[["mean", "5%", "95%"]]
    )
    np.testing.assert_array_equal(table["ml"], comparison.fits["ml"].summary()["estimate"])


def test_labels_are_aligned_where_means_do_not_tell_states_apart():
    y = np.random.default_rng(1).normal(0, 1 + 5 * STATE)
    table = bh.HMM(2, bh.Gaussian()).compare_estimators(y, None, sampler="gibbs").parameters
    scales = table.loc[["scale[0]", "scale[1]"]]
    for name in ("ml", "map"):
        assert scales[name].between(scales["bayes 5%"], scales["bayes 95%"]).all()


def test_nothing_is_learned_from_the_tail(comparison):
    other = MODEL.compare_estimators(np.r_[Y[:96], 50 * Y[96:]], sampler="gibbs")
    assert other.fits["bayes"].priors == comparison.fits["bayes"].priors
    pd.testing.assert_frame_equal(other.parameters, comparison.parameters, check_exact=True)
    assert (other.scores < comparison.scores)["log_density"].all()


def test_a_reason_stands_in_for_a_missing_mode():
    model = bh.HMM(2, bh.Gaussian(), transitions=bh.Transitions(0.1))
    result = model.compare_estimators(Y, sampler="gibbs")
    assert list(result.fits) == list(result.scores.index) == ["ml", "bayes"]
    assert "map" not in result.parameters and "0.1 is below 1" in result.reasons["map"]
    assert result.reasons["map"] in repr(result)
    with pytest.raises(bh.NoEstimateError, match="below 1"):
        model.compare_estimators(Y, estimators=["map"])


def test_a_symbol_that_occurs_only_in_the_tail(tmp_path):
    symbols = [*np.where(STATE, "b", "a")[:-1].tolist(), "z"]
    model = bh.HMM(2, bh.Categorical())
    result = model.compare_estimators(symbols, estimators=["ml", "map"])
    ml, map_ = result.scores["log_density"]
    assert ml == -np.inf < map_ and result.parameters.loc["probs[0, z]", "ml"] == 0
    assert result.plot()[-1].texts[0].get_text() == "rules out the held-out data"
    plt.close("all")
    result.fits["map"].save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").score(symbols) == result.fits["map"].score(symbols)


def test_the_plot_shows_the_table(comparison):
    axes = comparison.plot()
    for name, line in zip(comparison.fits, axes[2].lines, strict=True):
        expected = comparison.parameters.loc[["loc[low]", "loc[high]"], name]
        np.testing.assert_array_equal(line.get_xdata(), expected)
    ax = plt.subplots()[1]
    assert comparison.plot(ax=ax) is ax
    plt.close("all")


def test_the_learning_curve(comparison):
    curve = comparison.learning_curve([2, 40, 96])
    np.testing.assert_allclose(curve.scores.loc[96], comparison.scores["per_step"], rtol=1e-9)
    assert curve.scores.loc[40, "map"] == pytest.approx(
        by_hand(MODEL.fit_map(Y[:40]), Y, 96).mean()
    )
    assert np.isnan(curve.scores.loc[2, "ml"]) and "no proper ML" in curve.problems[2, "ml"][0]
    assert "ml at 2" in repr(curve)
    np.testing.assert_array_equal(curve.plot().lines[2].get_ydata(), curve.scores["bayes"])
    plt.close("all")
    with pytest.raises(ValueError, match="needs held-out data"):
        MODEL.compare_estimators(Y, None, estimators=["map"]).learning_curve()


def test_scores_below_the_learning_curves_axis_are_marked():
    scores = pd.DataFrame({"ml": [-20.0, -2.1, -2], "bayes": [-2.2, -2.1, -2]}, [5, 20, 80])
    ax = LearningCurve(scores, {}).plot()
    floor = ax.get_ylim()[0]
    assert -20 < floor < -2.2 and ax.lines[-1].get_xydata().tolist() == [[5, floor]]
    assert [text.get_text() for text in ax.texts] == ["ML -20"]
    plt.close("all")


def row(report, name):
    return next(line for line in repr(report).splitlines() if line.startswith(name)).split()[1:]


def test_printing_keeps_the_digits_that_matter():
    result = MODEL.compare_estimators(Y + 1e9, sampler="gibbs")
    posterior = result.fits["bayes"]
    mean, _, low, high, r_hat, bulk, tail = row(posterior, "loc[high]")
    expected = posterior.summary().loc["loc[high]", ["mean", "5%", "95%"]]
    np.testing.assert_allclose(np.array([mean, low, high], float), expected, rtol=0, atol=0.006)
    assert re.fullmatch(r"\d\.\d{3}", r_hat) and bulk.isdigit() and tail.isdigit()
    for report in (result, result.fits["ml"]):
        assert float(row(report, "loc[high]")[0]) == pytest.approx(1e9 + 4, abs=0.5)


def test_long_tables_are_cut_short():
    fit = bh.HMM(20, bh.Gaussian(0, 1), initial=np.eye(20)[0]).with_params(transition=np.eye(20))
    assert len(repr(fit).splitlines()) < 70 and "(400 more rows)" in repr(fit)


def test_html_is_escaped():
    model = bh.HMM(["<script>", "a&b"], bh.Gaussian())
    result = model.compare_estimators(Y, estimators=["map"])
    with pytest.warns(bh.FitWarning):
        troubled = bh.HMM(["<script>", "a&b"], {"<img>": bh.Gaussian()}).fit_map(
            {"<img>": Y}, max_iter=1
        )
    for html in (result._repr_html_(), troubled._repr_html_()):
        assert "<table" in html and "&lt;script&gt;" in html and "a&amp;b" in html
        assert "<script" not in html and "<img" not in html


def test_one_warning_names_the_estimator_and_the_callers_line():
    with pytest.warns(bh.FitWarning, match="^bayes: ") as caught:
        result = MODEL.compare_estimators(Y, sampler="gibbs", num_samples=20)
    assert [warning.filename for warning in caught] == [__file__]
    assert "Problem with bayes" in repr(result)
