"""The steps of a discovery, in order."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.alignments.evidence import Evidence
from data.annotation.contigs import CONTIG_STRIDE, match_contigs
from data.annotation.genome import Genome, motif_strands, read_exon_bases, store_genome
from data.annotation.loci import make_loci
from data.annotation.transcripts import Annotation, with_details
from data.assignment.junctions import count_junctions, molecule_strands
from data.assignment.long_placement import are_long, read_lengths
from data.assignment.placement import on_plus
from data.errors import InputError
from inference.abundance.studies.alignments import learn_biases, recognise_libraries
from inference.discovery.catalogue import Assembly, Filters, assemble
from inference.discovery.graphs.chromosome import LibraryReads
from inference.discovery.graphs.layout import Known
from inference.discovery.isoforms import Kept, SearchSettings, find_isoforms
from inference.discovery.relations import Entry, chromosome_entries
from inference.learning.protocol import DEFAULT_LENGTH, library_strand
from inference.running.methods import Method
from inference.running.workers import Shared, Workers
from models.geometry.bias import GC_LEVELS, Bias, gamma_lengths, no_bias
from models.geometry.ends import whole_molecules
from models.geometry.events import make_protocol

FIRST_VARIANCE, MIN_VARIANCE = 0.05, 0.002  # of the bias of a bin
PILOT_LOCI = 200
PILOT_FRAGMENTS = 200_000  # per library
MANY_FRAGMENTS = 2e6  # per library, beyond those of the deepest chromosome
MIN_BINS = 30  # deep ones, from which their variance can be learned
NO_FILTERS = Filters(confidence=0, abundance=0)
SHORT_READS_ONLY = "discover takes short reads from whole molecules: these are long ones or 3' tags, which fit takes"


class DiscoverSettings(NamedTuple):
    method: Method
    blasso: bool
    chosen: np.ndarray | None  # as in `SearchSettings`
    filters: Filters


class SearchStudy(NamedTuple):
    annotation: Annotation  # with every chromosome that has reads
    samples: pd.Index
    libraries: list[LibraryReads]
    genome: Genome | None
    depth: np.ndarray  # (contig,) roughly its fragments per library


class Discovery(NamedTuple):
    catalogue: Assembly
    kept: list[tuple[int, Kept]]  # with their chromosomes
    misfits: np.ndarray


def no_annotation(contigs: list[str]) -> Annotation:
    kinds = dict.fromkeys(("transcript_id", "gene_id", "gene_name"), "str") | dict.fromkeys(
        ("strand", "start", "end", "length", "family"), "int64"
    )
    transcripts = with_details(pd.DataFrame(columns=list(kinds)).astype(kinds))
    return Annotation(contigs, transcripts, np.zeros(1, np.int64), *np.zeros((2, 0), np.int64))


def _study(
    annotation: Annotation | None, evidence: Mapping[str, Evidence], fasta: Path | None, scratch: Path
) -> SearchStudy:
    first = next(iter(evidence.values()))
    annotation = annotation or no_annotation(first.contigs)
    matched = set(match_contigs(annotation.contigs, first.contigs, f"sample {next(iter(evidence))}"))
    contigs = annotation.contigs + [name for index, name in enumerate(first.contigs) if index not in matched]
    libraries, depth = [], np.zeros(len(contigs))
    for sample, library in evidence.items():
        numbers = match_contigs(contigs, library.contigs, f"sample {sample}")
        libraries.append(LibraryReads(library, numbers, strand=0, gc_bias=np.ones(GC_LEVELS)))
        depth += np.where(numbers >= 0, np.asarray(library.by_contig)[numbers], 0) / len(evidence)
    genome = store_genome(fasta, contigs, scratch / "genome.bases") if fasta else None
    return SearchStudy(annotation._replace(contigs=contigs), pd.Index(evidence), libraries, genome, depth)


def _pilot(study: SearchStudy) -> np.ndarray:
    """The smallest chromosomes that together have enough fragments, leaving out those with next to none."""
    order = np.argsort(study.depth, kind="stable")
    order = order[study.depth[order] >= min(PILOT_FRAGMENTS, study.depth.max()) / 4]
    return order[: 1 + np.searchsorted(study.depth[order].cumsum(), PILOT_FRAGMENTS)]


def _glance(genome: Genome | None, contig: int, library: LibraryReads) -> tuple[int, int, float]:
    """Its strandedness by its junctions' tags or motifs, its read length, and its share of pairs."""
    if not len((rows := library.load(contig)).start):
        return 0, 0, 0.0
    if are_long(rows):
        raise InputError(SHORT_READS_ONLY)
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
    libraries: list[LibraryReads], genome: Genome | None, settings: SearchSettings, contig: int, name: str, known: Known
) -> tuple[list[Entry], list[Kept], np.ndarray]:
    loci, kept, misfits = find_isoforms(libraries, genome, settings, contig, known)
    return list(chromosome_entries(contig, name, known, loci)), kept, misfits


def _run(
    label: str, study: SearchStudy, contigs: np.ndarray, settings: SearchSettings, filters: Filters, workers: Workers
) -> Discovery:
    """Search those chromosomes, the deepest first."""
    annotation, rows = study.annotation, study.annotation.transcripts
    known = Known(
        np.arange(len(rows)),
        rows.family.to_numpy(),
        rows.strand.to_numpy(np.int64),
        annotation.first_exon,
        annotation.exon_start % CONTIG_STRIDE,
        annotation.exon_end % CONTIG_STRIDE,
    )
    contigs = contigs[np.argsort(-study.depth[contigs], kind="stable")]
    owner = rows.start.to_numpy() // CONTIG_STRIDE
    parts = (known.take(np.flatnonzero(owner == contig)) for contig in contigs)
    names = [annotation.contigs[contig] for contig in contigs]
    shared = map(Shared, (study.libraries, study.genome, settings))
    with workers.for_python(study.depth[contigs[1:]].sum() > MANY_FRAGMENTS, settings.method.modules) as chosen:
        entries, kept, misfits = zip(*chosen.map(label, _chromosome, *shared, contigs, names, parts), strict=True)
    return Discovery(
        assemble([entry for of_contig in entries for entry in of_contig], annotation, study.samples, filters),
        [(contig, locus) for contig, of_contig in zip(contigs, kept, strict=True) for locus in of_contig],
        np.concatenate(misfits),
    )


def _bias_variance(misfits: np.ndarray) -> float:
    squares, poisson = misfits.T
    if len(squares) < MIN_BINS:
        return FIRST_VARIANCE
    # The median of a squared normal is 0.455 of its variance.
    return max(np.median(squares) / 0.455 - np.median(poisson), MIN_VARIANCE)


def discover_isoforms(
    annotation: Annotation | None,
    evidence: Mapping[str, Evidence],
    fasta: Path | None,
    choices: DiscoverSettings,
    scratch: Path,
    workers: Workers,
) -> Discovery:
    """Bias is learned on the annotation, or on a rough assembly if there is none; then how much bias that leaves."""
    study = _study(annotation, evidence, fasta, scratch)
    pilot = _pilot(study)
    glances = workers.map("Looking at reads", _glance, Shared(study.genome), Shared(pilot[-1]), study.libraries)
    strands, lengths, paired = zip(*glances, strict=True)
    libraries = [reads._replace(strand=strand) for reads, strand in zip(study.libraries, strands, strict=True)]
    study = study._replace(libraries=libraries)
    read_length = max(int(np.mean([length for length in lengths if length])), 20)
    protocol = make_protocol([no_bias(gamma_lengths(*DEFAULT_LENGTH))], read_length, float(np.mean(paired)))

    guide = annotation
    if guide is None:
        guide = _run(
            "Drafting",
            study,
            pilot,
            SearchSettings(choices.method, protocol, FIRST_VARIANCE, is_draft=True),
            NO_FILTERS,
            workers,
        ).catalogue.annotation
    if len(guide.transcripts):
        _, rows, learned = recognise_libraries(guide, evidence, None, workers)
        loci, bases = make_loci(guide, rows, stranded=False), read_exon_bases(fasta, guide) if fasta else None
        learned = learn_biases(loci, [whole_molecules(loci)] * len(learned), bases, learned, workers)
        if len(biases := [library.bias for library in learned if isinstance(library.bias, Bias)]) < len(learned):
            raise InputError(SHORT_READS_ONLY)
        protocol = make_protocol(biases, protocol.read_length, protocol.paired)
        libraries = [
            reads._replace(strand=library.strand if annotation else reads.strand, gc_bias=bias.gc)
            for reads, library, bias in zip(libraries, learned, biases, strict=True)
        ]
        study = study._replace(libraries=libraries)

    rough = SearchSettings(choices.method, protocol, FIRST_VARIANCE, max_loci=PILOT_LOCI)
    variance = _bias_variance(_run("Learning the bias's variance", study, pilot, rough, NO_FILTERS, workers).misfits)
    settings = SearchSettings(choices.method, protocol, variance, choices.blasso, choices.chosen)
    return _run("Searching", study, np.flatnonzero(study.depth), settings, choices.filters, workers)
