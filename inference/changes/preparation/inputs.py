"""The counts and samples of a comparison or a pilot, from a fit or from tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from data.errors import InputError, first_few
from data.tables.count_tables import CountTable, from_fit, read_counts
from data.tables.sheet import QUANTIFICATIONS, covariates, read_sheet
from inference.running.command import as_list, as_path

if TYPE_CHECKING:
    import xarray as xr


class Inputs(NamedTuple):
    counts: CountTable
    samples: pd.DataFrame  # covariates, by sample
    fit: "xr.DataTree | None"

    @property
    def warnings(self) -> list[str]:
        """Of transcripts that have no gene."""
        rows, counts = self.counts[:2]
        if "gene_id" not in rows or not (lacking := rows.gene_id.isna().to_numpy()).any():
            return []
        return [
            f"No gene is given for {lacking.sum():,} of the {len(rows):,} transcripts, which have "
            f"{counts[lacking].sum() / counts.sum():.1%} of the fragments: {first_few(rows.index[lacking])}. "
            f"They are tested as transcripts alone."
        ]


def read_inputs(fit: Any, counts: Any, samples: Any, tx2gene: Path | str | None, exclude: Sequence[str]) -> Inputs:
    """The arguments are those of `inference.compare.compare`."""
    runs = None if samples is None else read_sheet(samples)
    if fit is not None and counts is not None:
        raise InputError("give `fit` or `counts`, not both")
    if fit is None and (runs is None or (counts is None and not runs.columns.isin(QUANTIFICATIONS).any())):
        raise InputError("`fit` is needed, or else `counts` and `samples`")
    if fit is not None:
        from data.store import open_fit, stored_samples

        fit = open_fit(fit) if isinstance(fit, str | Path) else fit
        runs = stored_samples(fit).reset_index() if runs is None else runs
    assert runs is not None
    if unknown := sorted(set(exclude) - set(runs["sample"])):
        raise InputError(f"there is no sample called {first_few(unknown)} to exclude")
    if (runs := runs[~runs["sample"].isin(exclude)]).empty:
        raise InputError("every sample is excluded")
    sheet = covariates(runs)
    sources = counts if isinstance(counts, pd.DataFrame) else [Path(path) for path in as_list(counts)]
    table = read_counts(sources, runs, as_path(tx2gene)) if fit is None else from_fit(fit, list(sheet.index))
    if len(empty := sheet.index[~table.counts.any(axis=0)]):
        raise InputError(f"the sample {first_few(empty)} has no counts: `exclude` it")
    return Inputs(table, sheet, fit)
