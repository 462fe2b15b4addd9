"""Fragments counted by exon piece, as PGseq counts them, and reads counted by annotated junction."""

import numpy as np
import pandas as pd

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.loci import Loci
from data.assignment.junctions import Junctions
from data.assignment.placement import Placements, last_at_or_before
from data.kernels import kernel
from data.ragged import offsets, owners


def exonic_pieces(loci: Loci) -> np.ndarray:
    """The boundaries at which the pieces of transcripts begin."""
    return np.unique(loci.piece[loci.transcript[owners(loci.first_piece)] >= 0])


def boundary_positions(loci: Loci) -> np.ndarray:
    """Each boundary on the common axis."""
    return (loci.start // CONTIG_STRIDE * CONTIG_STRIDE)[owners(loci.first_boundary)] + loci.boundary


@kernel(fastmath=True)
def _share_out(loci: Loci, placed: Placements, passed: np.ndarray, counts: np.ndarray) -> None:
    for locus in range(len(loci.start)):
        for row in range(placed.first_fragment[locus], placed.first_fragment[locus + 1]):
            fragment = placed.fragments[row]
            option = placed.options[fragment["first_option"]]
            isoform = loci.first_isoform[locus] + option["isoform"]
            at, stop = loci.first_piece[isoform], loci.first_piece[isoform + 1]
            low = passed[at] + max(fragment["start"] - option["left_shift"], 0)
            high = passed[stop] - max(option["right_shift"] - fragment["end"], 0)
            if loci.transcript[isoform] < 0 or high <= low:
                continue
            at = last_at_or_before(passed, at, stop, low)
            part = fragment["share"] / (high - low)
            while passed[at] < high:
                counts[loci.piece[at]] += part * (min(passed[at + 1], high) - max(passed[at], low))
                at += 1


def piece_counts(loci: Loci, placed: Placements) -> np.ndarray:
    """By boundary. A fragment adds 1 in all, shared by length over the pieces that it spans on its first isoform."""
    counts = np.zeros(len(loci.boundary))
    _share_out(loci, placed, offsets(np.diff(loci.boundary)[loci.piece]), counts)
    return counts


def annotated_junctions(loci: Loci) -> pd.MultiIndex:
    """Each intron's donor and acceptor on the common axis, once."""
    position = boundary_positions(loci)
    isoform = owners(loci.first_piece)
    gap = np.flatnonzero((np.diff(loci.piece) > 1) & (np.diff(isoform) == 0))
    return pd.MultiIndex.from_arrays([position[loci.piece[gap] + 1], position[loci.piece[gap + 1]]]).unique()


def junction_counts(wanted: pd.MultiIndex, seen: Junctions, origin: np.ndarray) -> np.ndarray:
    """The reads across each `wanted` junction. `origin` places the library's chromosomes on the common axis."""
    shift = origin[seen.contig]
    at = wanted.get_indexer(pd.MultiIndex.from_arrays([shift + seen.donor, shift + seen.acceptor]))
    return np.bincount(at + 1, seen.reads, len(wanted) + 1)[1:]


def holding_pieces(loci: Loci, others: Loci) -> np.ndarray:
    """For each boundary of some `others`, the piece of `loci` in which it lies on the same strand; or -1."""
    edges, wanted = (
        (each.strand_group[owners(each.first_boundary)] << 60) + boundary_positions(each) for each in (loci, others)
    )
    order = np.lexsort((np.isin(np.arange(len(edges)), loci.first_boundary), edges))
    piece = order[np.searchsorted(edges[order], wanted, "right") - 1]
    return np.where(np.isin(piece + 1, loci.first_boundary), -1, piece)
