"""Simulation-based calibration: run cases, judge them, and record each as it ends."""

import time

import numpy as np

from validation import report
from validation.cases import CASES
from validation.experiment import RANKED, Outcome
from validation.uniformity import adjusted

DATA_SETS = 200
LEVEL = 0.05  # the most that a right library may fail any case at all
RANKS = report.PAGE.parent.parent / "build" / "calibration"


def main(names: list[str]) -> bool:
    """Whether all these cases pass. The table keeps the rows of the others."""
    RANKS.mkdir(parents=True, exist_ok=True)
    passed = True
    for name in names:
        began = time.process_time()
        outcome = CASES[name].run(DATA_SETS)
        outcome.ranks.to_csv(RANKS / f"{name}.csv")
        row = judged(name, outcome)
        record([row])
        quantity, test = adjusted(outcome.ranks).index[0]
        counts = np.bincount(outcome.ranks[quantity], minlength=RANKED + 1)
        print(f"{' | '.join(row.values())} | {time.process_time() - began:.0f} s of CPU")
        print(f"  least uniform, in {test}: {quantity}, with ranks {counts}", flush=True)
        passed &= row["Result"] == "pass"
    return passed


def record(new: list[dict]) -> None:
    """Write these rows among the earlier ones. A case with no row yet says so."""
    rows = {
        row["Case"]: row for row in report.recorded("calibration") + new if row.get("Data sets")
    }
    unrun = {case: {"Case": case, "Result": "not run"} for case in CASES if case not in rows}
    report.record("calibration", [*(rows[case] for case in CASES if case in rows), *unrun.values()])


def judged(name: str, outcome: Outcome) -> dict[str, str]:
    """The case's row in the table."""
    p, coverage = adjusted(outcome.ranks).iloc[0], outcome.covered.mean()
    return {
        "Case": name,
        "Data sets": str(len(outcome.ranks)),
        "Quantities": str(len(coverage)),
        "90% coverage": f"{coverage.mean():.1%}",
        "Range over quantities": f"{coverage.min():.1%} to {coverage.max():.1%}",
        "Of the log-likelihood": f"{coverage['log-likelihood']:.1%}",
        "Adjusted p": f"{p:.2g}",
        "Result": "pass" if p > LEVEL / len(CASES) else "FAIL",
    }
