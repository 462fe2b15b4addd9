"""Work spread over local threads, local processes or a dask cluster, behind one interface, with a progress bar."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

from rich.console import Console
from rich.progress import track

from data.errors import InputError, require_choice
from inference.engines.traces import traced_afresh
from inference.running.command import ONE_THREAD
from inference.running.model_state import has_our_models

Result = TypeVar("Result")
MAX_PROCESSES = 8  # each takes about a gigabyte
IDLE_SECONDS = 20  # after which a process leaves, as it must if its parent was killed


def default_threads() -> int:
    """The cores that this process may use, and that a SLURM job was given."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


@contextmanager
def on_device(device: Any) -> Iterator[None]:
    """Make a device, or the first of a named platform, JAX's default in this thread."""
    if device is None:
        yield
        return
    import jax

    try:
        found = jax.devices(device)[0] if isinstance(device, str) else device
    except RuntimeError as error:
        raise InputError(f"JAX finds no {device.upper()} here: use a GPU node, with isopyro[gpu] installed") from error
    with jax.default_device(found):
        yield


def _callers_device() -> Any:
    """That of `jax.default_device`, which other threads do not inherit. There is none if JAX is not loaded."""
    return sys.modules["jax"].default_device.value if "jax" in sys.modules else None


def _platform(device: Any) -> str | None:
    return getattr(device, "platform", device)


class Shared(NamedTuple):
    """A large argument of many calls. A cluster's workers each receive it once."""

    value: Any


class _Sealed:
    """Keeps dask from looking inside a value, which would be slow and would rebuild its tuples."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _same(sealed: _Sealed) -> _Sealed:
    return sealed


def _call(device: Any, function: Callable[..., Result], *arguments: _Sealed) -> Result:
    with on_device(device):
        return function(*(argument.value for argument in arguments))


class Workers(NamedTuple):
    submit: Callable[..., Any]  # as that of a `concurrent.futures.Executor`
    threads: int  # on this machine
    device: Any  # as `on_device` takes it
    remote: bool

    def map(self, label: str, function: Callable[..., Result], *arguments: Iterable[Any] | Shared) -> Iterator[Result]:
        """Start all the calls now, and give their results in order, under a progress bar with this `label`."""

        def column(argument: Iterable[Any] | Shared) -> Iterator[Any]:
            if not isinstance(argument, Shared):
                return map(_Sealed, argument)
            sealed = _Sealed(argument.value)
            return repeat(self.submit(_same, sealed) if self.remote else sealed)

        calls = zip(*map(column, arguments), strict=False)
        futures = [self.submit(_call, self.device, function, *call) for call in calls][::-1]
        return (futures.pop().result() for _ in progress(range(len(futures)), label))

    def require_models(self, modules: Sequence[str]) -> None:
        """Refuse a cluster whose workers lack these `modules` of the user's, or have other models than this process."""
        if self.remote and not has_our_models(self.submit, modules):
            raise InputError("the cluster's workers have other models than this Python: restart whichever is stale")

    @contextmanager
    def for_python(self, large: bool, modules: Sequence[str] = ()) -> Iterator["Workers"]:
        """Workers for tasks that run mostly Python, which threads can only take in turns.

        They are processes if the work is `large` enough to repay the seconds that those take to start, and
        unless a model has been changed in this one, where they would not see it. `modules` hold the user's models.
        """
        if not large or self.remote or self.threads == 1 or _platform(self.device) not in (None, "cpu"):
            yield self
            return
        from loky import ProcessPoolExecutor

        # A process grows as it loads programs, which loky would take for a leak.
        settings = ONE_THREAD | {"JAX_PLATFORMS": "cpu", "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
        pool = ProcessPoolExecutor(min(self.threads, MAX_PROCESSES), timeout=IDLE_SECONDS, env=settings)
        try:
            yield self._replace(submit=pool.submit, device=None) if has_our_models(pool.submit, modules) else self
        finally:
            pool.shutdown(kill_workers=True)


def progress(steps: Sequence[Result], label: str) -> Iterator[Result]:
    console = Console(stderr=True)
    shown = console.is_terminal and len(steps) > 1
    yield from track(steps, label, console=console, transient=True, disable=not shown)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("`scheduler` needs dask: install isopyro[cluster]") from error
    return Client(address, set_as_default=False)


@contextmanager
def open_workers(threads: int | None = None, device: str | None = None, scheduler: Any = None) -> Iterator[Workers]:
    """`scheduler` is a dask scheduler's address, or a `distributed.Client`."""
    if threads is not None and threads < 1:
        raise InputError("`threads` must be 1 or more")
    if device is not None:
        require_choice("device", device, ("cpu", "gpu"))
    threads = threads or default_threads()
    device = device or _callers_device()
    with traced_afresh(), ExitStack() as stack:
        if scheduler is None:
            stack.enter_context(on_device(device))
            pool = ThreadPoolExecutor(threads)
            stack.callback(pool.shutdown, cancel_futures=True)
            yield Workers(pool.submit, threads, device, remote=False)
        else:
            client = stack.enter_context(_connect(scheduler)) if isinstance(scheduler, str) else scheduler
            yield Workers(partial(client.submit, pure=False), threads, _platform(device), remote=True)
