"""The steps of a discovery, in order."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from data.alignments.evidence import Evidence
from data.annotation import Annotation
from data.contigs import CONTIG_STRIDE, match_contigs
from data.errors import InputError
from data.genome import motif_strands, read_exon_bases
from data.junctions import count_junctions, molecule_strands
from data.long_placement import are_long, read_lengths
from data.placement import on_plus
from data.sequence import Genome, store_genome
from inference.abundance.alignments import learn_libraries
from inference.discovery.catalogue import Filters, assemble, chromosome_rows
from inference.discovery.chromosome import Reads
from inference.discovery.isoforms import Kept, Settings, find_isoforms
from inference.discovery.layout import Known
from inference.learning.protocol import DEFAULT_LENGTH, library_strand
from inference.running.workers import Shared, Workers
from models.bias import GC_LEVELS, gamma_lengths, no_bias
from models.events import make_protocol

log = logging.getLogger("isopyro")

FIRST_VARIANCE, LEAST_VARIANCE = 0.05, 0.002  # of the bias of a bin
PILOT_LOCI = 200
PILOT_FRAGMENTS = 200_000  # per library


class Study(NamedTuple):
    annotation: Annotation  # with every chromosome that has reads
    libraries: list[Reads]
    genome: Genome | None
    depth: np.ndarray  # (contig,) roughly its fragments per library


class Discovery(NamedTuple):
    annotation: Annotation
    isoforms: pd.DataFrame
    answer: str
    kept: list[tuple[int, Kept]]  # with their chromosomes
    misfits: np.ndarray


def no_annotation(contigs: list[str]) -> Annotation:
    kinds = dict.fromkeys(("transcript_id", "gene_id", "gene_name"), "str") | dict.fromkeys(
        ("strand", "start", "end", "length", "family"), "int64"
    )
    return Annotation(
        contigs, pd.DataFrame(columns=list(kinds)).astype(kinds), np.zeros(1, np.int64), *np.zeros((2, 0), np.int64)
    )


def _study(annotation: Annotation | None, evidence: Mapping[str, Evidence], fasta: Path | None, scratch: Path) -> Study:
    first = next(iter(evidence.values()))
    annotation = annotation or no_annotation(first.contigs)
    matched = set(match_contigs(annotation.contigs, first.contigs, f"sample {next(iter(evidence))}"))
    contigs = annotation.contigs + [name for index, name in enumerate(first.contigs) if index not in matched]
    libraries, depth = [], np.zeros(len(contigs))
    for sample, own in evidence.items():
        libraries.append(
            Reads(own, numbers := match_contigs(contigs, own.contigs, f"sample {sample}"), 0, np.ones(GC_LEVELS))
        )
        depth += np.where(numbers >= 0, np.asarray(own.by_contig)[numbers], 0) / len(evidence)
    genome = store_genome(fasta, contigs, scratch / "genome.bases") if fasta else None
    return Study(annotation._replace(contigs=contigs), libraries, genome, depth)


def _pilot(study: Study) -> np.ndarray:
    """The smallest chromosomes that together have enough fragments, leaving out those with next to none."""
    order = np.argsort(study.depth, kind="stable")
    order = order[study.depth[order] >= min(PILOT_FRAGMENTS, study.depth.max()) / 4]
    return order[: 1 + np.searchsorted(study.depth[order].cumsum(), PILOT_FRAGMENTS)]


def _glance(genome: Genome | None, contig: int, library: Reads) -> tuple[int, int, float]:
    """Its strandedness by its junctions' tags or motifs, its read length, and its share of pairs."""
    if not len((rows := library.load(contig)).start):
        return 0, 0, 0.0
    if are_long(rows):
        raise InputError("discover takes short reads: these are long ones, which fit takes")
    oriented = count_junctions(rows, molecule_strands(rows, on_plus(rows, 1)))
    truth = np.sign(count_junctions(rows, molecule_strands(rows, None)).plus)
    if genome:
        motif = motif_strands(genome.bases(contig), oriented.donor, oriented.acceptor)
        truth = np.where(np.abs(motif) == 1, motif, truth)
    # With neither, a library whose junctions each keep to one orientation is taken for the usual dUTP kind.
    truth = truth if truth.any() else -np.sign(oriented.plus) * (oriented.reads >= 10)
    sense = 0.5 + oriented.plus @ truth / (2 * oriented.reads @ np.abs(truth) + 4)
    return library_strand(sense), int(np.median(read_lengths(rows))), float(np.mean(rows.start != rows.right_start))


def _chromosome(
    study: Study, settings: Settings, contig: int, known: Known
) -> tuple[list[dict[str, Any]], list[Kept], np.ndarray]:
    loci, kept, misfits = find_isoforms(study.libraries, study.genome, settings, contig, known)
    return list(chromosome_rows(contig, study.annotation.contigs[contig], known, loci)), kept, misfits


def _run(
    study: Study,
    contigs: np.ndarray,
    settings: Settings,
    samples: pd.Index,
    filters: Filters,
    label: str,
    workers: Workers,
) -> Discovery:
    annotation, rows = study.annotation, study.annotation.transcripts
    columns = np.arange(len(rows)), rows.family.to_numpy(), rows.strand.to_numpy(np.int64), annotation.first_exon
    known = Known(*columns, annotation.exon_start % CONTIG_STRIDE, annotation.exon_end % CONTIG_STRIDE)
    contigs = contigs[np.argsort(-study.depth[contigs], kind="stable")]
    owner = rows.start.to_numpy() // CONTIG_STRIDE
    parts = (known.take(np.flatnonzero(owner == contig)) for contig in contigs)
    found, kept, misfits = zip(
        *workers.map(label, _chromosome, Shared(study), Shared(settings), contigs, parts), strict=True
    )
    chosen = [(contig, locus) for contig, own in zip(contigs, kept, strict=True) for locus in own]
    return Discovery(
        *assemble([row for own in found for row in own], annotation, samples, filters), chosen, np.concatenate(misfits)
    )


def discover_isoforms(
    annotation: Annotation | None,
    evidence: Mapping[str, Evidence],
    fasta: Path | None,
    choices: tuple[bool, float, np.ndarray | None],
    filters: Filters,
    scratch: Path,
    workers: Workers,
) -> Discovery:
    """`choices` are the last fields of `Settings`.

    Bias is learned on the annotation, or on a rough assembly if there is none; then how much bias that leaves.
    """
    study = _study(annotation, evidence, fasta, scratch)
    samples = pd.Index(evidence)
    pilot, everything = _pilot(study), Filters(0, 0)
    strands, lengths, paired = zip(
        *workers.map("Looking at reads", _glance, Shared(study.genome), Shared(pilot[-1]), study.libraries), strict=True
    )
    shape = max(int(np.mean([length for length in lengths if length])), 20), float(np.mean(paired))
    biases = [no_bias(gamma_lengths(*DEFAULT_LENGTH))]
    study = study._replace(
        libraries=[own._replace(strand=strand) for own, strand in zip(study.libraries, strands, strict=True)]
    )

    def rough(label: str, loci: int | None) -> Discovery:
        return _run(
            study,
            pilot,
            Settings(make_protocol(biases, *shape), FIRST_VARIANCE, False, 0.5, None, loci),
            samples,
            everything,
            label,
            workers,
        )

    guide = annotation or rough("Drafting", None).annotation
    if len(guide.transcripts):
        learned = learn_libraries(guide, read_exon_bases(fasta, guide) if fasta else None, evidence, None, workers)[1]
        biases = [own.bias for own in learned]  # type: ignore[misc]
        libraries = [
            own._replace(strand=known.strand if annotation else own.strand, gc_bias=bias.gc)
            for own, known, bias in zip(study.libraries, learned, biases, strict=True)
        ]
        study = study._replace(libraries=libraries)
    squares, poisson = rough("Learning unevenness", PILOT_LOCI).misfits.T
    # The median of a squared normal is 0.455 of its variance.
    variance = (
        max(np.median(squares) / 0.455 - np.median(poisson), LEAST_VARIANCE) if len(squares) >= 30 else FIRST_VARIANCE
    )
    settings = Settings(make_protocol(biases, *shape), variance, *choices)
    return _run(study, np.flatnonzero(study.depth), settings, samples, filters, "Searching", workers)
