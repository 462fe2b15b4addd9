"""Work spread over an executor, with a progress bar."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from rich.console import Console
from rich.progress import track

Result = TypeVar("Result")


def default_threads() -> int:
    """The cores that this process may use, and that a SLURM job was given."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


class Workers(NamedTuple):
    executor: Executor
    threads: int

    def map(self, label: str, function: Callable[..., Result], *arguments: Iterable[Any]) -> Iterator[Result]:
        """Start all the calls now, and give their results in order, under a progress bar with this `label`."""
        futures = [self.executor.submit(function, *call) for call in zip(*arguments, strict=False)][::-1]
        return (futures.pop().result() for _ in progress(range(len(futures)), label))


def progress(steps: Sequence[Result], label: str) -> Iterator[Result]:
    console = Console(stderr=True)
    yield from track(steps, label, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def open_workers(threads: int | None) -> Iterator[Workers]:
    threads = threads or default_threads()
    pool = ThreadPoolExecutor(threads)
    try:
        yield Workers(pool, threads)
    finally:
        pool.shutdown(cancel_futures=True)
