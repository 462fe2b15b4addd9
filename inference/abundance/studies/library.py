"""One library of aligned reads, short or long: what is learned of it, and its counts in a batch of loci."""

from typing import NamedTuple

import numpy as np

from data.alignments.evidence import Evidence
from data.annotation.loci import Loci, cells
from data.assignment.exon_pieces import annotated_junctions, junction_counts
from data.assignment.junctions import count_junctions
from data.assignment.long_placement import are_long, place_long, read_lengths
from data.assignment.placement import Placements, Regional, find_loci, load_regional, place
from data.errors import InputError
from inference.learning.bias import learn_bias
from inference.learning.protocol import library_strand, sense_share
from inference.learning.truncation import learn_truncation, long_weights
from models.geometry.bias import Bias, Sequences
from models.geometry.exposure import exposure
from models.geometry.long_reads import EXPOSURE, Truncation
from models.geometry.weights import Classes, classify, weigh

MIN_SPLICED, MIN_ANNOTATED = 50, 0.05  # reads within loci, and their share, by which the wrong build is known


class Library(NamedTuple):
    evidence: Evidence
    contigs: np.ndarray  # its number for each annotated chromosome
    read_length: int  # the median, in aligned bases
    bias: Bias | Truncation
    length_basis: str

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


def learn_library(
    loci: Loci,
    sequences: Sequences,
    fragment_length: tuple[float, float] | None,
    name: str,
    evidence: Evidence,
    contigs: np.ndarray,
) -> Library:
    """From unstranded `loci`."""
    reads = load_regional(evidence, contigs, loci.start, loci.end)
    _require_same_build(loci, reads, name)
    length = int(np.median(np.append(read_lengths(reads.rows)[::16], 0)))
    if are_long(reads.rows):
        placed, fits = place_long(reads, loci, library_strand=0)
        truncation = learn_truncation(loci, placed, fits, sense_share(loci, placed))
        return Library(evidence, contigs, length, truncation, "long reads")
    placed = place(reads, loci, library_strand=0)
    bias, basis = learn_bias(loci, sequences, placed, sense_share(loci, placed), fragment_length)
    return Library(evidence, contigs, length, bias, basis)


def weigh_reads(library: Library, reads: Regional, loci: Loci, sequences: Sequences) -> Weighed:
    if isinstance(library.bias, Truncation):
        placed, fits = place_long(reads, loci, library.strand)
        classes = classify(loci, placed, long_weights(loci, placed, fits, library.bias))
        in_first_window = np.isin(cells(loci, loci.first_window)[0], loci.first_window).astype(np.float32)
        return Weighed(placed, *classes, EXPOSURE * in_first_window, np.full(len(loci.length), EXPOSURE, np.float32))
    placed = place(reads, loci, library.strand)
    exposed = exposure(loci, sequences, library.bias)
    classes = classify(loci, placed, weigh(loci, placed, exposed, library.bias))
    return Weighed(placed, *classes, exposed.cells, exposed.lengths)
