import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.dates import date2num
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text
from scipy import stats
from scipy.special import expit

import bayeshmm as bh
from bayeshmm.data import as_table
from bayeshmm.results.plots.style import PALETTE
from bayeshmm.support.precision import double

rng = np.random.default_rng(0)
STATE = np.arange(120) // 15 % 2
Y = pd.Series(rng.normal(4.0 * STATE, 1), pd.date_range("2020", periods=120), name=r"$\nosuch$")
Y.iloc[40:44] = np.nan
NAMES = ["_low", "<b>$a^$</b>"]
MODEL = bh.HMM(NAMES, bh.Gaussian())
CHAIN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
PLOTS = ["transitions", "stationary", "graph", "states", "emissions", "forecast", "residuals"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def comparison():
    return MODEL.compare_estimators(Y, holdout=None, sampler="gibbs")


@pytest.fixture(scope="module")
def posterior(comparison):
    return comparison.fits["bayes"]


def texts(ax):
    figure = np.ravel(ax)[0].figure
    figure.canvas.draw()
    return [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]


def lines(ax, colour):
    return [line for line in ax.lines if to_hex(line.get_color()) == colour.lower()]


@pytest.mark.parametrize("name", PLOTS)
@pytest.mark.parametrize("estimator", ["ml", "bayes"])
def test_plots_take_ax_and_keep_labels_as_text(comparison, estimator, name):
    settings = dict(plt.rcParams)
    ax = plt.subplots()[1]
    assert getattr(comparison.fits[estimator], f"plot_{name}")(ax=ax) is ax
    assert len(plt.get_fignums()) == 1 and dict(plt.rcParams) == settings
    shown = " ".join(texts(ax))
    assert all(label in shown for label in ([Y.name] if name == "residuals" else NAMES))


def test_transition_densities_and_marks(comparison, posterior):
    grid = comparison.plot_transitions()
    for (i, j), cell in np.ndenumerate(grid):
        x, density = lines(cell, PALETTE[j])[0].get_data()
        assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
        mean = float(posterior.params["transition"][i, j])
        assert np.trapezoid(x * density, x) == pytest.approx(mean, abs=0.003)
        marked = [line.get_xdata()[0] for line in cell.lines[:2]]
        assert marked == [comparison.fits[n].params["transition"][i, j] for n in ("ml", "map")]


def test_marks_follow_the_posteriors_labels(comparison, posterior):
    swapped = MODEL.fit_ml(Y, init={"loc": [4, 0], "scale": [1, 1]})
    mark = posterior.plot_transitions(ml=swapped)[0, 0].lines[0].get_xdata()[0]
    assert mark == pytest.approx(float(comparison.fits["ml"].params["transition"][0, 0]), abs=1e-4)


def test_states_lie_on_their_dates_with_skipped_times_as_gaps(posterior):
    kept = Y.dropna()
    ax = posterior.plot_states(bh.Data(kept.iloc[::-1], time=kept.index[::-1], freq="D"))
    dots = ax.collections[0]
    np.testing.assert_array_equal(
        dots.get_offsets().data[STATE >= 0][Y.notna()].T, [date2num(kept.index), kept]
    )
    colours = np.array([to_hex(c).upper() for c in dots.get_facecolors()])
    np.testing.assert_array_equal(
        colours, np.take(PALETTE, posterior.smooth().to_numpy().argmax(1))
    )
    assert np.isnan(ax.lines[0].get_ydata()[41:45]).all()


def test_sequences_are_not_joined(posterior):
    data = bh.Data(Y.fillna(0).to_numpy(), sequence=["$a"] * 50 + ["b"] * 70)
    ax = posterior.plot_states(data)
    assert np.isnan(ax.lines[-1].get_ydata()[51]) and "$a" in texts(ax)
    assert len(posterior.plot_states(data, sequence="b").collections[0].get_offsets()) == 70
    ax = posterior.plot_forecast(5, given=data, sequence="b")
    assert "sequence b" in texts(ax)
    np.testing.assert_array_equal(
        ax.lines[1].get_ydata(), posterior.forecast(5, given=data).mean.loc["b"].iloc[:, 0]
    )


def test_many_sequences_get_a_row_each(posterior):
    paths = [[1, 1, 1, 1], [0, 0, 1], [0, 0, 0, 0]] * 7
    parts = [pd.Series(4.0 * np.array(path), 1990 + np.arange(len(path))) for path in paths]
    ax = posterior.plot_states(parts)
    rows = ax.collections[0].get_array().filled(-1).tolist()
    assert rows == [[0, 0, 0, 0]] * 7 + [[0, 0, 1, -1]] * 7 + [[1, 1, 1, 1]] * 7
    assert ax.get_xlim() == (1989.5, 1993.5) and set(NAMES) <= set(texts(ax))
    assert len(posterior.plot_states(parts, column=Y.name).collections[0].get_offsets()) == 77


def test_a_forecast_of_trading_days_keeps_the_dates_of_the_past(posterior):
    past = Y.set_axis(pd.bdate_range("2020", periods=121).delete(100))
    ax = posterior.plot_forecast(20, given=past)
    ticks = {label.get_text(): label.get_position()[0] for label in ax.get_xticklabels()}
    assert ticks["+20"] == 139 and ticks[f"{past.index[99]:%Y-%m-%d}"] == 99


def test_a_long_series_of_eight_states_stays_light():
    fit = bh.HMM(8, bh.Gaussian(3.0 * np.arange(8), 1), initial=np.full(8, 1 / 8)).with_params(
        transition=0.92 * np.eye(8) + 0.01
    )
    ax = fit.plot_states(rng.normal(np.arange(100_000) // 500 % 8 * 3, 1))
    dots, *areas = ax.collections
    assert len(dots.get_offsets()) <= 20_000 and dots.get_rasterized()
    assert [to_hex(area.get_facecolor()[0]).upper() for area in areas] == list(PALETTE)
    assert max(len(area.get_paths()[0]) for area in areas) < 10_000


def test_emission_curves_are_weighted_densities(comparison):
    fit = comparison.fits["ml"]
    ax, shares = fit.plot_emissions(), fit.smooth()[Y.notna()].mean().to_numpy()
    for k in range(2):
        x, y = lines(ax, PALETTE[k])[0].get_data()
        density = stats.norm.pdf(x, fit.params["loc"][k], fit.params["scale"][k])
        np.testing.assert_allclose(y, shares[k] * density, rtol=1e-9)


def test_emissions_of_counts_symbols_vectors_and_zeros():
    data = pd.DataFrame(
        {
            "n": rng.poisson(1 + 5 * STATE),
            "s": np.where(STATE, "$x", "_y"),
            "a": Y.to_numpy(),
            "b": rng.normal(size=120),
            "g": rng.gamma(2, size=120) * (np.arange(120) % 4 > 0),
            "k": rng.binomial(5, 0.3, 120),
            "of": 5 + np.arange(120) % 2 * 4,
        }
    )
    emissions = {
        "n": bh.Poisson([1, 6]),
        "s": bh.Categorical(["_y", "$x"], [[0.9, 0.1], [0.3, 0.7]]),
        ("a", "b"): bh.MultivariateGaussian([[0, 0], [4, 1]], [[1, 0.5], [0.5, 4]]),
        "g": bh.ZeroInflated(bh.Exponential(0.5), gate=0.25),
        "k": bh.Binomial("of", 0.3),
    }
    fit = bh.HMM(2, emissions).with_params(**CHAIN)
    share = fit.smooth(data)[1].mean()
    counts, symbols, _, second, gated, bounded = fit.plot_emissions(data).flat
    expected = {
        counts: stats.poisson(6).pmf,
        second: stats.norm(1, 2).pdf,
        gated: lambda x: 0.75 * stats.expon(scale=2).pdf(x),
    }
    for ax, density in expected.items():
        x, y = lines(ax, PALETTE[1])[0].get_data()
        np.testing.assert_allclose(y, share * density(x), rtol=1e-9)
    assert "25% are exactly 0" in gated.get_xlabel() and "$x" in texts(symbols)
    np.testing.assert_allclose(symbols.containers[2].datavalues, share * np.array([0.3, 0.7]))
    x, y = lines(bounded, PALETTE[1])[0].get_data()
    mixed = (stats.binom.pmf(x, 5, 0.3) + stats.binom.pmf(x, 9, 0.3)) / 2
    np.testing.assert_allclose(y / share, mixed, atol=0.01)


def test_long_symbols_are_turned():
    for symbols, angle in [
        ("abcdefghi", 0),
        ([f"{c} Foremen and kindred" for c in "abcdefghi"], 30),
    ]:
        family = bh.Categorical(list(symbols), np.full((2, 9), 1 / 9))
        ax = bh.HMM(2, family).with_params(**CHAIN).plot_emissions(list(symbols))
        assert {label.get_rotation() for label in ax.get_xticklabels()} == {angle}


def test_the_graph_has_no_arrow_for_a_forbidden_move():
    fit = bh.HMM(3, bh.Gaussian(0, 1), initial=[1, 0, 0]).with_params(
        transition=[[0.9996, 0.0004, 0], [0.25, 0.745, 0.005], [0, 0, 1]]
    )
    ax = fit.plot_graph()
    assert len(ax.findobj(FancyArrowPatch)) == 2
    assert {"0.9996", "0.0004", "0.25", "1"} <= set(texts(ax))


def test_the_graph_keeps_the_exits_of_a_sticky_state():
    fit = bh.HMM(3, bh.Gaussian(0, 1), initial=[1, 0, 0]).with_params(
        transition=[[0.985, 0.01, 0.005], [0.002, 0.995, 0.003], [0.2, 0.005, 0.795]]
    )
    ax = fit.plot_graph()
    assert len(ax.findobj(FancyArrowPatch)) == 5
    assert "Not drawn: rare moves, up to 3% of a state's exits" in texts(ax)
    assert len(fit.plot_graph(min_prob=0.01).findobj(FancyArrowPatch)) == 3


def test_the_fan_is_the_forecasts_interval(posterior):
    forecast = posterior.forecast(10, prob=0.8)
    ax = posterior.plot_forecast(forecast)
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert (y.min(), y.max()) == (forecast.lower.min(axis=None), forecast.upper.max(axis=None))
    assert x.min() == date2num(pd.Timestamp("2020-04-30")) and "80% interval" in texts(ax)


def test_residual_panels(posterior):
    _, quantiles, memory = posterior.plot_residuals()
    residuals = posterior.residuals().iloc[:, 0]
    np.testing.assert_array_equal(
        quantiles.collections[1].get_offsets()[:, 1], np.sort(residuals.dropna())
    )
    assert memory.collections[1].get_segments()[0][1, 1] == pytest.approx(
        residuals.autocorr(), abs=0.02
    )
    assert memory.lines[0].get_ydata()[0] == pytest.approx((residuals**2).autocorr(), abs=0.02)


def test_bad_arguments_are_named(posterior):
    for call, words in [
        (lambda: posterior.plot_states(column="z"), "column must be one of"),
        (lambda: posterior.plot_emissions(Y.name), "pass column="),
        (lambda: posterior.plot_states(sequence="z"), "sequence must be one of"),
        (lambda: posterior.plot_transitions("z"), "no covariates"),
        (lambda: posterior.plot_transitions(ml=posterior), "fit_ml"),
        (lambda: posterior.plot_transitions(ax=plt.subplots(3)[1]), "2 x 2"),
        (lambda: posterior.plot_emissions(prob=90), "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    many = bh.HMM(145, bh.Gaussian(0, 1), initial=np.eye(145)[0])
    with pytest.raises(ValueError, match="limit is 144"):
        many.with_params(transition=np.full((145, 145), 1 / 145)).plot_dwell()


def test_regression_densities_average_over_covariates_and_lags():
    data = pd.DataFrame({"y": Y.fillna(0).to_numpy(), "x": np.cos(np.arange(120))})
    family = bh.Regression(["x"], lags=1, coef=[[0, 1, 0.5], [2, -1, 0.5]], scale=1)
    fit = bh.HMM(2, {"y": family}).with_params(**CHAIN)
    x, y = lines(fit.plot_emissions(data), PALETTE[1])[0].get_data()
    means, weights = (2 - data["x"] + 0.5 * data["y"].shift())[1:], fit.smooth(data)[1][1:]
    expected = stats.norm.pdf(x[:, None], means) @ weights / 119
    np.testing.assert_allclose(y, expected, atol=0.03 * expected.max())


def test_transitions_against_a_covariate():
    data = pd.DataFrame({"y": Y.to_numpy(), "$x": np.cos(np.arange(120)), "kind": ["a", "$b"] * 60})
    model = bh.HMM(2, {"y": bh.Gaussian()}, transitions=bh.LogitTransitions(["$x", "kind"]))
    table = as_table(data)
    joint = double(model.bind)(table)
    coef = np.random.default_rng(0).normal(size=(200, 2, 2, 3)) * (1 - np.eye(2))[..., None]
    draws = {name: np.broadcast_to(x, (200, *x.shape)) for name, x in joint.start.items()}
    fit = bh.Fit(model, joint, joint.pack(draws | {"transition_coef": coef})[None], table)
    cell = fit.plot_transitions(at={"kind": "$b"}, prob=0.5)[0, 1]
    x, mean = cell.lines[0].get_data()
    assert (x[0], x[-1]) == (data["$x"][1:].min(), data["$x"][1:].max())  # those of the moves
    leaving, back = (expit(coef[:, i, 1 - i, :1] + coef[:, i, 1 - i, 1:2] * x) for i in range(2))
    np.testing.assert_allclose(mean, leaving.mean(0))
    band = cell.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(np.quantile(leaving, 0.75, axis=0).max())
    ax = fit.plot_stationary("$x", at={"kind": "$b"})
    np.testing.assert_allclose(ax.lines[1].get_ydata(), (leaving / (leaving + back)).mean(0))
    assert {"a", "$b"} <= set(texts(fit.plot_stationary("kind")))


def test_pooled_densities_average_over_the_groups():
    data = bh.Data({"y": Y.fillna(0).to_numpy(), "who": ["p"] * 30 + ["q"] * 90}, sequence="who")
    fit = bh.HMM(2, {"y": bh.Gaussian(bh.Pooled("who"), 1)}).with_params(
        **CHAIN, y_loc=[0, 4], y_loc_spread=1, y_loc_by_group={"p": [0, 3], "q": [0, 5]}
    )
    x, y = lines(fit.plot_emissions(data), PALETTE[1])[0].get_data()
    expected = stats.norm.pdf(x[:, None], np.repeat([3, 5], [30, 90])) @ fit.smooth(data)[1] / 120
    np.testing.assert_allclose(y, expected, atol=0.03 * expected.max())


def test_many_states_and_columns_get_heat_maps():
    rng = np.random.default_rng(0)
    matrix, loc = rng.dirichlet(np.ones(17), 17), 3 * rng.normal(size=(17, 80))
    model = bh.HMM(17, bh.Gaussian(loc, np.ones((17, 80))), initial=np.ones(17) / 17)
    fit = model.with_params(transition=matrix)
    frame = fit.simulate(130)
    data = frame.drop(columns="state")
    np.testing.assert_allclose(fit.plot_transitions().images[0].get_array(), matrix)
    means = ((data - data.mean()) / data.std(ddof=0)).groupby(frame["state"]).mean()
    drawn = fit.plot_emissions(data).collections[0].get_array()
    np.testing.assert_allclose(drawn[:, means.index], means.T, atol=1e-9)
    for axes in (fit.plot_states(data), fit.plot_residuals(data)):
        assert axes[0].figure.get_size_inches().max() <= 14
