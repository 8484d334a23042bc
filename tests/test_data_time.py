"""Times: the grid of steps, its continuation, and cutting, joining and saving tables."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_index_equal

from bayeshmm import HMM, Gaussian
from bayeshmm.data import Data, Table, as_table

nan = np.nan
HOLIDAY = pd.offsets.CustomBusinessDay(holidays=["2024-01-08"])
MID_MONTH = pd.DateOffset(months=1)


def table(values, **roles):
    return as_table(Data(values, **roles))


def dates(start, freq, tz=None):
    return pd.date_range(start, periods=8, freq=freq, tz=tz)


GRIDS = [
    (pd.Index(range(10, 50, 5)), 5),
    (dates("2024-03-28 09:00", "D", "Europe/Berlin"), "D"),
    (dates("2024-10-22", "D", "Europe/Berlin"), "D"),
    (dates("2024-03-28", "D", "UTC").tz_convert("Europe/Berlin"), "24h"),
    (dates("2024-10-27", "h", "Europe/Berlin"), "h"),
    (dates("2024-01-01", "250ms"), datetime.timedelta(milliseconds=250)),
    (dates("2024-01-03", "W-WED"), "W"),
    (dates("2023-02-01", "MS"), "MS"),
    (dates("2023-01-31", "ME"), "ME"),
    (dates("2023-01-01", "QS"), "QS"),
    (dates("2023-03-31", "QE", "America/New_York"), "QE"),
    (dates("2023-01-01", "YS"), "YS"),
    (dates("2023-01-15", MID_MONTH), MID_MONTH),
    (pd.period_range("2023Q3", periods=8, freq="Q"), "Q"),
    (pd.timedelta_range("0h", periods=8, freq="6h"), "6h"),
    (pd.timedelta_range("0h", periods=8, freq="D"), "D"),
]
BUSINESS = [(dates("2024-01-04", "B"), "B"), (dates("2024-01-04", HOLIDAY), HOLIDAY)]


@pytest.mark.parametrize(("grid", "freq"), GRIDS + BUSINESS)
def test_skipped_times_become_missing_steps(grid, freq):
    data = table([5, 0, 1, 4], time=grid[[5, 0, 1, 4]], freq=freq)
    assert_array_equal(data.numbers(0), [0, 1, nan, nan, 4, 5])
    assert_array_equal(data.steps, [5, 0, 1, 4])
    assert list(data.times()) == list(grid[:6])
    assert list(data.future(2)[0]) == list(grid[6:])
    with pytest.raises(ValueError, match=r'unevenly spaced.*freq="rows"'):
        HMM(2, Gaussian()).fit_ml(Data([5, 0, 1, 4], time=grid[[5, 0, 1, 4]]))
    assert_array_equal(table([5, 0, 1], time=grid[[5, 0, 1]], freq="rows").numbers(0), [0, 1, 5])


@pytest.mark.parametrize("grid", [grid for grid, _ in GRIDS])
def test_even_spacing_is_inferred(grid):
    bare = pd.Index(list(grid[:6]))
    assert list(table(range(6), time=list(bare)).future(2)[0]) == list(grid[6:])
    assert list(as_table(pd.Series(0, bare)).future(2)[0]) == list(grid[6:])


def test_floats_may_be_rounded():
    data = table([1, 2, 3], time=[1990.083, 1990.167, 1990.333], freq=1 / 12)
    assert_array_equal(data.steps, [0, 1, 3])
    assert_allclose(table([1, 2, 3], time=[0.1, 0.2, 0.1 + 0.2]).future(2)[0], [0.4, 0.5])


def test_each_sequence_has_its_own_origin():
    data = table([[1, 2], [3, 4]], time=[[4, 0], [1, 3]], freq=2)
    assert_array_equal(data.numbers(0), [2, nan, 1, 3, 4])
    assert [list(index) for index in data.future(1)] == [[6], [5]]
    assert data.where(1) == "sequence 0, the missing step inserted at time 2"


@pytest.mark.parametrize(
    "time",
    [
        ["2024-03-30", "2024-04-01"],
        [datetime.date(2024, 3, 30), datetime.date(2024, 4, 1)],
        ["2024-03-30T01:00+01:00", "2024-04-01T02:00+02:00"],
        pd.Series(["2024-03-30", "2024-04-01"]).astype("timestamp[s][pyarrow]"),
        pl.Series(["2024-03-30", "2024-04-01"]).str.to_datetime(time_zone="Europe/Berlin"),
    ],
)
def test_dates_in_other_forms(time):
    assert_array_equal(table([1, 2], time=time, freq="D").steps, [0, 2])


@pytest.mark.parametrize(
    ("time", "freq", "message"),
    [
        ([1, 2, 2], None, "row 2: the time 2 occurs twice"),
        ([1, 2, 2], "rows", "occurs twice"),
        ([1, 2, 2.000001], 1, "occurs twice"),
        ([1, None, 2], None, "row 1: the time is missing"),
        ([1, 2, np.inf], 1, "finite"),
        ([0, 1000, 2001], 1000, "row 2: .*not on one grid"),
        ([0.0, 0.5, 1.2], 0.5, "not on one grid"),
        (["2024-01-04", "2024-01-05", "2024-01-06"], "B", "2024-01-06 are not on one grid"),
        (["01/02/2024", "02/02/2024", "03/02/2024"], None, "row 0: .*to_datetime"),
        (["1000", "1001", "1002"], None, "to_numeric"),
        ([0, 1, 10**15], 1, "limit is 100,000,000.*row 2"),
        (["2000-01-01", "2000-01-02", "2024-01-01"], "ms", "limit is 100,000,000"),
        ([1, 2, 3], "D", "positive number"),
        ([1, 2, 3], 0, "positive number"),
        (dates("2024", "D")[:3], 1, "pandas frequency"),
        (dates("2024", "D")[:3], "daily", "pandas frequency"),
    ],
)
def test_bad_times_name_their_cause(time, freq, message):
    with pytest.raises(ValueError, match=message):
        Data([1, 2, 3], time=time, freq=freq)


def test_without_dates_rows_are_steps_whatever_the_index():
    data = as_table(pd.Series([1, 2, 3], index=[9, 2, 4]))
    assert_array_equal(data.numbers(0), [1, 2, 3])
    assert list(data.times()) == [9, 2, 4]
    assert list(data.future(2)[0]) == [3, 4]
    assert list(as_table(pd.Series([1, 2], index=["a", "b"])).times()) == [0, 1]
    panel = table({"id": list("aab"), "y": [1, 2, 3]}, sequence="id")
    assert [list(index) for index in panel.future(1)] == [[2], [1]]
    weekdays = pd.to_datetime(["2024-01-04", "2024-01-05", "2024-01-08"])
    assert as_table(pd.Series(0, weekdays)).future(1)[0][0] == pd.Timestamp("2024-01-09")


def test_after_matches_labels_and_fills_the_gap():
    roles = {"sequence": "id", "time": "t"}
    given = table({"id": list("aabc"), "t": [1, 2, 1, 1], "y": [1, 2, 3, 4]}, **roles)
    new = pd.DataFrame({"id": list("zaa"), "t": [1, 6, 4], "y": [7, 9, 8], "k": [0, 1, 0]})
    both = table(new, known_states="k", **roles).after(given)
    assert both.names == ("z", "a")
    assert_array_equal(both.numbers("y"), [7, 1, 2, nan, 8, nan, 9])
    assert_array_equal(both.known_codes((0, 1)), [0, -1, -1, -1, 0, -1, 1])
    assert_array_equal(both.past, [0, 3])
    assert list(both.to_series(both.numbers("y"))) == [7, 9, 8]
    assert both.where(2) == "sequence 'a', step 1 of the past (given=) at time 2"
    with pytest.raises(ValueError, match="must not overlap"):
        given.after(given)


def test_after_by_position():
    both = as_table([3]).after(as_table(pd.Series([1, 2], name="y")))
    assert_array_equal(both.numbers("y"), [1, 2, 3])
    with pytest.raises(ValueError, match=r"2 sequence.*given holds 1"):
        as_table([[1], [2]]).after(as_table([1]))
    with pytest.raises(ValueError, match="same columns"):
        as_table(np.ones((2, 2))).after(as_table([1]))
    with pytest.raises(ValueError, match="one type"):
        table([1], time=[5]).after(table([1], time=["2024-01-01"]))


def test_split_and_join_again():
    whole = table([[1], [2, 3, 4], [5, 6]], time=[[0], [0, 1, 4], [0, 1]], freq=1)
    head, tail = whole.split(2)
    assert_array_equal(head.numbers(0), [1, 2, 3, nan, 5])
    assert_array_equal(tail.numbers(0), [nan, 4, 6])
    assert list(tail.index) == [(1, 2), (2, 1)]
    both = tail.after(head)
    assert_array_equal(both.numbers(0), [2, 3, nan, nan, 4, 5, 6])
    assert_array_equal(both.past, [3, 1])
    assert list(both.to_series(both.numbers(0))) == [4, 6]


def test_split_by_fraction():
    head, tail = as_table(np.arange(10)).split(0.3)
    assert (list(head.index), list(tail.index)) == ([0, 1, 2, 3, 4, 5, 6], [7, 8, 9])
    assert list(tail.future(1)[0]) == [10]
    assert_array_equal(as_table([range(10), [1]]).head(0.2).lengths, [2, 1])
    assert_array_equal(as_table([range(10), [1]]).head(4).lengths, [4, 1])


@pytest.mark.parametrize("holdout", [0, -1, 1.0, 2.5, True, "0.2", None, nan, 10, 0.01])
def test_bad_holdouts(holdout):
    with pytest.raises(ValueError, match="holdout"):
        as_table(np.arange(10)).split(holdout)


def reload(data, tmp_path):
    arrays, meta = data.to_arrays()
    assert all(array.ndim == 1 and array.dtype.kind in "iufU" for array in arrays.values())
    path = tmp_path / "table.nc"
    xr.Dataset({key: (f"{key}_size", array) for key, array in arrays.items()}).to_netcdf(path)
    stored = {key: array.values for key, array in xr.load_dataset(path).items()}
    return Table.from_arrays(stored, json.loads(json.dumps(meta, allow_nan=False)))


def test_an_index_saved_with_an_untrue_freq_opens():
    index = dates("2024-03-28", "D", "UTC")
    arrays, meta = as_table(pd.Series(0.0, index)).to_arrays()
    # This is what pandas 2 holds after tz_convert.
    meta = json.loads(json.dumps(meta).replace('"UTC"', '"Europe/Berlin"'))
    loaded = Table.from_arrays(arrays, meta).index
    assert_index_equal(loaded, index.tz_convert("Europe/Berlin"))


@pytest.mark.parametrize(
    "index",
    [
        *[grid for grid, _ in GRIDS + BUSINESS],
        dates("2024", "h", "dateutil/Europe/London"),
        dates("2024", "h", "+05:30"),
        pd.Index([*"äbcdefg", None], name="näme"),
        pd.Index([1, "a", 2.5, (1, 2), datetime.date(2024, 1, 1), 3, 4, 5]),
        pd.Index([1, 2, None, 4, 5, 6, 7, 8], dtype="Int32"),
        pd.CategoricalIndex(list("abababab"), list("cba"), ordered=True),
        pd.interval_range(0, 8),
        pd.MultiIndex.from_product([["a", "b"], dates("2024", "D", "UTC")[:4]], names=["id", 0]),
    ],
)
def test_saving_keeps_the_index(index, tmp_path):
    data = table(pd.Series(np.arange(8.0), index), sequence="id" if index.nlevels > 1 else None)
    loaded = reload(data, tmp_path)
    assert_index_equal(loaded.index, index, exact=True)
    assert getattr(loaded.index, "freq", None) == getattr(index, "freq", None)
    assert_index_equal(loaded.future(2)[0], data.future(2)[0])


def test_saving_keeps_labels_and_times_and_drops_unused_columns(tmp_path):
    frame = pd.DataFrame(
        {
            "id": pd.to_datetime(["2020-01-01", "2020-01-01", "2019-01-01"]),
            "t": dates("2024-01-04", HOLIDAY, "Asia/Tokyo")[[0, 2, 1]],
            ("y", 1): [True, False, True],
            "band": pd.cut([1, 5, 5], [0, 2, 4, 6]),
            "text": ["", "é", None],
            "state": ["on", None, "off"],
            "unused": [object()] * 3,
        }
    )
    whole = table(frame, sequence="id", time="t", freq=HOLIDAY, known_states="state")
    data = whole.select([("y", 1), "band", "text", "id"])
    loaded = reload(data, tmp_path)
    assert list(loaded.columns) == [("y", 1), "band", "text"]
    assert (loaded.names, loaded.categories) == (data.names, data.categories)
    assert_array_equal(loaded.numbers(("y", 1)), [1, nan, 0, 1])
    assert_array_equal(loaded.codes("text", ("", "é")), [0, -1, 1, -1])
    assert loaded.levels("band") == (pd.Interval(0, 2), pd.Interval(4, 6))
    assert_array_equal(loaded.known_codes(("off", "on")), [1, -1, -1, 0])
    assert [loaded.where(i) for i in range(4)] == [data.where(i) for i in range(4)]
    assert_index_equal(loaded.future(3)[1], data.future(3)[1])
