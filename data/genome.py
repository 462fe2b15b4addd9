"""The bases of the annotated exons, from a FASTA file that needs no index."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from numba import njit

from data.annotation import Annotation
from data.contigs import CONTIG_STRIDE, bare_name, match_contigs
from data.errors import InputError, require_file
from data.loci import Loci
from data.ragged import offsets, owners

UNKNOWN = 4  # A, C, G and T are 0 to 3
LEAD = 16  # unknown bases before the first isoform: a hexamer that is read leftwards starts before it
_CODES = bytes("ACGT".index(chr(byte).upper()) if chr(byte) in "ACGTacgt" else UNKNOWN for byte in range(256))


class ExonBases(NamedTuple):
    start: np.ndarray  # (stretch,) of overlapping exons, on the common axis, ascending
    first_base: np.ndarray  # (stretch + 1,)
    bases: np.ndarray  # uint8; UNKNOWN on chromosomes that the file lacks


@njit(cache=True, nogil=True)
def _copy(source: np.ndarray, origin: np.ndarray, size: np.ndarray, target: np.ndarray, at: np.ndarray) -> None:
    for index in range(len(origin)):
        giving, taking = source[origin[index] :], target[at[index] :]
        for base in range(size[index]):
            taking[base] = giving[base]


def read_exon_bases(path: Path, annotation: Annotation) -> ExonBases:
    """Stream a plain or gzipped FASTA once, and keep the bases that some exon covers."""
    start, end = np.sort(annotation.exon_start), np.sort(annotation.exon_end)
    gap = start[1:] > end[:-1]
    start, end = start[np.r_[True, gap]], end[np.r_[gap, True]]
    first_base = offsets(end - start)
    bases = np.full(first_base[-1], UNKNOWN, np.uint8)
    exact = {name: index for index, name in enumerate(annotation.contigs)}
    loose = {bare_name(name): index for name, index in exact.items()}
    names = []
    try:
        with pysam.FastxFile(str(require_file(path, "genome").resolve())) as records:
            for record in records:
                names.append(name := str(record.name))
                if (contig := exact.get(name, loose.get(bare_name(name)))) is None:
                    continue
                codes = np.frombuffer(str(record.sequence).encode().translate(_CODES), np.uint8)
                own = np.flatnonzero(start // CONTIG_STRIDE == contig)
                if (needed := end[own[-1]] % CONTIG_STRIDE) > len(codes):
                    raise InputError(
                        f"genome {path} is truncated or of another build: {name} has {len(codes):,} bases, "
                        f"but the annotation has an exon that ends at {needed:,}"
                    )
                _copy(codes, start[own] % CONTIG_STRIDE, (end - start)[own], bases, first_base[own])
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"genome {path} is truncated or is not FASTA: {error}") from error
    if not names:
        raise InputError(f"genome {path} is not FASTA: it has no line that starts with >")
    match_contigs(annotation.contigs, names, str(path))
    return ExonBases(start, first_base, bases)


def isoform_bases(genome: ExonBases, loci: Loci, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each isoform begins, and the transcripts' plus-strand bases with `margin` UNKNOWNs around each."""
    spliced = loci.transcript >= 0
    first_base = offsets((loci.length + margin) * spliced) + LEAD
    isoform = owners(loci.first_piece)
    piece, isoform = loci.piece[spliced[isoform]], isoform[spliced[isoform]]
    contig = (loci.start // CONTIG_STRIDE)[owners(loci.first_boundary)[piece]]
    start, size = contig * CONTIG_STRIDE + loci.boundary[piece], np.diff(loci.boundary)[piece]
    stretch = np.searchsorted(genome.start, start, "right") - 1
    at = offsets(size)[:-1] + margin * (np.cumsum(spliced)[isoform] - 1) + LEAD
    bases = np.full(first_base[-1], UNKNOWN, np.uint8)
    _copy(genome.bases, genome.first_base[stretch] + start - genome.start[stretch], size, bases, at)
    return first_base[:-1], bases


def gc_share(genome: ExonBases, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The share of G and C among the known exonic bases of stretches of the common axis; NaN if there are none."""
    stretch = (np.searchsorted(genome.start, [start, end], "right") - 1).clip(0)
    within = np.clip([start, end] - genome.start[stretch], 0, np.diff(genome.first_base)[stretch])
    low, high = genome.first_base[stretch] + within
    bases, first = np.empty((high - low).sum() + 1, np.uint8), offsets(high - low)[:-1]
    _copy(genome.bases, low, high - low, bases, first)
    bases[-1] = UNKNOWN
    strong, known = (np.add.reduceat(kind, first, dtype=np.int32) for kind in (bases - np.uint8(1) < 2, bases < UNKNOWN))
    return strong / np.where((known > 0) & (high > low), known, np.nan)
