"""Censored regression for every gene of a fit."""

import numpy as np
import pandas as pd
from scipy.special import softmax, stdtrit
from scipy.stats import false_discovery_control

from data.groups import totals
from inference.changes.censored.exons import Exons
from inference.changes.censored.fitting import Derivatives, differentiate, fit_genes
from inference.changes.censored.significance import NullFits, isoform_p_values, permutation_tests
from inference.changes.censored.subjects import GC_UNIT, Subjects, log_level, padded_genes
from inference.changes.effects import INTERVAL
from inference.engines.batching import chunk_size, take
from inference.engines.padding import Shape, chunks_by_shape
from inference.running.methods import Method
from inference.running.workers import Shared, Workers

SHAPES = [(8, 2), (16, 2), (16, 4), (32, 4), (32, 8), (64, 8), (64, 16), (128, 16), (256, 16)]  # exons and isoforms
GENES_PER_TASK, MANY_GENES = 32, 200


def _describe(
    fitted: Derivatives, exons: Exons, size: int, subjects: Subjects
) -> tuple[dict[str, float], pd.DataFrame]:
    """One gene's effect, with its error by the delta method, and its isoforms' estimates. It is padded to `size`.

    Errors are a sandwich over clusters of subjects, which allows for overdispersion.
    """
    influence = totals(subjects.cluster, fitted.influence[: len(subjects.cluster)].T)
    covariance = influence @ influence.T * influence.shape[1] / max(influence.shape[1] - 2, 1)
    abundances = np.arange(len(exons.transcripts))  # among the parameters
    effects = size + abundances
    log_abundance, effect = fitted.estimate[abundances], fitted.estimate[effects]
    before, after = softmax(log_abundance), softmax(log_abundance + effect)
    gradient = np.zeros(len(covariance))
    gradient[abundances], gradient[effects] = after - before, after
    summary = {"effect": np.log(before @ np.exp(effect)), "error": np.sqrt(gradient @ covariance @ gradient)}
    if np.isfinite(exons.gc).any():
        summary["gc"], summary["gc_squared"] = fitted.estimate[2 * size :][:2] / [GC_UNIT, GC_UNIT**2]
    errors = np.sqrt(np.diag(covariance))
    columns = {"effect": effect, "error": errors[effects]}
    columns |= {"log_abundance": log_abundance + log_level(exons, subjects), "log_abundance_error": errors[abundances]}
    return summary, pd.DataFrame(columns, exons.transcripts)


def _test_chunk(
    method: Method, subjects: Subjects, chunk: list[Exons], shape: Shape
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables of some genes and of their transcripts."""
    genes, identity = padded_genes(chunk, subjects, shape), np.array([exons.gene for exons in chunk])
    unchanged = genes._replace(free=0 * genes.free)
    null_modes = fit_genes(method, unchanged)
    modes = fit_genes(method, genes, null_modes.parameters)
    full = differentiate(method, genes, modes)
    summaries, tables = zip(
        *(_describe(take(full, at), exons, shape[1], subjects) for at, exons in enumerate(chunk)), strict=True
    )
    of_genes, of_transcripts = (
        pd.DataFrame(list(summaries), identity).assign(converged=modes.converged),
        pd.concat(tables),
    )
    if len(subjects.labels):
        null = NullFits(unchanged, null_modes, differentiate(method, unchanged, null_modes), identity)
        real = genes.lengths.any(axis=(1, 2))
        of_genes["statistic"], of_genes["pvalue"] = permutation_tests(method, null, real, subjects)
        of_transcripts["pvalue"] = isoform_p_values(method, null, full, of_genes.pvalue.to_numpy(), subjects)[real]
    return of_genes, of_transcripts


def _calls(table: pd.DataFrame, clusters: int) -> pd.DataFrame:
    effect, error = table.pop("effect") / np.log(2), table.pop("error") / np.log(2)
    reach = stdtrit(max(clusters - 2, 1), (1 + INTERVAL) / 2) * error
    calls = (
        pd.DataFrame({"log2_effect": effect, "lower": effect - reach, "upper": effect + reach})
        .assign(log2_fold_change=effect, standard_error=error)
        .join(table)
    )
    if "pvalue" in calls:
        return calls.assign(qvalue=false_discovery_control(calls.pvalue))
    return calls.assign(qvalue=np.nan, reason="too few samples for permutations: use the default model")


def censored_calls(method: Method, genes: list[Exons], subjects: Subjects, workers: Workers) -> dict[str, pd.DataFrame]:
    """Calls, indexed by the numbers of the fit's genes and transcripts."""
    workers.require_models(method.modules)
    sizes, order = np.array([exons.lengths.shape for exons in genes]), np.arange(len(genes))
    shapes, members = zip(*chunks_by_shape(sizes, SHAPES, order, lambda _: chunk_size(1, GENES_PER_TASK)), strict=True)
    chunks = [[genes[at] for at in np.unique(chunk)] for chunk in members]
    with workers.for_python(len(genes) > MANY_GENES, method.modules) as chosen:
        finished = list(chosen.map("Testing genes", _test_chunk, Shared(method), Shared(subjects), chunks, shapes))
    tables = zip(("genes", "transcripts"), zip(*finished, strict=True), strict=True)
    return {name: _calls(pd.concat(parts).sort_index(), subjects.cluster.max() + 1) for name, parts in tables}
