"""Loci of all sizes brought to a few shapes, each of which is compiled once, and cut into chunks of a fixed length."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

Shape = tuple[int, ...]
FEW_LIBRARIES = (2, 4, 8)
DOUBLINGS = 12  # of the greatest listed shape, for the rare loci beyond it


def padded_libraries(count: int) -> int:
    """The length of the library axis for a study of `count`: 2, 4, 8, 12, 16, 24, 32, 48, 64, 80, 96, 112, 128, 160...

    Small studies spend most of their time compiling, so many of them share a length. Large ones waste under a quarter.
    """
    if count <= FEW_LIBRARIES[-1]:
        return next(length for length in FEW_LIBRARIES if count <= length)
    step = 1 << (count - 1).bit_length() - (2 if count <= 64 else 3)
    return -(-count // step) * step


def pad(values: np.ndarray, shape: Sequence[int], fill: float = 0.0) -> np.ndarray:
    """`values` at the start of an array of this shape."""
    padded = np.full(shape, fill, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def pad_libraries(values: np.ndarray, fill: float = 0.0, axis: int = -1) -> np.ndarray:
    """With the library `axis` at its padded length."""
    shape = list(values.shape)
    shape[axis] = padded_libraries(shape[axis])
    return pad(values, shape, fill)


def chunks(members: np.ndarray, length: int) -> Iterator[np.ndarray]:
    """`members`, `length` at a time. The last chunk is filled up with copies of its last member."""
    for at in range(0, len(members), length):
        yield pad(members[at : at + length], [length], members[-1])


def chunks_by_shape(
    sizes: np.ndarray,
    shapes: Sequence[Shape],
    order: np.ndarray,
    length: Callable[[Shape], int],
    descending: bool = False,
) -> Iterator[tuple[Shape, np.ndarray]]:
    """Chunks of loci, each with the first of the `shapes` that holds their `sizes` (locus, axis).

    The last shape goes on doubling. Only the loci in `order` are given: a chunk takes as many steps as its slowest
    locus, so order them by effort. `length` gives the length of a shape's chunks.
    """
    ladder = np.vstack([shapes, np.outer(2 ** np.arange(1, DOUBLINGS), shapes[-1])])
    first = (sizes[order, None, :] <= ladder).all(axis=2).argmax(axis=1)
    for rung in sorted(set(first), reverse=descending):
        shape = tuple(ladder[rung].tolist())
        yield from ((shape, members) for members in chunks(order[first == rung], length(shape)))
