"""The bases of the annotated exons or of whole chromosomes, from a FASTA file that needs no index."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam

from data.annotation.contigs import CIRCULAR_OVERHANG, CONTIG_STRIDE, bare_name, match_contigs
from data.annotation.loci import Loci
from data.annotation.terminal_exons import terminal_exons, widened
from data.annotation.transcripts import Annotation
from data.errors import InputError, require_file
from data.kernels import kernel
from data.ragged import merged, offsets, owners

UNKNOWN = 4  # A, C, G and T are 0 to 3
LEAD = 16  # unknown bases before the first isoform: a hexamer that is read leftwards starts before it
_CODES = bytes("ACGT".index(chr(byte).upper()) if chr(byte) in "ACGTacgt" else UNKNOWN for byte in range(256))

# By the codes of an intron's first two and last two bases: GT-AG, GC-AG and AT-AC, and their reverse complements.
_MOTIFS = {(2, 3, 0, 2): 1, (2, 1, 0, 2): 1, (0, 3, 0, 1): 1, (1, 3, 0, 1): -1, (1, 3, 2, 1): -1, (2, 3, 0, 3): -1}
NOT_CANONICAL, NO_SEQUENCE = 0, 2
_STRAND = np.full((UNKNOWN + 1,) * 4, NO_SEQUENCE, np.int8)
_STRAND[:UNKNOWN, :UNKNOWN, :UNKNOWN, :UNKNOWN] = NOT_CANONICAL
_STRAND[tuple(np.transpose(list(_MOTIFS)))] = list(_MOTIFS.values())
MIN_INTRONS, MIN_CANONICAL = 10, 0.3  # by which a genome of the wrong build is known


class ExonBases(NamedTuple):
    start: np.ndarray  # (stretch,) of overlapping exons, on the common axis, ascending
    first_base: np.ndarray  # (stretch + 1,)
    bases: np.ndarray  # uint8; UNKNOWN on chromosomes that the file lacks


@kernel
def _copy(source: np.ndarray, origin: np.ndarray, size: np.ndarray, target: np.ndarray, at: np.ndarray) -> None:
    for index in range(len(origin)):
        giving, taking = source[origin[index] :], target[at[index] :]
        for base in range(size[index]):
            taking[base] = giving[base]


def read_fasta(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each sequence of a plain or gzipped file, with its name."""
    found = False
    try:
        with pysam.FastxFile(str(require_file(path, "genome").resolve())) as records:
            for record in records:
                found = True
                yield str(record.name), np.frombuffer(str(record.sequence).encode().translate(_CODES), np.uint8)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"genome {path} is truncated or is not FASTA: {error}") from error
    if not found:
        raise InputError(f"genome {path} is not FASTA: it has no line that starts with >")


def motif_strands(bases: np.ndarray, donor: np.ndarray, acceptor: np.ndarray) -> np.ndarray:
    """1 or -1 for a canonical intron, else NOT_CANONICAL or NO_SEQUENCE."""
    if not len(bases):
        return np.full(len(donor), NO_SEQUENCE, np.int8)
    codes = bases.take([donor, donor + 1, acceptor - 2, acceptor - 1], mode="clip")
    return np.where(acceptor > len(bases), NO_SEQUENCE, _STRAND[tuple(codes)])


def read_exon_bases(path: Path, annotation: Annotation) -> ExonBases:
    """Stream a FASTA once, and keep the bases that some exon covers, or would if its transcript ran further."""
    annotated_start, annotated_end = merged(annotation.exon_start, annotation.exon_end)
    widest = widened(annotation, terminal_exons(annotation))
    start, end = merged(widest.exon_start, widest.exon_end)
    first_base = offsets(end - start)
    (intron_contig, _), (donor, acceptor) = np.divmod(annotation.introns(), CONTIG_STRIDE)
    bases = np.full(first_base[-1], UNKNOWN, np.uint8)
    names = []
    motifs = np.full(len(donor), NO_SEQUENCE)
    exact = {name: index for index, name in enumerate(annotation.contigs)}
    loose = {bare_name(name): index for name, index in exact.items()}
    for name, codes in read_fasta(path):
        names.append(name)
        contig = exact.get(name, loose.get(bare_name(name), -1))
        limits = np.array([contig, contig + 1]) * CONTIG_STRIDE
        if not len(on_contig := np.arange(*np.searchsorted(annotated_start, limits))):
            continue
        low, high = annotated_start[on_contig] % CONTIG_STRIDE, annotated_end[on_contig] % CONTIG_STRIDE
        crosses_origin = np.count_nonzero(high > len(codes)) == 1 and low[-1] < len(codes)
        if high[-1] > len(codes) + (CIRCULAR_OVERHANG if crosses_origin else 0):
            raise InputError(
                f"genome {path} is truncated or of another build: {name} has {len(codes):,} bases, "
                f"but the annotation has an exon that ends at {high[-1]:,}"
            )
        on_contig = np.arange(*np.searchsorted(start, limits))
        low, high = start[on_contig] % CONTIG_STRIDE, end[on_contig] % CONTIG_STRIDE
        _copy(codes, low, high.clip(max=len(codes)) - low, bases, first_base[on_contig])
        here = intron_contig == contig
        motifs[here] = motif_strands(codes, donor[here], acceptor[here])
    match_contigs(annotation.contigs, names, str(path))
    motifs = motifs[motifs != NO_SEQUENCE]
    if len(motifs) >= MIN_INTRONS and np.mean(motifs != NOT_CANONICAL) < MIN_CANONICAL:
        raise InputError(
            f"genome {path} is of another build than the annotation: it has no splice motif at most of the introns"
        )
    return ExonBases(start, first_base, bases)


def isoform_bases(genome: ExonBases, loci: Loci, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each isoform begins, and the transcripts' plus-strand bases with `margin` UNKNOWNs around each."""
    spliced = loci.transcript >= 0
    first_base = offsets((loci.length + margin) * spliced) + LEAD
    isoform = owners(loci.first_piece)
    piece, isoform = loci.piece[spliced[isoform]], isoform[spliced[isoform]]
    contig = (loci.start // CONTIG_STRIDE)[owners(loci.first_boundary)[piece]]
    start = contig * CONTIG_STRIDE + loci.boundary[piece]
    size = np.diff(loci.boundary)[piece]
    stretch = np.searchsorted(genome.start, start, "right") - 1
    at = offsets(size)[:-1] + margin * (np.cumsum(spliced)[isoform] - 1) + LEAD
    bases = np.full(first_base[-1], UNKNOWN, np.uint8)
    _copy(genome.bases, genome.first_base[stretch] + start - genome.start[stretch], size, bases, at)
    return first_base[:-1], bases


def gc_fraction(genome: ExonBases, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The share of G and C among the known exonic bases of stretches of the common axis; NaN if there are none."""
    stretch = (np.searchsorted(genome.start, [start, end], "right") - 1).clip(0)
    within = np.clip([start, end] - genome.start[stretch], 0, np.diff(genome.first_base)[stretch])
    low, high = genome.first_base[stretch] + within
    bases = np.empty((high - low).sum() + 1, np.uint8)
    first = offsets(high - low)[:-1]
    _copy(genome.bases, low, high - low, bases, first)
    bases[-1] = UNKNOWN
    gc_count, known = (
        np.add.reduceat(kind, first, dtype=np.int32) for kind in (bases - np.uint8(1) < 2, bases < UNKNOWN)
    )
    return gc_count / np.where((known > 0) & (high > low), known, np.nan)


def transcript_bases(genome: ExonBases, annotation: Annotation) -> np.ndarray:
    """The plus-strand bases of all the annotation's exons, end to end."""
    start, size = annotation.exon_start, annotation.exon_end - annotation.exon_start
    stretch = np.searchsorted(genome.start, start, "right") - 1
    bases = np.empty(size.sum(), np.uint8)
    _copy(genome.bases, genome.first_base[stretch] + start - genome.start[stretch], size, bases, offsets(size)[:-1])
    return bases


class Genome(NamedTuple):
    """A whole genome as one array on disk, for analyses that look outside the annotated exons."""

    path: Path
    extents: np.ndarray  # (contig, 2) within the file; empty for a chromosome that the FASTA lacks

    def bases(self, contig: int) -> np.ndarray:
        low, high = self.extents[contig]
        return np.fromfile(self.path, np.uint8, high - low, offset=low)


def store_genome(fasta: Path, contigs: list[str], path: Path) -> Genome:
    names, sizes = [], [0]
    with path.open("wb") as file:
        for name, codes in read_fasta(fasta):
            names.append(name)
            sizes.append(file.write(codes.data))
    found = match_contigs(contigs, names, str(fasta))
    first = np.cumsum(sizes)
    return Genome(path, np.c_[first[found], first[found + 1]] * (found >= 0)[:, None])
