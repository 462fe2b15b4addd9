"""Checks of a comparison's libraries: their sizes, their noisiness, their labels and their principal components."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from data.tables.count_tables import CountTable
from inference.changes.formulas.design import Design
from inference.changes.preparation.least_squares import regress
from inference.changes.preparation.rows import CELLS, PRIOR_DEGREES, Rows
from inference.changes.preparation.tables import Tables
from inference.learning.hyperparameters import evenly
from inference.sample_checks import (
    MIN_GENES,
    broad_depth,
    failure_warnings,
    following_warnings,
    has_failed,
    quality_figures,
    resemblance_warnings,
    resembled_labels,
)

NOISINESS_ROWS, PSEUDOCOUNT = 3000, 20
COMPONENT_ROWS = 500
SHALLOW = 0.3  # the share of rows that are left out for having the fewest fragments
OUTLIER = 3.0  # times the usual library's variance
STRAY = 16.0  # times the usual squared residual, beyond which a row says no more of its library
WELL_MEASURED = 0.1  # the variance of measurement, which is that of 10 fragments


def noisiness(rows: Rows, design: np.ndarray) -> np.ndarray:
    """How many times the usual variance each library's residuals have.

    It only points out outliers. As weights, it would trust libraries that agree by chance, and so make false calls.
    """
    chosen = np.flatnonzero(rows.level >= (SHALLOW if len(rows.level) > NOISINESS_ROWS else 0))
    chosen = chosen[evenly(len(chosen), min(NOISINESS_ROWS, max(4 * CELLS // design.shape[1] ** 2, 300)))]
    values = rows.values[chosen]
    total = (rows.variance + rows.error)[chosen]
    factor = np.ones(len(design))
    degrees = len(design) - design.shape[1]
    for _ in range(6 if degrees > 1 else 0):
        weights = 1 / (total * factor)
        fitted = regress(values, weights, design)
        free = 1 - weights * ((design @ fitted.covariance) * design).sum(axis=2)
        squares = weights * (values - fitted.coefficients @ design.T) ** 2
        by_row = squares.sum(axis=1, keepdims=True)
        squares /= (by_row + PRIOR_DEGREES * np.median(by_row) / degrees + 1e-9) / (degrees + PRIOR_DEGREES)
        squares = squares.clip(max=STRAY * squares.sum() / free.sum())
        usual = squares.sum() / free.sum() + 1e-9
        factor *= ((squares.sum(axis=0) / usual + PSEUDOCOUNT / factor) / (free.sum(axis=0) + PSEUDOCOUNT)) ** 1.3
        factor /= np.median(factor)
    return factor


def principal_components(values: np.ndarray) -> np.ndarray:
    """The first two coordinates (library, 2), over the rows of `values` (row, library) that vary most."""
    values = values[np.argsort(-values.var(axis=1))[:COMPONENT_ROWS]]
    _, strengths, axes = np.linalg.svd(values - values.mean(axis=1, keepdims=True), full_matrices=False)
    return np.pad(axes.T * strengths, [(0, 0), (0, 2)])[:, :2]


def _well_measured(rows: Rows) -> np.ndarray:
    return rows.values[np.median(rows.error, axis=1) < WELL_MEASURED]


def library_table(counts: CountTable, tables: Tables, design: np.ndarray, group: pd.Series) -> pd.DataFrame:
    """By sample. None is an outlier where a handful of genes is all there is to judge by."""
    rows = tables.coarsest_rows
    noise = noisiness(rows, design)
    places = principal_components(rows.values[rows.level >= min(SHALLOW, rows.level.max())])
    columns = {
        "group": group.astype("str"),
        "fragments": counts.counts.sum(axis=0),
        "size_factor": np.exp(tables.log_size),
        "noisiness": noise,
        "outlier": (noise > OUTLIER) & (len(_well_measured(rows)) >= MIN_GENES),
        "pc1": places[:, 0],
        "pc2": places[:, 1],
    }
    return pd.DataFrame(columns, group.index)


def _resembled(rows: Rows, design: Design, sound: np.ndarray) -> pd.Series:
    """The group that each `sound` library resembles, once the design's other columns are allowed for."""
    labels = design.covariates[design.column][sound]
    others = design.covariates.drop(columns=design.column)[sound]
    others = pd.get_dummies(others).to_numpy(float) if others.shape[1] else np.zeros((len(labels), 0))
    values = _well_measured(rows)[:, sound]
    fitted = values @ np.linalg.pinv(np.c_[others - others.mean(axis=0), pd.get_dummies(labels)]).T
    return resembled_labels(values - fitted[:, : others.shape[1]] @ (others - others.mean(axis=0)).T, labels)


def library_warnings(libraries: pd.DataFrame, tables: Tables, design: Design, fit: Any) -> Iterator[str]:
    """From the `library_table`, and the quality figures of a `fit`, if there is one. A library is named once."""
    depth = pd.Series(broad_depth(tables.measured(tables.coarsest).fragments), libraries.index)
    yield from failure_warnings(depth)
    named = has_failed(depth)
    if design.levels:
        resembled = _resembled(tables.coarsest_rows, design, ~named.to_numpy())
        yield from resemblance_warnings(libraries.group[~named], resembled)
        named |= resembled.reindex(libraries.index) != libraries.group
    for sample, noise in libraries.noisiness[libraries.outlier & ~named].items():
        yield (
            f"Sample {sample} is an outlier, with {noise:.1f} times the usual variance. It costs power: "
            f"consider leaving it out."
        )
    figures = libraries[["fragments"]]
    if fit is not None:
        figures = figures.join(quality_figures(fit["libraries"].dataset))
    yield from following_warnings(figures, design.matrix, design.column)
