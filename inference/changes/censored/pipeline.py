"""Censored regression for every gene of a fit."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax, stdtrit

from inference.changes.censored.exons import Exons
from inference.changes.censored.permutations import arrangements, relabellings
from inference.changes.censored_gene import (
    FEW,
    WORTH_ISOFORM_TESTS,
    Bounds,
    Estimate,
    estimate,
    misfit_p_values,
    permutation_test,
)
from inference.changes.formulas.design import Design
from inference.changes.verdicts import INTERVAL, LEVEL, benjamini_hochberg
from inference.running.workers import Shared, Workers
from models.censored import Gene

log = logging.getLogger("isopyro")

PER_GENE = 100  # relabellings for each gene tested, so that one gene alone can pass the correction
GENES_PER_TASK, MANY_GENES = 16, 200
GC_UNIT = 0.1  # of the share of G and C, that gives its terms an sd of about 1
HOPELESS = 0.02  # permutations are not tried if they can give no p-value under this


class Study(NamedTuple):
    group: np.ndarray  # (subject,)
    stratum: np.ndarray  # within which labels are exchanged
    cluster: np.ndarray  # a pair is one
    offset: np.ndarray
    covariates: np.ndarray  # (subject, covariate)
    bounds: Bounds
    negative_binomial: bool
    labels: np.ndarray  # (relabelling, subject)
    seed: int


def _padded(size: int, steps: list[int]) -> int:
    return next((step for step in steps if step >= size), 1 << (size - 1).bit_length())


def make_gene(exons: Exons, study: Study) -> tuple[Gene, float]:
    """Padded to one of a few shapes, with no effects free; and the log abundance that its offsets take up."""
    rows, isoforms = exons.lengths.shape
    subjects = len(study.group)
    columns = _padded(isoforms, [2, 4, 8])
    spare = _padded(rows, [8, 16, 32][columns // 4 :]) - rows
    gc = np.nan_to_num(exons.gc - np.nanmean(exons.gc)) / GC_UNIT if np.isfinite(exons.gc).any() else np.zeros(rows)
    allowed = rows > isoforms + np.array([1, 2])  # each term needs a spare exon
    by_exon = np.c_[gc, gc**2 - (gc**2).mean()] * allowed
    covariates = np.pad(by_exon, [(0, spare), (0, 0)])[None]
    if study.covariates.size:
        parts = np.repeat(covariates, subjects, axis=0), np.repeat(study.covariates[:, None], rows + spare, axis=1)
        covariates = np.concatenate(parts, axis=2)
    level = np.log(exons.counts.sum() / (np.exp(study.offset).sum() * exons.lengths.sum()))
    limits = {name: values[0] for name, values in study.bounds.of(exons.counts, study.group[None]).items()}
    gene = Gene(
        counts=np.pad(exons.counts, [(0, 0), (0, spare)]),
        lengths=np.pad(exons.lengths, [(0, spare), (0, columns - isoforms)])[None],
        offset=study.offset + level,
        covariates=covariates,
        group=study.group.astype(float),
        free=np.zeros((columns, columns)),
        shape=np.float64(10) if study.negative_binomial else None,
        **limits,
    )
    return gene, level


def _describe(full: Estimate, exons: Exons, level: float, cluster: np.ndarray) -> tuple[dict[str, float], pd.DataFrame]:
    """The gene's effect, with its error by the delta method, and its isoforms' estimates."""
    parameters, covariance = full.fitted.parameters, full.covariance(cluster)
    abundances = np.arange(len(exons.transcripts))  # among the parameters
    effects = len(full.gene.free) + abundances
    log_abundance, effect = parameters["log_abundance"][abundances], parameters["effect"][abundances]
    before, after = softmax(log_abundance), softmax(log_abundance + effect)
    gradient = np.zeros(len(covariance))
    gradient[abundances], gradient[effects] = after - before, after
    summary = {
        "effect": np.log(before @ np.exp(effect)),
        "error": np.sqrt(gradient @ covariance @ gradient),
        "converged": full.fitted.converged,
    }
    if np.isfinite(exons.gc).any():
        summary["gc"], summary["gc_squared"] = parameters["coefficients"][:2] / [GC_UNIT, GC_UNIT**2]
    errors = np.sqrt(np.diag(covariance))
    columns = {"effect": effect, "error": errors[effects]}
    columns |= {"log_abundance": log_abundance + level, "log_abundance_error": errors[abundances]}
    return summary, pd.DataFrame(columns, exons.transcripts)


def _test_gene(exons: Exons, study: Study) -> tuple[dict[str, float], pd.DataFrame]:
    """An isoform's p-value is the greatest of its gene's, its misfit's and its own."""
    gene, level = make_gene(exons, study)
    isoforms, column = len(exons.transcripts), np.arange(len(gene.free))
    null = estimate(gene, fit_shape=True)
    full = estimate(null.gene._replace(free=np.diag(column < isoforms) * 1.0), null.fitted.parameters, fit_shape=True)
    summary, table = _describe(full, exons, level, study.cluster)
    if not len(study.labels):
        return summary, table
    rng = np.random.default_rng([study.seed, exons.gene])

    def test(tested: np.ndarray) -> tuple[float, float]:
        return permutation_test(null, tested, study.bounds, study.labels, study.stratum, rng)

    summary["statistic"], summary["pvalue"] = test(column < isoforms)
    p_values = np.full(isoforms, 0.0 if isoforms == 1 else 1.0)
    if isoforms > 1 and summary["pvalue"] <= WORTH_ISOFORM_TESTS:
        p_values = misfit_p_values(full)[:isoforms]
        for index in np.flatnonzero(p_values <= WORTH_ISOFORM_TESTS):
            p_values[index] = max(p_values[index], test(column == index)[1])
    return summary, table.assign(pvalue=p_values.clip(summary["pvalue"]))


def _test_genes(study: Study, genes: list[Exons]) -> list[tuple[dict[str, float], pd.DataFrame]]:
    return [_test_gene(exons, study) for exons in genes]


def make_study(
    design: Design, log_size: np.ndarray, bounds: Bounds, negative_binomial: bool, genes: int, seed: int
) -> Study:
    """Labels are exchanged within the design's other categories. One with only pairs and singletons is a pairing."""
    group = (design.sides > 0).astype(int)
    others = design.covariates.drop(columns=design.column)
    stratum = np.zeros(len(group), int)
    cluster = np.arange(len(group))
    columns = [np.zeros((len(group), 0))]
    for _, values in others.items():
        if values.dtype != "category":
            columns.append(((values - values.mean()) / values.std()).to_numpy()[:, None])
        elif values.value_counts().max() > 2:
            stratum = pd.factorize(stratum * len(group) + values.cat.codes.to_numpy())[0]
            columns.append(pd.get_dummies(values.cat.remove_unused_categories()).to_numpy(float)[:, 1:])
        else:
            cluster = pd.factorize(values)[0]
    paired = np.bincount(cluster)[cluster] > 1
    stratum = pd.factorize(np.where(paired, len(group) + cluster, stratum))[0]
    least = min((2 if 2 * group.sum() == len(group) else 1) / arrangements(group, stratum), 1)
    labels = relabellings(group, stratum, max(PER_GENE * genes, FEW), seed)[: 0 if least > HOPELESS else None]
    if least * genes > LEVEL:
        log.warning(
            "These samples are too few for permutations to give a p-value under %.2g, so %s. Use the "
            "default model instead.",
            least,
            "no gene can be significant" if least > HOPELESS else "only a change in many genes can be significant",
        )
    return Study(group, stratum, cluster, log_size, np.hstack(columns), bounds, negative_binomial, labels, seed)


def _calls(table: pd.DataFrame, clusters: int) -> pd.DataFrame:
    effect, error = table.pop("effect") / np.log(2), table.pop("error") / np.log(2)
    reach = stdtrit(max(clusters - 2, 1), (1 + INTERVAL) / 2) * error
    calls = pd.DataFrame(
        {"log2_effect": effect, "lower": effect - reach, "upper": effect + reach, "standard_error": error}
    ).join(table)
    if "pvalue" in calls:
        return calls.assign(qvalue=benjamini_hochberg(calls.pvalue.to_numpy()))
    return calls.assign(qvalue=np.nan, reason="too few samples for permutations: use the default model")


def censored_calls(genes: list[Exons], study: Study, workers: Workers) -> dict[str, pd.DataFrame]:
    """Calls, indexed by the numbers of the fit's genes and transcripts."""
    tasks = [genes[at : at + GENES_PER_TASK] for at in range(0, len(genes), GENES_PER_TASK)]
    with workers.for_python(large=len(genes) > MANY_GENES) as own_workers:
        finished = list(own_workers.map("Testing genes", _test_genes, Shared(study), tasks))
    summaries, tables = zip(*(result for task in finished for result in task), strict=True)
    found = {"genes": pd.DataFrame(list(summaries), [exons.gene for exons in genes]), "transcripts": pd.concat(tables)}
    return {name: _calls(table, study.cluster.max() + 1) for name, table in found.items()}
