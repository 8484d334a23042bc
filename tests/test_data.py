"""Reading users' input: containers, dtypes, sequences, labels and errors."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bayeshmm.data import Data, as_table

nan = np.nan


def table(values, **roles):
    return as_table(Data(values, **roles))


@pytest.mark.parametrize(
    "values",
    [
        np.array([1, nan, 0], dtype=np.float32),
        np.array([[1], [nan], [0]]),
        jnp.array([1, nan, 0]),
        np.ma.masked_equal([1, 9, 0], 9),
        [1, None, 0],
        (1.0, pd.NA, False),
        [Decimal(1), Decimal("NaN"), Decimal(0)],
        [1, pd.NaT, 0],
        {"größe": [1, nan, 0]},
        pd.array([1, None, 0]),
        *[
            pd.Series([1, None, 0], dtype=dtype)
            for dtype in ["Int8", "Float32", "boolean", "category", "int64[pyarrow]", object]
        ],
        pd.Series([True, None, False], dtype="bool[pyarrow]"),
        pd.Series([Decimal(1), None, Decimal(0)], dtype=pd.ArrowDtype(pa.decimal128(3))),
        pd.Series([1, nan, 0], dtype="Sparse[float]"),
        pl.Series([1, None, 0]),
        pl.Series([True, None, False]),
        pl.DataFrame({"y": [Decimal(1), None, Decimal(0)]}),
    ],
)
def test_every_container_gives_the_same_numbers_and_labels(values):
    data = as_table(values)
    (name,) = data.columns
    assert data.numbers(name).dtype == np.float64
    assert_array_equal(data.numbers(name), [1, nan, 0])
    assert data.levels(name) == (0, 1)
    assert_array_equal(data.codes(name, (1, 0)), [0, -1, 1])


@pytest.mark.parametrize(
    ("values", "roles", "message"),
    [
        ([], {}, "empty"),
        (np.zeros((3, 0)), {}, "empty"),
        (pd.DataFrame({"y": []}), {}, "empty"),
        ([[1], []], {}, "sequence 1 is empty"),
        (np.zeros((2, 3, 4)), {}, r"\(2, 3, 4\).*list of arrays"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "Duplicate column names: 'a'"),
        ({1, 2}, {}, "no order"),
        ("y.csv", {}, "read_csv"),
        (Path("y.csv"), {}, "read_csv"),
        (3.0, {}, "type float"),
        (pl.LazyFrame({"y": [1]}), {}, "collect"),
        ([[1, 2], 3], {}, "mixes sequences"),
        ([3, [1, 2]], {}, "mix sequences"),
        ([np.zeros((2, 2)), np.zeros(2)], {}, "same columns"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], {}, "sequence 1 has 'b'"),
        ({"a": [1], "b": [1, 2]}, {}, "'a' has 1, 'b' has 2"),
        ([Data([1]), Data([2])], {}, "one Data"),
        ({"y": [1]}, {"sequence": "id"}, "sequence='id' is not a column.*'y'"),
        ({"y": [1]}, {"sequence": "y"}, "No column of observations"),
        ([1, 2], {"sequence": ["a", None]}, "row 1: the sequence label is missing"),
        ([1, 2], {"known_states": [0]}, "1 values for 2 rows"),
        ([[1], [2, 3]], {"known_states": [[0, 1], [1]]}, "sequence 0: known_states has 2"),
        ([[1], [2]], {"sequence": [0, 1]}, "several sequences already"),
        ([1, 2], {"freq": 1}, "freq needs time"),
        (pd.Series([1, 2]), {"time": pd.Series([1, 2], index=[1, 0])}, "different index"),
    ],
)
def test_bad_input_names_its_cause(values, roles, message):
    with pytest.raises(ValueError, match=message):
        Data(values, **roles)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("1,5", "the text '1,5'.*to_numeric"),
        ("1.5", "the text '1.5'"),
        (np.inf, "inf. Use NaN"),
        (1j, "complex"),
        (pd.Timestamp("2020-01-01"), "2020-01-01.*time="),
    ],
)
def test_numbers_refuses_what_is_not_a_finite_number(bad, message):
    frame = pd.DataFrame({"id": ["A", "B"], "y": [None, bad], "x": [1, 2]}, index=[16, 17])
    data = table(frame, sequence="id")
    assert_array_equal(data.numbers("x"), [1, 2])
    with pytest.raises(ValueError, match=f"column 'y', sequence 'B', row 17: .*{message}"):
        data.numbers("y")


def test_unknown_column_lists_the_valid_ones():
    with pytest.raises(ValueError, match=r"no column 'z'.*'y', 'id'"):
        table({"y": [1], "id": [1]}, sequence="id").numbers("z")


def test_later_changes_to_the_input_do_not_reach_the_table():
    array = np.arange(6.0).reshape(3, 2)
    frame = pd.DataFrame(array, index=pd.Index(array[:, 0], copy=False), copy=False)
    tables = [as_table(array), as_table(array[:, 0]), as_table([array]), as_table(frame)]
    array[:] = -1
    for data in tables:
        assert_array_equal(data.numbers(0), [0, 2, 4])
    assert list(tables[-1].index) == [0, 2, 4]


def test_interleaved_sequences_come_back_in_the_input_order():
    frame = pd.DataFrame({"id": list("babab"), "y": [1, 2, 3, 4, 5]}, index=[7, 7, 5, 3, 1])
    data = table(frame, sequence="id")
    assert (data.names, list(data.columns), data.named) == (("b", "a"), ["y"], True)
    assert_array_equal(data.lengths, [3, 2])
    assert_array_equal(data.starts, [0, 3])
    assert_array_equal(data.steps, [0, 3, 1, 4, 2])
    assert_array_equal(data.numbers("y"), [1, 3, 5, 2, 4])
    pd.testing.assert_series_equal(data.to_series(data.columns["y"], "y"), frame["y"])
    assert data.levels("id") == ("a", "b")
    assert_array_equal(data.codes("id", ("a", "b")), [1, 1, 1, 0, 0])
    assert not data.is_numeric("id")


def test_a_nested_list_is_always_several_sequences():
    data = table([[1, 2], np.array([3, 4])], known_states=[["on", None], [nan, "off"]])
    assert (data.names, data.named) == ((0, 1), False)
    assert list(data.index) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert data.index.names == ["sequence", "step"]
    assert_array_equal(data.known_codes(("off", "on")), [1, -1, -1, 0])
    assert data.where(3, 0) == "sequence 1, row 1"


def test_lists_of_frames_match_columns_by_name_and_keep_their_indexes():
    first = pd.DataFrame({"a": [1], "c": pd.Categorical([5])}, index=[10])
    second = pd.DataFrame({"c": pd.Categorical([6]), "a": [2]}, index=[20])
    data = as_table([first, second])
    assert_array_equal(data.numbers("a"), [1, 2])
    assert not data.is_numeric("c")
    assert list(data.index) == [(0, 10), (1, 20)]
    assert list(as_table([first["a"], second["c"]]).numbers(0)) == [1, 6]


def test_roles_may_name_index_levels():
    index = pd.MultiIndex.from_tuples([("a", 2), ("b", 1), ("a", 1)], names=["id", "t"])
    data = table(pd.Series([1, 2, 3], index, name="y"), sequence="id", time="t")
    assert_array_equal(data.numbers("y"), [3, 1, 2])
    assert data.where(0, "y") == "column 'y', sequence 'a', row ('a', 1)"


def test_levels_and_is_numeric():
    order = ["low", "mid", "high"]
    for ordered in (
        pd.Categorical(["high", "low"], order),
        pl.Series(["high", "low"], dtype=pl.Enum(order)),
    ):
        data = as_table({"x": ordered})
        assert (data.levels("x"), data.is_numeric("x")) == (("low", "high"), False)
    data = as_table({"text": ["b", nan, "a"], "whole": [2.0, nan, 1.0], "stray": [2, "n/a", 1]})
    assert data.levels("text") == ("a", "b")
    assert [type(level) for level in data.levels("whole")] == [int, int]
    assert data.levels("stray") == (1, 2, "n/a")
    assert [data.is_numeric(name) for name in data.columns] == [False, True, True]


def test_large_identifiers_stay_distinct_beside_missing_values():
    ids = [2**60, None, 2**60 + 1]
    for values in (ids, pd.Series(ids, dtype="Int64"), pl.Series(ids)):
        assert as_table(values).levels(0) == (2**60, 2**60 + 1)


def test_unknown_labels_are_named():
    with pytest.raises(ValueError, match=r"^row 2: unknown label 'c'.* 'a', 'b'\. Declare it\.$"):
        as_table(["a", "b", "c"]).codes(0, ("a", "b"), "Declare it.")
    data = table([0.0, 0.0, 0.0], known_states=[1, nan, 0])
    assert_array_equal(data.known_codes(("x", "y")), [1, -1, 0])
    assert_array_equal(data.known_codes((1, 0)), [0, -1, 1])
    with pytest.raises(ValueError, match="known_states, row 2: unknown label 0"):
        data.known_codes((1, 2))
    assert as_table([1]).known_codes((0, 1)) is None


def test_results_share_memory_when_rows_are_steps():
    values = np.ones((3, 2))
    frame = as_table([1, 2, 3]).to_frame(values, ["a", "b"])
    assert np.shares_memory(frame.to_numpy(), values)


def test_polars_works_without_pyarrow_and_is_not_imported():
    script = """
import datetime, sys
sys.modules["pyarrow"] = None
from data import Data, as_table
as_table([[1], [2]])
assert "polars" not in sys.modules
import polars as pl
days = [datetime.date(2020, 1, day) for day in (1, 3)]
frame = pl.DataFrame({"t": days, "y": [1, 2], "c": ["b", "a"], "unused": [[1], [2, 3]]})
table = as_table(Data(frame.cast({"c": pl.Categorical}), time="t", freq="D"))
assert table.codes("c", table.levels("c")).tolist() == [1, -1, 0]
"""
    package = Path(sys.modules[Data.__module__].__file__).parents[1]
    subprocess.run([sys.executable, "-c", script], cwd=package, check=True)
