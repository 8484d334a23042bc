"""Labels that look alike, and codes in another byte order."""

import numpy as np
import pandas as pd
import pytest

import bayeshmm as bh
from bayeshmm.data import as_table

TWINS = [
    ("dry", "Dry", "letter case"),
    ("y", "Y", "letter case"),
    ("dry", "DRY ", "letter case"),
    (1, "1", "one is text"),
    ("2.50", 2.5, "one is text"),
    (True, "TRUE", "one is text"),
]
ONE = {"initial": [1], "transition": [[1]]}


def frame_of(first, second):
    return pd.DataFrame({"label": [first, "other", second] * 4, "y": np.arange(12.0) ** 2})


@pytest.mark.parametrize(("first", "second", "how"), TWINS)
def test_lookalikes_are_refused_in_every_role_unless_declared(first, second, how):
    frame, rows = frame_of(first, second), np.arange(12)
    calls = [
        lambda f: bh.HMM(1, {"label": bh.Categorical()}).bind(as_table(f)),
        lambda f: bh.HMM(1, {("label", "y"): bh.Categorical()}).bind(as_table(f)),
        lambda f: bh.HMM(1, bh.Gaussian(bh.Pooled("label"))).bind(
            as_table(bh.Data(f, sequence=rows))
        ),
        lambda f: bh.BayesNet({"label": []}).fit_ml(f),
        lambda f: bh.Data(f, sequence="label"),
    ]
    if how == "letter case":  # A covariate that mixes numbers and text is refused as such.
        calls.append(lambda f: bh.HMM(1, bh.Regression(["label"])).bind(as_table(f)))
    for call in calls:
        with pytest.raises(ValueError, match=f"row 2: the labels .* {how}.*'category'"):
            call(frame)
        call(frame.astype({"label": "category"}))


def test_labels_declared_in_the_model_stay_apart():
    frame, labels = frame_of("aa", "Aa"), ["aa", "Aa", "other"]
    symbols = bh.HMM(1, {"label": bh.Categorical(labels)})
    known = symbols.with_params(**ONE, label_probs=[[0.5, 0.2, 0.3]])
    assert known.score(frame) == pytest.approx(4 * np.log(0.5 * 0.2 * 0.3))
    model = bh.HMM(1, bh.Regression(["label"], categories={"label": labels}))
    known = model.with_params(**ONE, coef=[[0, 4, 1]], scale=1)
    assert known.score(frame[:3]) == pytest.approx(-1.5 * np.log(2 * np.pi))


def test_the_characters_of_a_text_keep_their_case():
    assert as_table(list("Ab ab")).levels(0) == (" ", "A", "a", "b")


def test_a_new_group_or_sequence_may_not_look_like_an_old_one():
    model = bh.HMM(1, {"y": bh.Gaussian(bh.Pooled("who"), 1)})
    known = model.with_params(**ONE, y_loc=0, y_loc_spread=1, y_loc_by_group={"ann": [1], 7: [2]})
    past = bh.Data({"y": [0, 0], "who": ["ann", 7]}, sequence="who")
    for name in ("Ann", "7"):
        row = {"y": [0.0], "who": [name]}
        with pytest.raises(ValueError, match=r"column 'who', row 0: the labels .* differ only"):
            known.score(row)
        with pytest.raises(ValueError, match=r"of the stream: the labels .* differ only"):
            known.stream().update([0.0, name])
        with pytest.raises(ValueError, match="In given and the data: the labels"):
            known.score(bh.Data(row, sequence="who"), given=past)


@pytest.mark.parametrize("dtype", [">i2", ">u4", ">f8", ">U1"])
def test_big_endian_codes(dtype):
    codes = np.array([2, 0, 2, 1]).astype(dtype)
    records = np.empty(4, [("code", dtype)])
    records["code"] = codes
    parts = [codes[:2], codes[2:]]
    for data in (codes, np.ma.array(codes), pd.Series(codes), records, parts, {"code": codes}):
        table = as_table(data)
        (name,) = table.columns
        assert table.codes(name, table.levels(name)).tolist() == [2, 0, 2, 1]
    table = as_table(bh.Data(np.arange(4), sequence=codes, known_states=codes))
    assert table.known_codes(tuple(np.unique(codes).tolist())).tolist() == [2, 2, 0, 1]
