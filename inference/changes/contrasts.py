"""Each row reduced to a `Contrast` by weighted regression."""

from typing import NamedTuple

import numpy as np

from inference.changes.measurements import Measured, Usage
from models.changes import Contrast
from models.regression import regress

CELLS = 1 << 20  # of the rows' covariance matrices, at a time
LEAST_VARIANCE = 1e-5
IMAGINED_DEGREES = 4  # that draw a first estimate of a row's variance towards the usual one


class Rows(NamedTuple):
    """Arrays are (row, library)."""

    values: np.ndarray
    error: np.ndarray
    variance: np.ndarray  # (row, 1) a first estimate
    level: np.ndarray  # (row,)


def prepare(measured: Measured | Usage, design: np.ndarray, values: np.ndarray | None = None) -> Rows:
    """Errors are those expected under the fit: errors taken from the counts themselves would favour high counts.

    `values` stand in for the measured ones, if they have been adjusted.
    """
    hat = design @ np.linalg.pinv(design)
    degrees = len(design) - design.shape[1]
    plain = measured.values
    error = measured.error(plain @ hat)
    values = plain if values is None else values
    own = (((values - values @ hat) ** 2).sum(axis=1) - error @ (1 - np.diag(hat))) / degrees
    precise = error.mean(axis=1) <= np.quantile(error.mean(axis=1), 0.3)
    variance = (degrees * own.clip(0) + IMAGINED_DEGREES * np.median(own[precise].clip(0))) / (
        degrees + IMAGINED_DEGREES
    )
    depth = measured.fragments.mean(axis=1)
    level = np.searchsorted(np.sort(depth), depth) / len(depth)
    return Rows(values, error, variance[:, None] + LEAST_VARIANCE, level)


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
