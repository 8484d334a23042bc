"""The manual's examples run, its links lead somewhere, and its reference is complete.

What a `python` block prints stands in a `text` block right after it. To store fresh outputs:

    python tests/test_docs.py [page ...]
"""

import contextlib
import dataclasses
import inspect
import io
import re
import sys
import tempfile
import types
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayeshmm as bh

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?", re.MULTILINE | re.DOTALL
)
# Members that the layers of the package use among themselves.
INTERNAL = {
    *("ask", "bind", "centre", "emission_names", "families", "flat", "needs", "has_names"),
    *("joint", "knowing", "labelled", "mixing", "packed", "prepare", "require_possible", "table"),
    "weighed",
}


def examples(page):
    return list(EXAMPLE.finditer(page.read_text(encoding="utf-8")))


def outputs(page):
    """Run the page's examples in turn, in an empty folder, and give what each prints."""
    module, printed = types.ModuleType(f"page_{page.stem}"), []
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        pytest.MonkeyPatch.context() as patch,
        pd.option_context("display.width", 100, "display.max_columns", None),
    ):
        patch.setitem(sys.modules, module.__name__, module)
        for example in examples(page):
            # The padding makes a traceback give the page's own line numbers.
            code = "\n" * example.string.count("\n", 0, example.start("code")) + example["code"]
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(code, str(page), "exec"), vars(module))
            printed.append("".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines()))
    plt.close("all")
    return printed


def store(page):
    printed = iter(outputs(page))

    def with_output(example):
        code, text = f"```python\n{example['code']}```\n", next(printed)
        return f"{code}\n```text\n{text}```\n" if text else code

    page.write_text(EXAMPLE.sub(with_output, page.read_text(encoding="utf-8")), encoding="utf-8")


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_the_examples_run(page):
    # Random draws differ between processors, so only the shape of an output has to match.
    shown = [(example["shown"] or "").count("\n") for example in examples(page)]
    printed = [text.count("\n") for text in outputs(page)]
    assert printed == shown, "Store the outputs with `python tests/test_docs.py`."


def test_storing_adds_replaces_and_removes_outputs(tmp_path):
    def page(*shown):
        codes = ["x = 1\nprint(x)", "print(x + 1, '')", "x = 3"]
        blocks = (
            f"```python\n{code}\n```\n" + (f"\n```text\n{text}\n```\n" if text else "")
            for code, text in zip(codes, shown, strict=True)
        )
        return "\nProse.\n\n".join([*blocks, "```py\nprint(4)\n```\n\n```text\nkept\n```\n"])

    path = tmp_path / "page.md"
    path.write_text(page("", "old", "stale"))
    store(path)
    assert path.read_text() == page("1", "2", "")


def test_a_model_from_hmmlearn_comes_over_with_its_scores():
    pytest.importorskip("hmmlearn")
    y = np.random.default_rng(0).normal(np.arange(120) // 15 % 2 * 4.0)
    names = {"y": y, "bh": bh}
    for language, code in FENCED.findall((ROOT / "docs" / "hmmlearn.md").read_text("utf-8")):
        if language == "py":
            exec(code, names)
    known, hmm = names["known"], names["hmm"]
    assert known.score(y) == pytest.approx(hmm.score(y[:, None]))
    along_path = known.score(bh.Data(y, known_states=known.decode(y)))
    assert along_path == pytest.approx(hmm.decode(y[:, None])[0])


def test_map_is_hmmlearns_once_every_prior_is_stated():
    hmm = pytest.importorskip("hmmlearn.hmm")
    rng = np.random.default_rng(0)
    y = (rng.random(120) < 0.1 + np.arange(120) // 15 % 2 * 0.8).astype(int)
    flat = dist.Dirichlet(np.ones(2))
    family, moves = bh.Categorical(probs=flat), bh.Transitions(3)
    ours = bh.HMM(2, family, transitions=moves, initial=flat).fit_map(y, tol=1e-12)
    theirs = hmm.CategoricalHMM(2, transmat_prior=3, init_params="", n_iter=3000, tol=-np.inf)
    theirs.startprob_, theirs.transmat_ = np.full(2, 0.5), np.full((2, 2), 0.5)
    theirs.emissionprob_ = np.array([[0.8, 0.2], [0.2, 0.8]])
    theirs.fit(y[:, None])
    np.testing.assert_allclose(ours.params["transition"], theirs.transmat_, atol=1e-5)
    np.testing.assert_allclose(ours.params["probs"], theirs.emissionprob_, atol=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_has_every_public_name():
    names = {*bh.__all__, *bh.kernels.__all__}
    names |= {name for group in getattr(bh, "_ON_DEMAND", {}).values() for name in group}
    for kind in (bh.HMM, bh.Estimate, bh.Posterior, bh.Comparison, bh.Hypotheses, bh.BayesNet):
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        members = {*dir(kind), *(field.name for field in fields)}
        names |= {name for name in members if not name.startswith("_")} - INTERNAL
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", API))))
    assert sorted(names - documented) == []


@pytest.mark.parametrize(
    ("heading", "owner"),
    [("Top level", bh), ("HMM", bh.HMM), ("Fit", bh.Fit), ("Posterior", bh.Posterior)],
)
def test_the_reference_gives_the_real_arguments(heading, owner):
    section = API.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    calls = re.findall(r"`(\w+)\(([^`]*)\)`", section)
    assert calls
    for name, arguments in calls:
        listed = re.findall(r"(?:^|, )([a-z_]\w*)", re.sub(r"\(.*?\)", "", arguments))
        function = getattr(owner, name)
        real = inspect.signature(function).parameters.values()
        named = [p.name for p in real if p.kind != p.VAR_KEYWORD and p.name[0] != "_"]
        if owner is not bh:
            named = named[1:]
        elif len(named) < len(real) and issubclass(type(function), type):
            named = list(getattr(function, "parameters", named))
        assert listed == named, name
        by_keyword = [p.name for p in real if p.kind == p.KEYWORD_ONLY]
        assert re.findall(r"\*, (\w+)", arguments) == by_keyword[:1], name


if __name__ == "__main__":
    for page in sys.argv[1:] or filter(examples, PAGES):
        print(page)
        store(Path(page).resolve())
