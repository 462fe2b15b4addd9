"""The rows of the genes that a user names."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from data.errors import InputError, first_few

GENE_COLUMNS = ["gene_id", "gene_name", "transcript_id"]  # by any of which a user may name a gene


def named_rows(rows: pd.DataFrame, genes: Sequence[str]) -> np.ndarray:
    """Which rows have one of these `genes` in any of their `GENE_COLUMNS`. Each must be found."""
    names = rows.filter(GENE_COLUMNS)
    named = names.isin(genes).any(axis=1).to_numpy()
    if missing := sorted(set(genes) - set(names[named].to_numpy().ravel())):
        raise InputError(f"there is no gene called {first_few(missing)}")
    return named


def gene_rows(transcripts: pd.DataFrame, genes: Sequence[str]) -> np.ndarray:
    """As `named_rows`, but a transcript's id names its whole gene."""
    return transcripts.gene_id.isin(transcripts.gene_id[named_rows(transcripts, genes)]).to_numpy()
