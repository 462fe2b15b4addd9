"""Libraries put on one scale, and casper's adjustments of log expression."""

import numpy as np
import pandas as pd

from inference.changes.preparation.measurements import Measured
from inference.learning.hyperparameters import evenly

ROWS = 5000  # the most that are used
MIN_IN_SHALLOWEST = 5  # fragments expected there, for a row to be used; unless that leaves under a tenth of them
MIN_WIDTH = 0.05  # of the peak of unchanged rows, in natural logs
SHIFTS = np.linspace(-1.5, 1.5, 301)


def _peak(estimates: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
    """Where the unchanged rows' estimates gather, however many change and in whichever direction; and its variance."""
    middle = np.median(estimates)
    width = variance + MIN_WIDTH**2
    squares = (estimates - middle - SHIFTS[:, None].astype(np.float32)) ** 2
    log_density = np.log(np.exp(-squares / (2 * width)) / np.sqrt(width) + 0.5).sum(axis=1) - SHIFTS**2 / 2
    probability = np.exp(log_density - log_density.max())
    shift = np.average(SHIFTS, weights=probability)
    return middle + shift, np.average((SHIFTS - shift) ** 2, weights=probability)


def log_sizes(measured: Measured, design: np.ndarray) -> tuple[np.ndarray, float]:
    """Each library's size, and the variance that their error adds to every effect.

    Rows that truly change can shift only the sizes' part along the design. That part comes from the peak of the
    rows' coefficients, and the rest from the median of their residuals.
    """
    mean = measured.fragments.mean(axis=1) / measured.overdispersion[:, 0]
    totals = measured.fragments.sum(axis=0)
    needed = min(MIN_IN_SHALLOWEST * totals.mean() / (totals.min() + 1), np.quantile(mean, 0.9))
    deep = np.flatnonzero(mean >= max(min(20, np.quantile(mean, 0.5)), needed))
    measured = measured.rows(deep[evenly(len(deep), ROWS)])
    values = measured.values - measured.values.mean(axis=1, keepdims=True)
    sizes = np.median(values, axis=0)
    for _ in range(3):
        sizes = np.median(values - np.median(values - sizes, axis=1, keepdims=True), axis=0)
    inverse = np.linalg.pinv(design)
    coefficients = (values - sizes) @ inverse.T
    residuals = values - sizes - coefficients @ design.T
    # Skewed residuals have medians too. Their part along the design would pass for a change in every row.
    leftover = np.median(residuals, axis=0)
    sizes += leftover - design @ inverse @ leftover
    degrees = len(design) - design.shape[1]
    squares = (residuals**2).sum(axis=1)
    variance = (
        (squares + 4 * np.median(squares) / max(degrees - 2 / 3, 1 / 3)) / (degrees + 4) * (inverse[-1] @ inverse[-1])
    )
    unit = np.ptp(design[:, -1])  # so that a slope is judged as the change over its covariate's range
    if unit < 1e-9:  # one group
        return sizes - sizes.mean(), 0.0
    shift, uncertainty = _peak((unit * coefficients[:, -1]).astype(np.float32), (unit**2 * variance).astype(np.float32))
    sizes += shift / unit * design[:, -1]
    return sizes - sizes.mean(), uncertainty / unit**2


def quantile_normalise(values: np.ndarray) -> np.ndarray:
    """As casper does: each column (row, library) is given the quantiles of all values pooled."""
    grid = np.linspace(0, 1, len(values))
    ranks = pd.DataFrame(values).rank().to_numpy()
    return np.interp(ranks / (len(values) + 1), grid, np.quantile(values, grid))


def merge_batches(values: np.ndarray, batch: np.ndarray, design: np.ndarray | None = None) -> np.ndarray:
    """Remove each batch's term in a regression on `design` too, as casper's paper does.

    With no design it is each batch's mean, as in casper's program; that is right only if batches are balanced.
    """
    batches = pd.get_dummies(batch).to_numpy(float)[:, 1:]
    batches = batches - batches.mean(axis=0)
    others = np.ones((len(batch), 1)) if design is None else design
    return values - values @ np.linalg.pinv(np.c_[batches, others])[: batches.shape[1]].T @ batches.T
