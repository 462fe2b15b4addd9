"""A row's regression, summed up as one estimate and one chi^2.

The regression was fitted at a first estimate of the row's variance. The variances of the estimate and of the residuals
are taken as linear in the row's own, so that the model can integrate that out with no further regression.
"""

from typing import NamedTuple

import numpy as np

from inference.changes.default.regression import Layout, Regression, block_sums
from inference.changes.default.rows import Noise, Rows
from inference.engines.padding import pad_libraries
from models.arrays import Contrast


class Stratum(NamedTuple):
    """Standardised residuals (row, term), of libraries or of subjects' means."""

    squares: np.ndarray
    freedom: np.ndarray  # the expected value of each square
    own: np.ndarray  # the part of its variance that grows with the row's own


def _of_libraries(rows: Rows, fit: Regression, noise: Noise) -> Stratum:
    """The loadings show some of the row's variance too, and their squares are shared out among the libraries."""
    loading = slice(fit.regressors.shape[1] - noise.factors.shape[1], None)
    squares = (fit.coefficients[:, loading] ** 2).sum(axis=1, keepdims=True) / rows.variance
    freedom = noise.factors.shape[1] - np.linalg.trace(fit.covariance[:, loading, loading])[:, None] / rows.variance
    part = fit.freedom / fit.freedom.sum(axis=1, keepdims=True)
    return Stratum(
        fit.squares + part * squares, fit.freedom + part * freedom, 1 - fit.weights * rows.unexplained(noise)
    )


def _of_subjects(rows: Rows, fit: Regression, noise: Noise, subject: np.ndarray) -> Stratum:
    unexplained = block_sums(fit.weights**2 * rows.unexplained(noise), subject) / block_sums(fit.weights, subject) ** 2
    return Stratum(fit.block_squares, fit.block_freedom, 1 - fit.block_weights * unexplained)


def _influence(fit: Regression, response: np.ndarray, block: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each library's weight in the estimate, and the variance (row,) that comes from the blocks' means."""
    influence = fit.weights * (response @ fit.regressors.T)
    if block is None:
        return influence, np.zeros(len(influence))
    precision = block_sums(fit.weights, block)
    means = block_sums(influence, block) / precision
    absorbed = fit.weights * (means * (1 - fit.block_weights / precision))[:, block]
    return influence - absorbed, np.vecdot(fit.block_weights, means**2)


def _as_chi2(strata: list[Stratum], shares: list[np.ndarray]) -> Stratum:
    """Satterthwaite's chi^2, term by term. Each stratum counts by its share (row,) of the estimate's variance."""
    importance = np.hstack(
        [
            each.own * (share / (np.vecdot(each.own, each.freedom) + 1e-30))[:, None]
            for each, share in zip(strata, shares, strict=True)
        ]
    )
    squares, freedom, own = (np.hstack(field) for field in zip(*strata, strict=True))
    scale = importance * (np.vecdot(importance, freedom) / (np.vecdot(importance**2, freedom) + 1e-300))[:, None]
    return Stratum(scale * squares, scale * freedom, own)


def _by_library(terms: np.ndarray, subject: np.ndarray | None) -> np.ndarray:
    """With each subject's term shared out among its libraries."""
    if subject is None:
        return terms
    return terms[:, : len(subject)] + (terms[:, len(subject) :] / np.bincount(subject))[:, subject]


def summarise(rows: Rows, fit: Regression, direction: np.ndarray, layout: Layout, noise: Noise) -> Contrast:
    """For the comparison that has this `direction` (row, coefficient) in each row."""
    response, variance = np.matvec(fit.covariance, direction), rows.variance[:, 0]
    total, (influence, between) = np.vecdot(response, direction), _influence(fit, response, layout.block)
    strata, shares = [_of_libraries(rows, fit, noise)], [(1 - between / total).clip(0)]
    if (subject := layout.block if layout.is_random else None) is not None:
        strata.append(_of_subjects(rows, fit, noise, subject))
        shares.append(between / total)
        repeats = (block_sums(influence, subject) ** 2).sum(axis=1) / (influence**2).sum(axis=1)
        variance = variance + repeats * rows.subject_variance[:, 0]
    squares, freedom, own = _as_chi2(strata, shares)
    scatter = variance * freedom.sum(axis=1) / np.vecdot(freedom, own)

    measurement = np.vecdot(influence**2, rows.unexplained(noise))
    information = variance / np.maximum(total - measurement, 1e-9 * total)
    return Contrast(
        estimate=np.vecdot(direction, fit.coefficients),
        information=information,
        error=measurement * information,
        residuals=pad_libraries(np.copysign(np.sqrt(_by_library(squares, subject) * scatter[:, None]), fit.residuals)),
        degrees=pad_libraries(_by_library(freedom, subject)),
        residual_error=(scatter - variance).clip(0),
    )
