"""A whole simulated study: its truth, and a BAM for each sample."""

from pathlib import Path

import numpy as np
import pandas as pd

from data.alignments.writing import reads_of, write_bam
from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.genome import read_exon_bases, transcript_bases
from data.annotation.loci import make_loci
from data.annotation.transcripts import Annotation
from data.annotation.writing import write_gtf
from data.errors import InputError
from design.future.expression import draw_from_prior
from design.future.fragments import draw_site, exon_geometry, piece_windows
from design.future.predictive import simulate_levels
from design.future.reads import ExonBias, draw_fragments, exon_bias
from design.future.samples import Analysis, unstructured
from design.future.truth import Truth, draw_truth
from design.pilots.isoforms import Isoforms
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import Effects, PilotPosterior, fit_pilot
from design.proposals import Proposal
from inference.engines.batching import take
from inference.running.methods import Method
from inference.running.workers import Shared, Workers
from models.geometry.bias import Bias

MAX_FRAGMENTS = 3e8
FLANK = 1000  # bases of chromosome beyond its last exon


def _truth(pilot: Pilot, isoforms: Isoforms, posterior: PilotPosterior, rng: np.random.Generator) -> Truth:
    """By row of the annotation. Where the pilot counts genes alone, their isoforms keep their shares."""
    truth = draw_truth(pilot, posterior, np.unique(posterior.gene), rng)
    rows = isoforms.annotation.transcripts
    gene, gene_ids = pd.factorize(rows.gene_id)
    ids = gene_ids.rename("gene_id") if pilot.typical_sd else pilot.counts.rows.index
    at = ids.get_indexer(rows[ids.name])
    if ids.name == "transcript_id":
        level = truth.level[:, at] - (np.log(isoforms.length) if pilot.counts.length is None else 0)
        truth = truth._replace(gene=truth.gene[at], of_isoforms=take(truth.of_isoforms, at))
    else:
        effect = np.diff(truth.level, axis=0)[:, at]
        level = np.log(isoforms.molecules[0].mean(axis=0) + 1e-30) + effect * np.array([[-0.5], [0.5]])
        of_isoforms = draw_from_prior(posterior.method, posterior.gene_priors, len(rows), rng)
        of_isoforms["variance"] = isoforms.spread**2 * (np.bincount(gene)[gene] > 1)
        truth = truth._replace(gene=at, of_isoforms=of_isoforms)
    return truth._replace(rows=at, level=np.where(at >= 0, level, -np.inf))


def _truth_table(
    annotation: Annotation, truth: Truth, samples: pd.Index, molecules: np.ndarray, counts: list[np.ndarray]
) -> pd.DataFrame:
    means = np.exp(truth.level) * 1e6 / np.exp(truth.level[0]).sum()
    columns = {"mean_control": means[0], "mean_treated": means[1]}
    columns |= {f"count:{sample}": fragments for sample, fragments in zip(samples, counts, strict=True)}
    columns |= {f"tpm:{sample}": 1e6 * levels / levels.sum() for sample, levels in zip(samples, molecules, strict=True)}
    labels = annotation.transcripts.set_index("transcript_id")[["gene_id", "length"]]
    return pd.concat([labels, pd.DataFrame(columns, labels.index)], axis=1)


def _sheet(treated: np.ndarray) -> pd.DataFrame:
    condition = pd.Series(np.where(treated, "treated", "control"))
    names = condition + (condition.groupby(condition).cumcount() + 1).astype("str")
    return pd.DataFrame({"sample": names, "condition": condition, "bam": "bams/" + names + ".bam"}).set_index("sample")


def draw_exon_bias(method: Method, isoforms: Isoforms, molecules: np.ndarray, rng: np.random.Generator) -> ExonBias:
    """One for all the libraries of a study, where transcripts have these `molecules`."""
    loci = make_loci(isoforms.annotation, np.arange(len(molecules)), stranded=True)
    abundance = np.append(molecules, 0)[None, loci.transcript]
    (of_windows,) = draw_site("bias", method, exon_geometry(loci), abundance, isoforms.bias_variance, rng)
    return exon_bias(loci, of_windows[piece_windows(loci)] + 1e-30)


def write_library(
    annotation: Annotation,
    bases: np.ndarray,
    bias: Bias,
    exons: ExonBias,
    proposal: Proposal,
    path: Path,
    molecules: np.ndarray,
    seed: list[int],
) -> np.ndarray:
    """Return each transcript's fragments."""
    rng = np.random.default_rng(seed)
    size = annotation.transcripts.length.to_numpy()
    depth = max(round(proposal.depths(1, rng)[0]), 1)
    row, before, length = draw_fragments(size, molecules, bias, exons, proposal, depth, rng)
    left = np.where(annotation.transcripts.strand.to_numpy()[row] < 0, size[row] - before - length, before)
    extent = np.zeros(len(annotation.contigs), np.int64)
    np.maximum.at(extent, *np.divmod(annotation.exon_end, CONTIG_STRIDE))
    reads = reads_of(annotation, row, left, length, proposal.read_length, proposal.layout == "paired")
    write_bam(path, annotation, extent + FLANK, reads, bases)
    return np.bincount(row, minlength=len(size))


def write_study(
    methods: list[Method],
    pilot: Pilot,
    proposal: Proposal,
    stated: Effects | None,
    genome: Path | None,
    out: Path,
    seed: int,
    workers: Workers,
) -> dict[str, pd.DataFrame]:
    """Return the sheet and the truth. The `methods` are of abundance and of change."""
    if pilot.isoforms is None:
        raise InputError("`fit` or `annotation` is needed")
    if proposal.fragments > MAX_FRAGMENTS:
        raise InputError(f"`fragments` is over the limit of {MAX_FRAGMENTS:g} for a simulated library")
    rng = np.random.default_rng([seed, 5])
    annotation = pilot.isoforms.annotation
    treated = np.repeat([0, 1], proposal.group_sizes)
    sheet = _sheet(treated)
    posterior = fit_pilot(pilot, methods[1], stated)
    truth = _truth(pilot, pilot.isoforms, posterior, rng)
    molecules = np.exp(simulate_levels(posterior, truth, unstructured(treated), Analysis(), 1.0, rng)).T
    exons = draw_exon_bias(methods[0], pilot.isoforms, molecules.mean(axis=0), rng)

    bases = transcript_bases(read_exon_bases(genome, annotation), annotation) if genome else np.zeros(0, np.uint8)
    (out / "bams").mkdir()
    shared = map(Shared, (annotation, bases, pilot.bias, exons, proposal))
    paths = [out / name for name in sheet.bam]
    seeds = [[seed, 6, index] for index in range(len(sheet))]
    counts = list(workers.map("Writing reads", write_library, *shared, paths, molecules, seeds))
    write_gtf(out / "annotation.gtf", annotation, np.full(len(annotation.transcripts), "known"))
    return {"samples": sheet, "truth": _truth_table(annotation, truth, sheet.index, molecules, counts)}
