"""Run the suites, print their tables and write them into benchmarks/results.md."""

import argparse
import os
import warnings

import bayeshmm as bh
from benchmarks import (
    accelerator,
    estimation,
    families,
    processes,
    queries,
    rates,
    release,
    sampling,
    stays,
    terms,
    variational,
)
from benchmarks.harness import ROOT
from benchmarks.tables import table, write_block

SUITES = {
    suite.__name__: suite
    for suite in (
        sampling.bayes,
        sampling.movement,
        sampling.sweeps,
        estimation.ml,
        estimation.regression,
        estimation.mixture,
        variational.variational,
        queries.queries,
        queries.gradient,
        queries.latency,
        families.families,
        terms.smooths,
        rates.rates,
        stays.stays,
        release.waits,
        release.work,
        processes.startup,
        processes.scale,
        accelerator.gpu,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; by default all")
    names = parser.parse_args().suites or list(SUITES)
    if unknown := set(names) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    warnings.simplefilter("ignore", bh.FitWarning)
    os.environ["BAYESHMM_NO_CACHE"] = "1"  # so that a first call compiles, as on a new machine
    for name in names:
        rows = []
        for row in SUITES[name]():
            print(f"{name}: {' | '.join(row.values())}", flush=True)
            rows.append(row)
        if rows:
            write_block(ROOT / "benchmarks" / "results.md", name, table(rows))


if __name__ == "__main__":
    main()
