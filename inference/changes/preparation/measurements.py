"""Counts as log expression with a measurement error: of transcripts, of genes, and of isoform usage."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.groups import summing
from data.tables.count_tables import CountTable
from data.tables.ids import number_genes
from inference.learning.hyperparameters import evenly
from models.distributions.log_counts import binomial_score, mean_log_count, poisson_score

MIN_FRAGMENTS = 10  # in all, for a row to be tested
MAX_OVERDISPERSION = 1e4
PILOT_ROWS, FEW_ROWS = 3000, 200


class Measured(NamedTuple):
    """log((fragments + overdispersion / 2) / length), whose error follows from the fragments expected."""

    fragments: np.ndarray  # (row, library)
    log_length: np.ndarray  # (row, library or 1)
    overdispersion: np.ndarray  # (row, 1): the variance of the fragments over their mean

    @property
    def values(self) -> np.ndarray:
        return np.log(self.fragments + self.overdispersion / 2) - self.log_length

    @property
    def is_zero(self) -> np.ndarray:
        return self.fragments < 0.5

    @property
    def molecules(self) -> np.ndarray:
        return self.fragments * np.exp(-self.log_length)

    def expected(self, truth: np.ndarray) -> np.ndarray:
        """The mean of `values` where the log expression is `truth`. It lies above that where fragments are few."""
        log_unit = self.log_length - np.log(self.overdispersion)
        return mean_log_count(truth + log_unit) - log_unit

    def typical(self) -> "Measured":
        """As if every library had the mean depth."""
        return self._replace(log_length=self.log_length.mean(axis=1, keepdims=True))

    def error(self, fitted: np.ndarray) -> np.ndarray:
        """The variance of `values` where their mean is `fitted`."""
        padded = np.maximum(np.exp(fitted + self.log_length), self.overdispersion)
        return self.overdispersion * (padded - self.overdispersion / 2) / padded**2

    def score(self, truth: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and curvature of the log likelihood, averaged over log expression of this mean and variance."""
        log_mean = truth + self.log_length - np.log(self.overdispersion)
        return poisson_score(self.fragments / self.overdispersion, log_mean, variance)

    def rows(self, kept: np.ndarray | slice) -> "Measured":
        return Measured(*(field[kept] for field in self))

    def scaled(self, log_size: np.ndarray) -> "Measured":
        return self._replace(log_length=self.log_length + log_size)


class Usage(NamedTuple):
    """The log odds of an isoform's molecules against the rest of its gene's."""

    isoform: Measured
    rest: Measured

    @property
    def fragments(self) -> np.ndarray:
        """The mean of the scarcer side, in every library."""
        scarcer = np.minimum(self.isoform.fragments.mean(axis=1), self.rest.fragments.mean(axis=1))
        return np.broadcast_to(scarcer[:, None], self.isoform.fragments.shape)

    @property
    def values(self) -> np.ndarray:
        return self.isoform.values - self.rest.values

    def expected(self, truth: np.ndarray) -> np.ndarray:
        """The mean of `values` where the log odds are `truth`, given each library's fragments of the gene."""
        trials = (self.isoform.fragments + self.rest.fragments) / self.isoform.overdispersion
        log_ratio = self.isoform.log_length - self.rest.log_length
        log_odds = truth + log_ratio
        isoform = np.log(trials + 1e-9) - np.logaddexp(0, -log_odds)
        return mean_log_count(isoform, trials) - mean_log_count(isoform - log_odds, trials) - log_ratio

    def typical(self) -> "Usage":
        """As if every library had the gene's mean fragments."""
        isoform, rest = (side.typical()._replace(fragments=side.fragments.mean(axis=1, keepdims=True)) for side in self)
        return Usage(isoform, rest)

    def error(self, fitted: np.ndarray) -> np.ndarray:
        """Given each library's fragments of the gene."""
        total = self.isoform.fragments + self.rest.fragments + self.isoform.overdispersion
        log_odds = fitted + self.isoform.log_length - self.rest.log_length
        isoform, rest = (np.log(total) - np.logaddexp(0, sign * log_odds) for sign in (-1, 1))
        return self.isoform.error(isoform - self.isoform.log_length) + self.rest.error(rest - self.rest.log_length)

    def score(self, truth: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Measured.score`, given each library's fragments of the gene."""
        count, rest = (side.fragments / side.overdispersion for side in self)
        return binomial_score(count, count + rest, truth + self.isoform.log_length - self.rest.log_length, variance)

    def rows(self, kept: np.ndarray | slice) -> "Usage":
        return Usage(self.isoform.rows(kept), self.rest.rows(kept))

    def scaled(self, log_size: np.ndarray) -> "Usage":
        return self._replace(isoform=self.isoform.scaled(log_size))

    @property
    def is_zero(self) -> np.ndarray:
        """On one side alone."""
        return self.isoform.is_zero ^ self.rest.is_zero

    @property
    def overdispersion(self) -> np.ndarray:
        return self.isoform.overdispersion


def _overdispersion(excess: np.ndarray, fragments: np.ndarray) -> np.ndarray:
    """The mean over libraries (row, 1) of the ratio of a variance to Poisson's, weighted by the fragments."""
    known = np.isfinite(excess)
    ratio = (np.where(known, excess, 0) * fragments).sum(axis=1) / ((fragments * known).sum(axis=1) + 1e-9)
    return np.clip(ratio, 1, MAX_OVERDISPERSION)[:, None]


def _log_length(table: CountTable) -> np.ndarray:
    return np.zeros((len(table.counts), 1)) if table.length is None else np.log(table.length)


def measure_rows(table: CountTable) -> Measured:
    if table.variance is None:
        return Measured(table.counts, _log_length(table), np.ones((len(table.counts), 1)))
    return Measured(table.counts, _log_length(table), _overdispersion(table.variance * table.counts, table.counts))


def _odds_variance(
    isoform: np.ndarray, rest: np.ndarray, variance: np.ndarray, covariance: np.ndarray, total_variance: np.ndarray
) -> np.ndarray:
    """Of log(isoform / rest), from the isoform's `variance`, its `covariance` with the total, and the total's."""
    rest_variance = total_variance - 2 * covariance + variance
    return variance / isoform**2 + rest_variance / rest**2 - 2 * (covariance - variance) / (isoform * rest)


def _lengths(counts: np.ndarray, per_fragment: np.ndarray, gene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log effective length of each gene, and of the rest of each isoform's gene.

    Half a fragment at the usual shares is added, so that a gene has a length in a library that lacks it.
    """
    total = summing(gene, gene.max() + 1)
    usual = counts.mean(axis=1, keepdims=True) + 1e-3
    fragments = counts + 0.5 * (usual / (total @ usual)[gene])
    molecules = fragments * per_fragment
    gene_fragments, gene_molecules = total @ fragments, total @ molecules
    rest = np.maximum(gene_fragments[gene] - fragments, 1e-9) / np.maximum(gene_molecules[gene] - molecules, 1e-12)
    return np.log(gene_fragments / gene_molecules), np.log(rest)


def measure_genes(table: CountTable, gene: np.ndarray) -> tuple[Measured, Usage]:
    """Each gene's molecules, and each transcript's usage."""
    total = summing(gene, gene.max() + 1)
    rows = measure_rows(table)
    per_fragment = np.exp(-rows.log_length)
    molecules = rows.molecules
    variance = molecules * per_fragment if table.variance is None else molecules**2 * table.variance
    covariance = variance if table.covariance is None else molecules * table.covariance
    gene_length, rest_length = _lengths(table.counts, per_fragment, gene)

    fragments = total @ table.counts
    gene_molecules = total @ molecules + 1e-20
    gene_variance = total @ np.nan_to_num(covariance)
    genes = Measured(fragments, gene_length, _overdispersion(gene_variance / gene_molecules**2 * fragments, fragments))

    rest = np.maximum(fragments[gene] - table.counts, 0)
    rest_molecules = np.maximum(gene_molecules[gene] - molecules, 1e-20)
    informative = table.counts * rest / (fragments[gene] + 1e-9)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        odds_variance = _odds_variance(molecules, rest_molecules, variance, covariance, gene_variance[gene])
        overdispersion = _overdispersion(odds_variance * informative, informative)
    return genes, Usage(rows._replace(overdispersion=overdispersion), Measured(rest, rest_length, overdispersion))


def is_testable(measured: Measured | Usage) -> np.ndarray:
    """Enough fragments in all, and not all in one library. It does not look at the groups."""
    fragments = measured.fragments
    beyond_greatest = fragments.sum(axis=1) - fragments.max(axis=1)
    return (fragments.sum(axis=1) >= max(MIN_FRAGMENTS, fragments.shape[1] / 2)) & (beyond_greatest >= 1)


def well_measured(measured: Measured | Usage) -> np.ndarray:
    """Up to `PILOT_ROWS` rows, from the deeper half unless they are few."""
    depth = measured.fragments.mean(axis=1) / measured.overdispersion[:, 0]
    deep = np.sort(np.argsort(-depth, kind="stable")[: max(len(depth) // 2, FEW_ROWS)])
    return deep[evenly(len(deep), PILOT_ROWS)]


def gene_index(rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each transcript's gene, and the genes with their names. One of no known gene has one to itself, with no id."""
    gene = number_genes(rows.gene_id)
    first = np.unique(gene, return_index=True)[1]
    return gene, rows[rows.columns.intersection(["gene_id", "gene_name"])].iloc[first].set_index("gene_id")
