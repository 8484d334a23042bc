"""Timing, and the rows of the report."""

import importlib.util
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent


class Timed(NamedTuple):
    """A call's result, with the seconds of its first call and the median of the later ones."""

    result: Any
    first: float
    later: float


def once(call: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def timed(call: Callable[[], Any], budget: float = 1.0) -> Timed:
    """Call once, then at least once more and for about `budget` seconds."""
    result, first = once(call)
    later = [once(call)[1]]
    while sum(later) < budget and len(later) < 200:
        later.append(once(call)[1])
    return Timed(result, first, sorted(later)[len(later) // 2])


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def in_new_process(code: str) -> tuple[Any, float]:
    """The JSON on the last line that `code` prints, and the seconds that the process took."""
    # Through a shell, since a direct child would report this process's peak memory as its own.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, code]
    done, seconds = once(lambda: subprocess.run(command, cwd=ROOT, capture_output=True, check=True))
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


def require(agrees: Any, work: str) -> None:
    """A timing means nothing if the answers differ."""
    if not agrees:
        raise SystemExit(f"The answers disagree on: {work}")
