"""The weights W of proposed reads, from casper's exon paths.

A pair's path is the pieces under its left read and the pieces under its right read. For one fragment length, the
starts that give a path form an interval, so its rate is a difference of the cumulative rate of starts.
"""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel
from models.geometry.ends import Loci
from models.geometry.weights import LEVELS

# The share of reads of each length that cannot be placed in the human genome, as casper tabulates it.
UNMAPPABLE = {20: 0.2835, 50: 0.0816, 80: 0.0426, 100: 0.0340, 150: 0.0244, 400: 0.0133, 500: 0.0118, 1000: 0.0082}
RIGHT_READ = 0x2545F4914F6CDD1D  # multiplies the right read's sum of tags in a path's key
ISOFORM = 0x5851F42D4C957F2D  # likewise the isoform, where paths of several are told apart


class Fragmentation(NamedTuple):
    """A fragment of the i-th length has the rate probability[isoform, i] times the rate of its 5' end."""

    lengths: np.ndarray  # (length,)
    probability: np.ndarray  # (isoform, length)
    first_start: np.ndarray  # (isoform,) offsets into `starts`
    starts: np.ndarray  # for each isoform, the summed rate of 5' ends before each of its bases, and its total


class Paths(NamedTuple):
    """A row for each path of each isoform."""

    key: np.ndarray  # the sum of the left read's pieces' tags, plus RIGHT_READ times that of the right read's
    isoform: np.ndarray
    rate: np.ndarray


def unmappable(read_length: np.ndarray | float) -> np.ndarray:
    """A straight line in logs between the known lengths, continued beyond them."""
    knots = np.log(list(UNMAPPABLE))
    values = np.log(list(UNMAPPABLE.values()))
    at = np.log(read_length)
    part = np.clip(np.searchsorted(knots, at), 1, len(knots) - 1)
    return np.exp(values[part] + (at - knots[part]) * (np.diff(values) / np.diff(knots))[part - 1])


@kernel
def _sweep(loci: Loci, tags: np.ndarray, cutting: Fragmentation, read_length: int, paired: bool, out: Paths) -> int:
    used, at = 0, np.zeros(4, np.int64)
    for isoform in np.flatnonzero(loci.transcript >= 0):
        pieces = loci.piece[loci.first_piece[isoform] : loci.first_piece[isoform + 1]]
        minus = loci.strand[isoform] < 0
        stops, summed = np.zeros(len(pieces) + 1, np.int64), np.zeros(len(pieces) + 1, np.int64)
        for index in range(len(pieces)):
            piece = pieces[len(pieces) - 1 - index if minus else index]
            stops[index + 1] = stops[index] + loci.boundary[piece + 1] - loci.boundary[piece]
            summed[index + 1] = summed[index] + tags[piece]
        size, starts = loci.length[isoform], cutting.starts[cutting.first_start[isoform] :]
        for node in np.flatnonzero(cutting.probability[isoform]):
            length = min(cutting.lengths[node], size)
            read, start = min(read_length, length), 0
            bases = (
                0,
                read - 1,
                length - read,
                length - 1,
            )  # the first and last of each read, from the fragment's start
            at[:] = 0
            while start <= size - length:
                stop = size - length + 1
                for mark in range(4):
                    while stops[at[mark] + 1] <= start + bases[mark]:
                        at[mark] += 1
                    stop = min(stop, stops[at[mark] + 1] - bases[mark])
                five = (summed[at[1] + 1] - summed[at[0]]) * paired
                three = summed[at[3] + 1] - summed[at[2]]
                out.key[used] = three + RIGHT_READ * five if minus else five + RIGHT_READ * three
                out.isoform[used] = isoform
                out.rate[used] = cutting.probability[isoform, node] * (starts[stop] - starts[start])
                used, start = used + 1, stop
    return used


def path_rates(loci: Loci, tags: np.ndarray, cutting: Fragmentation, read_length: int, paired: bool) -> Paths:
    """`tags` (boundary,) are random integers that tell the pieces apart. A single read is the 3' one."""
    room = 4 * np.diff(loci.first_piece) @ (np.count_nonzero(cutting.probability, axis=1) * (loci.transcript >= 0))
    out = Paths(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room))
    used = _sweep(loci, tags, cutting, read_length, paired, out)
    _, first, row = np.unique(out.key[:used] + ISOFORM * out.isoform[:used], return_index=True, return_inverse=True)
    return Paths(out.key[first], out.isoform[first], np.bincount(row, out.rate[:used]))


def same_sets(locus: np.ndarray, row: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the rows of each locus that have the same set of items. `locus` is by row, and `item` by entry of `row`.

    Return each group's locus, in order, and each row's group.
    """
    signature = np.zeros(len(locus), np.int64)
    np.add.at(signature, row, np.random.default_rng(0).integers(1 << 40, size=item.max() + 1)[item])
    kinds, group = np.unique(locus << 44 | signature % (1 << 44), return_inverse=True)
    return kinds >> 44, group


def path_classes(loci: Loci, paths: Paths) -> tuple[np.ndarray, np.ndarray]:
    """Paths that fit the same isoforms about equally well, summed: the loci's first classes, and their cells of W."""
    paths = Paths(*(field[paths.rate > 0] for field in paths))
    _, first, path = np.unique(paths.key, return_index=True, return_inverse=True)
    best = np.zeros(len(first))
    np.maximum.at(best, path, paths.rate)
    level = np.minimum(np.log2(best[path] / paths.rate).round(), LEVELS).astype(int)
    locus = np.searchsorted(loci.first_isoform, paths.isoform, "right") - 1
    isoforms = np.diff(loci.first_isoform)
    class_locus, member = same_sets(locus[first], path, paths.isoform * (LEVELS + 1) + level)
    first_class, member = np.searchsorted(class_locus, np.arange(len(isoforms) + 1)), member[path]
    first_cell = np.r_[0, np.cumsum(np.diff(first_class) * isoforms)]
    cell = (
        first_cell[locus] + (member - first_class[locus]) * isoforms[locus] + paths.isoform - loci.first_isoform[locus]
    )
    return first_class, np.bincount(cell, paths.rate, first_cell[-1])
