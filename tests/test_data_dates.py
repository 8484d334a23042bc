"""Dates that the data carry, with no `time=`: in an index, a coordinate or a column."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from enumeration import enumerate_paths
from numpy.testing import assert_allclose, assert_array_equal
from pandas.tseries.holiday import USFederalHolidayCalendar
from scipy import stats

import bayeshmm as bh
from bayeshmm.data import Data, as_table
from bayeshmm.model.reading import table_for

nan = np.nan
YEAR = pd.date_range("2024-01-01", periods=366)
HOLIDAYS = USFederalHolidayCalendar().holidays("2024", "2025")
TRADING = pd.bdate_range("2024-01-01", "2024-12-31").difference(HOLIDAYS)
DAYS = pd.date_range("2024-01-30", periods=7)
Y = np.array([0.1, 0.5, 2.2, 1.9, -0.3, 1.1, 2.5])
CHAIN = {"initial": [0.8, 0.2], "transition": [[0.9, 0.1], [0.3, 0.7]]}
MODEL = bh.HMM(2, bh.Gaussian())
KNOWN = MODEL.with_params(**CHAIN, loc=[0, 2], scale=1)

FORMS = {
    "index": lambda y, days: pd.Series(y, days),
    "zone": lambda y, days: pd.Series(y, days.tz_localize("Asia/Tokyo")),
    "periods": lambda y, days: pd.Series(y, days.to_period("D")),
    "durations": lambda y, days: pd.Series(y, days - YEAR[0]),
    "objects": lambda y, days: pd.Series(y, days.date),
    "categories": lambda y, days: pd.Series(y, pd.CategoricalIndex(days)),
    "arrow": lambda y, days: pd.Series(y, days.astype("timestamp[s][pyarrow]")),
    "text": lambda y, days: pd.Series(y, days.astype(str)),
    "month first": lambda y, days: pd.Series(y, days.strftime("%m/%d/%Y")),
    "day first": lambda y, days: pd.Series(y, days.strftime("%d.%m.%Y %H:%M")),
    "outer level": lambda y, days: pd.Series(y, [days, ["a"] * len(y)]),
    "level in a list": lambda y, days: [pd.Series(y, [days, ["a"] * len(y)])],
    "array": lambda y, days: xr.DataArray(y, {"time": days}),
    "wide array": lambda y, days: xr.DataArray([y], {"site": ["a"], "time": days}),
    "coordinate": lambda y, days: xr.DataArray(y, {"when": ("row", days)}, "row"),
    "dataset": lambda y, days: xr.Dataset({"y": ("time", y)}, {"time": days}),
    "column": lambda y, days: pd.DataFrame({"day": days, "y": y}),
    "text column": lambda y, days: {"day": list(days.astype(str)), "y": y},
    "polars": lambda y, days: pl.DataFrame({"day": list(days.date), "y": y}),
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def enumerated(y):
    log_emission = np.nan_to_num(stats.norm.logpdf(np.c_[y], [0, 2]))
    return enumerate_paths(*map(np.array, CHAIN.values()), log_emission)


@forms
def test_rows_in_any_order_give_the_results_of_sorted_rows(form):
    for rows in (np.arange(7)[::-1], [3, 0, 6, 1, 5, 2, 4]):
        assert_allclose(KNOWN.smooth(form(Y[rows], DAYS[rows])), enumerated(Y).smoothed[rows])


@forms
def test_gaps_are_refused_until_a_freq_says_what_they_are(form):
    rows = [0, 1, 3, 4, 5, 6]
    data = form(Y[rows], DAYS[rows])
    with pytest.raises(ValueError, match=r"unevenly spaced.*Data\(\.\.\., freq=.*consecutive"):
        KNOWN.score(data)
    holed = np.where(np.arange(7) == 2, nan, Y)
    assert_allclose(KNOWN.smooth(Data(data, freq="D")), enumerated(holed).smoothed[rows])
    assert_allclose(KNOWN.smooth(Data(data, freq="rows")), enumerated(Y[rows]).smoothed)


@forms
def test_repeats_and_a_past_that_holds_the_future_are_refused(form):
    with pytest.raises(ValueError, match=r"occurs twice.*sequence="):
        KNOWN.score(form(Y.repeat(2), DAYS.repeat(2)))
    for past, new in [(slice(7), slice(2)), (slice(2), slice(1, 2)), (slice(1, 7), slice(1))]:
        with pytest.raises(ValueError, match="must not overlap"):
            KNOWN.score(form(Y[new], DAYS[new]), given=form(Y[past], DAYS[past]))


def test_the_same_numbered_rows_are_no_past():
    series = pd.Series(Y, range(1990, 1997))
    with pytest.raises(ValueError, match="row 1994: given holds this row too"):
        KNOWN.score(series.iloc[4:], given=series)
    afresh = KNOWN.filter(series.iloc[:2], given=series)
    assert_allclose(afresh, KNOWN.filter([*Y, *Y[:2]])[7:])


def test_a_panel_is_ordered_within_its_sequences():
    panel = pd.DataFrame({"who": [*"ab"] * 7, "y": np.c_[Y, -Y].ravel(), "day": DAYS.repeat(2)})
    panel = panel.assign(born=panel["who"].map({"a": YEAR[9], "b": YEAR[1]}))[::-1]
    for frame in (panel, panel.set_index(["day", "born", "who"]), pl.from_pandas(panel)):
        table = as_table(Data(frame, sequence="who"))
        assert_array_equal(table.numbers("y"), [*-Y, *Y])
        assert list(table.future(1)[0]) == [pd.Timestamp("2024-02-06")]
    by_day = as_table(Data(panel.set_index("day")[["y"]], sequence="day"))
    assert by_day.step_times is None and by_day.lengths.tolist() == [2] * 7


def test_dates_that_are_not_the_time_are_left_alone():
    months = pd.DataFrame({"y": Y, "month": DAYS.strftime("%Y-%m")[::-1]})
    for model in (bh.HMM(2, bh.Regression(["month"])), bh.Mixture(2, {"y": bh.Gaussian()})):
        assert_array_equal(table_for(model, months).numbers("y"), Y)
    with pytest.raises(ValueError, match="column 'month' are taken as the time"):
        table_for(bh.Mixture(2, {"y": bh.Regression(lags=1)}), months)
    for others in (
        {"a": DAYS[::-1], "b": DAYS[::-1]},
        {"season": ["2011-12", "2012-13"] * 3 + [""]},
    ):
        assert_array_equal(as_table({"y": Y} | others).numbers("y"), Y)
    rain = pd.DataFrame({"rain": [0, 1, 1, 1]}, DAYS[[0, 0, 3, 1]])
    assert_allclose(bh.BayesNet({"rain": []}).fit_ml(rain).query("rain"), [0.25, 0.75])


JITTER = pd.to_timedelta(np.random.default_rng(0).integers(-90, 90, 30), "s")


@pytest.mark.parametrize(
    "index",
    [
        TRADING,
        TRADING[28:36],
        TRADING.to_period("D"),
        (TRADING + pd.Timedelta("16h")).tz_localize("America/New_York"),
        TRADING - pd.Timedelta("1D"),
        YEAR[YEAR.day_of_week != 6].delete(100),
        pd.date_range("2024", periods=30, freq="BME"),
        pd.date_range("2024", periods=30, freq="h") + JITTER,
        pd.date_range("2024", periods=1200, freq="min"),
        pd.date_range("2024", periods=1200, tz="UTC").tz_convert("Europe/Paris"),
        YEAR.tz_localize("Europe/Paris"),
        pd.date_range("2024", periods=30, freq="ME"),
        pd.period_range("1066", periods=30, freq="Y"),
        YEAR[:1],
    ],
)
def test_calendars_are_one_step_a_row(index):
    for order in (1, -1):
        series = pd.Series(np.arange(len(index)), pd.Index(list(index))).iloc[::order]
        assert_array_equal(as_table(series).numbers(0), np.arange(len(index)))


def test_an_index_may_declare_its_spacing():
    hours = pd.date_range("2024-01-05 09:00", periods=10, freq="bh")
    assert list(as_table(pd.Series(0.0, hours[:8])).future(2)[0]) == list(hours[8:])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (YEAR.delete(40), "2024-02-09 to 2024-02-11"),
        (YEAR[[0, 1, 3]], "2024-01-02 to 2024-01-04"),
        (YEAR[YEAR.day_of_week % 2 == 0], "unevenly"),
        (TRADING.delete(range(5, 20)), "2024-01-08 to 2024-01-31"),
        (TRADING[np.random.default_rng(0).random(len(TRADING)) > 0.2], "unevenly"),
        (pd.date_range("2024", periods=30, freq="MS").delete(1), "2024-01-01 to 2024-03-01"),
        (pd.date_range("2024", periods=1200, freq="h").delete(1100), "unevenly"),
        (YEAR.where(YEAR.day != 5), "the time is missing"),
        (YEAR[[0, 0, 0]], "occurs twice"),
        (["01/02/2024", "01/03/2024"], "its day or its month first"),
        (["01/31/2024", "02/01/2024", "Total"], "'Total' is text"),
    ],
)
def test_other_dates_are_refused(index, message):
    with pytest.raises(ValueError, match=rf"{message}.*reset_index"):
        as_table(pd.Series(0.0, index))


@pytest.mark.parametrize("index", [TRADING[:60], YEAR[:60].delete([])], ids=["trading", "daily"])
def test_any_cut_joins_up_as_the_whole(index):
    series = pd.Series(np.arange(60.0), pd.Index(list(index)))
    for cut in range(1, 56):
        joined = table_for(MODEL, series.iloc[cut : cut + 4], series.iloc[:cut])
        assert_array_equal(joined.numbers(0), np.arange(cut + 4))


def test_a_gap_after_the_past_is_never_closed_up():
    daily, trading = pd.Series(1.0, YEAR), pd.Series(1.0, TRADING)
    joined = table_for(MODEL, daily.iloc[[9, 10, 12]], daily.iloc[:7])
    assert_array_equal(joined.numbers(0)[6:], [1, nan, nan, 1, 1, nan, 1])
    with pytest.raises(ValueError, match="unevenly spaced"):
        KNOWN.score(trading.iloc[100:120], given=trading.iloc[:50])
    with pytest.raises(ValueError, match="sequence 1 has none"):
        KNOWN.score([daily, Y])


def test_covariates_to_come_are_put_in_order():
    model = bh.HMM(1, {"y": bh.Regression(["x"])}, initial=[1])
    known = model.with_params(transition=[[1]], y_coef=[[0, 1]], y_scale=1e-9)
    future = pd.DataFrame({"day": DAYS, "x": Y})[::-1]
    ahead = known.forecast(7, future, given={"y": [0], "x": [0]}, num_samples=1)
    assert_allclose(ahead.mean["y"], Y, atol=1e-6)
    simulated = known.simulate([7, 7], pd.concat([future, future]))
    assert_allclose(simulated["y"], [*Y, *Y], atol=1e-6)
    assert list(simulated["day"]) == [*DAYS, *DAYS]


def test_a_fit_saved_earlier_keeps_its_order():
    fit = bh.load(Path(__file__).parent / "saved" / "2_newest_first.nc")
    assert fit.table.labels.is_monotonic_decreasing
    assert fit.score() == pytest.approx(fit.log_likelihood)
    assert_array_equal(fit.filter(), fit.filter(fit.table.numbers("y")))


@pytest.mark.parametrize("zone", ["America/Santiago", "America/Havana", "Asia/Beirut"])
def test_days_whose_midnight_the_clocks_skip(zone):
    days = YEAR.tz_localize(zone, ambiguous=np.ones(366, bool), nonexistent="shift_forward")
    late = int(np.argmax(days.hour == 1))
    for start in (0, late - 1, late):
        table = as_table(pd.Series(0.0, days[start:-2]))
        assert table.num_steps == 364 - start and list(table.future(2)[0]) == list(days[-2:])
    for skipped in (late - 1, late, late + 1):
        table = as_table(Data(pd.Series(0.0, days.delete(skipped)), freq="D"))
        assert list(table.times()) == list(days)
    assert as_table(pd.Series(0.0, days[: late + 1])).future(1)[0][0] == days[late + 1]


@pytest.mark.parametrize("freq", [None, 1])
def test_dates_written_as_numbers(freq):
    for time, form in [
        ([20240130, 20240131, 20240201], "%Y%m%d"),
        ([202311, 202312, 202401], "%Y%m"),
    ]:
        with pytest.raises(ValueError, match=f"to_datetime.*'{form}'") as caught:
            Data([1, 2, 3], time=time, freq=freq)
        assert "freq" not in str(caught.value)
    assert as_table(Data([1, 2, 3], time=[202398, 202399, 202401], freq=1)).num_steps == 4


def test_a_mixture_takes_rows_with_any_dates():
    y = np.random.default_rng(0).normal(np.arange(60) % 2 * 4.0)
    model, repeated = bh.Mixture(2, bh.Gaussian()), pd.Series(y, YEAR[:20].repeat(3))
    fit = model.fit_ml(repeated)
    assert fit.log_likelihood == pytest.approx(model.fit_ml(y).log_likelihood)
    assert fit.score(repeated[30:], given=repeated[:30]) == pytest.approx(fit.score(y[30:]))


def test_dates_that_the_model_reads_are_not_the_time_in_any_call():
    frame = pd.DataFrame({"y": Y, "month": DAYS.strftime("%Y-%m"), "x": Y[::-1]})
    moves = bh.LogitTransitions(["month", "x"])
    fit = bh.HMM(2, bh.Gaussian(), transitions=moves).sample_prior(frame, num_samples=1)
    assert fit.score(frame) == fit.score()
    months = ["2024-02", "2024-01", "2024-01"]
    each = [fit.transition_matrix(at={"month": month, "x": 0}) for month in months]
    assert_allclose(fit.transition_matrix(at={"month": months, "x": 0}), each)
