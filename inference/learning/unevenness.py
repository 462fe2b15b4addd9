"""How uneven a locus's coverage is once the learned bias is allowed for: the shape of its Gamma bias.

A window of b bases has the shape b / (100 v), where v is the variance of the bias over 100 bases.
"""

import numpy as np

from models.residuals import Residuals

# A freer bias than the last would discard the coverage that tells nested isoforms apart.
VARIANCES = np.geomspace(1e-4, 0.05, 13)


def bias_shape(window_bases: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    return np.maximum(window_bases, 100) / (100 * variance)


def variance_evidence(residuals: Residuals, window_counts: np.ndarray, window_bases: np.ndarray) -> np.ndarray:
    """The log evidence (locus, variance), taking log(Y / Z) as normal and discounting what the fit took up."""
    expected = residuals.mean_count + 0.5
    variance = 1 / bias_shape(window_bases[:, None], VARIANCES[:, None, None, None]) + 1 / expected
    misfit = np.log((window_counts + 0.5) / expected) ** 2 / variance
    return -(misfit + (1 - residuals.leverage) * np.log(variance)).sum(axis=(2, 3)).T / 2
