"""Ragged counts to chunks of padded loci, ready for `vmap`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.kernels import kernel
from data.ragged import offsets, owners
from inference.abundance.studies.counts import Counts, Features, no_features
from inference.engines.batching import chunk_size
from inference.engines.padding import Shape, chunks_by_shape, pad, pad_libraries, padded_libraries
from models.arrays import Locus

# Isoforms, genes, classes and windows. Every shape in use is compiled, so they are few.
SHAPES = [
    (2, 1, 4, 2), (4, 2, 12, 8), (8, 3, 32, 20), (16, 4, 64, 40), (32, 8, 128, 72), (64, 16, 256, 128),
    (128, 96, 512, 256), (256, 128, 1024, 512),
]  # fmt: skip
FEW_CELLS = 600  # loci times libraries. With fewer, compiling shapes under `SMALL_ISOFORMS` would not pay
SMALL_ISOFORMS = 16
MAX_LOCI = 128  # in a chunk
MIN_WINDOW_BASES = 100  # a shorter window has the bias of one this long


class Chunk(NamedTuple):
    members: np.ndarray  # (locus,) within the batch; the last may be repeated
    locus: Locus  # stacked
    isoform: np.ndarray  # (locus, isoform) within the batch; -1 in the padding
    lengths: np.ndarray  # (locus, library, isoform) effective length
    predictors: np.ndarray  # (locus, isoform, predictor) of its share

    @property
    def distinct(self) -> int:
        return len(set(self.members))

    @property
    def libraries(self) -> int:
        """Without the padding."""
        return int(self.locus.sequenced[0].sum())


@kernel
def _fill(
    cells: np.ndarray, first: np.ndarray, columns: np.ndarray, members: np.ndarray, at: int, out: np.ndarray
) -> None:
    for index, locus in enumerate(members):
        matrix, width = cells[first[locus] : first[locus + 1]], columns[locus]
        for row in range(len(matrix) // width):
            for column in range(width):
                out[index, at, row, column] = matrix[np.uint64(row * width + column)]


def _padded(
    arrays: list[tuple[np.ndarray, np.ndarray]], columns: np.ndarray, members: np.ndarray, shape: Shape
) -> np.ndarray:
    """(locus, array, row, column), from ragged arrays of cells, each with the offsets of its loci."""
    out = np.zeros((len(members), *shape), np.float32)
    for at, (cells, first) in enumerate(arrays):
        _fill(cells, first, columns, members, at, out)
    return out


def _genes(loci: Loci) -> tuple[np.ndarray, np.ndarray]:
    """Each isoform's gene, counted within its locus, and each locus's number of genes."""
    locus = owners(loci.first_isoform)
    eldest = loci.first_isoform[locus] + loci.family
    before = offsets(eldest == np.arange(len(eldest)))
    return before[eldest] - before[loci.first_isoform[locus]], np.diff(before[loci.first_isoform])


def _spanning(loci: Loci) -> np.ndarray:
    """Weights for the isoforms that have no intron, with which they cover each locus about once, as its DNA does."""
    first, last = loci.piece[loci.first_piece[:-1]], loci.piece[loci.first_piece[1:] - 1]
    start, end = offsets(np.diff(loci.boundary).clip(0))[[first, last + 1]]
    order = np.lexsort((-end, start))
    order = order[(end - start == loci.length)[order]]
    covered = np.r_[0, np.maximum.accumulate(end[order])[:-1]]
    weights = np.zeros(len(start), np.float32)
    weights[order] = (end[order] - np.maximum(start[order], covered)).clip(0) / loci.length[order]
    return weights


def _chunk_maker(
    loci: Loci, counts: list[Counts], features: Features, per_sample_bias: bool
) -> Callable[[np.ndarray, Shape], Chunk]:
    """A function from some of the loci, and one of the `SHAPES`, to their chunk."""
    gene = _genes(loci)[0]
    isoforms = np.diff(loci.first_isoform)
    single = np.ones_like(isoforms)
    first_cell = offsets(np.diff(loci.first_window) * isoforms)
    classes = [library.classes for library in counts]
    class_counts = [(library.counts, library.first_class) for library in classes]
    weights = [(library.cells, offsets(np.diff(library.first_class) * isoforms)) for library in classes]
    exposures = [(library.exposure, first_cell) for library in counts]
    lengths = [(library.lengths, loci.first_isoform) for library in counts]
    by_library = [library.window_counts for library in counts]
    by_group = by_library if per_sample_bias else [np.sum(by_library, axis=0)]
    window_counts = [(group, loci.first_window) for group in by_group]
    bases = [(loci.window_bases.astype(np.float32), loci.first_window)]
    predictors, window_variance, isoform_variance = (values.astype(np.float32) for values in features)
    variances = [(window_variance, loci.first_window)]
    dna, spanning = pad_libraries(np.array([library.dna for library in counts], np.float32)), _spanning(loci)
    libraries = padded_libraries(len(counts))
    groups = libraries if len(by_group) > 1 else 1

    def make(members: np.ndarray, shape: Shape) -> Chunk:
        columns, gene_rows, class_rows, window_rows = shape
        column = np.arange(columns)
        isoform = np.where(column < isoforms[members, None], loci.first_isoform[members, None] + column, -1)
        member = (gene[isoform][:, None] == np.arange(gene_rows)[:, None]) & (isoform >= 0)[:, None]
        spliced = (loci.transcript[isoform] >= 0)[:, None]
        locus = Locus(
            class_counts=_padded(class_counts, single, members, (libraries, class_rows, 1))[..., 0],
            weights=_padded(weights, isoforms, members, (libraries, class_rows, columns)),
            window_counts=_padded(window_counts, single, members, (groups, window_rows, 1))[..., 0],
            exposure=_padded(exposures, isoforms, members, (libraries, window_rows, columns)),
            window_bases=_padded(bases, single, members, (1, window_rows, 1))[:, 0, :, 0].clip(MIN_WINDOW_BASES),
            window_variance=_padded(variances, single, members, (1, window_rows, 1))[:, 0, :, 0],
            isoform_variance=isoform_variance[isoform],
            dna=dna[:, None] * (spanning[isoform] * (isoform >= 0))[:, None],
            spliced=(member & spliced).astype(np.float32),
            unspliced=(member & ~spliced).astype(np.float32),
            sequenced=pad(np.ones((len(members), len(counts)), np.float32), (len(members), libraries)),
        )
        return Chunk(
            members,
            locus,
            isoform,
            _padded(lengths, isoforms, members, (len(counts), 1, columns))[:, :, 0],
            predictors[isoform],
        )

    return make


def make_chunks(
    loci: Loci,
    counts: list[Counts],
    features: Features | None = None,
    wanted: np.ndarray | bool = True,
    per_sample_bias: bool = False,
    descending: bool = False,
    shapes: Sequence[Shape] = SHAPES,
) -> Iterator[Chunk]:
    """The `wanted` (locus,) loci that have fragments. If they are few, they do without the smallest `shapes`.

    Two threads that take the shapes in opposite orders, by `descending`, share out their compiling.
    """
    isoforms = np.diff(loci.first_isoform)
    classes = np.array([np.diff(library.classes.first_class) for library in counts])
    sizes = np.c_[isoforms, _genes(loci)[1], classes.max(axis=0), np.diff(loci.first_window)]
    limit = MAX_LOCI
    if classes.size < FEW_CELLS:
        shapes, limit = [shape for shape in shapes if shape[0] >= SMALL_ISOFORMS], MAX_LOCI // 8
    # Loci of like size and depth need about as many steps.
    depth = np.add.reduceat(np.sum([library.window_counts for library in counts], axis=0), loci.first_window[:-1])
    order = np.argsort(depth * (isoforms - 1.9), kind="stable")
    order = order[np.logical_and(wanted, classes.any(axis=0))[order]]

    def length(shape: Shape) -> int:
        columns, _, class_rows, window_rows = shape
        return chunk_size(padded_libraries(len(counts)) * columns * (class_rows + window_rows), limit)

    make = _chunk_maker(loci, counts, features or no_features(loci), per_sample_bias)
    return (make(members, shape) for shape, members in chunks_by_shape(sizes, shapes, order, length, descending))
