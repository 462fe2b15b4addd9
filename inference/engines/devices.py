"""The device that a thread's programs run on.

XLA runs all CPU programs on one pool of threads, where two at once wait for each other, and can deadlock in LAPACK.
So each call borrows a CPU client that has a single thread of its own. JAX has no public way to make one: this file
has the package's only use of its private interface, which is why `pyproject.toml` caps its version.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jaxlib import xla_client

_THREADS = "PJRT_NPROC"  # read once, when a client is made
_idle: list[Any] = []
_busy: list[Any] = []
_lock = threading.Lock()


def current_device() -> Any:
    """JAX's default in this thread, which may have been set to a device or to a platform's name."""
    chosen = jax.default_device.value
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def _new_core() -> Any:
    earlier, os.environ[_THREADS] = os.environ.get(_THREADS), "1"
    try:
        return xla_client.make_cpu_client(asynchronous=False, num_devices=1).devices()[0]
    finally:
        del os.environ[_THREADS]
        os.environ.update({_THREADS: earlier} if earlier else {})


@contextmanager
def borrowed_device() -> Iterator[Any]:
    """JAX's default device; or if that is the CPU, one core of it, which is the default meanwhile.

    Within it, a thread keeps the one that it has, so that arrays can pass from one program to the next.
    """
    if (device := current_device()).platform != "cpu" or device in _busy:
        yield device
        return
    with _lock:
        core = _idle.pop() if _idle else _new_core()
    _busy.append(core)
    try:
        with jax.default_device(core):
            yield core
    finally:
        _busy.remove(core)
        _idle.append(core)
