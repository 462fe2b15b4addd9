"""The counts and samples of a comparison or a pilot, from a fit or from tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.naming import named_rows
from data.tables.count_tables import CountTable, from_fit, read_counts
from data.tables.sheet import QUANTIFICATIONS, covariates, read_sheet
from inference.changes.formulas.covariates import as_numbers
from inference.changes.formulas.terms import find_name
from inference.changes.preparation.normalisation import Normalisation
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


def _size_factors(given: Any, samples: pd.DataFrame) -> np.ndarray:
    if isinstance(given, str):
        factors = as_numbers(samples[find_name(given, list(samples.columns), "column of the sample sheet")])
    elif isinstance(given, Mapping | pd.Series):
        factors = pd.Series(given).rename(str).reindex(samples.index)
    elif len(given) == len(samples):
        factors = pd.Series(given, samples.index)
    else:
        raise InputError(f"`size_factors` has {len(given)} numbers, for {len(samples)} samples")
    factors = pd.to_numeric(factors, errors="coerce")
    if len(bad := factors.index[~factors.between(0, np.inf, inclusive="neither")]):
        raise InputError(f"`size_factors` has no positive number for the sample {first_few(bad)}")
    return factors.to_numpy(float)


def read_normalisation(
    inputs: Inputs, method: str, size_factors: Any, control_genes: Sequence[str], batch: str | None
) -> Normalisation:
    """The arguments are those of `inference.compare.compare`."""
    if (method != "peak") + (size_factors is not None) + bool(control_genes) > 1:
        raise InputError("give only one of `normalise`, `size_factors` and `control_genes`")
    if batch and batch not in inputs.samples:
        raise InputError(f"the sample sheet has no column called {batch}")
    return Normalisation(
        method,
        None if size_factors is None else _size_factors(size_factors, inputs.samples),
        named_rows(inputs.counts.rows.reset_index(), control_genes) if control_genes else None,
        inputs.samples[batch].to_numpy() if batch else None,
    )
