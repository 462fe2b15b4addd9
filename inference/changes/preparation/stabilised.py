"""Normalised counts on a scale on which their variance does not depend on their mean, for plots and clustering."""

import numpy as np

from inference.changes.preparation.least_squares import residuals
from inference.changes.preparation.measurements import Measured, well_measured

MIN_DISPERSION = 1e-3


def stabilise(measured: Measured, design: np.ndarray) -> np.ndarray:
    """(row, library), which is log2 of the fragments at a typical depth wherever those are many.

    Counts y with the variance phi y + a y^2 are stabilised by 2 log2(sqrt(y) + sqrt(y + phi / a)) - 2. The
    dispersion a is the median of the well-measured rows', about the `design`.
    """
    deep = measured.rows(well_measured(measured))
    variance = (residuals(deep.values, design) ** 2).sum(axis=1) / np.subtract(*design.shape)
    dispersion = max(np.median(variance - deep.error(deep.values).mean(axis=1)), MIN_DISPERSION)
    counts = measured.fragments * np.exp(measured.typical().log_length - measured.log_length)
    return 2 * np.log2(np.sqrt(counts) + np.sqrt(counts + measured.overdispersion / dispersion)) - 2
