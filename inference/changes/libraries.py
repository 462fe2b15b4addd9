"""Checks of a comparison's libraries: their sizes, their noisiness, their labels and their principal components."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from data.tables.count_tables import CountTable
from inference.changes.default.noise import noisiness
from inference.changes.default.regression import make_layout
from inference.changes.formulas.design import Design
from inference.changes.preparation.measurements import well_measured
from inference.changes.preparation.stabilised import stabilise
from inference.changes.preparation.tables import Tables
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

COMPONENT_ROWS = 500
OUTLIER = 3.0  # times the usual library's variance
WELL_MEASURED = 10  # fragments in the median library, over their overdispersion
FEW_TO_NORMALISE = 20  # rows


def principal_components(values: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """The first two (library, 2) of the most variable `values` (row, library), and their shares of the variance."""
    values = values[np.argsort(-values.var(axis=1))[:COMPONENT_ROWS]]
    _, strengths, axes = np.linalg.svd(values - values.mean(axis=1, keepdims=True), full_matrices=False)
    explained = np.pad(strengths**2 / ((strengths**2).sum() + 1e-30), (0, 2))
    return np.pad(axes.T * strengths, [(0, 0), (0, 2)])[:, :2], explained[:2].tolist()


def _well_measured(tables: Tables) -> np.ndarray:
    """The log expression (row, library) of such genes."""
    measured = tables.measured(tables.coarsest)
    return measured.rows(np.median(measured.fragments, axis=1) / measured.overdispersion[:, 0] >= WELL_MEASURED).values


def library_table(
    counts: CountTable, tables: Tables, design: Design, group: pd.Series
) -> tuple[pd.DataFrame, list[float]]:
    """By sample; and the variance that its components explain. None is an outlier by a handful of genes alone."""
    measured = tables.measured(tables.coarsest).rows(tables.by_name[tables.coarsest].tested)
    noise = noisiness(measured.rows(well_measured(measured)), make_layout([design]))
    places, explained = principal_components(stabilise(measured, design.matrix) * np.log(2))
    columns = {
        "group": group.astype("str"),
        "fragments": counts.counts.sum(axis=0),
        "size_factor": np.exp(tables.log_size),
        "noisiness": noise,
        "outlier": (noise > OUTLIER) & (len(_well_measured(tables)) >= MIN_GENES),
        "pc1": places[:, 0],
        "pc2": places[:, 1],
    }
    return pd.DataFrame(columns, group.index), explained


def _resembled(tables: Tables, design: Design, sound: np.ndarray) -> pd.Series:
    """The group that each `sound` library resembles, once the design's other columns are allowed for."""
    labels = design.covariates[design.column][sound]
    others = design.covariates.drop(columns=design.column)[sound]
    others = pd.get_dummies(others).to_numpy(float) if others.shape[1] else np.zeros((len(labels), 0))
    values = _well_measured(tables)[:, sound]
    fitted = values @ np.linalg.pinv(np.c_[others - others.mean(axis=0), pd.get_dummies(labels)]).T
    return resembled_labels(values - fitted[:, : others.shape[1]] @ (others - others.mean(axis=0)).T, labels)


def library_warnings(libraries: pd.DataFrame, tables: Tables, design: Design, fit: Any) -> Iterator[str]:
    """From the `library_table`, and the quality figures of a `fit`, if there is one. A library is named once."""
    depth = pd.Series(broad_depth(tables.measured(tables.coarsest).fragments), libraries.index)
    yield from failure_warnings(depth)
    named = has_failed(depth)
    if design.question.columns == [design.column] and design.covariates[design.column].dtype == "category":
        resembled = _resembled(tables, design, ~named.to_numpy())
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
    if tables.normalised_on is not None and tables.normalised_on < FEW_TO_NORMALISE:
        sd = np.sqrt(tables.by_name[tables.coarsest].added_variance.max()) / np.log(2)
        yield (
            f"The libraries are normalised on only {tables.normalised_on} genes, so every effect may be off by "
            f"{sd:.2g} in log2. The default model widens its intervals by that. Give `size_factors` if you can."
        )
