"""Compiled programs, kept on disk under the hash of what was traced. No setting of JAX is touched."""

import gc
import os
import pickle
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib.metadata import version
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from llvmlite.binding import get_host_cpu_features

from data.cache import digest, keep, recall
from inference.engines.traces import TRACED

# Our programs are many small loops. On a CPU, optimising them harder costs more time than it saves.
CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_parallel_codegen_split_count": 1}
# A loaded program takes hundreds of memory mappings, and Linux kills a process that asks for over 65,530.
MAX_LOADED = 32

_TRACING = threading.RLock()  # NumPyro has one stack of handlers for all threads
_building: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
_choosing = threading.Lock()


class Traced(NamedTuple):
    """One member's program and the batch's shapes determine the batch's, and take half as long to trace."""

    member: Any  # lowered
    lower_batch: Callable[[], Any]


def _platform(device: Any) -> str:
    machine = get_host_cpu_features().flatten(), device.client.platform_version, device.device_kind, device.id
    return repr([machine, version("jax"), version("jaxlib"), os.environ.get("XLA_FLAGS"), CPU_OPTIONS])


@contextmanager
def _tracing() -> Iterator[None]:
    """One thread at a time, with no collection of garbage, which a trace's many objects would keep setting off."""
    with _TRACING, ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


def _build(shapes: str, trace: Callable[[], Traced], device: Any) -> Any:
    """The program serialised; or the program itself, if it calls back into Python and so cannot be stored."""
    with _tracing():
        member, lower_batch = trace()
    name = digest(text := member.as_text(), member.out_tree, shapes, _platform(device))
    if (content := recall(name)) is None:
        with _tracing():
            lowered = lower_batch()
        program = lowered.compile(CPU_OPTIONS if device.platform == "cpu" else None)
        if "callback" in text:
            return lambda *arguments, **options: program(*jax.device_get(arguments), **options)
        keep(name, content := pickle.dumps(serialize(program)))
    return content


@lru_cache(MAX_LOADED)
def _load(content: bytes, device: Any) -> Any:
    executable, inputs, outputs = pickle.loads(content)
    return deserialize_and_load(executable, inputs, outputs, device.client, [device])


def compiled(function: Hashable, shapes: str, trace: Callable[[], Traced], device: Any) -> Any:
    """A batched `function`'s program, ready to run on `device`. An analysis traces it once for each `shapes`."""
    key = function, shapes, device.platform, device.id
    with _choosing:
        lock = _building.setdefault(key, threading.Lock())
    with lock:
        if (content := TRACED.get(key)) is None:
            content = TRACED[key] = _build(shapes, trace, device)
    return _load(content, device) if isinstance(content, bytes) else content
