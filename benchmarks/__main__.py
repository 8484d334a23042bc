"""Run the suites, print their tables and write them into docs/performance.md."""

import argparse
import re
import warnings

import jax

import bayeshmm as bh
from benchmarks import accelerator, estimation, processes, queries, sampling
from benchmarks.harness import ROOT

SUITES = {
    suite.__name__: suite
    for suite in (
        sampling.bayes,
        sampling.movement,
        sampling.sweeps,
        estimation.ml,
        estimation.regression,
        queries.queries,
        queries.gradient,
        queries.latency,
        processes.startup,
        processes.scale,
        accelerator.gpu,
    )
}


def table(rows: list[dict]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def record(name: str, rows: list[dict]) -> None:
    """Replace this suite's table for this version of JAX, and leave the other versions' alone."""
    page = ROOT / "docs" / "performance.md"
    version = jax.__version__.rpartition(".")[0]
    label = f"<!-- {name} {version} -->"
    block = f"{label}\nWith JAX {version}:\n\n{table(rows)}\n\n"
    text, count = re.subn(
        f"{label}.*?(?=<!--)", lambda _: block, page.read_text("utf-8"), flags=re.S
    )
    end = f"<!-- end {name} -->"
    page.write_text(text if count else text.replace(end, block + end), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; by default all")
    names = parser.parse_args().suites or list(SUITES)
    if unknown := set(names) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    warnings.simplefilter("ignore", bh.FitWarning)
    for name in names:
        rows = []
        for row in SUITES[name]():
            print(f"{name}: {' | '.join(row.values())}", flush=True)
            rows.append(row)
        if rows:
            record(name, rows)


if __name__ == "__main__":
    main()
