"""Which isoforms could have given each long read, whose junctions and ends are imprecise.

A read is set against an isoform block by block and gap by gap. Each disagreement makes the isoform less likely,
by a power of its size in bases, and one of over `TOLERANCE` bases much less. So a read that fits no isoform still
counts for the nearest, unless most of it lies outside them.
"""

import numpy as np

from data.alignments.evidence import Fragments
from data.alignments.intron_chains import ACCEPTOR, BEFORE, DONOR
from data.alignments.pairing import FIRST_REVERSE, LEFT_END, RIGHT_END
from data.annotation.loci import Loci
from data.assignment.placement import (
    ASSIGNED,
    INCOMPATIBLE,
    INTRONIC,
    MARGIN,
    Placements,
    Regional,
    fill_offsets,
    group_by_locus,
    last_at_or_before,
    no_placements,
)
from data.kernels import kernel

LONG = 400  # aligned bases, which no short-read sequencer reaches
TOLERANCE = 60  # an exon shorter than this is often missed by aligners
END_TOLERANCE = MARGIN  # annotated ends are less exact than junctions
FAR_OFF = 1e-3  # the further odds of a disagreement beyond those
WORST_ODDS = 1e-4  # against the isoform that fits best


def read_lengths(rows: Fragments) -> np.ndarray:
    """The aligned bases of each fragment's left read."""
    bases, chain = rows.left_end - rows.start, rows.left_chain
    while chain.any():
        bases = bases - (rows.links[chain, ACCEPTOR] - rows.links[chain, DONOR])
        chain = rows.links[chain, BEFORE]
    return bases


def are_long(rows: Fragments) -> bool:
    """Whether a tenth of the fragments are lone reads of more than `LONG` aligned bases."""
    lone = rows.flags & (LEFT_END | RIGHT_END) != LEFT_END | RIGHT_END
    return bool(lone.any() and np.mean(lone & (read_lengths(rows) > LONG)) > 0.1)


@kernel
def _bases_before(before: np.ndarray, edges: np.ndarray, position: int, out: np.ndarray) -> None:
    piece = last_at_or_before(edges, 0, len(edges) - 1, position)
    within = max(position - edges[piece], 0)
    for column in range(len(out)):
        out[column] = min(before[piece, column] + within, before[piece + 1, column])


@kernel
def _odds(bases: int, at_end: bool) -> float:
    """Of a disagreement of this many bases, against none."""
    if at_end:
        return (1.0 if bases <= END_TOLERANCE else FAR_OFF) / (1 + bases / 20) ** 2
    return 1.0 if bases == 0 else (1.0 if bases <= TOLERANCE else FAR_OFF) * 0.05 / (1 + bases / 2) ** 2


@kernel
def _compare(
    before: np.ndarray, edges: np.ndarray, length: np.ndarray, links: np.ndarray, chain: int, start: int, end: int,
    work: np.ndarray, odds: np.ndarray,
) -> None:  # fmt: skip
    """Fill `odds`, and leave each isoform's bases before the read's start and end in work[0] and work[2]."""
    low, high, last, surplus = work[0], work[1], work[2], work[3]  # the read's bases in each, less those outside
    _bases_before(before, edges, end, last)
    high[:], surplus[:], odds[:] = last, 0, 1.0
    while True:
        begin = links[chain, ACCEPTOR] if chain else start
        _bases_before(before, edges, begin, low)
        for column in range(len(odds)):
            shared = high[column] - low[column]
            beyond = low[column] == 0 or high[column] == length[column]
            odds[column] *= _odds(end - begin - shared, beyond and shared > 0)
            surplus[column] += 2 * shared - (end - begin)
        if not chain:
            odds[surplus <= 0] = 0
            return
        end, chain = links[chain, DONOR], links[chain, BEFORE]
        _bases_before(before, edges, end, high)
        for column in range(len(odds)):
            inside = high[column] > 0 and low[column] < length[column]
            odds[column] *= _odds(low[column] - high[column], False) * (1.0 if inside else 0.05)


@kernel
def _place(
    loci: Loci, rows: Fragments, order: np.ndarray, first_row: np.ndarray, library_strand: int, out: Placements,
    fits: np.ndarray, before: np.ndarray,
) -> int:  # fmt: skip
    """As in `data.assignment.placement`, and fill `fits` with the odds of each option."""
    placed = used = 0
    for locus in range(len(loci.start)):
        out.first_fragment[locus] = placed
        edges = loci.boundary[loci.first_boundary[locus] : loci.first_boundary[locus + 1]]
        isoforms = slice(loci.first_isoform[locus], loci.first_isoform[locus + 1])
        strand = loci.strand[isoforms]
        length = loci.length[isoforms]
        transcript = loci.transcript[isoforms]
        work = np.empty((4, len(length)), np.int64)
        odds = np.empty(len(length))
        fill_offsets(loci, locus, before)
        for row in order[first_row[locus] : first_row[locus + 1]]:
            if used + len(odds) > len(fits):
                return -1
            start, end, first = rows.start[row], rows.end[row], used
            _compare(before, edges, length, rows.links, rows.left_chain[row], start, end, work, odds)
            best = odds.max()
            for column in range(len(odds)):
                sense = -strand[column] if rows.flags[row] & FIRST_REVERSE else strand[column]
                if odds[column] > WORST_ODDS * best and sense * library_strand >= 0:
                    option, fits[used] = out.options[used], odds[column] / best
                    option["isoform"], option["sense"] = column, sense
                    option["left_shift"] = start - work[0, column]
                    option["right_shift"] = end + length[column] - work[2, column]
                    used += 1
            if used == first:
                out.fates[INCOMPATIBLE] += rows.unique[row]
                continue
            spliced = transcript[out.options[first]["isoform"]] >= 0
            out.fates[ASSIGNED if spliced else INTRONIC] += rows.unique[row]
            if not rows.share[row]:
                continue
            out.window_counts[loci.first_window[locus]] += rows.share[row]
            fragment = out.fragments[placed]
            fragment["start"] = start
            fragment["end"] = end
            fragment["share"] = rows.share[row]
            fragment["row"] = rows.row[row]
            fragment["first_option"], fragment["last_option"] = first, used
            fragment["left_known"] = fragment["right_known"] = True
            placed += 1
    out.first_fragment[-1] = placed
    return used


def place_long(reads: Regional, loci: Loci, library_strand: int) -> tuple[Placements, np.ndarray]:
    """The placements, with all of a locus's reads in its first window; and how well each option fits, up to 1."""
    rows = reads.rows
    further = np.minimum(rows.end - 1, rows.start + END_TOLERANCE)
    order, first_row, antisense = group_by_locus(reads, loci, library_strand, [rows.start, further])
    before = np.empty((np.diff(loci.first_boundary).max(), np.diff(loci.first_isoform).max()), np.int32)
    room = 4 * len(order) + before.shape[1]
    while True:
        out = no_placements(loci, len(order), antisense, room)
        fits = np.empty(room)
        if (used := _place(loci, rows, order, first_row, library_strand, out, fits, before)) >= 0:
            return out.trimmed(used), fits[:used]
        room *= 4
