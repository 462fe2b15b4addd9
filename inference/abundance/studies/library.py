"""One library of aligned reads, short, long or 3' tags: what is learned of it, and its counts in a batch of loci."""

from typing import NamedTuple

import numpy as np

from data.alignments.evidence import Evidence
from data.annotation.genome import ExonBases, isoform_bases
from data.annotation.loci import Loci, cells
from data.assignment.exon_pieces import annotated_junctions, junction_counts
from data.assignment.junctions import count_junctions
from data.assignment.long_placement import are_long, place_long, read_lengths
from data.assignment.placement import Placements, Regional, find_loci, load_regional, place
from data.errors import InputError
from inference.learning.bias import learn_bias, plain_bias
from inference.learning.duplicates import overdispersion
from inference.learning.genomic_dna import TILE, dna_density
from inference.learning.protocol import library_strand, sense_share
from inference.learning.tags import learn_tags, tag_weights
from inference.learning.truncation import learn_truncation, long_weights
from models.geometry.bias import MARGIN, NO_SEQUENCES, Bias, Sequences, encode_sequences
from models.geometry.ends import Ends
from models.geometry.exposure import exposure
from models.geometry.long_reads import EXPOSURE, Truncation
from models.geometry.tags import Tags
from models.geometry.weights import Classes, classify, weigh

MIN_SPLICED, MIN_ANNOTATED = 50, 0.05  # reads within loci, and their share, by which the wrong build is known


class Library(NamedTuple):
    evidence: Evidence
    contigs: np.ndarray  # its number for each annotated chromosome
    read_length: int  # the median, in aligned bases
    bias: Bias | Truncation | Tags
    length_basis: str
    overdispersion: float = 1.0  # of its counts, from PCR duplicates
    dna: float = 0.0  # fragments of genomic DNA per base

    @property
    def strand(self) -> int:
        return library_strand(self.bias.sense)

    def load(self, loci: Loci) -> Regional:
        return load_regional(self.evidence, self.contigs, loci.start, loci.end)


class Weighed(NamedTuple):
    placed: Placements
    classes: Classes
    member: np.ndarray  # the class of each fragment
    exposure: np.ndarray
    lengths: np.ndarray


def _require_same_build(loci: Loci, reads: Regional, sample: str) -> None:
    seen = count_junctions(reads.rows, np.zeros(len(reads.rows.row), np.int8))
    inside = seen.reads @ find_loci(loci, reads.origin[seen.contig] + seen.donor, seen.plus)[1]
    known = annotated_junctions(loci)
    if not len(known) or inside < MIN_SPLICED:
        return
    if junction_counts(known, seen, reads.origin).sum() < MIN_ANNOTATED * inside:
        raise InputError(
            f"the annotation is of another genome build than sample {sample}: hardly any of its spliced "
            f"reads cross an annotated junction"
        )


def isoform_sequences(genome: ExonBases | None, loci: Loci) -> Sequences:
    return NO_SEQUENCES if genome is None else encode_sequences(*isoform_bases(genome, loci, MARGIN))


def recognise_library(
    loci: Loci, fragment_length: tuple[float, float] | None, name: str, evidence: Evidence, contigs: np.ndarray
) -> Library:
    """What kind it is, from unstranded `loci`. Short reads are given no bias yet."""
    reads = load_regional(evidence, contigs, loci.start, loci.end)
    _require_same_build(loci, reads, name)
    length = int(np.median(np.append(read_lengths(reads.rows)[::16], 0)))
    if are_long(reads.rows):
        placed, fits = place_long(reads, loci, library_strand=0)
        truncation = learn_truncation(loci, placed, fits, sense_share(loci, placed))
        return Library(evidence, contigs, length, truncation, "long reads")
    placed = place(reads, loci, library_strand=0)
    if tags := learn_tags(loci, placed, sense_share(loci, placed)):
        return Library(evidence, contigs, length, tags, "3' tags", overdispersion(placed))
    return Library(evidence, contigs, length, *plain_bias(loci, placed, fragment_length), overdispersion(placed))


def with_dna(tiles: np.ndarray, silent: np.ndarray, library: Library) -> Library:
    """From `inference.learning.genomic_dna.silent_tiles`."""
    if not isinstance(library.bias, Bias) or not len(tiles):
        return library
    reads = load_regional(library.evidence, library.contigs, tiles, tiles + TILE)
    return library._replace(dna=dna_density(tiles, silent, reads, library.strand, library.overdispersion))


def with_bias(loci: Loci, sequences: Sequences, ends: Ends, library: Library) -> Library:
    """From unstranded `loci`."""
    if not isinstance(library.bias, Bias):
        return library
    placed = place(library.load(loci), loci, library_strand=0)
    bias, basis = learn_bias(loci, sequences, ends, placed, library.bias, library.length_basis)
    return library._replace(bias=bias, length_basis=basis)


def _by_molecule(loci: Loci, placed: Placements, weights: np.ndarray) -> Weighed:
    """Where a molecule gives one fragment, whatever its length. A locus then has a single window."""
    counts = np.zeros_like(placed.window_counts)
    counts[loci.first_window[:-1]] = np.add.reduceat(placed.window_counts, loci.first_window[:-1])
    in_first_window = np.isin(cells(loci, loci.first_window)[0], loci.first_window).astype(np.float32)
    lengths = np.full(len(loci.length), EXPOSURE, np.float32)
    return Weighed(
        placed._replace(window_counts=counts), *classify(loci, placed, weights), EXPOSURE * in_first_window, lengths
    )


def weigh_reads(library: Library, reads: Regional, loci: Loci, sequences: Sequences, ends: Ends) -> Weighed:
    if isinstance(library.bias, Truncation):
        placed, fits = place_long(reads, loci, library.strand)
        return _by_molecule(loci, placed, long_weights(loci, placed, fits, ends, library.bias))
    placed = place(reads, loci, library.strand)
    if isinstance(library.bias, Tags):
        return _by_molecule(loci, placed, tag_weights(loci, placed, ends, library.bias))
    exposed = exposure(loci, sequences, ends, library.bias)
    classes = classify(loci, placed, weigh(loci, placed, exposed, ends, library.bias))
    return Weighed(placed, *classes, exposed.cells, exposed.lengths)
