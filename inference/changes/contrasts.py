"""Each row reduced to a `Contrast` by weighted regression, and each library's noisiness."""

from typing import NamedTuple

import numpy as np

from inference.changes.measurements import Measured, Usage
from inference.engines.quadrature import evenly
from models.changes import Contrast
from models.regression import regress

CELLS = 1 << 20  # of the rows' covariance matrices, at a time
LEAST_VARIANCE = 1e-5
IMAGINED_DEGREES = 4  # that draw a first estimate of a row's variance towards the usual one
NOISINESS_ROWS, IMAGINED_ROWS = 3000, 20


class Rows(NamedTuple):
    """Arrays are (row, library)."""

    values: np.ndarray
    error: np.ndarray
    variance: np.ndarray  # (row, 1) a first estimate
    level: np.ndarray  # (row,)


def prepare(measured: Measured | Usage, design: np.ndarray, values: np.ndarray | None = None) -> Rows:
    """Errors are those expected under the fit: errors taken from the counts themselves would favour high counts."""
    hat = design @ np.linalg.pinv(design)
    degrees = len(design) - design.shape[1]
    error = measured.error(measured.values @ hat)
    values = measured.values if values is None else values
    own = (((values - values @ hat) ** 2).sum(axis=1) - error @ (1 - np.diag(hat))) / degrees
    precise = error.mean(axis=1) <= np.quantile(error.mean(axis=1), 0.3)
    variance = (degrees * own.clip(0) + IMAGINED_DEGREES * np.median(own[precise].clip(0))) / (
        degrees + IMAGINED_DEGREES
    )
    depth = measured.fragments.mean(axis=1)
    level = np.searchsorted(np.sort(depth), depth) / len(depth)
    return Rows(values, error, variance[:, None] + LEAST_VARIANCE, level)


def noisiness(rows: Rows, design: np.ndarray) -> np.ndarray:
    """How many times the usual variance each library's residuals have.

    It only points out outliers. As weights, it would trust libraries that agree by chance, and so make false calls.
    """
    chosen = np.flatnonzero(rows.level >= 0.3 * (len(rows.level) > NOISINESS_ROWS))
    chosen = chosen[evenly(len(chosen), min(NOISINESS_ROWS, max(4 * CELLS // design.shape[1] ** 2, 300)))]
    values = rows.values[chosen]
    total = (rows.variance + rows.error)[chosen]
    factor = np.ones(len(design))
    degrees = len(design) - design.shape[1]
    for _ in range(6 * (degrees > 1)):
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


def contrast(rows: Rows, design: np.ndarray, added_variance: float = 0.0) -> Contrast:
    """`added_variance` is that of the normalisation."""
    weights = 1 / (rows.variance + rows.error)
    size = max(CELLS // design.shape[1] ** 2, 1)
    parts = []
    for at in range(0, len(weights), size):
        fitted = regress(rows.values[at : at + size], weights[at : at + size], design)
        parts.append([fitted.coefficients[:, -1], fitted.covariance[:, -1, -1] + added_variance, fitted.squares + 1e-6])
    assumed = 1 / weights.mean(axis=1)
    degrees = np.full(len(weights), len(design) - design.shape[1])
    columns = *np.concatenate(parts, axis=1), degrees, assumed - rows.variance[:, 0], assumed, rows.level
    return Contrast(*(np.asarray(column, np.float32) for column in columns))
