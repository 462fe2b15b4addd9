"""A study of aligned reads."""

from itertools import repeat
from typing import NamedTuple

import numpy as np
import xarray as xr

from data.alignments.evidence import Evidence
from data.annotation import Annotation
from data.contigs import match_contigs
from data.genome import ExonBases, isoform_bases
from data.loci import Loci, make_loci
from data.placement import FATES, place
from inference.abundance.counts import Counts
from inference.abundance.regions import pilot_rows, rough_depth
from inference.learning.bias import learn_bias
from inference.learning.protocol import library_strand, sense_share
from inference.running.workers import Workers
from models.bias import MARGIN, NO_SEQUENCES, PRIMING_OFFSETS, Bias, Sequences, encode_sequences
from models.exposure import exposure
from models.weights import classify, weigh

STRANDEDNESS = {1: "forward", -1: "reverse", 0: "unstranded"}
DISTANCES = np.unique(np.geomspace(1, 1 << 15, 200).astype(int)) - 1  # at which position's effect is stored


class Library(NamedTuple):
    evidence: Evidence
    contigs: np.ndarray  # its number for each annotated chromosome
    bias: Bias
    length_basis: str

    @property
    def strand(self) -> int:
        return library_strand(self.bias.sense)


def _sequences(genome: ExonBases | None, loci: Loci) -> Sequences:
    return NO_SEQUENCES if genome is None else encode_sequences(*isoform_bases(genome, loci, MARGIN))


def _count(loci: Loci, sequences: Sequences, library: Library) -> Counts:
    placed = place(library.evidence, library.contigs, loci, library.strand)
    exposed = exposure(loci, sequences, library.bias)
    classes = classify(loci, placed, weigh(loci, placed, exposed, library.bias))
    return Counts(classes, placed.window_counts.astype(np.float32), exposed.cells, exposed.lengths, placed.fates)


class AlignedStudy(NamedTuple):
    annotation: Annotation
    depth: np.ndarray
    genome: ExonBases | None
    libraries: list[Library]

    def count(self, rows: np.ndarray) -> tuple[Loci, list[Counts]]:  # type: ignore[override]
        loci = make_loci(self.annotation, rows, stranded=all(library.strand for library in self.libraries))
        sequences = _sequences(self.genome, loci)
        return loci, [_count(loci, sequences, library) for library in self.libraries]

    def describe(self, fates: np.ndarray) -> xr.Dataset:
        evidence, _, biases, bases = zip(*self.libraries, strict=True)
        columns = dict(zip(FATES, fates.T, strict=True)) | {
            "intergenic": [own.unique for own in evidence] - fates.sum(axis=1),
            "multi_mapped": [own.multi_mapped for own in evidence],
            "filtered": [own.filtered for own in evidence],
        }
        columns = {"fragments": np.sum(list(columns.values()), axis=0)} | columns
        columns |= {
            "strandedness": [STRANDEDNESS[library.strand] for library in self.libraries],
            "sense_share": [bias.sense for bias in biases],
            "fragment_mean": [bias.mean_length for bias in biases],
            "fragment_sd": [bias.sd_length for bias in biases],
            "fragment_basis": list(bases),
        }
        tables = {
            "length_chance": (("library", "fragment_length"), [bias.length for bias in biases]),
            "position_bias": (("library", "end", "distance"), [bias.position[:, DISTANCES] for bias in biases]),
            "gc_bias": (("library", "gc_percent"), [bias.gc for bias in biases]),
            "priming_bias": (("library", "end", "offset", "hexamer"), [bias.priming for bias in biases]),
        }
        coordinates = {"end": ["5'", "3'"], "distance": DISTANCES, "offset": list(PRIMING_OFFSETS)}
        return xr.Dataset({name: ("library", values) for name, values in columns.items()} | tables, coordinates)


def _learn_library(
    loci: Loci, sequences: Sequences, fragment_length: tuple[float, float] | None, evidence: Evidence, contigs: np.ndarray
) -> Library:
    placed = place(evidence, contigs, loci, library_strand=0)
    return Library(evidence, contigs, *learn_bias(loci, sequences, placed, sense_share(loci, placed), fragment_length))


def learn_study(
    annotation: Annotation,
    genome: ExonBases | None,
    evidence: dict[str, Evidence],
    fragment_length: tuple[float, float] | None,
    workers: Workers,
) -> AlignedStudy:
    """Learn each library's strandedness, fragment lengths and bias from the pilot's loci."""
    contigs = [match_contigs(annotation.contigs, own.contigs, f"sample {name}") for name, own in evidence.items()]
    depth = rough_depth(annotation, list(zip(evidence.values(), contigs, strict=True)))
    loci = make_loci(annotation, pilot_rows(annotation, depth), stranded=False)
    shared = repeat(loci), repeat(_sequences(genome, loci)), repeat(fragment_length)
    libraries = workers.map("Learning bias", _learn_library, *shared, evidence.values(), contigs)
    return AlignedStudy(annotation, depth, genome, list(libraries))
