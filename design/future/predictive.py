"""New samples' molecules and counts, under a truth."""

import numpy as np
import pandas as pd

from data.groups import summing
from data.tables.count_tables import CountTable
from design.future.calibration import variance_inflation
from design.future.expression import Latent, draw_noise
from design.future.samples import Analysis
from design.future.truth import Truth
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import PilotPosterior
from design.proposals import Proposal

BATCH_SD = 0.2  # of a batch's effect on a gene's log expression
MAX_MEAN = 1e12  # fragments; NumPy's Poisson draws take no gene with a million times that


def simulate_levels(
    posterior: PilotPosterior,
    truth: Truth,
    new: pd.DataFrame,
    analysis: Analysis,
    inflation: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Log molecules (row, new sample). Every variance is times `inflation`."""
    genes = len(truth.genes)

    def noise(latent: Latent, samples: int, part: float) -> np.ndarray:
        given = latent | {"variance": latent["variance"] * inflation * part}
        return draw_noise(posterior.method, posterior.gene_priors, given, samples, rng)

    def with_pairs(latent: Latent) -> np.ndarray:
        shared = analysis.pairing or 0.0
        by_pair = noise(latent, new.pair.max() + 1, shared)[:, new.pair] if shared else 0
        return noise(latent, len(new), 1 - shared) + by_pair

    by_gene = with_pairs(truth.of_genes)
    by_gene += rng.normal(0, BATCH_SD if analysis.batches > 1 else 0, (genes, analysis.batches))[:, new.batch]
    # An isoform's noise moves shares, and leaves its gene's total alone.
    level = truth.level[new.treated].T
    moved = level + (with_pairs(truth.of_isoforms) if truth.of_isoforms else 0)
    total = summing(truth.gene.clip(0), genes)
    drift = np.log((total @ np.exp(moved) + 1e-300) / (total @ np.exp(level) + 1e-300))
    return moved + (by_gene - drift)[truth.gene]


def _as_a_fit_gives_them(
    table: CountTable, mean: np.ndarray, truth: Truth, posterior: PilotPosterior, rng: np.random.Generator
) -> CountTable:
    """Isoforms take fragments from each other, but their gene has its own number. The table gains its moments."""
    total = summing(truth.gene, len(truth.genes))
    fragments = rng.poisson(total @ mean)[truth.gene]
    weight = table.counts + 1e-3 * mean
    counts = weight * fragments / (total @ weight + 1e-30)[truth.gene]
    of_gene = posterior.overdispersion("genes", truth.genes[truth.gene]) if posterior.has_isoforms else 1.0
    molecules = counts if table.length is None else counts / table.length
    return table._replace(
        counts=counts,
        variance=posterior.overdispersion("transcripts", truth.rows) / (counts + 1e-9),
        covariance=of_gene * (total @ molecules)[truth.gene] / (fragments + 1e-9),
    )


def simulate_counts(
    pilot: Pilot,
    posterior: PilotPosterior,
    truth: Truth,
    new: pd.DataFrame,
    proposal: Proposal,
    analysis: Analysis,
    rng: np.random.Generator,
) -> CountTable:
    """The pilot's samples, if they are reused, then the `new` ones. Only counting error is added to the truth."""
    old = pilot.counts.take(truth.rows)
    if new.empty:
        return old
    length = None if old.length is None else np.repeat(old.length.mean(axis=1, keepdims=True), len(new), axis=1)
    inflation = variance_inflation(posterior.shared_dispersion, len(new), rng)
    molecules = np.exp(simulate_levels(posterior, truth, new, analysis, inflation, rng))
    mean = molecules * (1 if length is None else length) * proposal.depths(len(new), rng) / pilot.depth
    mean = np.minimum(mean, MAX_MEAN)
    overdispersion = posterior.overdispersion("transcripts", truth.rows)
    added = CountTable(old.rows, rng.poisson(mean / overdispersion) * overdispersion, length)
    if old.variance is not None:
        added = _as_a_fit_gives_them(added, mean, truth, posterior, rng)
    return added if analysis.fresh else old.beside(added)
