"""The rows of the genes that a user names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from data.errors import InputError, first_few

GENE_COLUMNS = ["gene_id", "gene_name", "transcript_id"]  # by any of which a user may name a gene
ID_COLUMNS = ["gene_id", "transcript_id"]


def named_rows(rows: pd.DataFrame, genes: Sequence[str]) -> np.ndarray:
    """Which rows have one of these `genes` in any of their `GENE_COLUMNS`. Each must be found."""
    names = rows.filter(GENE_COLUMNS)
    named = names.isin(genes).any(axis=1).to_numpy()
    if missing := sorted(set(genes) - set(names[named].to_numpy().ravel())):
        raise InputError(f"there is no gene called {first_few(missing)}")
    return named


def gene_rows(transcripts: pd.DataFrame, genes: Sequence[str]) -> np.ndarray:
    """As `named_rows`, but a transcript's id names its whole gene, if it has a known one."""
    named = named_rows(transcripts, genes)
    if "gene_id" not in transcripts:
        return named
    return named | transcripts.gene_id.isin(transcripts.gene_id[named].dropna()).to_numpy()


def whole_genes(rows: pd.DataFrame, genes: Sequence[str]) -> list[str]:
    """The ids of these genes and of all their transcripts."""
    return list(rows[gene_rows(rows, genes)].filter(ID_COLUMNS).stack().dropna().unique())


def only_named(group: Any, ids: list[str]) -> Any:
    """An xarray dataset, with only these `ids` along any dimension that goes by gene or by transcript."""
    by_name = {"gene": "gene", "locus": "locus", "transcript": "transcript", "window": "window_gene", "end": "end_gene"}
    return group.isel(
        {axis: pd.Index(group[name].values).isin(ids) for axis, name in by_name.items() if name in group.coords}
    )
