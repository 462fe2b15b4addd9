"""Compiled programs, kept on disk so that a later process neither traces nor compiles them.

A program is filed under the hash of its own text. A second, tiny file leads there from the hash of this package's
source and the arguments' shapes, which is known without tracing. No setting of JAX is touched.
"""

import hashlib
import os
import pickle
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from llvmlite.binding import get_host_cpu_features
from platformdirs import user_cache_path

PACKAGES = ("models", "inference", "design")
# Our programs are many small loops. On a CPU, optimising them harder costs more time than it saves.
CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_parallel_codegen_split_count": 1}

TRACING = threading.RLock()  # NumPyro has one stack of handlers for all threads
_stored: dict[str, bytes] = {}
_loaded: dict[tuple[str, Any], Any] = {}
_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@cache
def _platform(device: Any) -> str:
    jax.jit(jax.numpy.linalg.cholesky).lower(np.eye(1, dtype=np.float32))  # registers LAPACK, as tracing would
    machine = get_host_cpu_features().flatten(), device.client.platform_version, device.device_kind, device.id
    return repr([machine, version("jaxlib"), os.environ.get("XLA_FLAGS"), CPU_OPTIONS])


@cache
def _source() -> str:
    root = Path(__file__).parents[2]
    texts = [path.read_text("utf-8") for package in PACKAGES for path in sorted((root / package).rglob("*.py"))]
    return _digest(*texts, *map(version, ("jax", "numpyro", "optax")), jax.threefry_partitionable.value)


def _digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:32]


def _save(path: Path, content: bytes) -> None:
    with suppress(OSError):  # an unwritable cache only makes the next run slower
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        draft.write_bytes(content)
        draft.replace(path)


def _build(key: str, lower: Callable[[], Any], device: Any) -> bytes:
    folder = Path(os.environ.get("ISOPYRO_CACHE") or user_cache_path("isopyro"))
    pointer = folder / f"{_digest(key, _source())}.name"
    with suppress(OSError):
        return (folder / pointer.read_text()).read_bytes()
    with TRACING:
        lowered = lower()
    path = folder / f"{_digest(lowered.as_text(), key, lowered.out_tree)}.program"
    if path.exists():
        content = path.read_bytes()
    else:
        content = pickle.dumps(serialize(lowered.compile(CPU_OPTIONS if device.platform == "cpu" else None)))
        _save(path, content)
    _save(pointer, path.name.encode())
    return content


def compiled(description: str, lower: Callable[[], Any], device: Any) -> Any:
    """The program that `lower` gives, which this package's source and `description` must wholly determine."""
    key = description + _platform(device)
    with _locks[key]:
        if key not in _stored:
            _stored[key] = _build(key, lower, device)
    if (key, device) not in _loaded:
        content, inputs, outputs = pickle.loads(_stored[key])
        _loaded[key, device] = deserialize_and_load(content, inputs, outputs, device.client, [device])
    return _loaded[key, device]
