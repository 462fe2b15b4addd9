"""A whole simulated study: its truth, and a BAM for each sample."""

from pathlib import Path

import numpy as np
import pandas as pd

from data.alignments.writing import reads_of, write_bam
from data.annotation import Annotation
from data.contigs import CONTIG_STRIDE
from data.errors import InputError
from data.genome import read_exon_bases, transcript_bases
from data.gtf_writing import write_gtf
from design.calls import Analysis, simulate_levels
from design.pilot import Pilot
from design.proposals import Proposal
from design.reads import draw_fragments
from design.truth import Effects, Truth, draw_truth, form_beliefs
from inference.running.workers import Shared, Workers
from models.bias import Bias

MOST_FRAGMENTS = 3e8
FLANK = 1000  # bases of chromosome beyond its last exon


def _truth(pilot: Pilot, stated: Effects | None, rng: np.random.Generator) -> Truth:
    """By row of the annotation. Where the pilot counts genes alone, their isoforms keep their shares."""
    assert pilot.isoforms is not None
    rows = pilot.isoforms.annotation.transcripts
    beliefs = form_beliefs(pilot, stated, gaga=False)
    gene, ids = pd.factorize(rows.gene_id)
    owner = (
        beliefs.tables.gene if beliefs.tables and beliefs.tables.gene is not None else np.arange(len(pilot.counts.rows))
    )
    truth = draw_truth(pilot, beliefs, np.unique(owner), rng)
    index = ids.rename("gene_id") if pilot.typical_sd else pilot.counts.rows.index
    at = index.get_indexer(rows[index.name])
    molecules = pilot.isoforms.molecules[0].mean(axis=0)
    if index.name == "transcript_id":
        level = truth.level[:, at] - (np.log(pilot.isoforms.length) if pilot.counts.length is None else 0)
        return Truth(at, truth.gene[at], np.where(at >= 0, level, -np.inf), truth.gene_variance, truth.own_variance[at])
    level = np.log(molecules + 1e-30) + np.diff(truth.level, axis=0)[:, at] * np.array([[-0.5], [0.5]])
    return Truth(
        at,
        at,
        np.where(at >= 0, level, -np.inf),
        truth.gene_variance,
        pilot.isoforms.spread**2 * (np.bincount(gene)[gene] > 1),
    )


def write_library(
    annotation: Annotation,
    bases: np.ndarray,
    bias: Bias,
    proposal: Proposal,
    path: Path,
    molecules: np.ndarray,
    seed: list[int],
) -> np.ndarray:
    """Return each transcript's fragments."""
    rng = np.random.default_rng(seed)
    size = annotation.transcripts.length.to_numpy()
    row, before, length = draw_fragments(
        size, molecules, bias, proposal, max(round(proposal.depths(1, rng)[0]), 1), rng
    )
    left = np.where(annotation.transcripts.strand.to_numpy()[row] < 0, size[row] - before - length, before)
    extent = np.zeros(len(annotation.contigs), np.int64)
    np.maximum.at(extent, *np.divmod(annotation.exon_end, CONTIG_STRIDE))
    write_bam(
        path,
        annotation,
        extent + FLANK,
        reads_of(annotation, row, left, length, proposal.read_length, proposal.layout == "paired"),
        bases,
    )
    return np.bincount(row, minlength=len(size))


def write_study(
    pilot: Pilot,
    proposal: Proposal,
    stated: Effects | None,
    genome: Path | None,
    out: Path,
    seed: int,
    workers: Workers,
) -> dict[str, pd.DataFrame]:
    """Return the sheet and the truth."""
    if pilot.isoforms is None:
        raise InputError("--fit or --annotation is needed")
    if proposal.fragments > MOST_FRAGMENTS:
        raise InputError(f"--fragments is over the limit of {MOST_FRAGMENTS:g} for a simulated library")
    rng = np.random.default_rng([seed, 5])
    annotation = pilot.isoforms.annotation
    sizes = [proposal.controls, proposal.treated]
    truth = _truth(pilot, stated, rng)
    new = pd.DataFrame({"treated": np.repeat([0, 1], sizes), "pair": 0, "batch": 0})
    molecules = np.exp(simulate_levels(truth, new, Analysis("default", 1.0, None, True, 0.0, None, 1), 1.0, rng)).T
    condition = np.repeat(["control", "treated"], sizes)
    names = [
        f"{group}{number + 1}"
        for group, size in zip(["control", "treated"], sizes, strict=True)
        for number in range(size)
    ]
    bases = transcript_bases(read_exon_bases(genome, annotation), annotation) if genome else np.zeros(0, np.uint8)
    (out / "bams").mkdir()
    own = [out / "bams" / f"{name}.bam" for name in names], molecules, [[seed, 6, index] for index in range(len(names))]
    counts = list(
        workers.map("Writing reads", write_library, *map(Shared, (annotation, bases, pilot.bias, proposal)), *own)
    )

    table = annotation.transcripts.set_index("transcript_id")[["gene_id", "length"]]
    table = table.assign(
        **dict(
            zip(["mean_control", "mean_treated"], np.exp(truth.level) * 1e6 / np.exp(truth.level[0]).sum(), strict=True)
        )
    )
    columns = {f"count:{name}": own for name, own in zip(names, counts, strict=True)}
    columns |= {f"tpm:{name}": 1e6 * own / own.sum() for name, own in zip(names, molecules, strict=True)}
    write_gtf(out / "annotation.gtf", annotation, np.full(len(table), "known"))
    sheet = pd.DataFrame(
        {"condition": condition, "bam": [f"bams/{name}.bam" for name in names]}, pd.Index(names, name="sample")
    )
    return {"samples": sheet, "truth": pd.concat([table, pd.DataFrame(columns, table.index)], axis=1)}
