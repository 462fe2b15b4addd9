"""Each row's log counts as they would be at one depth, for the methods that take log expression."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from inference.changes.preparation.measurements import Measured, Usage

MIN_VARIANCE = 1e-5
PRIOR_DEGREES = 4  # that draw a first estimate of a row's variance towards the usual one
NEWTON_STEPS, LONGEST_STEP, MIN_SLOPE = 3, 2.0, 0.3  # of the fit with no effect
NEGLIGIBLE_ERROR = 0.05  # that of 20 fragments, with which the log of a count has no excess
CACHED_CELLS = 1 << 15  # of a block of rows, which then stays in a core's cache
MIN_SD = 0.2  # between the nodes from which a slope is found; closer ones would show the rounding of a table


class Rows(NamedTuple):
    """Arrays are (row, library)."""

    values: np.ndarray
    error: np.ndarray
    variance: np.ndarray  # (row, 1) a first estimate


def _first_variance(values: np.ndarray, error: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Of each row (row, 1) beyond its measurement `error`, by moments, drawn towards that of the precise rows."""
    hat = design @ np.linalg.pinv(design)
    degrees = len(design) - design.shape[1]
    excess = (((values - values @ hat) ** 2).sum(axis=1) - error @ (1 - np.diag(hat))) / degrees
    precise = error.mean(axis=1) <= np.quantile(error.mean(axis=1), 0.3)
    variance = degrees * excess.clip(0) + PRIOR_DEGREES * np.median(excess[precise].clip(0))
    return variance[:, None] / (degrees + PRIOR_DEGREES) + MIN_VARIANCE


def _null_fit(measured: Measured | Usage, sd: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """The log expression (row, library) in the span of the orthonormal `nuisance`, at which values are as expected."""
    values = measured.values

    def projected(values: np.ndarray) -> np.ndarray:
        return values @ nuisance @ nuisance.T

    truth = projected(values)
    for _ in range(NEWTON_STEPS):
        mean, slope = _response(measured, truth, sd)
        step = projected(values - mean) / projected(slope).clip(MIN_SLOPE)
        truth += projected(step.clip(-LONGEST_STEP, LONGEST_STEP))
    return truth


def _response(measured: Measured | Usage, truth: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values' mean where the log expression scatters about `truth`, by two nodes; and its slope."""
    low, high = measured.expected(truth - sd), measured.expected(truth + sd)
    return (low + high) / 2, (high - low) / (2 * sd)


def _to_one_depth(measured: Measured | Usage, variance: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """What to add to each value (row, library) for a typical library's excess in place of its own."""
    sd = np.sqrt(variance).clip(MIN_SD)
    truth = _null_fit(measured, sd, nuisance)
    return _response(measured.typical(), truth, sd)[0] - _response(measured, truth, sd)[0]


def prepare(measured: Measured | Usage, design: np.ndarray, adjust: Callable[[np.ndarray], np.ndarray]) -> Rows:
    """Each row's values as they would be at one depth, and then as `adjust` leaves them.

    The log of a small count lies above the log of its mean, so a shallow library looks high. That excess is found under
    the fit with no effect, and exchanged for a typical library's. Errors are those expected under the whole design:
    errors taken from the counts themselves would favour high counts.
    """
    values = measured.values
    hat = design @ np.linalg.pinv(design)
    error = measured.error(values @ hat)
    variance = _first_variance(values, error, design)
    nuisance = orth(design[:, :-1] if design.shape[1] > 1 else design)  # one group has no effect to leave out
    small = np.flatnonzero(error.max(axis=1) > NEGLIGIBLE_ERROR)
    for rows in np.array_split(small, len(small) * len(design) // CACHED_CELLS + 1):
        values[rows] += _to_one_depth(measured.rows(rows), variance[rows], nuisance)
    values = adjust(values)
    return Rows(values, error, _first_variance(values, error, design))
