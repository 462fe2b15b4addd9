"""Loops that numba compiles, kept in `data.cache` under the hash of all that was compiled into them.

numba's own cache looks only at a function's file. It misses a change to a constant or a callee elsewhere, and it fails
on a truncated entry or a read-only install. The private parts of numba that replace it are all in this file.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from inspect import unwrap
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from data.cache import digest, keep, recall


def code_parts(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """The instructions and constants, and the present value of every global that they name."""
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from code_parts(constant, namespace) if isinstance(constant, CodeType) else [repr(constant)]
    for name in filter(namespace.__contains__, code.co_names):
        yield describe(namespace[name])


def describe(value: Any) -> str:
    """A global's value or an argument's type, in words that are the same in every process."""
    if isinstance(cache := getattr(value, "_cache", None), _Stored):
        # A callee that this process has compiled stays as it was then, whatever has been changed since.
        return digest(*sorted({cache.fingerprint(), *cache.compiled_as}))
    if isinstance(value, ModuleType):
        return f"{value.__name__} {getattr(value, '__version__', '')}"
    if isinstance(value, np.ndarray):
        return digest(value.dtype, value.shape, value.tobytes())
    if isinstance(value, tuple):
        return digest(getattr(value, "_fields", ""), *map(describe, value))
    if isinstance(value, numba.types.BaseNamedTuple):
        return digest(value.instance_class, value.fields, *map(describe, value.types))
    if callable(value) and isinstance(function := unwrap(value), FunctionType):
        return digest(function.__defaults__, *code_parts(function.__code__, function.__globals__))
    return repr([value, getattr(value, "_fields", "")])


class _Stored(NullCache):
    """One kernel's cache, as numba's dispatcher calls it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self.options = function, options
        self.compiled_as: set[str] = set()

    def fingerprint(self) -> str:
        return digest(self.function.__module__, self.function.__name__, self.options, describe(self.function))

    def _name(self, signature: Any, context: Any) -> str:
        self.compiled_as.add(fingerprint := self.fingerprint())
        machine = context.codegen().magic_tuple(), sys.version, numba.__version__, numba.config.BOUNDSCHECK
        return digest(fingerprint, machine, describe(signature))

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = recall(self._name(signature, context))
        return content and CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses, which hold in this process alone
            keep(self._name(signature, result.target_context), dumps(result._reduce()))


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """A decorator like `numba.njit`, for a function that runs without the GIL and is compiled once per machine."""
    if function is None:
        return partial(kernel, **options)
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = _Stored(function, options)
    return dispatcher
