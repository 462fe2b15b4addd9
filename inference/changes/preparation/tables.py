"""The tables that a comparison tests: transcripts, genes and usage, normalised and filtered."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError
from data.tables.count_tables import CountTable
from inference.changes.preparation.measurements import (
    Measured,
    Usage,
    gene_index,
    is_testable,
    measure_genes,
    measure_rows,
)
from inference.changes.preparation.normalisation import log_sizes, merge_batches, quantile_normalise
from inference.changes.preparation.rows import Rows, prepare


class Table(NamedTuple):
    labels: pd.DataFrame  # of all rows
    measured: Measured | Usage  # of all rows
    tested: np.ndarray
    rows: Rows | None  # those tested, if any
    added_variance: float


class Tables(NamedTuple):
    by_name: dict[str, Table]  # some of transcripts, genes and usage
    gene: np.ndarray | None  # of each transcript
    log_size: np.ndarray  # (library,)

    @property
    def coarsest(self) -> str:
        """The table of genes, if there is one."""
        return "genes" if "genes" in self.by_name else "transcripts"

    @property
    def tested_rows(self) -> dict[str, Rows]:
        """Of the tables that have any."""
        return {name: table.rows for name, table in self.by_name.items() if table.rows is not None}

    @property
    def coarsest_rows(self) -> Rows:
        return self.tested_rows[self.coarsest]

    def measured(self, name: str) -> Measured:
        """A table's counts. Those of usage are the transcripts'."""
        measured = self.by_name[name].measured
        return self.measured("transcripts") if isinstance(measured, Usage) else measured


def make_tables(
    counts: CountTable, design: np.ndarray, normalise: str = "peak", batch: np.ndarray | None = None
) -> Tables:
    """`batch` (library,) is removed from the values before they are tested."""
    labels = counts.rows.drop(columns="support", errors="ignore")
    gene = None
    name = "transcripts" if labels.index.name == "transcript_id" else "genes"
    parts: dict[str, tuple[pd.DataFrame, Measured | Usage]] = {name: (labels, basis := measure_rows(counts))}
    if "gene_id" in labels:
        gene, genes = gene_index(labels)
        basis, usage = measure_genes(counts, gene)
        parts |= {"genes": (genes, basis), "usage": (labels, usage)}
    if not (enough := is_testable(basis)).any():
        raise InputError("no row has enough fragments to be tested")

    if normalise == "peak":
        log_size, added = log_sizes(basis.rows(enough), design)
    else:
        depth = np.ones(len(design)) if normalise == "none" else counts.counts.sum(axis=0)
        log_size, added = np.log(depth / depth.mean()), 0.0

    def table(labels: pd.DataFrame, measured: Measured | Usage) -> Table:
        if isinstance(measured, Measured):
            measured = measured.scaled(log_size)
        if not (tested := is_testable(measured) & labels.index.notna()).any():
            return Table(labels, measured, tested, None, 0.0)
        relative = isinstance(measured, Usage)

        def adjust(values: np.ndarray) -> np.ndarray:
            values = quantile_normalise(values) if normalise == "quantile" and not relative else values
            return values if batch is None else merge_batches(values, batch, design)

        return Table(
            labels, measured, tested, prepare(measured.rows(tested), design, adjust), 0.0 if relative else added
        )

    tables = {name: table(*part) for name, part in parts.items()}
    return Tables(tables, gene, log_size)
