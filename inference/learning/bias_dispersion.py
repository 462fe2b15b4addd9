"""How uneven a locus's coverage is once the learned bias is allowed for: the shape of its Gamma bias.

A window of b bases has the shape b / (100 v), where v is the variance of the bias over 100 bases.
"""

import numpy as np

from models.residuals import Residuals

VARIANCES = np.geomspace(1e-4, 2, 20)
FREEST = 0.05  # a freer bias would discard the coverage that tells nested isoforms apart


def bias_shape(window_bases: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
    return np.maximum(window_bases, 100) / (100 * variance)


def variance_evidence(residuals: Residuals, window_counts: np.ndarray, window_bases: np.ndarray) -> np.ndarray:
    """The log evidence (locus, variance), taking log(Y / Z) as normal and discounting what the fit took up.

    Each library's prior can move Z by about half a fragment, all in one direction. That is not bias either.
    """
    expected = residuals.mean_count + 0.5
    sharing = residuals.assigned.shape[1] / window_counts.shape[1]
    noise = 1 / expected + (sharing / 2 / np.minimum(expected, window_counts + 0.5)) ** 2
    variance = 1 / bias_shape(window_bases[:, None], VARIANCES[:, None, None, None]) + noise
    misfit = np.log((window_counts + 0.5) / expected) ** 2 / variance
    return -(misfit + (1 - residuals.leverage) * np.log(variance)).sum(axis=(2, 3)).T / 2
