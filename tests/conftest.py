import gc
import itertools
import json
import os
from pathlib import Path

import jax
import pandas as pd
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")

ROOT = Path(__file__).parent.parent
# The tests, and the processes that they start, keep their compiled code apart from the user's.
os.environ["XDG_CACHE_HOME"] = str(ROOT / "build" / "cache")


@pytest.fixture(scope="session")
def reference():
    """Loads a public data set as (frame, {case id: case}), or skips the test if there is none."""
    folder = Path(os.environ.get("BAYESHMM_REFERENCE", ROOT.parent / "shared" / "reference"))

    def load(name):
        if not (folder / name).is_dir():
            pytest.skip(f"no reference data in {folder}; set BAYESHMM_REFERENCE")
        cases = json.loads((folder / name / "expected.json").read_text())["cases"]
        return pd.read_csv(folder / name / "data.csv"), {case["id"]: case for case in cases}

    return load


_MODULES = itertools.count(1)

# Tracing makes many short-lived objects, and the default has the collector scan all the rest often.
gc.set_threshold(50_000)


@pytest.fixture(scope="module", autouse=True)
def release_compiled_code():
    """The whole suite's compiled code would pass Linux's limit on a process's memory maps."""
    yield
    if next(_MODULES) % 4 == 0:
        jax.clear_caches()
        gc.collect()
