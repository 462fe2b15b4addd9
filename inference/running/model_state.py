"""Whether another process has the models that this one has, which may have been patched or edited since import."""

import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from inspect import unwrap
from typing import Any

from data.cache import digest


def _definitions(namespace: dict[str, Any], module: str) -> Iterator[object]:
    import numpy as np

    from data.kernels import code_parts, describe

    for name, value in sorted(namespace.items()):
        if isinstance(value, type) and value.__module__ == module:
            yield from _definitions(dict(vars(value)), module)
        elif callable(value):
            function = unwrap(value)
            yield [name, *code_parts(function.__code__, {})] if hasattr(function, "__code__") else [name, type(value)]
        elif not name.startswith("__") and isinstance(value, int | float | tuple | np.ndarray):
            yield name, describe(value)


def _fingerprint(modules: list[str]) -> str | None:
    try:
        return digest(*(part for name in modules for part in _definitions(vars(import_module(name)), name)))
    except ImportError:
        return None


def has_our_models(submit: Callable[..., Any], others: Iterable[str] = ()) -> bool:
    """`submit` is an executor's. Of `models`, only the modules that this process has loaded can differ.

    `others` are the modules of users' models. One in `__main__` is sent whole, and needs no check.
    """
    modules = sorted({name for name in list(sys.modules) if name.startswith("models.")} | set(others) - {"__main__"})
    return not modules or submit(_fingerprint, modules).result() == _fingerprint(modules)
