"""Timing, and the rows of the report."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
REFERENCE = Path(os.environ.get("BAYESHMM_REFERENCE", ROOT.parent / "shared" / "reference"))


class Timed(NamedTuple):
    """A call's result, with the seconds of its first call and the median of the later ones."""

    result: Any
    first: float
    later: float


def once(call: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def timed(call: Callable[[], Any], budget: float = 1.0) -> Timed:
    return in_turns([call], budget)[0]


def in_turns(calls: Sequence[Callable[[], Any]], budget: float = 1.0) -> list[Timed]:
    """Call each once, then in five turns that share about `budget` seconds, but at least once more.

    Taking turns lets a machine whose speed drifts slow them all alike. Slow calls take fewer.
    """
    firsts = [once(call) for call in calls]
    laters: list[list[float]] = [[] for _ in calls]
    for turn in range(1, 6):
        for call, later in zip(calls, laters, strict=True):
            if sum(later) <= 4 * budget:
                later.append(once(call)[1])
            while sum(later) < budget * turn / 5:
                later.append(once(call)[1])
    return [Timed(*first, median(later)) for first, later in zip(firsts, laters, strict=True)]


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def in_new_process(code: str, tree: Path = ROOT, cache: Path | None = None) -> tuple[Any, float]:
    """The JSON on the last line that `code` prints, and the seconds that the process took.

    It imports from `tree`, and finds no compiled code but that in `cache`.
    """
    # Through a shell, since a direct child would report this process's peak memory as its own.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, code]
    own = {"XDG_CACHE_HOME": str(cache), "BAYESHMM_NO_CACHE": "" if cache else "1"}
    run = partial(subprocess.run, cwd=tree, env=os.environ | own, capture_output=True, check=True)
    done, seconds = once(lambda: run(command))
    return json.loads(done.stdout.splitlines()[-1]), seconds


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return (
                f"{seconds / size:.3g} {unit}"
                if seconds < 999 * size
                else f"{seconds / size:.0f} {unit}"
            )
    raise AssertionError


def verdict(ratio: float, target: float | None) -> dict[str, str]:
    shown = f"{ratio:.1f}x" if ratio < 100 else f"{ratio:.0f}x"
    if target is None:
        return {"Ratio": shown, "Target": ""}
    return {"Ratio": shown, "Target": f"{target:g}x, {'met' if ratio >= target else '**missed**'}"}


def race(work: str, ours: Timed, peers: dict[str, float], target: float | None) -> dict[str, str]:
    """A row that sets our later calls against the fastest peer's seconds."""
    row = {"Work": work, "First call": duration(ours.first), "Later calls": duration(ours.later)}
    row["Peers"] = ", ".join(f"{name} {duration(seconds)}" for name, seconds in peers.items())
    return row | (verdict(min(peers.values()) / ours.later, target) if peers else {})


def contest(
    work: str,
    ours: Callable[[], Any],
    first: float,
    peers: dict,
    target: float,
    budget: float = 1.0,
) -> tuple[dict[str, str], list]:
    """`race` for calls in turns, and the peers' results. Our first call took `first` seconds."""
    mine, *theirs = in_turns([ours, *peers.values()], budget)
    seconds = {name: time.later for name, time in zip(peers, theirs, strict=True)}
    return race(work, mine._replace(first=first), seconds, target), [t.result for t in theirs]


def require(agrees: Any, work: str) -> None:
    """A timing means nothing if the answers differ."""
    if not agrees:
        raise SystemExit(f"The answers disagree on: {work}")
