"""Ragged counts to chunks of padded loci, ready for `vmap`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.kernels import kernel
from data.ragged import offsets, owners
from inference.abundance.studies.counts import Counts
from inference.engines.batching import chunk_size, chunks, smallest_shape
from models.abundance import Locus

# Isoforms, genes, classes and windows. Every shape in use is compiled, so they are few; the last go on doubling.
SHAPES = np.array([(2, 1, 4, 2), (4, 2, 12, 8), (8, 3, 32, 20), (16, 4, 64, 40), (32, 8, 128, 72), (64, 16, 256, 128)])
SHAPES = np.vstack([SHAPES, (128, 96, 512, 256), np.array([256, 128, 1024, 512]) * 2 ** np.arange(10)[:, None]])
FEW_CELLS = (
    600  # loci times libraries. A batch with fewer does without the smallest shapes: compiling them would not pay
)
MAX_LOCI = 128  # in a chunk
TOTAL_RATE = 1e-3  # bases; it bounds the abundance of a gene that no window sees


class Chunk(NamedTuple):
    members: np.ndarray  # (locus,) within the batch; the last may be repeated
    locus: Locus  # stacked; its priors are yet to be set
    isoform: np.ndarray  # (locus, isoform) within the batch; -1 in the padding
    window_bases: np.ndarray  # (locus, window)
    lengths: np.ndarray  # (locus, library, isoform) effective length

    @property
    def distinct(self) -> int:
        return len(set(self.members))


@kernel
def _fill(
    cells: np.ndarray, first: np.ndarray, columns: np.ndarray, members: np.ndarray, at: int, out: np.ndarray
) -> None:
    for index, locus in enumerate(members):
        own, width = cells[first[locus] : first[locus + 1]], columns[locus]
        for row in range(len(own) // width):
            for column in range(width):
                out[index, at, row, column] = own[np.uint64(row * width + column)]


def _padded(
    arrays: list[tuple[np.ndarray, np.ndarray]], columns: np.ndarray, members: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """(locus, array, row, column), from ragged arrays of cells, each with the offsets of its loci."""
    out = np.zeros((len(members), len(arrays), *shape), np.float32)
    for at, (cells, first) in enumerate(arrays):
        _fill(cells, first, columns, members, at, out)
    return out


def _genes(loci: Loci) -> tuple[np.ndarray, np.ndarray]:
    """Each isoform's gene, counted within its locus, and each locus's number of genes."""
    locus = owners(loci.first_isoform)
    eldest = loci.first_isoform[locus] + loci.family
    before = offsets(eldest == np.arange(len(eldest)))
    return before[eldest] - before[loci.first_isoform[locus]], np.diff(before[loci.first_isoform])


def _chunk_maker(loci: Loci, counts: list[Counts], per_sample_bias: bool) -> Callable[[np.ndarray, np.ndarray], Chunk]:
    """A function from some of the loci, and one of the `SHAPES`, to their chunk."""
    gene = _genes(loci)[0]
    isoforms = np.diff(loci.first_isoform)
    single = np.ones_like(isoforms)
    first_cell = offsets(np.diff(loci.first_window) * isoforms)
    class_counts = [(own.classes.counts, own.classes.first_class) for own in counts]
    weights = [(own.classes.cells, offsets(np.diff(own.classes.first_class) * isoforms)) for own in counts]
    exposures = [(own.exposure, first_cell) for own in counts]
    lengths = [(own.lengths, loci.first_isoform) for own in counts]
    by_library = [own.window_counts for own in counts]
    windows = [(own, loci.first_window) for own in (by_library if per_sample_bias else [np.sum(by_library, axis=0)])]
    bases = [(loci.window_bases.astype(np.float32), loci.first_window)]

    def make(members: np.ndarray, shape: np.ndarray) -> Chunk:
        columns, gene_rows, class_rows, window_rows = shape
        size, column = len(members), np.arange(columns)
        isoform = np.where(column < isoforms[members, None], loci.first_isoform[members, None] + column, -1)
        member = (gene[isoform][:, None] == np.arange(gene_rows)[:, None]) & (isoform >= 0)[:, None]
        spliced = (loci.transcript[isoform] >= 0)[:, None]
        locus = Locus(
            class_counts=_padded(class_counts, single, members, (class_rows, 1))[..., 0],
            weights=_padded(weights, isoforms, members, (class_rows, columns)),
            window_counts=_padded(windows, single, members, (window_rows, 1))[..., 0],
            exposure=_padded(exposures, isoforms, members, (window_rows, columns)),
            bias_shape=np.ones((size, window_rows), np.float32),
            spliced=(member & spliced).astype(np.float32),
            unspliced=(member & ~spliced).astype(np.float32),
            precision=np.zeros((size, len(counts), gene_rows), np.float32),
            concentration=np.ones(size, np.float32),
            unspliced_level=np.zeros((size, len(counts)), np.float32),
            total_rate=np.full(size, TOTAL_RATE, np.float32),
        )
        window_bases = _padded(bases, single, members, (window_rows, 1))[:, 0, :, 0]
        return Chunk(members, locus, isoform, window_bases, _padded(lengths, isoforms, members, (1, columns))[:, :, 0])

    return make


def make_chunks(
    loci: Loci,
    counts: list[Counts],
    wanted: np.ndarray | bool = True,
    per_sample_bias: bool = False,
    descending: bool = False,
) -> Iterator[Chunk]:
    """The `wanted` (locus,) loci that have fragments.

    Two threads that take the shapes in opposite orders, by `descending`, share out their compiling.
    """
    isoforms = np.diff(loci.first_isoform)
    classes = np.array([np.diff(own.classes.first_class) for own in counts])
    shape_of = smallest_shape(np.c_[isoforms, _genes(loci)[1], classes.max(axis=0), np.diff(loci.first_window)], SHAPES)
    most = MAX_LOCI
    if classes.size < FEW_CELLS:
        shape_of, most = np.maximum(shape_of, 3), MAX_LOCI // 8
    # Loci of like size and depth need about as many steps, and a chunk takes as many as its slowest.
    depth = np.add.reduceat(np.sum([own.window_counts for own in counts], axis=0), loci.first_window[:-1])
    order = np.argsort(depth * (isoforms - 1.9), kind="stable")
    order = order[np.logical_and(wanted, classes.any(axis=0))[order]]
    make = _chunk_maker(loci, counts, per_sample_bias)
    for shape in sorted(set(shape_of[order]), reverse=descending):
        columns, _, class_rows, window_rows = SHAPES[shape]
        size = chunk_size(len(counts) * columns * (class_rows + window_rows), most)
        for members in chunks(order[shape_of[order] == shape], size):
            yield make(members, SHAPES[shape])
