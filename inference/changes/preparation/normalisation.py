"""Libraries put on one scale, and casper's adjustments of log expression."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from inference.changes.formulas.design import Design
from inference.changes.preparation.least_squares import residuals
from inference.changes.preparation.measurements import Measured
from inference.learning.hyperparameters import evenly

ROWS = 5000  # the most that are used
MIN_IN_SHALLOWEST = 5  # fragments expected there, for a row to be used; unless that leaves under a tenth of them
MIN_WIDTH = 0.05  # of the peak of unchanged rows, in natural logs
SHIFTS = np.linspace(-1.5, 1.5, 301)


class Normalisation(NamedTuple):
    """As the user asks for it."""

    method: str = "peak"
    size_factors: np.ndarray | None = None  # (library,)
    controls: np.ndarray | None = None  # (row of the counts,) whether its gene is said not to change
    batch: np.ndarray | None = None  # (library,) to be removed before any test


def _peak(estimates: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
    """Where the unchanged rows' estimates gather, however many change and in whichever direction; and its variance."""
    middle = np.median(estimates)
    width = variance + MIN_WIDTH**2
    squares = (estimates - middle - SHIFTS[:, None].astype(np.float32)) ** 2
    log_density = np.log(np.exp(-squares / (2 * width)) / np.sqrt(width) + 0.5).sum(axis=1) - SHIFTS**2 / 2
    probability = np.exp(log_density - log_density.max())
    shift = np.average(SHIFTS, weights=probability)
    return middle + shift, np.average((SHIFTS - shift) ** 2, weights=probability)


def _trusted_mean(estimates: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
    """Of rows that are said not to change; and its variance, which is greater if they disagree."""
    mean = np.average(estimates, weights=1 / variance)
    disagreement = ((estimates - mean) ** 2 / variance).sum() / max(len(estimates) - 1, 1)
    return mean, max(disagreement, 1) / (1 / variance).sum()


def peak_sizes(
    estimates: np.ndarray, variances: np.ndarray, designs: list[Design], are_controls: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Log sizes that put the peaks of `estimates` (comparison, row) at 0; and their variance, by design."""
    weights = np.vstack([design.weights for design in designs])
    shifts, uncertainty = np.zeros((2, len(weights)))
    for at, each in enumerate(weights):
        if (unit := np.ptp(each) / (each @ each)) > 1e-9:  # a slope is judged over its covariate's range
            scaled = np.array([unit * estimates[at], unit**2 * variances[at]], np.float32)
            shift, variance = (_trusted_mean if are_controls else _peak)(*scaled)
            shifts[at], uncertainty[at] = shift / unit, variance / unit**2
    by_design = np.split(uncertainty, np.cumsum([len(design.weights) for design in designs])[:-1])
    return np.linalg.pinv(weights, 1e-9) @ shifts, np.array([each.mean() for each in by_design])


def deep_rows(measured: Measured) -> np.ndarray:
    """Those that every library measures well enough to be normalised on."""
    mean = measured.fragments.mean(axis=1) / measured.overdispersion[:, 0]
    totals = measured.fragments.sum(axis=0)
    needed = min(MIN_IN_SHALLOWEST * totals.mean() / (totals.min() + 1), np.quantile(mean, 0.9))
    deep = np.flatnonzero(mean >= max(min(20, np.quantile(mean, 0.5)), needed))
    return deep[evenly(len(deep), ROWS)]


def log_sizes(measured: Measured, designs: list[Design], are_controls: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each library's size, and the variance that their error adds to each design's effects.

    Rows that truly change can shift only the sizes' part along the design. That part comes from the peak of the
    rows' estimates, or from their mean if they `are_controls`; and the rest from the median of their residuals.
    """
    matrix, weights = designs[0].matrix, np.vstack([design.weights for design in designs])
    values = measured.values - measured.values.mean(axis=1, keepdims=True)
    sizes = np.median(values, axis=0)
    for _ in range(3):
        sizes = np.median(values - np.median(values - sizes, axis=1, keepdims=True), axis=0)
    estimates, left = weights @ (values - sizes).T, residuals(values - sizes, matrix)
    # Skewed residuals have medians too. Their part along the design would pass for a change in every row.
    sizes += residuals(np.median(left, axis=0), matrix)
    squares, degrees = (left**2).sum(axis=1), designs[0].degrees
    variance = (squares + 4 * np.median(squares) / max(degrees - 2 / 3, 1 / 3)) / (degrees + 4)
    if are_controls:  # a few rows have made their own residuals small
        variance = np.maximum(variance, measured.error(measured.values).mean(axis=1))

    shift, added = peak_sizes(estimates, np.outer((weights**2).sum(axis=1), variance), designs, are_controls)
    return sizes + shift - (sizes + shift).mean(), added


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
