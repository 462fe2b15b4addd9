"""A study of aligned reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from data import schema
from data.alignments.evidence import Evidence
from data.annotation.agreement import absence_warnings, require_same_names
from data.annotation.contigs import match_builds
from data.annotation.genome import ExonBases, isoform_bases
from data.annotation.loci import Loci, make_loci
from data.annotation.transcripts import Annotation
from data.assignment.exon_pieces import (
    annotated_junctions,
    boundary_positions,
    exonic_pieces,
    junction_counts,
    piece_counts,
)
from data.assignment.junctions import count_junctions
from data.assignment.placement import FATES
from data.ragged import owners
from inference.abundance.studies.counts import Batch, Counts, exon_table
from inference.abundance.studies.library import Library, learn_library, weigh_reads
from inference.abundance.studies.multimapping import share_multi_mapped
from inference.abundance.studies.regions import batch_rows, pilot_rows, rough_depth
from inference.running.workers import Shared, Workers
from models.geometry.bias import (
    MARGIN,
    MAX_FRAGMENT,
    NO_SEQUENCES,
    PRIMING_OFFSETS,
    Bias,
    Sequences,
    encode_sequences,
    no_bias,
)

STRANDEDNESS = {1: "forward", -1: "reverse", 0: "unstranded"}
DISTANCES = np.unique(np.geomspace(1, 1 << 15, 200).astype(int)) - 1  # at which position's effect is stored


def isoform_sequences(genome: ExonBases | None, loci: Loci) -> Sequences:
    return NO_SEQUENCES if genome is None else encode_sequences(*isoform_bases(genome, loci, MARGIN))


class AlignedStudy(NamedTuple):
    annotation: Annotation
    depth: np.ndarray
    genome: ExonBases | None
    libraries: list[Library]

    def batch(self, rows: np.ndarray) -> Batch:
        loci = make_loci(self.annotation, rows, stranded=all(library.strand for library in self.libraries))
        sequences = isoform_sequences(self.genome, loci)
        pieces = exonic_pieces(loci)
        junctions = annotated_junctions(loci)

        def count(library: Library) -> Counts:
            reads = library.load(loci)
            placed, classes, _, exposure, lengths = weigh_reads(library, reads, loci, sequences)
            spliced = junction_counts(
                junctions, count_junctions(reads.rows, np.zeros(len(reads.rows.row), np.int8)), reads.origin
            )
            windows = placed.window_counts
            by_piece = piece_counts(loci, placed)[pieces]
            windows, by_piece, spliced = (values.astype(np.float32) for values in (windows, by_piece, spliced))
            return Counts(classes, windows, exposure, lengths, placed.fates, by_piece, spliced)

        position = boundary_positions(loci)
        strand_group = loci.strand_group[owners(loci.first_boundary)]
        exons = exon_table(position[pieces], position[pieces + 1], strand_group[pieces], self.genome)
        introns = junctions.to_frame(index=False, name=["start", "end"])
        return Batch(loci, [count(library) for library in self.libraries], exons, introns)

    def describe(self, fates: np.ndarray) -> xr.Dataset:
        evidence, contigs, _, learned, bases = zip(*self.libraries, strict=True)
        short = np.where([isinstance(bias, Bias) for bias in learned], 1, np.nan)
        biases = [bias if isinstance(bias, Bias) else no_bias(np.ones(MAX_FRAGMENT + 1)) for bias in learned]
        columns = dict(zip(FATES, fates.T, strict=True)) | {
            "intergenic": [library.unique for library in evidence] - fates.sum(axis=1),
            "multi_mapped": [library.multi_mapped for library in evidence],
            "filtered": [library.filtered for library in evidence],
        }
        columns = {"fragments": np.sum(list(columns.values()), axis=0)} | columns
        columns |= {
            "strandedness": [STRANDEDNESS[library.strand] for library in self.libraries],
            "sense_share": [bias.sense for bias in learned],
            "fragment_mean": short * [bias.mean_length for bias in biases],
            "fragment_sd": short * [bias.sd_length for bias in biases],
            "fragment_basis": list(bases),
            "read_length": [library.read_length for library in self.libraries],
            "unmated": [library.unmated for library in evidence],
            "length_chance": [bias.length for bias in biases],
            "position_bias": [bias.position[:, DISTANCES] for bias in biases],
            "gc_bias": [bias.gc for bias in biases],
            "priming_bias": [bias.priming for bias in biases],
        }
        coordinates = {"end": ["5'", "3'"], "distance": DISTANCES, "offset": list(PRIMING_OFFSETS)}
        warnings = "\n".join(absence_warnings(self.annotation, contigs))
        return schema.dataset("libraries", columns, coordinates, {"warnings": warnings})


def _match(annotation: Annotation, evidence: Evidence, source: str) -> np.ndarray:
    found = match_builds(annotation.contigs, annotation.exon_end, evidence.contigs, evidence.lengths, source)
    require_same_names(annotation, found, evidence.reference(), source)
    return found


def learn_libraries(
    annotation: Annotation,
    genome: ExonBases | None,
    evidence: Mapping[str, Evidence],
    fragment_length: tuple[float, float] | None,
    workers: Workers,
) -> tuple[np.ndarray, list[Library]]:
    """The rough depth at each transcript, and each library's strandedness, fragment lengths and bias."""
    contigs = [_match(annotation, library, f"sample {name}") for name, library in evidence.items()]
    depth = rough_depth(annotation, list(zip(evidence.values(), contigs, strict=True)))
    loci = make_loci(annotation, pilot_rows(annotation, depth), stranded=False)
    shared = Shared(loci), Shared(isoform_sequences(genome, loci)), Shared(fragment_length)
    return depth, list(workers.map("Learning bias", learn_library, *shared, evidence, evidence.values(), contigs))


def learn_study(
    annotation: Annotation,
    genome: ExonBases | None,
    evidence: Mapping[str, Evidence],
    fragment_length: tuple[float, float] | None,
    scratch: Path,
    workers: Workers,
) -> AlignedStudy:
    """Learn the libraries, and share out their multi-mapped fragments."""
    depth, libraries = learn_libraries(annotation, genome, evidence, fragment_length, workers)
    paths = [scratch / f"shares{index}.npy" for index in range(len(libraries))]
    shared = Shared(annotation), Shared(batch_rows(annotation, depth, libraries=1))
    libraries = list(workers.map("Sharing multi-mapped reads", share_multi_mapped, *shared, libraries, paths))
    return AlignedStudy(annotation, depth, genome, libraries)
