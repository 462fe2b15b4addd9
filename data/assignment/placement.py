"""Which isoforms could have given each fragment, and where on them it would lie.

A read fits an isoform if the isoform has all the bases of its blocks and none of its gaps. Fragments
that cross the same pieces and junctions share a path, and a path is checked only once.
"""

from typing import NamedTuple

import numpy as np

from data.alignments.evidence import Evidence, Fragments, load_fragments
from data.alignments.intron_chains import ACCEPTOR, BEFORE, DONOR, mix
from data.alignments.pairing import FIRST_REVERSE, LEFT_END, RIGHT_END
from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.loci import Loci
from data.kernels import kernel
from data.ragged import offsets, owners

SLACK = 3  # bases at each end of a read that are not checked: aligners cannot place so few across a junction
MARGIN = 300  # bases before a locus at which a long read of it may start
FATES = ("assigned", "intronic", "incompatible")
ASSIGNED, INTRONIC, INCOMPATIBLE = range(len(FATES))
_SEED = np.uint64(0x2545F4914F6CDD1D)  # far from any locus's number, so that no path hashes to a free slot's 0

PLACED = np.dtype(
    [
        ("start", "i4"),
        ("end", "i4"),
        ("first_option", "i4"),
        ("last_option", "i4"),  # exclusive
        ("share", "f4"),  # below 1 if multi-mapped
        ("row", "u4"),  # of the library's evidence
        ("left_known", "?"),  # a lone read shows just one of its fragment's ends
        ("right_known", "?"),
    ],
    align=True,
)
OPTION = np.dtype(
    [
        ("isoform", "i4"),  # within the locus
        ("left_shift", "i4"),  # the isoform has start - left_shift bases to the left of the fragment
        ("right_shift", "i4"),  # and right_shift - end to the right; either may be as low as -SLACK
        ("sense", "i4"),  # 1 if read 1 lies on the isoform's strand, -1 if opposite, 0 if that is unknown
    ]
)


class Placements(NamedTuple):
    first_fragment: np.ndarray  # (locus + 1,)
    fragments: np.ndarray  # `PLACED`: those that fit at least one isoform
    options: np.ndarray  # `OPTION`, the spliced isoforms of a path first
    window_counts: np.ndarray  # (window,) half a fragment at each end, or all of it at its one known end
    fates: np.ndarray  # (len(FATES),) uniquely mapped fragments that start within the loci

    def trimmed(self, options: int) -> "Placements":
        return self._replace(fragments=self.fragments[: self.first_fragment[-1]], options=self.options[:options])


class Regional(NamedTuple):
    """A library's fragments in and near a batch of loci."""

    rows: Fragments
    origin: np.ndarray  # where each of its chromosomes begins on the common axis; negative if not annotated


@kernel
def last_at_or_before(values: np.ndarray, low: int, high: int, value: int) -> int:
    """The last index in [low, high) whose value is not above `value`; `low` if there is none."""
    size = high - low
    while size > 1:
        half = size >> 1
        low += half if values[np.uint64(low + half)] <= value else 0
        size -= half
    return low


@kernel
def _sort_by_locus(locus: np.ndarray, cursor: np.ndarray, order: np.ndarray) -> None:
    for row in range(len(locus)):
        if locus[row] >= 0:
            order[cursor[locus[row]]] = row
            cursor[locus[row]] += 1


def find_loci(loci: Loci, position: np.ndarray, strand: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The locus of that strand which holds each position, or -1; and whether any locus holds it."""
    edges = np.unique(np.r_[loci.start, loci.end])
    table = np.full((len(edges) + 1, 2), -1, np.int32)
    for side, strand_group in enumerate([-1, 1]):
        members = np.flatnonzero(loci.strand_group != -strand_group)
        if len(members):
            nearest = members[np.maximum(np.searchsorted(loci.start[members], edges, "right") - 1, 0)]
            table[1:, side] = np.where((loci.start[nearest] <= edges) & (edges < loci.end[nearest]), nearest, -1)
    stretch = np.searchsorted(edges, position, "right")
    return table.ravel()[2 * stretch + (strand > 0)], (table.max(axis=1) >= 0)[stretch]


@kernel
def _trim(links: np.ndarray, chain: int, start: int, end: int) -> tuple[int, int]:
    """A read's first and last base once SLACK bases are dropped from each end."""
    first, last = start + SLACK, end - 1 - SLACK
    if chain:
        if last < links[chain, ACCEPTOR]:
            last -= links[chain, ACCEPTOR] - links[chain, DONOR]
        while links[chain, BEFORE]:
            chain = links[chain, BEFORE]
        if first >= links[chain, DONOR]:
            first += links[chain, ACCEPTOR] - links[chain, DONOR]
    return (first, last) if first <= last else (start, start)


@kernel
def fill_offsets(loci: Loci, locus: int, before: np.ndarray) -> None:
    """before[boundary, isoform]: the isoform's bases to the left of each of the locus's boundaries."""
    low, first = loci.first_boundary[locus], loci.first_isoform[locus]
    for column in range(loci.first_isoform[locus + 1] - first):
        at, stop, bases = loci.first_piece[first + column], loci.first_piece[first + column + 1], 0
        for boundary in range(low, loci.first_boundary[locus + 1]):
            before[boundary - low, column] = bases
            if at < stop and loci.piece[at] == boundary:
                bases += loci.boundary[boundary + 1] - loci.boundary[boundary]
                at += 1


@kernel
def _rule_out(
    fits: np.ndarray, before: np.ndarray, edges: np.ndarray, links: np.ndarray, chain: int, low: int, high: int,
    first: int, last: int,
) -> None:  # fmt: skip
    """Clear `fits` for isoforms that cannot give the read from base `first` (piece `low`) to `last` (`high`)."""
    high += 1
    while True:
        while chain and links[chain, ACCEPTOR] > last:  # trimmed away
            chain = links[chain, BEFORE]
        begin = gap = low
        if chain and links[chain, DONOR] > first:
            begin = last_at_or_before(edges, low, high, links[chain, ACCEPTOR])
            gap = last_at_or_before(edges, low, high, links[chain, DONOR])
            if edges[begin] != links[chain, ACCEPTOR] or edges[gap] != links[chain, DONOR]:
                fits[:] = False
                return
        bases = edges[high] - edges[begin]
        for column in range(len(fits)):
            whole = before[high, column] - before[begin, column] == bases
            fits[column] &= whole & (before[begin, column] == before[gap, column])
        if gap == low:
            return
        high, chain = gap, links[chain, BEFORE]


@kernel
def _piece_of_end(edges: np.ndarray, before: np.ndarray, options: np.ndarray, base: int, checked: int) -> int:
    """The piece of a fragment's last `base`, if every option has it; else that of its last `checked` base.

    A window must never count fragments of an isoform that has no exposure there: the likelihood would be unbounded.
    """
    piece = last_at_or_before(edges, 0, len(edges) - 1, base)
    for option in options:
        if before[piece + 1, option["isoform"]] == before[piece, option["isoform"]]:
            return checked
    return piece


@kernel
def _place(
    loci: Loci, rows: Fragments, order: np.ndarray, first_row: np.ndarray, library_strand: int, out: Placements,
    before: np.ndarray, fits: np.ndarray, paths: np.ndarray,
) -> int:  # fmt: skip
    """Fill `out`. Return the number of options, or -1 if there is no room for them."""
    _, starts, left_ends, right_starts, ends, left_chains, right_chains, flags, ids, shares, unique, links = rows
    first_fragment, fragments, options, window_counts, fates = out
    placed = used = 0
    for locus in range(len(loci.start)):
        first_fragment[locus] = placed
        if first_row[locus] == first_row[locus + 1]:
            continue
        edges = loci.boundary[loci.first_boundary[locus] : loci.first_boundary[locus + 1]]
        window = loci.window[loci.first_boundary[locus] :]
        counts = window_counts[loci.first_window[locus] :]
        isoforms = slice(loci.first_isoform[locus], loci.first_isoform[locus + 1])
        strand = loci.strand[isoforms]
        length = loci.length[isoforms]
        transcript = loci.transcript[isoforms]
        pieces, fit = len(edges) - 1, fits[: len(strand)]
        fill_offsets(loci, locus, before)
        for at in range(first_row[locus], first_row[locus + 1]):
            row = order[at]
            start, end, flag = starts[row], ends[row], flags[row]
            first, left_last = _trim(links, left_chains[row], start, left_ends[row])
            right_first, last = _trim(links, right_chains[row], right_starts[row], end)
            if min(first, right_first) < edges[0] or max(left_last, last) >= edges[pieces]:
                fates[INCOMPATIBLE] += unique[row]
                continue
            a = last_at_or_before(edges, 0, pieces, first)
            b = last_at_or_before(edges, 0, pieces, left_last)
            c = last_at_or_before(edges, 0, pieces, right_first)
            d = last_at_or_before(edges, 0, pieces, last)
            left_jump, right_jump = first - start - SLACK, end - 1 - SLACK - last  # introns trimmed away
            key = mix(mix(mix(_SEED, locus), a << 32 | b), c << 32 | d)
            key = mix(mix(key, left_chains[row] << 32 | right_chains[row]), left_jump << 32 ^ right_jump)
            key = mix(key, flag & FIRST_REVERSE)

            # `paths` is a cache, not a table: a path that another has displaced is checked again.
            slot = np.int64(key) & (len(paths) - 1)
            if paths[slot, 0] != np.int64(key):
                if used + len(fit) > len(options):
                    return -1
                fit[:] = True
                _rule_out(fit, before, edges, links, left_chains[row], a, b, first, left_last)
                _rule_out(fit, before, edges, links, right_chains[row], c, d, right_first, last)
                paths[slot, 0], paths[slot, 1] = np.int64(key), used
                for column in range(len(fit)):
                    sense = -strand[column] if flag & FIRST_REVERSE else strand[column]
                    if fit[column] and sense * library_strand >= 0:
                        option = options[used]
                        option["isoform"], option["sense"] = column, sense
                        option["left_shift"] = edges[a] - before[a, column] - left_jump
                        option["right_shift"] = edges[d] + length[column] - before[d, column] + right_jump
                        used += 1
                paths[slot, 2] = used
            if paths[slot, 1] == paths[slot, 2]:
                fates[INCOMPATIBLE] += unique[row]
                continue

            fates[ASSIGNED if transcript[options[paths[slot, 1]]["isoform"]] >= 0 else INTRONIC] += unique[row]
            if not shares[row]:
                continue
            left_known, right_known = flag & LEFT_END != 0, flag & RIGHT_END != 0
            fitting = options[paths[slot, 1] : paths[slot, 2]]
            a = _piece_of_end(edges, before, fitting, start, a) if start < edges[a] else a
            d = _piece_of_end(edges, before, fitting, end - 1, d) if end > edges[d + 1] else d
            counts[window[a if left_known else d]] += shares[row] / 2
            counts[window[d if right_known else a]] += shares[row] / 2
            fragment = fragments[placed]
            fragment["start"], fragment["end"], fragment["share"] = start, end, shares[row]
            fragment["first_option"], fragment["last_option"] = paths[slot, 1], paths[slot, 2]
            fragment["left_known"] = left_known
            fragment["right_known"] = right_known
            fragment["row"] = ids[row]
            placed += 1
    first_fragment[len(loci.start)] = placed
    return used


def load_regional(evidence: Evidence, contig: np.ndarray, start: np.ndarray, end: np.ndarray) -> Regional:
    """For stretches of the common axis. `contig` gives the library's number for each chromosome there, or -1."""
    shift = (contig - np.arange(len(contig)))[start // CONTIG_STRIDE] * CONTIG_STRIDE
    origin = np.full(len(evidence.contigs), -CONTIG_STRIDE)
    origin[contig[contig >= 0]] = np.flatnonzero(contig >= 0) * CONTIG_STRIDE
    return Regional(load_fragments(evidence, np.c_[start - MARGIN, end] + shift[:, None]), origin)


def on_plus(rows: Fragments, library_strand: int) -> np.ndarray:
    """Whether each fragment's molecule lies on the plus strand, if the library is stranded."""
    return (rows.flags & FIRST_REVERSE == 0) == (library_strand >= 0)


def group_by_locus(
    reads: Regional, loci: Loci, library_strand: int, positions: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows in order of locus, the loci's offsets among them, and the fragments on a locus's other strand.

    A fragment belongs to the locus that holds the first of its `positions` that any holds.
    """
    origin = reads.origin[reads.rows.contig]
    plus = on_plus(reads.rows, library_strand)
    locus, in_gene = find_loci(loci, origin + positions[0], plus)
    for position in positions[1:]:
        locus = np.where(in_gene, locus, find_loci(loci, origin + position, plus)[0])
    first_row = offsets(np.bincount(locus + 1, minlength=len(loci.start) + 1)[1:])
    order = np.empty(first_row[-1], np.int64)
    _sort_by_locus(locus, first_row.copy(), order)
    return order, first_row, int(np.sum(in_gene & (locus < 0) & reads.rows.unique))


def no_placements(loci: Loci, fragments: int, antisense: int, options: int) -> Placements:
    """With room for this many."""
    first_fragment = np.empty(len(loci.start) + 1, np.int64)
    window_counts = np.zeros(loci.first_window[-1])
    fates = np.array([0, 0, antisense])
    return Placements(first_fragment, np.empty(fragments, PLACED), np.empty(options, OPTION), window_counts, fates)


def _evenly(order: np.ndarray, first_row: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `limit` rows of each locus, evenly spaced, and the loci's offsets among them."""
    depth = np.diff(first_row)
    first_kept = offsets(depth.clip(max=limit))
    locus = owners(first_kept)
    rank = np.arange(len(locus)) - first_kept[locus] + 0.5
    return order[first_row[locus] + (rank * np.maximum(depth / limit, 1)[locus]).astype(int)], first_kept


def place(reads: Regional, loci: Loci, library_strand: int, limit: int | None = None) -> Placements:
    """Place a library's fragments on `loci`: all, or up to `limit` on each.

    `library_strand` is 1 if read 1 lies on the molecule's strand, -1 if on the other, and 0 if on either,
    when the loci must be unstranded.
    """
    order, first_row, antisense = group_by_locus(reads, loci, library_strand, [reads.rows.start + SLACK])
    if limit:
        order, first_row = _evenly(order, first_row, limit)
    isoforms = np.diff(loci.first_isoform).max()
    room = 2 * len(order) + 1024
    before = np.empty((np.diff(loci.first_boundary).max(), isoforms), np.int32)
    fits = np.empty(isoforms, bool)
    while True:
        out = no_placements(loci, len(order), antisense, room)
        paths = np.zeros((1 << 13, 3), np.int64)
        if (used := _place(loci, reads.rows, order, first_row, library_strand, out, before, fits, paths)) >= 0:
            return out.trimmed(used)
        room *= 4
