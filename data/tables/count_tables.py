"""Counts by transcript or gene: from a fit, from tables of all samples, or from each run's own file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.groups import summing
from data.tables.feature_counts import mates_counted
from data.tables.ids import describe_rows, number_genes, with_genes
from data.tables.matching import match_runs, sample_spotter
from data.tables.matrix import Matrix
from data.tables.quantifiers import (
    Quantification,
    is_one_run,
    quantification_file,
    quantification_files,
    read_quantification,
)
from data.tables.sample_tables import read_samples_table, side_by_side, sum_runs
from data.tables.scales import require_counts
from data.tables.sheet import QUANTIFICATIONS, files

if TYPE_CHECKING:
    import xarray as xr


class CountTable(NamedTuple):
    """Arrays are (row, library)."""

    # Indexed by transcript_id or gene_id. It may have gene_id, which is missing for a transcript of no known gene;
    # gene_name; and `support`, the squared ratio of an isoform's abundance to its sd, over all libraries.
    rows: pd.DataFrame
    counts: np.ndarray
    length: np.ndarray | None = None  # effective, in bases
    variance: np.ndarray | None = None  # of each log count, if it is more than Poisson's
    covariance: np.ndarray | None = None  # of each log count with its gene's total of count / length

    def take(self, rows: np.ndarray | slice = slice(None), columns: np.ndarray | slice = slice(None)) -> "CountTable":
        arrays = (None if values is None else values[rows][:, columns] for values in self[1:])
        return CountTable._make([self.rows.iloc[rows], *arrays])

    def beside(self, other: "CountTable") -> "CountTable":
        """With the libraries of another table of the same rows."""
        arrays = (
            None if field is None else np.c_[field, more] for field, more in zip(self[1:], other[1:], strict=True)
        )
        return CountTable._make([self.rows, *arrays])


def from_fit(fit: "xr.DataTree", samples: Sequence[str]) -> CountTable:
    from data.store import transcript_names  # xarray is slow to import, and tables do without it

    unpooled = fit["unpooled"].dataset
    if missing := [sample for sample in samples if sample not in unpooled.indexes["library"]]:
        raise InputError(
            f"the fit has no sample called {first_few(missing)}; it has {first_few(unpooled.library.values)}"
        )
    rows = transcript_names(fit).set_index("transcript_id").assign(support=fit["transcripts"].support.values)
    columns = unpooled.indexes["library"].get_indexer(samples)
    return CountTable(rows, *(unpooled[name].values[columns].T for name in CountTable._fields[1:]))


def _from_matrix(matrix: Matrix, runs: pd.DataFrame) -> CountTable:
    counts, columns = sum_runs(matrix, runs)
    return CountTable(describe_rows(matrix, columns), counts / mates_counted(matrix))


def _run_sums(run: Quantification, order: np.ndarray, gene: np.ndarray) -> np.ndarray:
    """What adds up over a library's runs (quantity, row), NaN where the run does not tell.

    They are its counts; the counts and molecules of the rows whose length is known; and from its draws, the variance of
    each count and its covariance with the gene's molecules.
    """
    counts = run.counts[order]
    length = np.full(len(counts), np.nan) if run.length is None else run.length[order]
    weight = np.where(np.isnan(length), 0, counts + 1e-6)  # so that a row with no reads has a length too
    moments = [np.full(len(counts), np.nan)] * 2
    if run.draws is not None and len(run.draws) > 1:
        draws = run.draws[:, order]
        mean = draws.mean(axis=0)
        per_molecule = 1 if run.bases is None else np.where(np.isnan(length), run.bases[order], length)
        totals = (summing(gene, gene.max() + 1) @ (draws / per_molecule).T).T[:, gene]
        # Draws need not centre on the estimate, so their overdispersion is carried over to it.
        deviations = (draws - mean) * (counts + 1e-9) / (mean + 1e-9) / (len(draws) - 1)
        moments = [(deviations * other).sum(axis=0) for other in (draws - mean, totals)]
    return np.array([counts, weight, weight / np.nan_to_num(length, nan=1), *moments])


def _library(sums: np.ndarray) -> np.ndarray:
    """The arrays of a `CountTable` (field, row), from the total of a library's `_run_sums`."""
    counts, weight, molecules, variance, covariance = sums
    length = weight / np.where(weight > 0, molecules, np.nan)
    return np.array([counts, length, variance / (counts + 1e-9) ** 2, covariance / (counts + 1e-9)], np.float32)


def _filled(length: np.ndarray, bases: np.ndarray | None) -> np.ndarray | None:
    """A length that a library does not tell is the mean of the others', and so makes no difference between them."""
    known = np.isfinite(length)
    if bases is None and not known.any():
        return None
    usual = np.exp(np.log(length, where=known, out=np.zeros_like(length)).sum(axis=1) / known.sum(axis=1).clip(1))
    usual = np.where(known.any(axis=1), usual, 1 if bases is None else bases)
    return np.where(known, length, usual[:, None]).astype(np.float32)


def _from_runs(by_sample: list[list[Path]], tx2gene: Path | None) -> CountTable:
    first = read_quantification(first_path := by_sample[0][0])
    rows = with_genes(first.rows, tx2gene)
    gene = number_genes(rows.gene_id) if "gene_id" in rows else np.arange(len(rows))

    def sums_of(path: Path) -> np.ndarray:
        run = first if path == first_path else read_quantification(path, first.strand)
        order = run.rows.index.get_indexer(rows.index)
        if len(run.rows) != len(rows) or (order < 0).any():
            raise InputError(f"{path} is truncated, or lists other ids than {first_path}")
        return _run_sums(run, order, gene)

    libraries = [_library(np.sum([sums_of(path) for path in paths], axis=0, dtype=float)) for paths in by_sample]
    counts, length, variance, covariance = np.stack(libraries, axis=2)
    if first.bases is None:
        require_counts(counts, str(first_path), [])
    moments = [] if np.isnan(variance).all() else [variance, covariance]
    return CountTable(rows, counts, _filled(length, first.bases), *moments)


def _listed_runs(runs: pd.DataFrame) -> list[list[Path]]:
    """Each row's file is that of the first program's column which it fills."""
    columns = runs[[name for name in QUANTIFICATIONS if name in runs]]
    if columns.empty:
        raise InputError(f"`counts` names no file, and the sample sheet has no column called {QUANTIFICATIONS[0]}")
    name = str(columns.columns[0])
    chosen = runs.assign(**{name: [next(filter(None, row), "") for row in columns.to_numpy()]})
    return list(files(chosen, name, quantification_file).values())


def read_counts(sources: Sequence[Path] | pd.DataFrame, runs: pd.DataFrame, tx2gene: Path | None) -> CountTable:
    """`sources` are tables of several samples, or runs' files, or folders of those; if none, the sheet names them."""
    if isinstance(sources, pd.DataFrame):
        table = _from_matrix(read_samples_table(sources, "count table", runs), runs)
    elif not sources:
        return _from_runs(_listed_runs(runs), tx2gene)
    else:
        paths = list({path.resolve(): path for source in sources for path in quantification_files(source)}.values())
        labels = [path.absolute().as_posix() for path in paths]
        is_sample = sample_spotter(runs)
        likeliest = next((path for path, label in zip(paths, labels, strict=True) if is_sample(label)), paths[0])
        matrix = read_samples_table(likeliest, "count table", runs)
        if is_one_run(matrix) and (len(paths) > 1 or not any(map(is_sample, matrix.header))):
            return _from_runs(
                [[paths[at] for at in places] for places in match_runs(runs, labels, "`counts`")], tx2gene
            )
        others = [read_samples_table(path, "count table", runs) for path in paths if path != likeliest]
        table = _from_matrix(side_by_side([matrix, *others]), runs)
    return table._replace(rows=with_genes(table.rows, tx2gene))
