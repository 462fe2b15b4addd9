"""A study of aligned reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from data import schema
from data.alignments.evidence import Evidence
from data.annotation.agreement import absence_warnings, require_same_names
from data.annotation.contigs import match_builds
from data.annotation.genome import ExonBases
from data.annotation.loci import Loci, isoforms_of, make_loci
from data.annotation.transcripts import Annotation
from data.assignment.exon_pieces import (
    annotated_junctions,
    boundary_positions,
    exonic_pieces,
    holding_pieces,
    junction_counts,
    piece_counts,
)
from data.assignment.junctions import count_junctions
from data.assignment.placement import FATES
from data.ragged import owners
from inference.abundance.misfit import junction_misfit, misfit_variance
from inference.abundance.paralogues import Paralogues, find_paralogues
from inference.abundance.studies.counts import Batch, Counts, Features, exon_table, no_features
from inference.abundance.studies.ends import EndFinder, FoundEnds, end_finder, end_table, find_ends
from inference.abundance.studies.library import (
    Library,
    isoform_sequences,
    recognise_library,
    weigh_reads,
    with_bias,
    with_dna,
)
from inference.abundance.studies.multimapping import share_multi_mapped
from inference.abundance.studies.regions import batch_rows, pilot_rows, rough_depth
from inference.learning.ends.uncertainty import isoform_variances, window_variances
from inference.learning.genomic_dna import silent_tiles
from inference.learning.presence import predictors
from inference.running.workers import Shared, Workers
from models.geometry.bias import (
    MAX_FRAGMENT,
    PRIMING_OFFSETS,
    Bias,
    no_bias,
)
from models.geometry.ends import Ends, whole_molecules

STRANDEDNESS = {1: "forward", -1: "reverse", 0: "unstranded"}
DISTANCES = np.unique(np.geomspace(1, 1 << 15, 200).astype(int)) - 1  # at which position's effect is stored


def _features(annotation: Annotation, loci: Loci, crossing: pd.Series, found: FoundEnds | None) -> Features:
    """`crossing` has the reads of each junction. A gene whose junctions the ends' rough fit misses gets more bias."""
    features = no_features(loci)._replace(predictors=predictors(annotation, loci, crossing))
    if not found:
        return features
    layout, fitted, spliced = found.layout, found.fitted, loci.transcript >= 0
    abundance = fitted.coverage.abundance[None, isoforms_of(layout.loci, loci.transcript[spliced])]
    junctions = crossing.index.to_frame(index=False, name=["start", "end"])
    misfit = junction_misfit(annotation, loci.transcript[spliced], abundance, junctions, crossing.to_numpy()[None])
    of_isoforms = isoform_variances(layout, fitted, loci)
    of_isoforms[spliced] += misfit_variance(misfit)
    return Features(features.predictors, window_variances(layout, fitted, loci), of_isoforms)


class AlignedStudy(NamedTuple):
    annotation: Annotation
    depth: np.ndarray
    genome: ExonBases | None
    libraries: list[Library]
    finder: EndFinder | None  # None if no library tells of ends
    paralogues: Paralogues | None

    def batch(self, rows: np.ndarray) -> Batch:
        stranded = all(library.strand for library in self.libraries)
        annotated = make_loci(self.annotation, rows, stranded)
        found = self.finder and find_ends(self.finder, self.genome, self.libraries, rows)
        loci = found.loci(rows, stranded) if found else annotated
        ends, use = end_table(found) if found else (None, np.zeros((len(self.libraries), 0, 3)))
        sequences, junctions = isoform_sequences(self.genome, loci), annotated_junctions(loci)
        pieces, holder = exonic_pieces(annotated), holding_pieces(annotated, loci)

        def count(number: int, library: Library) -> Counts:
            reads, molecules = library.load(loci), found.ends(loci, number) if found else whole_molecules(loci)
            placed, classes, _, exposure, lengths = weigh_reads(library, reads, loci, sequences, molecules)
            crossing = count_junctions(reads.rows, np.zeros(len(reads.rows.row), np.int8))
            by_piece = np.bincount(holder + 1, piece_counts(loci, placed), len(annotated.boundary) + 1)[pieces + 1]
            return Counts(
                classes=classes,
                window_counts=placed.window_counts.astype(np.float32),
                exposure=exposure,
                lengths=lengths,
                fates=placed.fates,
                exon_counts=by_piece.astype(np.float32),
                junction_counts=junction_counts(junctions, crossing, reads.origin).astype(np.float32),
                end_use=use[number],
                dna=library.dna / (2 if library.strand else 1),
            ).divided(library.overdispersion)

        counts = [count(*numbered) for numbered in enumerate(self.libraries)]
        reads = [
            each.junction_counts / library.overdispersion for each, library in zip(counts, self.libraries, strict=True)
        ]
        features = _features(self.annotation, loci, pd.Series(np.sum(reads, axis=0), junctions), found)
        position, strand_group = boundary_positions(annotated), annotated.strand_group[owners(annotated.first_boundary)]
        exons = exon_table(position[pieces], position[pieces + 1], strand_group[pieces], self.genome)
        return Batch(loci, counts, features, exons, junctions.to_frame(index=False, name=["start", "end"]), ends)

    def describe(self, fates: np.ndarray) -> xr.Dataset:
        evidence, contigs, _, learned, bases, overdispersion, dna = zip(*self.libraries, strict=True)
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
            "overdispersion": list(overdispersion),
            "genomic_dna": 1000 * np.array(dna),
            "has_umis": [library.has_umis for library in evidence],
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


def recognise_libraries(
    annotation: Annotation,
    evidence: Mapping[str, Evidence],
    fragment_length: tuple[float, float] | None,
    workers: Workers,
) -> tuple[np.ndarray, np.ndarray, list[Library]]:
    """The rough depth at each transcript; the rows of a pilot; and from those, what kind each library is."""
    contigs = [_match(annotation, library, f"sample {name}") for name, library in evidence.items()]
    depth = rough_depth(annotation, list(zip(evidence.values(), contigs, strict=True)))
    rows = pilot_rows(annotation, depth)
    shared = Shared(make_loci(annotation, rows, stranded=False)), Shared(fragment_length)
    found = workers.map("Recognising libraries", recognise_library, *shared, evidence, evidence.values(), contigs)
    return depth, rows, list(found)


def learn_biases(
    loci: Loci, ends: list[Ends], genome: ExonBases | None, libraries: list[Library], workers: Workers
) -> list[Library]:
    """From the pilot's unstranded `loci`, whose molecules have these `ends` in each library."""
    shared = Shared(loci), Shared(isoform_sequences(genome, loci))
    return list(workers.map("Learning bias", with_bias, *shared, ends, libraries))


def learn_study(
    annotation: Annotation,
    genome: ExonBases | None,
    evidence: Mapping[str, Evidence],
    fragment_length: tuple[float, float] | None,
    scratch: Path,
    workers: Workers,
) -> AlignedStudy:
    """Learn the libraries and the priors on ends, and share out the multi-mapped fragments."""
    depth, rows, libraries = recognise_libraries(annotation, evidence, fragment_length, workers)
    finder = None
    if any(isinstance(library.bias, Bias) for library in libraries):
        libraries = list(
            workers.map("Measuring DNA", with_dna, *map(Shared, silent_tiles(annotation, rows)), libraries)
        )
        found = find_ends(finder := end_finder(annotation), genome, libraries, rows)
        loci, finder = found.loci(rows, stranded=False), finder._replace(priors=found.fitted.priors)
        ends = [found.ends(loci, number) for number in range(len(libraries))]
        libraries = learn_biases(loci, ends, genome, libraries, workers)
    paths = [scratch / f"shares{index}.npy" for index in range(len(libraries))]
    shared = Shared(annotation), Shared(batch_rows(annotation, depth, libraries=1))
    results = list(workers.map("Sharing multi-mapped reads", share_multi_mapped, *shared, libraries, paths))
    paralogues = find_paralogues(annotation.transcripts.family.to_numpy(), [sharing for _, sharing in results])
    return AlignedStudy(annotation, depth, genome, [library for library, _ in results], finder, paralogues)
