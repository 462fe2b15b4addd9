"""Loci with their terminal exons as long as they may be, and cut into short pieces.

An entry is one piece of one isoform, and a step one piece of one terminal exon.
"""

from typing import NamedTuple

import numpy as np

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.loci import Loci, Marks, make_loci
from data.annotation.terminal_exons import OUTWARDS, TerminalExons
from data.annotation.transcripts import Annotation
from data.ragged import offsets, owners, spans

PIECE = 32  # bases, near the splice site
DOUBLINGS = np.array([512, 1536, 4608])  # the distances from it at which pieces become twice as long
KINDS = INSIDE, ANNOTATED, LONGEST, BEYOND = range(4)  # where a step's outer edge lies, against the annotated ends


class Entries(NamedTuple):
    passed: np.ndarray  # (entry + 1,) the bases of all those before
    isoform: np.ndarray
    locus: np.ndarray
    piece: np.ndarray  # (side, entry) among the loci's pieces, which are numbered anew for the right side


class Steps(NamedTuple):
    """From each terminal exon's splice site outwards."""

    first: np.ndarray  # (terminal exon + 1,)
    exon: np.ndarray
    piece: np.ndarray  # as in `Entries`, on the exon's own side
    size: np.ndarray  # of the exon, up to the step's outer edge
    kind: np.ndarray  # of that edge


class Members(NamedTuple):
    """The entries that lie in terminal exons."""

    entry: np.ndarray  # in a flattened array (side, entry), on the exon's own side
    step: np.ndarray
    is_annotated: np.ndarray  # whether it lies within its transcript as annotated


class Layout(NamedTuple):
    loci: Loci
    bases: np.ndarray  # (piece,) of both sides' pieces
    slack: np.ndarray  # (isoform, side) its bases beyond its annotated end
    exons: np.ndarray  # (terminal exon,) its number in `TerminalExons`
    exon_locus: np.ndarray
    exon_end: np.ndarray  # 0 for a 5' end, 1 for a 3' end
    entries: Entries
    steps: Steps
    members: Members

    def by_step(self, values: np.ndarray) -> np.ndarray:
        """An array (side, entry), summed over the isoforms that have each terminal exon."""
        return np.bincount(self.members.step, values.ravel()[self.members.entry], len(self.steps.exon))

    def by_piece(self, values: np.ndarray) -> np.ndarray:
        """An array (side, entry), summed over all isoforms."""
        return np.bincount(self.entries.piece.ravel(), values.ravel(), len(self.bases))


def _cuts(exons: TerminalExons, rows: np.ndarray) -> Marks:
    """At annotated ends, and on a grid that overlapping exons share."""
    row, side = np.nonzero(exons.exon[rows] >= 0)
    row = rows[row]
    exon, example = np.unique(exons.exon[row, side], return_index=True)
    low, high = np.sort([exons.site[exon], exons.position(exon, exons.room[exon])], axis=0)
    count = (high - 1) // PIECE - low // PIECE
    owner, grid = owners(offsets(count)), spans(low // PIECE + 1, count)
    size = np.abs(PIECE * grid - exons.site[exon][owner])
    kept = (grid % 2 ** np.searchsorted(DOUBLINGS, size) == 0) & (size > PIECE / 3)
    position = np.r_[exons.position(exons.exon[row, side], exons.size[row, side]), PIECE * grid[kept]]
    return Marks(np.r_[row, row[example][owner[kept]]], position, position)


def _entries(loci: Loci) -> Entries:
    isoform = owners(loci.first_piece)
    piece = loci.piece + np.array([[0], [len(loci.boundary)]])
    return Entries(offsets(np.diff(loci.boundary)[loci.piece]), isoform, owners(loci.first_isoform)[isoform], piece)


def lay_out(widest: Annotation, exons: TerminalExons, rows: np.ndarray, stranded: bool) -> Layout:
    """For the transcripts at `rows` of an annotation that has been `widened`."""
    loci = make_loci(widest, rows, stranded, _cuts(exons, rows))
    entries = _entries(loci)
    isoform, side = np.nonzero((exons.exon[loci.transcript] >= 0) & (loci.transcript >= 0)[:, None])
    number, annotated = (values[loci.transcript[isoform], side] for values in (exons.exon, exons.size))
    numbers, example, exon = np.unique(number, return_index=True, return_inverse=True)

    outer = loci.first_piece[isoform + side]
    inner = np.searchsorted(entries.passed, entries.passed[outer] - OUTWARDS[side] * exons.room[number])
    count = np.abs(outer - inner)
    first_step, owner, rank = offsets(count[example]), owners(offsets(count)), spans(np.zeros_like(count), count)
    side, step = side[owner], first_step[exon[owner]] + rank
    entry = np.where(side, inner[owner] + rank, inner[owner] - 1 - rank)

    piece, size = np.zeros((2, first_step[-1]), np.int64)
    piece[step] = entries.piece[side, entry]
    size[step] = np.abs(loci.boundary[loci.piece[entry] + side] - exons.site[number[owner]] % CONTIG_STRIDE)
    longest = exons.longest[numbers][owners(first_step)]
    kind = np.where(size > longest, BEYOND, INSIDE)
    kind[step[size[step] == annotated[owner]]] = ANNOTATED
    kind[size == longest] = LONGEST
    return Layout(
        loci=loci,
        bases=np.tile(np.diff(loci.boundary, append=0).clip(1), 2),
        slack=(exons.widest() - exons.size)[loci.transcript] * (loci.transcript >= 0)[:, None],
        exons=numbers,
        exon_locus=owners(loci.first_isoform)[isoform[example]],
        exon_end=exons.end[numbers],
        entries=entries,
        steps=Steps(first_step, owners(first_step), piece, size, kind),
        members=Members(entry + side * len(loci.piece), step, size[step] <= annotated[owner]),
    )
