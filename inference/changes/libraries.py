"""Checks of a comparison's libraries: their sizes, their noisiness and their principal components."""

import numpy as np
import pandas as pd

from data.count_tables import CountTable
from inference.changes.components import principal_components
from inference.changes.contrasts import CELLS, IMAGINED_DEGREES, Rows
from inference.changes.tables import Tables
from inference.engines.quadrature import evenly
from models.regression import regress

NOISINESS_ROWS, IMAGINED_ROWS = 3000, 20
SHALLOW = 0.3  # the share of rows that are left out for having the fewest fragments
OUTLIER = 3.0  # times the usual library's variance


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
        scale = (fitted.squares + IMAGINED_DEGREES * np.median(fitted.squares) / degrees + 1e-9) / (
            degrees + IMAGINED_DEGREES
        )
        squares = weights * (values - fitted.coefficients @ design.T) ** 2 / scale[:, None]
        usual = squares.sum() / free.sum() + 1e-9
        factor *= ((squares.sum(axis=0) / usual + IMAGINED_ROWS / factor) / (free.sum(axis=0) + IMAGINED_ROWS)) ** 1.3
        factor /= np.median(factor)
    return factor


def library_table(counts: CountTable, tables: Tables, design: np.ndarray, group: pd.Series) -> pd.DataFrame:
    rows = tables.coarsest_rows
    noise = noisiness(rows, design)
    places = principal_components(rows.values[rows.level >= min(SHALLOW, rows.level.max())])
    columns = {
        "group": group.astype("str"),
        "fragments": counts.counts.sum(axis=0),
        "size_factor": np.exp(tables.log_size),
    }
    columns |= {"noisiness": noise, "outlier": noise > OUTLIER, "pc1": places[:, 0], "pc2": places[:, 1]}
    return pd.DataFrame(columns, group.index)
