"""How well each gene is fitted: the proportion of its reads that lie elsewhere than predicted, beyond their noise.

misfit = sum (|observed - predicted| - sqrt(predicted))+ / (2 sum observed)
"""

import numpy as np
import pandas as pd

from data.annotation.transcripts import Annotation
from data.groups import summing, totals
from models.arrays import Locus

MIN_READS = 20  # for a gene to be judged


def _misplaced(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return (np.abs(observed - predicted) - np.sqrt(predicted)).clip(0) / 2


def _proportion(misplaced: np.ndarray, reads: np.ndarray) -> np.ndarray:
    return misplaced / np.where(reads >= MIN_READS, reads, np.nan)


def coverage_misfit(loci: Locus, abundance: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Of each isoform's gene (locus, isoform), over the windows and before their Gamma bias.

    `abundance` is (locus, library, isoform), and `expected` (locus, bias group, window).
    """
    observed, predicted = loci.window_counts.sum(axis=1), expected.sum(axis=1)
    by_isoform = np.einsum("clwk,clk->ckw", loci.exposure, abundance) / (predicted[:, None] + 1e-30)
    part = loci.spliced.swapaxes(1, 2) @ (loci.spliced @ by_isoform)
    return _proportion(
        *(np.einsum("ckw,cw->ck", part, values) for values in (_misplaced(observed, predicted), observed))
    )


def junction_misfit(
    annotation: Annotation, rows: np.ndarray, abundance: np.ndarray, junctions: pd.DataFrame, reads: np.ndarray
) -> np.ndarray:
    """Of the gene of each of the `rows`, at the splice sites that have several annotated partners.

    `abundance` is (library, row), and `reads` (library, junction). Each site's reads are predicted to go to its
    junctions as the abundances do.
    """
    if junctions.empty:
        return np.full(len(rows), np.nan)
    introns, gene = annotation.intron_table(rows), pd.factorize(annotation.transcripts.family.iloc[rows])[0]
    junction = pd.MultiIndex.from_frame(junctions).get_indexer(pd.MultiIndex.from_frame(introns[["start", "end"]]))
    implied = (summing(junction, len(junctions)) @ abundance.T[introns.transcript]).T + 1e-30
    gene_of = np.zeros(len(junctions), np.int64)
    gene_of[junction] = gene[introns.transcript]
    misplaced, judged = np.zeros((2, len(junctions)))
    for site in (pd.factorize(junctions[edge])[0] for edge in ("start", "end")):
        predicted = (implied * (totals(site, reads) / totals(site, implied))[:, site]).sum(axis=0)
        misplaced += _misplaced(reads.sum(axis=0), predicted)
        judged += reads.sum(axis=0) * (np.bincount(site)[site] > 1)
    return _proportion(*(np.bincount(gene_of, values, gene.max() + 1) for values in (misplaced, judged)))[gene]


def misfit_variance(misfit: np.ndarray) -> np.ndarray:
    """The variance of each isoform's log bias at which two even isoforms' shares have the `misfit` as their sd."""
    return 8 * np.nan_to_num(misfit) ** 2
