"""Running independent tasks side by side, with a progress bar and a prompt Ctrl-C."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

import jax

from bayeshmm.support.precision import double

# A task calls this between pieces of work, with the amount done. It raises if the fit has stopped.
Tick = Callable[[float], None]

_QUIET_SECONDS = 1.5
_REDRAW_SECONDS = 0.2
# Compiled code is deaf to Ctrl-C, so from this many cells on even a lone task gets a thread.
_WORTH_A_THREAD = 1_000_000


def no_tick(amount: float) -> None:
    """The tick of a task that nobody watches."""


def num_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_HELPERS = ThreadPoolExecutor(num_cores())  # its threads start when first needed


# The tick of the task that this thread is running, if any.
_ENCLOSING: ContextVar[Tick] = ContextVar("enclosing", default=no_tick)


class Workers:
    """Threads over compiled functions, which release the interpreter lock, or a user's executor.

    Tasks for an executor must be picklable, and hold NumPy arrays only. `cells` are the steps
    times states that a compiled call passes over, if it passes once. Workers within a task of
    others stop when those do, and leave the progress bar to them.
    """

    def __init__(
        self, progress: bool = True, executor: Executor | None = None, cells: float = math.inf
    ) -> None:
        self._is_brief = executor is None and cells < _WORTH_A_THREAD
        self._executor = None if executor is None else _usable(executor)
        self._enclosing = _ENCLOSING.get()
        self._shown = progress and self._enclosing is no_tick and _is_watched(sys.stderr)
        self._began = self._drawn = time.monotonic()
        self._stopped = threading.Event()
        self._threads = ThreadPoolExecutor(num_cores())
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._bar is not None:
            self._bar.close()

    def map[T](
        self, task: Callable[[Any, Tick], T], items: Iterable, label: str, work: float = 1
    ) -> list[T]:
        """`task(item, tick)` for each item, in order. Each is expected to tick `work` in all."""
        items = list(items)
        done = [0.0] * len(items)
        device = jax.config.jax_default_device  # a setting of this thread

        is_inline = self._is_brief and len(items) == 1

        def tick(i: int, amount: float) -> None:
            done[i] = min(done[i] + amount / work, 1)
            if self._stopped.is_set():
                raise CancelledError
            self._enclosing(0)
            if is_inline and time.monotonic() - self._drawn > _REDRAW_SECONDS:
                self._show(label, done[i])

        def submit(i: int) -> Future:
            if self._executor is None:
                return self._threads.submit(_run, task, items[i], partial(tick, i), device)
            return self._executor.submit(_run, task, items[i], no_tick, None)

        if is_inline:
            return [_run(task, items[0], partial(tick, 0), device)]
        futures = [submit(i) for i in range(len(items))]
        try:
            for i, future in enumerate(futures):
                while not _finishes_soon(future):
                    self._enclosing(0)
                    self._show(label, sum(done) / len(done))
                done[i] = 1
                self._show(label, sum(done) / len(done))
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def _show(self, label: str, fraction: float) -> None:
        if not self._shown or time.monotonic() - self._began < _QUIET_SECONDS:
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{desc:<22} {percentage:3.0f}%|{bar}| {elapsed}"
            self._bar = tqdm(total=1, desc=label, bar_format=layout, leave=False)
        self._bar.n, self._drawn = fraction, time.monotonic()
        self._bar.set_description_str(label)


def shared_out[T](task: Callable[[Any], T], items: Sequence) -> list[T]:
    """`task(item)` for each item, on this thread and on any cores that are free to help.

    It is for tasks of a few milliseconds, for which `Workers` would take too long to start.
    """
    # Taking the next from an iterator over a list is atomic.
    numbers, results = list(range(len(items))), {}
    waiting = iter(numbers)

    def work(*_: Any) -> None:
        for i in waiting:
            results[i] = task(items[i])

    device, count = jax.config.jax_default_device, min(num_cores(), len(items)) - 1
    helping = [_HELPERS.submit(_run, work, None, no_tick, device) for _ in range(count)]
    try:
        work()
    finally:
        numbers.clear()
    for future in helping:
        if not future.cancel():
            future.result()
    return [results[i] for i in range(len(items))]


def _is_watched(stream: Any) -> bool:
    """Whether this is a terminal or a notebook. It may be None, closed, or only able to write."""
    if type(stream).__module__.startswith("ipykernel"):
        return True
    return hasattr(stream, "isatty") and not getattr(stream, "closed", False) and stream.isatty()


def _usable(executor: Executor) -> Executor:
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise ValueError(
            "executor must be a concurrent.futures.Executor, such as a ProcessPoolExecutor or "
            f"Dask's client.get_executor(); got {executor!r}."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "This executor starts its processes by fork, and JAX hangs in a forked process. Use "
            "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
    return executor


@double
def _run[T](task: Callable[[Any, Tick], T], item: Any, tick: Tick, device: Any) -> T:
    with jax.default_device(device), _ENCLOSING.set(tick):
        return task(item, tick)


def _finishes_soon(future: Future) -> bool:
    try:
        future.result(timeout=_REDRAW_SECONDS)
    except TimeoutError:
        return future.done()
    return True
