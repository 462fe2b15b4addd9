"""Loci: transcripts that overlap, cut into pieces at every exon boundary."""

from typing import NamedTuple

import numpy as np

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import Annotation
from data.ragged import offsets, overlap_groups, owners, spans


class Loci(NamedTuple):
    """A batch of loci, as ragged arrays (`data.ragged`).

    A locus's isoforms are its transcripts and then, for each gene with introns, one unspliced
    molecule. A window is all the pieces that the same transcripts contain; the introns are one too.
    """

    start: np.ndarray  # (locus,) on the common axis, ascending
    end: np.ndarray
    strand_group: np.ndarray  # (locus,) the strand whose fragments it takes; 0 for both
    first_isoform: np.ndarray  # (locus + 1,)
    first_boundary: np.ndarray  # (locus + 1,)
    first_window: np.ndarray  # (locus + 1,)
    transcript: np.ndarray  # (isoform,) row of the annotation; -1 if unspliced
    family: np.ndarray  # (isoform,) which of the locus's genes it belongs to
    strand: np.ndarray  # (isoform,)
    length: np.ndarray  # (isoform,) bases
    first_piece: np.ndarray  # (isoform + 1,)
    piece: np.ndarray  # each isoform's pieces from left to right, by the boundary that they begin at
    boundary: np.ndarray  # (boundary,) coordinate within the chromosome
    window: np.ndarray  # (boundary,) the locus's window that holds the piece beginning here
    window_bases: np.ndarray  # (window,)


class Marks(NamedTuple):
    """Stretches of transcripts, on the common axis, that part windows as an exon does. An empty one cuts a piece."""

    row: np.ndarray  # of the annotation
    start: np.ndarray
    end: np.ndarray


NO_MARKS = Marks(*np.zeros((3, 0), np.int64))


def _strand_groups(start: np.ndarray, end: np.ndarray, strand: np.ndarray) -> np.ndarray:
    """The strands part, except where a transcript of unknown strand could take reads from both."""
    region = overlap_groups(start, end)
    return np.where(np.bincount(region, strand == 0)[region] > 0, 0, strand)


def _unspliced(
    family: np.ndarray, start: np.ndarray, end: np.ndarray, length: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each gene that no one exon spans: one of its transcripts, and the gene's start and end."""
    order = np.argsort(family, kind="stable")
    first = np.flatnonzero(np.diff(family[order], prepend=-1))
    low, high = np.minimum.reduceat(start[order], first), np.maximum.reduceat(end[order], first)
    spliced = np.maximum.reduceat(length[order], first) < high - low
    return order[first][spliced], low[spliced], high[spliced]


def _windows(
    locus: np.ndarray, isoform: np.ndarray, begins: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Number pieces by their set of transcripts, told apart by a sum of random tags.

    `locus` is per boundary. Exon i of `isoform[i]` runs from boundary `begins[i]` to `stops[i]`.
    Return each boundary's window within its locus, and the offsets of the loci's windows.
    """
    tag = np.random.default_rng(0).integers(1 << 63, size=isoform.max() + 1)[isoform]
    change = np.zeros(len(locus), np.int64)
    np.add.at(change, begins, tag)
    np.subtract.at(change, stops, tag)
    signature = np.cumsum(change)
    closing = np.flatnonzero(np.diff(locus, append=-1))  # a locus's last boundary begins no piece
    signature[closing] = signature[closing - 1]
    keys = signature + locus * 0x9E3779B97F4A7C1
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first_window = offsets(np.bincount(locus[first]))
    return np.argsort(np.argsort(first))[inverse] - first_window[locus], first_window


def make_loci(annotation: Annotation, rows: np.ndarray, stranded: bool, marks: Marks = NO_MARKS) -> Loci:
    """The loci of the transcripts at `rows`. If the libraries are `stranded`, each strand has its own."""
    start, end, strand, length, family = (
        annotation.transcripts[name].to_numpy()[rows] for name in ("start", "end", "strand", "length", "family")
    )
    strand_group = _strand_groups(start, end, strand) if stranded else np.zeros_like(strand)
    strand_offset = strand_group.astype(np.int64) << 60
    group = overlap_groups(start + strand_offset, end + strand_offset)
    low = np.full(group.max() + 1, start.max())
    high = np.zeros(group.max() + 1, np.int64)
    np.minimum.at(low, group, start)
    np.maximum.at(high, group, end)
    by_start = np.argsort(low, kind="stable")
    locus = np.argsort(by_start)[group]

    # Isoforms are ordered by their structure, so that the order of the file's rows changes nothing.
    sibling, gene_start, gene_end = _unspliced(family, start, end, length)
    source = np.r_[np.arange(len(rows)), sibling]
    transcript = np.r_[rows, np.full(len(sibling), -1)]
    length = np.r_[length, gene_end - gene_start]
    start = np.r_[start, gene_start]
    end = np.r_[end, gene_end]
    order = np.lexsort((length, end, start, transcript < 0, locus[source]))
    source, transcript, length, start, end = (x[order] for x in (source, transcript, length, start, end))
    locus, first_isoform = locus[source], offsets(np.bincount(locus[source]))
    _, eldest, inverse = np.unique(family[source], return_index=True, return_inverse=True)

    exons = np.where(transcript < 0, 1, np.diff(annotation.first_exon)[transcript])
    exon = spans(annotation.first_exon[np.maximum(transcript, 0)], exons)
    isoform = owners(offsets(exons))
    spliced = transcript[isoform] >= 0
    edges = np.where(spliced, [annotation.exon_start[exon], annotation.exon_end[exon]], [start[isoform], end[isoform]])
    isoform_of_row = np.zeros(len(annotation.transcripts) + 1, np.int64)
    isoform_of_row[transcript] = np.arange(len(transcript))
    holder = locus[np.r_[isoform, isoform_of_row[marks.row]]]
    edges = np.c_[edges, [marks.start, marks.end]]
    boundary, at = np.unique(holder * CONTIG_STRIDE + edges % CONTIG_STRIDE, return_inverse=True)
    boundary_locus, boundary = np.divmod(boundary, CONTIG_STRIDE)
    parting = np.r_[spliced, marks.end > marks.start]
    owner = np.r_[isoform, len(transcript) + np.arange(len(marks.row))]
    window, first_window = _windows(boundary_locus, owner[parting], *at.reshape(2, -1)[:, parting])
    begins, stops = at.reshape(2, -1)[:, : len(isoform)]
    piece_bases = np.diff(boundary, append=0) * (np.diff(boundary_locus, append=-1) == 0)

    return Loci(
        start=low[by_start],
        end=high[by_start],
        strand_group=strand_group[source][first_isoform[:-1]].astype(np.int64),
        first_isoform=first_isoform,
        first_boundary=offsets(np.bincount(boundary_locus)),
        first_window=first_window,
        transcript=transcript,
        family=eldest[inverse] - first_isoform[locus],
        strand=strand[source].astype(np.int64),
        length=length,
        first_piece=offsets(stops - begins)[offsets(exons)],
        piece=spans(begins, stops - begins),
        boundary=boundary,
        window=window,
        window_bases=np.bincount(first_window[boundary_locus] + window, piece_bases),
    )


def isoforms_of(loci: Loci, rows: np.ndarray) -> np.ndarray:
    """The isoform that each of these rows of the annotation is."""
    order = np.argsort(loci.transcript)
    return order[np.searchsorted(loci.transcript, rows, sorter=order)]


def bases_before(loci: Loci, isoform: np.ndarray, position: np.ndarray) -> np.ndarray:
    """How many bases each `isoform` has to the left of a `position` within the chromosome."""
    start = owners(loci.first_piece) * CONTIG_STRIDE + loci.boundary[loci.piece]
    passed = offsets(np.diff(loci.boundary)[loci.piece])
    wanted = isoform * CONTIG_STRIDE + position
    piece = np.maximum(np.searchsorted(start, wanted, "right") - 1, loci.first_piece[isoform])
    return (
        np.clip(passed[piece] + wanted - start[piece], passed[piece], passed[piece + 1])
        - passed[loci.first_piece[isoform]]
    )


def cells(loci: Loci, first_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and isoform of each cell, where each locus in turn has a matrix (row, isoform)."""
    locus = owners(first_row)
    isoforms = np.diff(loci.first_isoform)[locus]
    return owners(offsets(isoforms)), spans(loci.first_isoform[locus], isoforms)
