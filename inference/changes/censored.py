"""Censored regression for every gene of a fit."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from data.annotation import Annotation
from data.contigs import CONTIG_STRIDE
from data.errors import InputError
from data.loci import bases_before, make_loci
from data.ragged import offsets, spans
from data.store import stored_annotation
from inference.changes.censored_gene import WORTH_ISOFORM_TESTS, Bounds, estimate, misfit_p_values, permutation_test
from inference.changes.formula import Design
from inference.changes.permutations import arrangements, relabellings
from inference.changes.verdicts import INTERVAL, benjamini_hochberg
from inference.running.workers import Shared, Workers
from models.censored import Gene

log = logging.getLogger("isopyro")

LEAST_SHARE, MOST_ISOFORMS = 0.02, 16  # a gene's minor isoforms are left out of its regression
LEAST_MEAN_COUNT = 2.0  # of a gene, per subject
PER_GENE = 100  # relabellings for each gene tested, so that one gene alone can pass the correction
GENES_PER_TASK = 16


class Exons(NamedTuple):
    """One gene."""

    gene: int
    transcripts: np.ndarray  # of the fit
    counts: np.ndarray  # (subject, exon)
    lengths: np.ndarray  # (exon, isoform)
    gc: np.ndarray  # (exon,) NaN if there was no genome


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


def _overlaps(annotation: Annotation, rows: np.ndarray, exons: pd.DataFrame) -> pd.DataFrame:
    """The bases that each of the annotation's `rows` has in each counted exon."""
    loci = make_loci(annotation, rows, stranded=False)
    order = np.argsort(exons.start.to_numpy(), kind="stable")
    start, end, strand = (exons[name].to_numpy()[order] for name in ("start", "end", "strand"))
    isoform = np.flatnonzero(loci.transcript >= 0)
    own = annotation.transcripts.iloc[loci.transcript[isoform]]
    low = np.searchsorted(np.maximum.accumulate(end), own.start, "right")
    high = np.searchsorted(start, own.end)
    exon = spans(low, (high - low).clip(0))
    isoform = np.repeat(isoform, (high - low).clip(0))
    bases = np.subtract(*(bases_before(loci, isoform, edge[exon] % CONTIG_STRIDE) for edge in (end, start)))
    kept = (bases > 0) & (strand[exon] * loci.strand[isoform] >= 0)
    return pd.DataFrame({"row": loci.transcript[isoform], "exon": order[exon], "bases": bases})[kept]


def gene_exons(fit: xr.DataTree, samples: pd.Index, reach: float) -> Iterator[Exons]:
    """Each gene with enough fragments. An exon that two such genes share is left out of both.

    A table counts reads that only touch an exon, as if it were longer by `reach` bases.
    """
    gene = fit["transcripts"].gene_index.values
    counts = fit["unpooled"].counts.sel(library=samples).mean("library").values
    total = np.bincount(gene, counts)[gene]
    major = (total >= LEAST_MEAN_COUNT) & (counts >= LEAST_SHARE * total)
    major &= pd.Series(counts).groupby(gene).rank(method="first", ascending=False).to_numpy() <= MOST_ISOFORMS
    transcript, stored = fit["annotation"].transcript_index.values, fit["exons"].dataset
    if not major.any():
        return
    cells = _overlaps(
        stored_annotation(fit), np.flatnonzero(major[transcript]), stored[["start", "end", "strand"]].to_pandas()
    )
    cells = cells.assign(transcript=transcript[cells.row], gene=gene[transcript[cells.row]])
    cells = cells[cells.groupby("exon").gene.transform("nunique") == 1].sort_values("gene")
    table = stored.counts.values[stored.indexes["library"].get_indexer(samples)]
    gc = stored.gc.values
    genes, sizes = np.unique(cells.gene, return_counts=True)
    for own, first, size in zip(genes, offsets(sizes), sizes, strict=False):
        part = cells.iloc[first : first + size]
        (exons, row), (transcripts, column) = (
            np.unique(part[name], return_inverse=True) for name in ("exon", "transcript")
        )
        lengths = np.zeros((len(exons), len(transcripts)))
        lengths[row, column] = part.bases + reach
        if table[:, exons].any():
            yield Exons(own, transcripts, table[:, exons].astype(float), lengths, gc[exons])


def _padded(size: int, steps: list[int]) -> int:
    return next((step for step in steps if step >= size), 1 << (size - 1).bit_length())


def make_gene(exons: Exons, study: Study) -> tuple[Gene, float]:
    """Padded to one of a few shapes, with no effects free; and the log abundance that its offsets take up."""
    rows, isoforms = exons.lengths.shape
    subjects = len(study.group)
    columns = _padded(isoforms, [2, 4, 8])
    spare = _padded(rows, [8, 16, 32][columns // 4 :]) - rows
    gc = np.nan_to_num((exons.gc - np.nanmean(exons.gc)) / 0.1) if np.isfinite(exons.gc).any() else np.zeros(rows)
    by_exon = np.c_[gc, gc**2 - (gc**2).mean()] * (
        rows > isoforms + np.array([1, 2])
    )  # only as many terms as exons allow
    covariates = np.pad(by_exon, [(0, spare), (0, 0)])[None]
    if study.covariates.size:
        parts = np.repeat(covariates, subjects, axis=0), np.repeat(study.covariates[:, None], rows + spare, axis=1)
        covariates = np.concatenate(parts, axis=2)
    level = np.log(exons.counts.sum() / (np.exp(study.offset).sum() * exons.lengths.sum()))
    limits = {name: values[0] for name, values in study.bounds.of(exons.counts, study.group[None]).items()}
    counts = np.pad(exons.counts, [(0, 0), (0, spare)])
    lengths = np.pad(exons.lengths, [(0, spare), (0, columns - isoforms)])
    shape = np.float64(10) if study.negative_binomial else None
    fields = (
        counts,
        lengths[None],
        study.offset + level,
        covariates,
        study.group.astype(float),
        np.zeros((columns, columns)),
    )
    return Gene(*fields, **limits, shape=shape), level


def _test_gene(exons: Exons, study: Study) -> tuple[dict[str, float], pd.DataFrame]:
    gene, level = make_gene(exons, study)
    rng = np.random.default_rng([study.seed, exons.gene])
    isoforms = len(exons.transcripts)
    real = np.arange(len(gene.free)) < len(exons.transcripts)
    null = estimate(gene, fit_shape=True)
    full = estimate(null.gene._replace(free=np.diag(real * 1.0)), null.fitted.parameters, fit_shape=True)
    parameters = full.fitted.parameters
    covariance = full.covariance(study.cluster)
    abundance = np.exp(parameters["log_abundance"][real])
    effect = parameters["effect"][real]
    before = abundance / abundance.sum()
    after = abundance * np.exp(effect) / (abundance @ np.exp(effect))
    gradient = np.zeros(len(covariance))
    gradient[:isoforms], gradient[len(real) : len(real) + isoforms] = after - before, after
    summary = {
        "effect": np.log(before @ np.exp(effect)),
        "error": np.sqrt(gradient @ covariance @ gradient),
        "converged": full.fitted.converged,
    }
    terms = dict(
        zip(
            ("gc", "gc_squared"),
            parameters["coefficients"] / np.array([0.1, 0.01, *[1] * study.covariates.shape[1]]),
            strict=False,
        )
    )
    summary |= terms if np.isfinite(exons.gc).any() else {}
    errors = np.sqrt(np.diag(covariance))
    table = pd.DataFrame(
        {"effect": effect, "error": errors[len(real) :][:isoforms], "log_abundance": np.log(abundance) + level},
        exons.transcripts,
    )
    table["log_abundance_error"] = errors[:isoforms]
    if not len(study.labels):
        return summary, table
    summary["statistic"], summary["pvalue"] = permutation_test(
        null, real, study.bounds, study.labels, study.stratum, rng
    )
    table["pvalue"] = summary["pvalue"] if isoforms == 1 else 1.0
    misfit = misfit_p_values(full)
    for index in range(isoforms * (isoforms > 1) * (summary["pvalue"] <= WORTH_ISOFORM_TESTS)):
        found = misfit[index]
        if found <= WORTH_ISOFORM_TESTS:
            found = max(
                found,
                permutation_test(null, np.arange(len(real)) == index, study.bounds, study.labels, study.stratum, rng)[
                    1
                ],
            )
        table.loc[exons.transcripts[index], "pvalue"] = max(found, summary["pvalue"])
    return summary, table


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
    labels = relabellings(group, stratum, max(PER_GENE * genes, 2000), seed)
    if least * genes > 0.05:
        log.warning(
            "These samples are too few for permutations to give a p-value under %.2g, so %s. Use the "
            "default model instead.",
            least,
            "no gene can be significant" if least > 0.02 else "only a change in many genes can be significant",
        )
    return Study(
        group,
        stratum,
        cluster,
        log_size,
        np.hstack(columns),
        bounds,
        negative_binomial,
        labels[: len(labels) * (least <= 0.02)],
        seed,
    )


def _calls(table: pd.DataFrame, clusters: int) -> pd.DataFrame:
    effect, error = table.pop("effect") / np.log(2), table.pop("error") / np.log(2)
    reach = stdtrit(max(clusters - 2, 1), (1 + INTERVAL) / 2) * error
    calls = pd.DataFrame(
        {"log2_effect": effect, "lower": effect - reach, "upper": effect + reach, "standard_error": error}
    ).join(table)
    if "pvalue" in calls:
        return calls.assign(qvalue=benjamini_hochberg(calls.pvalue.to_numpy()))
    return calls.assign(qvalue=np.nan, reason="too few samples for permutations: use the default model")


def read_genes(fit: xr.DataTree, samples: pd.Index) -> list[Exons]:
    libraries = fit["libraries"].dataset
    reach = 0.0
    if "layout" in libraries:
        reach = float((libraries.read_length * xr.where(libraries.layout == "pairs", 2, 1)).mean()) - 1
    if not (genes := list(gene_exons(fit, samples, reach))):
        raise InputError("no gene has enough fragments for the censored model")
    if np.isnan(fit["exons"].gc.values).all():
        log.info("The fit had no --genome, so the censored model leaves out its GC terms")
    return genes


def censored_calls(genes: list[Exons], study: Study, workers: Workers) -> dict[str, pd.DataFrame]:
    """Calls, indexed by the numbers of the fit's genes and transcripts."""
    tasks = [genes[at : at + GENES_PER_TASK] for at in range(0, len(genes), GENES_PER_TASK)]
    summaries, tables = zip(
        *(result for task in workers.map("Testing genes", _test_genes, Shared(study), tasks) for result in task),
        strict=True,
    )
    found = {"genes": pd.DataFrame(list(summaries), [exons.gene for exons in genes]), "transcripts": pd.concat(tables)}
    return {name: _calls(table, study.cluster.max() + 1) for name, table in found.items()}
