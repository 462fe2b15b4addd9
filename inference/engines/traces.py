"""What each batched function was traced to, for the length of one analysis. This module needs no JAX."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

# By function, options and shapes: the compiled program, serialised. By family: its stamp in the cache.
TRACED: dict[Hashable, Any] = {}


@contextmanager
def traced_afresh() -> Iterator[None]:
    """Within and after it, every model is traced again, so that a change to one is never missed."""
    TRACED.clear()
    try:
        yield
    finally:
        TRACED.clear()
