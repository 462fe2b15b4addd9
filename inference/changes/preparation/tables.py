"""The tables that a comparison tests: transcripts, genes and usage, normalised and filtered."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError
from data.tables.count_tables import CountTable
from inference.changes.formulas.design import Design
from inference.changes.preparation.measurements import (
    Measured,
    Usage,
    gene_index,
    is_testable,
    measure_genes,
    measure_rows,
)
from inference.changes.preparation.normalisation import (
    Normalisation,
    deep_rows,
    log_sizes,
    merge_batches,
    quantile_normalise,
)
from inference.changes.preparation.rows import Rows, prepare

DEFAULT_NORMALISATION = Normalisation()


class Table(NamedTuple):
    labels: pd.DataFrame  # of all rows
    measured: Measured | Usage  # of all rows
    tested: np.ndarray
    added_variance: np.ndarray  # (design,) of the normalisation
    adjust: Callable[[np.ndarray], np.ndarray] | None  # casper's steps, on the log expression of the rows tested

    def log_expression(self, design: np.ndarray) -> Rows:
        """Of the rows tested."""
        return prepare(self.measured.rows(self.tested), design, self.adjust or np.asarray)

    def adjusted(self) -> Measured | Usage:
        """The counts of the rows tested, with what `adjust` takes from their logs as an offset."""
        measured = self.measured.rows(self.tested)
        return measured.scaled(measured.values - self.adjust(measured.values)) if self.adjust else measured


class Tables(NamedTuple):
    by_name: dict[str, Table]  # some of transcripts, genes and usage
    gene: np.ndarray | None  # of each transcript
    support: np.ndarray  # (row of the counts,) the precision of its log abundance over all libraries
    log_size: np.ndarray  # (library,)
    normalised_on: int | None  # rows, if the sizes come from those
    is_by_peak: bool

    @property
    def coarsest(self) -> str:
        """The table of genes, if there is one."""
        return "genes" if "genes" in self.by_name else "transcripts"

    @property
    def with_tests(self) -> dict[str, Table]:
        return {name: table for name, table in self.by_name.items() if table.tested.any()}

    def measured(self, name: str) -> Measured:
        """A table's counts. Those of usage are the transcripts'."""
        measured = self.by_name[name].measured
        return self.measured("transcripts") if isinstance(measured, Usage) else measured


def _sizes(
    basis: Measured, gene: np.ndarray | None, designs: list[Design], normalisation: Normalisation
) -> tuple[np.ndarray, np.ndarray, int | None]:
    """Log sizes, the variance that they add to each design's effects, and the number of rows that they rest on."""
    method, size_factors, controls, _ = normalisation
    if size_factors is not None:
        return np.log(size_factors) - np.log(size_factors).mean(), np.zeros(len(designs)), None
    if controls is not None:
        rows = np.flatnonzero(is_testable(basis) & (controls if gene is None else np.bincount(gene, controls) > 0))
        if not len(rows):
            raise InputError("none of the `control_genes` has enough fragments to normalise on")
    elif method == "peak":
        rows = np.flatnonzero(is_testable(basis))
    else:
        depth = np.ones(basis.fragments.shape[1]) if method == "none" else basis.fragments.sum(axis=0)
        return np.log(depth / depth.mean()), np.zeros(len(designs)), None
    deep = basis.rows(rows[deep_rows(basis.rows(rows))])
    return *log_sizes(deep, designs, controls is not None), len(deep.fragments)


def make_tables(
    counts: CountTable, designs: list[Design], normalisation: Normalisation = DEFAULT_NORMALISATION
) -> Tables:
    labels, gene, basis = counts.rows.drop(columns="support", errors="ignore"), None, measure_rows(counts)
    support = counts.rows.get("support", basis.fragments.sum(axis=1) / basis.overdispersion[:, 0] / 2)
    name = "transcripts" if labels.index.name == "transcript_id" else "genes"
    parts: dict[str, tuple[pd.DataFrame, Measured | Usage]] = {name: (labels, basis)}
    if "gene_id" in labels:
        gene, genes = gene_index(labels)
        basis, usage = measure_genes(counts, gene)
        parts |= {"genes": (genes, basis), "usage": (labels, usage)}
    if not is_testable(basis).any():
        raise InputError("no row has enough fragments to be tested")
    log_size, added, normalised_on = _sizes(basis, gene, designs, normalisation)

    def table(labels: pd.DataFrame, measured: Measured | Usage) -> Table:
        is_relative, batch = isinstance(measured, Usage), normalisation.batch
        by_quantiles = normalisation.method == "quantile" and not is_relative

        def adjust(values: np.ndarray) -> np.ndarray:
            values = quantile_normalise(values) if by_quantiles else values
            return values if batch is None else merge_batches(values, batch, designs[0].matrix)

        return Table(
            labels,
            measured if is_relative else measured.scaled(log_size),
            is_testable(measured) & labels.index.notna(),
            added * (not is_relative),
            adjust if by_quantiles or batch is not None else None,
        )

    tables = {name: table(*part) for name, part in parts.items()}
    is_by_peak = normalised_on is not None and normalisation.controls is None
    return Tables(tables, gene, np.nan_to_num(np.asarray(support, float)), log_size, normalised_on, is_by_peak)
