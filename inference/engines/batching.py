"""Many loci at once: padded to a few shapes, cut into chunks of a fixed size, and mapped by `vmap`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np


def batched(function: Callable[..., Any], double: bool, static: tuple[str, ...] = ()) -> Callable[..., Any]:
    """`function` over the first axis of its arguments, compiled once for each shape, on JAX's default device.

    It takes and returns NumPy arrays, and computes in `double` or single precision whatever JAX's own
    setting. Keyword arguments must be listed as `static`.
    """

    def cast(array: jax.Array) -> jax.Array:
        return array.astype(float) if array.dtype.kind == "f" else array

    @partial(jax.jit, static_argnames=static)
    def program(*arguments: Any, **options: Any) -> Any:
        return jax.vmap(partial(function, **options))(*jax.tree.map(cast, arguments))

    def run(*arguments: Any, **options: Any) -> Any:
        with jax.enable_x64(double), jax.default_matmul_precision("highest"):
            return jax.device_get(program(*arguments, **options))

    return run


def smallest_shape(sizes: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """For each row of `sizes` (locus, axis), the first of `shapes` (shape, axis) that holds it."""
    return (sizes[:, None, :] <= shapes).all(axis=2).argmax(axis=1)


def chunks(members: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """`members`, `size` at a time. The last chunk is filled up with copies of its last member."""
    for at in range(0, len(members), size):
        yield np.pad(members[at : at + size], (0, max(at + size - len(members), 0)), "edge")
