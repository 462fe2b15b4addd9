"""Compiled programs, kept on disk under the hash of what was traced. No setting of JAX is changed.

JAX's persistent cache would trace and lower every program in every run, which takes longer than a small study's
arithmetic. Here a run traces one member of a batch; and of a family of programs, it traces just one.
"""

import gc
import os
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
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
MAX_MAPPINGS = 50_000

_TRACING = threading.RLock()  # NumPyro has one stack of handlers for all threads
_building: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
_loaded: OrderedDict[tuple[bytes, Any], Any] = OrderedDict()  # by content and device; the latest used is last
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


def _compile(member: Any, lower_batch: Callable[[], Any], device: Any) -> Any:
    """The program serialised; or the program itself, if it calls back into Python and so cannot be stored."""
    with _tracing():
        lowered = lower_batch()
    program = lowered.compile(CPU_OPTIONS if device.platform == "cpu" else None)
    if "callback" in member.as_text():
        return lambda *arguments, **options: program(*jax.device_get(arguments), **options)
    return pickle.dumps(serialize(program))


def _link(key: str, target: bytes) -> None:
    if recall(key) != target:
        keep(key, target)


def _build(shapes: str, family: Hashable, trace: Callable[[], Traced], device: Any) -> Any:
    """From the cache, if it can be found there.

    The programs of a `family` differ only in the lengths of their axes, so a change to one is a change to all. Those
    that one analysis traced together are filed under one stamp, which any one's trace leads back to.
    """
    with _tracing():
        stamp = TRACED.get(family)
        if stamp and (alias := recall(digest(stamp, shapes))) and (content := recall(alias.decode())):
            return content
        member, lower_batch = trace()
        name = digest(member.as_text(), member.out_tree, shapes, _platform(device))
        if family is not None:
            stamp = TRACED.setdefault(family, recall(digest(name, "stamp")) or name.encode())
    if (content := recall(name)) is None and isinstance(content := _compile(member, lower_batch, device), bytes):
        keep(name, content)
    if stamp:
        _link(digest(name, "stamp"), stamp)
        _link(digest(stamp, shapes), name.encode())
    return content


def _mappings() -> int:
    return sum(path.read_bytes().count(b"\n") for path in Path("/proc/self").glob("maps"))


def _load(content: bytes, device: Any) -> Any:
    """To make room, the quarter of the loaded programs that have been idle longest are dropped."""
    with _choosing:
        if (key := (content, device)) in _loaded:
            _loaded.move_to_end(key)
            return _loaded[key]
    crowded = _mappings() > MAX_MAPPINGS
    executable, inputs, outputs = pickle.loads(content)
    program = deserialize_and_load(executable, inputs, outputs, device.client, [device])
    with _choosing:
        for _ in range(crowded * len(_loaded) // 4):
            _loaded.popitem(last=False)
        _loaded[key] = program
    return program


def compiled(function: Hashable, shapes: str, trace: Callable[[], Traced], device: Any, family: Hashable = None) -> Any:
    """A batched `function`'s program, ready to run on `device`. An analysis traces it at most once a shape."""
    key = function, shapes, device.platform, device.id
    family = None if family is None else (function, family, device.platform, device.id)
    with _choosing:
        lock = _building.setdefault(key, threading.Lock())
    with lock:
        if (content := TRACED.get(key)) is None:
            content = TRACED[key] = _build(shapes, family, trace, device)
    return _load(content, device) if isinstance(content, bytes) else content
