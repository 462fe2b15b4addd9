"""The p-values of a chunk of genes and of their isoforms."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from data.groups import totals
from inference.changes.censored.fitting import Derivatives, fit_genes
from inference.changes.censored.permutations import p_values, screen
from inference.changes.censored.subjects import FEW, Subjects
from inference.engines.batching import take
from inference.engines.optimise import Mode
from inference.running.methods import Method
from models.arrays import Gene

UNREMARKABLE = 0.1  # the score test's p-value, above which it stands and no relabelling is fitted
PROMISING = 0.01  # a p-value from `FEW` relabellings, at or below which all are used
WORTH_ISOFORM_TESTS = 0.05  # a gene's p-value
ACCURACY = 0.02  # of a relabelled fit's log density, in units of the overdispersion


class NullFits(NamedTuple):
    """Genes with no effect free."""

    genes: Gene
    modes: Mode
    derivatives: Derivatives
    identity: np.ndarray  # (gene,) which seeds its tests


def _score_test(null: Derivatives, tested: np.ndarray, subjects: Subjects) -> tuple[np.ndarray, np.ndarray, float]:
    """What one gene's subjects say (subject, tested isoform), with the others left free; its covariance under the
    model; and the overdispersion."""
    size, stratum = len(tested), subjects.stratum
    scores = null.scores[: len(stratum), :size]
    scores = scores - (totals(stratum, scores.T) / np.bincount(stratum)).T[stratum]
    covariance = null.covariance[:size, :size][:, tested]
    influence = scores @ covariance
    overdispersion = (influence * np.linalg.solve(covariance[tested], influence.T).T).sum() / tested.sum()
    return influence, covariance[tested], max(overdispersion, 1)


def _relabelled(genes: Gene, labels: np.ndarray, subjects: Subjects) -> Gene:
    """Copies of genes, each under its own `labels` (gene, subject)."""
    count = labels.shape[1]
    genes.group[:, :count] = labels
    if subjects.bounds.follow_labels:
        for at, (counts, lengths) in enumerate(zip(genes.counts, genes.lengths, strict=True)):
            real = counts[:count, lengths.any(axis=(0, 2))]
            genes.lower[at, :count], genes.upper[at, :count] = subjects.bounds.of(real, labels[at])
    return genes


def permutation_tests(
    method: Method, null: NullFits, tested: np.ndarray, subjects: Subjects
) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's likelihood ratio statistic for freeing the `tested` (gene, isoform) effects, and its p-value.

    The other isoforms' effects are free under both hypotheses.
    """
    real, everyone = null.genes.lengths.any(axis=(1, 2)), np.arange(len(tested))
    score_tests = [_score_test(take(null.derivatives, at), tested[at], subjects) for at in range(len(tested))]
    min_gain = ACCURACY * np.array([overdispersion for *_, overdispersion in score_tests])
    rngs = [
        np.random.default_rng([subjects.seed, gene, *np.flatnonzero(mask)])
        for gene, mask in zip(null.identity, tested, strict=True)
    ]

    def statistic(tests: np.ndarray, labels: np.ndarray) -> np.ndarray:
        genes, modes = _relabelled(take(null.genes, tests), labels, subjects), take(null.modes, tests)

        def best(free: np.ndarray) -> np.ndarray:
            if not (free.any() or subjects.bounds.follow_labels):
                return modes.log_density
            freed = genes._replace(free=free[..., None] * np.eye(free.shape[1]))
            return fit_genes(method, freed, modes.parameters, min_gain[tests], hold=True).log_density

        return 2 * (best(real[tests]) - best((real & ~tested)[tests]))

    def among(labels: np.ndarray, tests: np.ndarray) -> np.ndarray:
        screens = (screen(labels, *score_tests[at][:2]) for at in tests)
        return p_values(
            observed[tests],
            screens,
            lambda at, chosen: statistic(tests[at], labels[chosen]),
            [rngs[at] for at in tests],
        )

    observed = statistic(everyone, np.tile(subjects.group, (len(tested), 1)))
    by_score = np.array([screen(np.vstack([subjects.group, subjects.labels[:FEW]]), *test[:2]) for test in score_tests])
    found = np.mean(by_score >= by_score[:, :1], axis=1)
    if len(tests := np.flatnonzero((found <= UNREMARKABLE) | subjects.bounds.follow_labels)):
        found[tests] = among(subjects.labels[:FEW], tests)
    if len(tests := np.flatnonzero(found <= PROMISING)) and len(subjects.labels) > FEW:
        found[tests] = among(subjects.labels, tests)
    return observed.clip(0), found.clip(subjects.least_p_value)


def misfit_p_values(genes: Gene, full: Derivatives) -> np.ndarray:
    """For each isoform (gene, isoform), the probability of its effect if only its siblings had changed.

    Exons are not read as evenly as the model has it, so part of a sibling's change can be put down to the wrong
    isoform. That part's variance follows from how far the exons' counts stray from the fit.
    """
    size = genes.free.shape[1]
    exons, isoforms = (genes.lengths.any(axis=(1, axis)).sum(axis=1) for axis in (3, 2))
    weight = full.exon_information.sum(axis=1)
    misfit = (weight * full.exon_residuals.mean(axis=1) ** 2).sum(axis=1) / weight.sum(axis=1)
    misfit *= exons / np.maximum(exons - isoforms, 1)
    variance = misfit[:, None] * (full.exon_response[..., size : 2 * size] ** 2).sum(axis=1)
    return 2 * ndtr(-np.abs(full.estimate[:, size : 2 * size]) / np.sqrt(variance + 1e-12))


def isoform_p_values(
    method: Method, null: NullFits, full: Derivatives, of_genes: np.ndarray, subjects: Subjects
) -> np.ndarray:
    """(gene, isoform), by an intersection-union test: the greatest of its gene's p-value, its misfit's and its own."""
    real = null.genes.lengths.any(axis=(1, 2))
    several = real.sum(axis=1, keepdims=True) > 1
    worthwhile = real & several & (of_genes[:, None] <= WORTH_ISOFORM_TESTS)
    found = np.where(worthwhile, misfit_p_values(null.genes, full), several)
    gene, isoform = np.nonzero(worthwhile & (found <= WORTH_ISOFORM_TESTS))
    if len(gene):
        _, alone = permutation_tests(method, take(null, gene), np.eye(real.shape[1], dtype=bool)[isoform], subjects)
        found[gene, isoform] = np.maximum(found[gene, isoform], alone)
    return found.clip(of_genes[:, None])
