"""A function of one locus, mapped over a chunk of them by `vmap` and compiled."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from inference.engines.compiling import Traced, compiled
from inference.engines.devices import borrowed_device, current_device
from inference.engines.padding import chunks

CPU_CELLS = 1 << 18  # numbers in a chunk's largest arrays, which then stay in a core's cache
BYTES_PER_CELL = 2048  # of a GPU's memory, with room for intermediate arrays and for several threads
UNSTATED_BYTES = 1 << 32  # the memory of a device that does not tell


def batched(
    function: Callable[..., Any],
    double: bool,
    static: tuple[str, ...] = (),
    family: Callable[..., Hashable] | None = None,
) -> Callable[..., Any]:
    """`function` over the first axis of its arguments, compiled once for each shape, on JAX's default device.

    It computes in `double` or single precision whatever JAX's own setting, and leaves its results on the device.
    Keyword arguments are the same for the whole batch. `static` ones, such as a model, are compiled in.

    `family` spares traces. It takes the arguments, and returns the same key for shapes that no Python code tells
    apart; or None, if that is not known.
    """

    def cast(array: Any) -> Any:
        return array.astype(float) if isinstance(array, jax.Array) and array.dtype.kind == "f" else array

    def trace(arguments: Any, options: dict[str, Any], fixed: dict[str, Any]) -> Traced:
        """Its functions are new each time, since JAX would reuse its trace of an old one."""

        @jax.jit
        def one(*arguments: Any, **options: Any) -> Any:
            return function(*jax.tree.map(cast, arguments), **jax.tree.map(cast, options), **fixed)

        @jax.jit
        def many(*arguments: Any, **options: Any) -> Any:
            return jax.vmap(partial(one, **options))(*arguments)

        def member(array: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(array.shape[1:], jax.dtypes.canonicalize_dtype(array.dtype))

        return Traced(one.lower(*jax.tree.map(member, arguments), **options), lambda: many.lower(*arguments, **options))

    def run(*arguments: Any, **options: Any) -> Any:
        fixed = {name: options.pop(name) for name in static}
        leaves, tree = jax.tree.flatten((arguments, options))
        shapes = repr(
            [double, tree, [(np.shape(leaf), np.result_type(getattr(leaf, "dtype", leaf)).str) for leaf in leaves]]
        )
        with borrowed_device() as device, jax.enable_x64(double), jax.default_matmul_precision("highest"):
            kin = family and family(*arguments, **fixed)
            program = compiled(
                (function, *fixed.values()), shapes, lambda: trace(arguments, options, fixed), device, kin
            )
            return program(*arguments, **options)

    return run


def in_single_precision(arrays: Any) -> Any:
    """A tree of arrays, with those of real numbers cast."""

    def cast(array: jax.Array) -> jax.Array:
        return array.astype(jnp.float32) if array.dtype.kind == "f" else array

    return jax.tree.map(cast, jax.tree.map(jnp.asarray, arrays))


def chunk_size(cells: int, limit: int) -> int:
    """How many loci of this many `cells` make a chunk: at most `limit` on a CPU, and 16 times that on a GPU."""
    device = current_device()
    if device.platform == "cpu":
        return int(np.clip(CPU_CELLS // cells, 1, limit))
    memory = (device.memory_stats() or {}).get("bytes_limit", UNSTATED_BYTES)
    return int(np.clip(memory // BYTES_PER_CELL // cells, 1, 16 * limit))


def take(arrays: Any, rows: np.ndarray | slice | int) -> Any:
    """Those rows of every array in a tree of them."""
    return jax.tree.map(itemgetter(rows), arrays)


def repeated(arrays: Any, count: int) -> Any:
    """A tree of NumPy arrays with a new first axis, along which they are the same."""
    return jax.tree.map(lambda array: np.broadcast_to(array, (count, *array.shape)), arrays)


def stack(trees: Iterable[Any]) -> Any:
    """Alike trees of arrays as one, with a new first axis."""
    return jax.tree.map(lambda *values: np.stack(values), *trees)


def map_chunks(program: Callable[..., Any], length: int, *arguments: Any, **options: Any) -> Any:
    """A `batched` program over NumPy arguments of any length, `length` at a time. It returns NumPy arrays."""
    count = len(jax.tree.leaves(arguments)[0])
    parts = [program(*take(arguments, members), **options) for members in chunks(np.arange(count), length)]
    return jax.tree.map(lambda *values: np.concatenate(values)[:count], *jax.device_get(parts))


def seeds(seed: int, stream: int, identities: np.ndarray) -> np.ndarray:
    """A seed (locus, 2) for each locus, which depends on its own whole number and not on its chunk."""
    offset = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
    return (identities.astype(np.uint64) ^ offset).view(np.uint32).reshape(-1, 2)


def as_key(seed: jax.Array) -> jax.Array:
    """One of the `seeds` as a key of JAX's."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")
