"""All that a forecast adds to the models: noise that every row of a study shares.

The model takes rows to be independent. In real replicates, all rows' noise is greater along some directions of the
sample space than along others, and no number of rows averages that out. Each draw of a forecast therefore has
log-normal inflations of the true variances, of the noise in the pilot's effects, and of the new samples' variances.
"""

from typing import NamedTuple

import numpy as np

from inference.changes.preparation.least_squares import residuals
from inference.changes.preparation.rows import Rows

TYPICAL_DISPERSION = 0.3  # where a pilot has one degree of freedom, and so cannot tell
MAX_DISPERSION = 2.0  # beyond it, some of the pilot's samples are hardly replicates


class Inflation(NamedTuple):
    variance: float  # the true variances, over those that the pilot showed
    effect_noise: float  # the variance of the pilot's estimated effects, over the usual


def shared_dispersion(rows: Rows, design: np.ndarray) -> float:
    """The variance, over principal directions, of the log variance of the rows' standardised residuals."""
    standardised = residuals(rows.values, design) / np.sqrt(rows.variance + rows.error.mean(axis=1, keepdims=True))
    strengths = np.linalg.eigvalsh(standardised.T @ standardised / len(standardised))
    strengths = strengths[strengths > 1e-4 * strengths[-1]]  # the rest are the design's
    return min(np.log(strengths).var(ddof=1), MAX_DISPERSION) if len(strengths) > 1 else TYPICAL_DISPERSION


def variance_inflation(dispersion: float, directions: int, rng: np.random.Generator) -> float:
    """Of a variance that is the mean over this many directions."""
    return np.exp(rng.normal(0, np.sqrt(dispersion / directions)))


def pilot_inflation(dispersion: float, design: np.ndarray, rng: np.random.Generator) -> Inflation:
    """The effect lies along one direction, and the residuals along as many as the `design` leaves."""
    of_variance = variance_inflation(dispersion, len(design) - design.shape[1], rng)
    return Inflation(of_variance, variance_inflation(dispersion, 1, rng) * np.exp(-dispersion / 2))
