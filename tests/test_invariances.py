"""Changes to the data or the labels that must not change the answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from series import gaussian_series

import bayeshmm as bh

TWO = bh.HMM(2, bh.Gaussian())
Y, PATH = gaussian_series()
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=20)
fitting = settings(seeded, max_examples=8)
seeds = st.integers(0, 2**32 - 1)
lengths = st.lists(st.integers(1, 25), min_size=1, max_size=5)


def parameters(rng, size=2):
    return {
        "initial": rng.dirichlet(np.ones(size)),
        "transition": rng.dirichlet(np.full(size, 0.5), size),
        "loc": rng.normal(0, 3, size),
        "scale": rng.lognormal(0, 1, size),
    }


def known(values):
    return bh.HMM(len(values["loc"]), bh.Gaussian()).with_params(**values)


@seeded
@given(seeds, st.permutations(range(3)), lengths)
def test_permuting_states(seed, order, lengths):
    rng, order = np.random.default_rng(seed), np.array(order)
    values, data = parameters(rng, 3), [rng.normal(0, 3, n) for n in lengths]
    moved = {name: value[order] for name, value in values.items()}
    moved["transition"] = moved["transition"][:, order]
    plain, moved = known(values), known(moved)
    assert moved.score(data) == pytest.approx(plain.score(data), rel=1e-12)
    assert_allclose(moved.smooth(data), plain.smooth(data)[order], atol=1e-10)
    assert_array_equal(order[moved.decode(data)], plain.decode(data))


@fitting
@given(seeds, st.permutations(range(5)))
def test_permuting_sequences(seed, order):
    rng = np.random.default_rng(seed)
    pieces = np.split(Y, np.sort(rng.choice(np.arange(1, 300), 4, replace=False)))
    moved = [pieces[i] for i in order]
    fit = known(parameters(rng))
    assert fit.score(moved) == pytest.approx(fit.score(pieces), rel=1e-12)
    assert_allclose(fit.smooth(moved), fit.smooth(pieces).loc[list(order)], atol=1e-10)
    assert_allclose(TWO.fit_ml(moved).centre, TWO.fit_ml(pieces).centre, atol=1e-3)


@fitting
@given(st.floats(-100, 100), st.floats(-1e6, 1e6), st.sampled_from(["fit_ml", "fit_map"]))
def test_changing_units(exponent, origin, method):
    unit = 10.0**exponent
    plain, moved = (getattr(TWO, method)(y) for y in (Y, unit * (origin + Y)))
    assert_allclose(moved.params["transition"], plain.params["transition"], atol=1e-4)
    assert_allclose(moved.params["loc"] / unit - origin, plain.params["loc"], atol=1e-3)
    assert_allclose(moved.params["scale"] / unit, plain.params["scale"], atol=1e-3)
    assert moved.score() + 300 * np.log(unit) == pytest.approx(plain.score(), abs=1e-2)


@seeded
@given(seeds, st.integers(1, 3), st.integers(1, 30))
def test_missing_values_between_all_steps_are_a_power_of_the_matrix(seed, gap, steps):
    rng = np.random.default_rng(seed)
    values, y = parameters(rng), rng.normal(0, 3, steps)
    spaced = np.full(steps * (gap + 1), np.nan)
    spaced[:: gap + 1] = y
    fine = known(values)
    coarse = known(values | {"transition": np.linalg.matrix_power(values["transition"], gap + 1)})
    assert fine.score(spaced) == pytest.approx(coarse.score(y), rel=1e-10)
    assert_allclose(fine.smooth(spaced)[:: gap + 1], coarse.smooth(y), atol=1e-10)


@fitting
@given(st.sets(st.integers(1, 298), max_size=60), st.integers(1, 25), st.integers(1, 25))
def test_missing_values_are_skipped_times_and_add_nothing_at_the_end(gaps, after, apart):
    y = pd.Series(Y).mask(np.isin(np.arange(300), list(gaps)))
    fit, seen = TWO.fit_ml(y), y.dropna()
    assert_array_equal(TWO.fit_ml(bh.Data(seen, time=seen.index, freq=1)).packed, fit.packed)
    longer = TWO.fit_ml([np.append(y, np.full(after, np.nan)), np.full(apart, np.nan)])
    assert_allclose(longer.centre, fit.centre, atol=1e-3)
    assert longer.bic == pytest.approx(fit.bic, abs=1e-4)


CLEAN = pd.DataFrame({"y": np.round(10 * Y), "who": np.repeat([0, 1, 2], 100)})
CLEAN = CLEAN.assign(y=CLEAN["y"].mask(CLEAN.index % 17 == 5), t=np.tile(np.arange(100), 3))
DAYS = pd.Timestamp("2024-02-20") + pd.to_timedelta(CLEAN["t"], "D")
NAMES = CLEAN["who"].map({0: "Zoë", 1: "北京", 2: "a/b"})
FRAMES = {
    "nullable": CLEAN.convert_dtypes(),
    "arrow": CLEAN.assign(who=NAMES, t=DAYS).convert_dtypes(dtype_backend="pyarrow"),
    "narrow": CLEAN.astype({"y": "Int8", "who": "uint8", "t": "int8"}),
    "single precision": CLEAN.astype("float32"),
    "objects": CLEAN.astype(object),
    "categorical": CLEAN.assign(who=pd.Categorical(NAMES, ["unused", "a/b", "北京", "Zoë"])),
    "dates": CLEAN.assign(t=DAYS.dt.date),
    "summer time": CLEAN.assign(t=DAYS.dt.tz_localize("Europe/Berlin")),
    "periods": CLEAN.assign(t=DAYS.dt.to_period("D")),
    "duplicate index": CLEAN.set_axis(CLEAN.index % 7),
    "roles in the index": CLEAN.set_index(["who", "t"]),
    "interleaved": CLEAN.sort_values(["t", "who"], ascending=[False, True]),
    "unused columns": CLEAN.assign(note="n/a", bad=np.inf, held=[[1]] * 300, empty=None, day=DAYS),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_as_people_have_them(kind):
    def fitted(frame):
        data = bh.Data(frame.rename(columns={"y": "Größe (µm)"}), sequence="who", time="t")
        return bh.HMM(2, {"Größe (µm)": bh.Gaussian()}).fit_map(data)

    frame = FRAMES[kind]
    fit, clean = fitted(frame), fitted(CLEAN)
    assert_array_equal(fit.packed, clean.packed)
    smoothed = fit.smooth()
    assert smoothed.index.equals(frame.index)
    assert_array_equal(smoothed.sort_index() if kind == "interleaved" else smoothed, clean.smooth())
