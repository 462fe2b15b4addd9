"""Many loci at once: padded to a few shapes, cut into chunks of a fixed size, and mapped by `vmap`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from inference.engines.compiling import TRACING, Traced, compiled
from inference.engines.devices import borrowed_device, current_device

PACKAGES = ("models", "inference", "design")
CPU_CELLS = 1 << 18  # numbers in a chunk's largest arrays, which then stay in a core's cache
BYTES_PER_CELL = 2048  # of a GPU's memory, with room for intermediate arrays and for several threads
UNSTATED_BYTES = 1 << 32  # the memory of a device that does not tell


def batched(function: Callable[..., Any], double: bool, static: tuple[str, ...] = ()) -> Callable[..., Any]:
    """`function` over the first axis of its arguments, compiled once for each shape, on JAX's default device.

    It takes and returns NumPy arrays, and computes in `double` or single precision whatever JAX's own
    setting. Keyword arguments are the same for the whole batch; `static` ones are compiled in.
    """
    ours = getattr(function, "__module__", "").split(".")[0] in PACKAGES and "<" not in function.__qualname__

    def cast(array: Any) -> Any:
        return array.astype(float) if isinstance(array, jax.Array) and array.dtype.kind == "f" else array

    def jitted() -> tuple[Any, Any]:
        """Of one member and of a batch. They are new each time, since JAX would reuse its trace of an old function."""

        @partial(jax.jit, static_argnames=static)
        def one(*arguments: Any, **options: Any) -> Any:
            return function(*jax.tree.map(cast, arguments), **jax.tree.map(cast, options))

        @partial(jax.jit, static_argnames=static)
        def many(*arguments: Any, **options: Any) -> Any:
            return jax.vmap(partial(one, **options))(*arguments)

        return one, many

    _, plain = jitted()

    def run(*arguments: Any, **options: Any) -> Any:
        with borrowed_device() as device, jax.enable_x64(double), jax.default_matmul_precision("highest"):
            if not ours:  # it may call back into Python, and then cannot be stored
                with TRACING:
                    return jax.device_get(plain(*arguments, **options))
            fixed = {key: options.pop(key) for key in static}

            def trace() -> Traced:
                one, many = jitted()
                member = one.lower(*take(arguments, 0), **options, **fixed)
                return Traced(member, lambda: many.lower(*arguments, **options, **fixed))

            leaves, tree = jax.tree.flatten((arguments, options))
            shapes = repr([double, fixed, tree, [(np.shape(leaf), np.result_type(leaf).str) for leaf in leaves]])
            return jax.device_get(compiled(function, shapes, trace, device)(*arguments, **options))

    return run


def chunk_size(cells: int, most: int) -> int:
    """How many loci of this many `cells` make a chunk: at most `most` on a CPU, and 16 times that on a GPU."""
    device = current_device()
    if device.platform == "cpu":
        return int(np.clip(CPU_CELLS // cells, 1, most))
    memory = (device.memory_stats() or {}).get("bytes_limit", UNSTATED_BYTES)
    return int(np.clip(memory // BYTES_PER_CELL // cells, 1, 16 * most))


def take(arrays: Any, rows: np.ndarray | slice | int) -> Any:
    """Those rows of every array in a tree of them."""
    return jax.tree.map(itemgetter(rows), arrays)


def stack(trees: Iterable[Any]) -> Any:
    """Alike trees of arrays as one, with a new first axis."""
    return jax.tree.map(lambda *values: np.stack(values), *trees)


def map_chunks(program: Callable[..., Any], size: int, *arguments: Any, **options: Any) -> Any:
    """A `batched` program over arguments of any length, `size` at a time."""
    count = len(jax.tree.leaves(arguments)[0])
    parts = [program(*take(arguments, members), **options) for members in chunks(np.arange(count), size)]
    return jax.tree.map(lambda *values: np.concatenate(values)[:count], *parts)


def seeds(seed: int, stream: int, identities: np.ndarray) -> np.ndarray:
    """A seed (locus, 2) for each locus, which depends on its own whole number and not on its chunk."""
    offset = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
    return (identities.astype(np.uint64) ^ offset).view(np.uint32).reshape(-1, 2)


def as_key(seed: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def smallest_shape(sizes: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """For each row of `sizes` (locus, axis), the first of `shapes` (shape, axis) that holds it."""
    return (sizes[:, None, :] <= shapes).all(axis=2).argmax(axis=1)


def chunks(members: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """`members`, `size` at a time. The last chunk is filled up with copies of its last member."""
    for at in range(0, len(members), size):
        yield np.pad(members[at : at + size], (0, max(at + size - len(members), 0)), "edge")
