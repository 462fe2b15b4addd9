"""The noise that a table's rows share: each library's and each group's own variance, and latent factors.

Both are learned from residuals alone, so no change between the groups can enter them.
"""

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from inference.changes.default.regression import Layout, Regression, block_sums
from inference.changes.default.rows import (
    COEFFICIENT_SD,
    MIN_VARIANCE,
    PRIOR_DEGREES,
    Noise,
    Rows,
    first_rows,
    fit_rows,
    own_variances,
    refine,
)
from inference.changes.preparation.measurements import Measured, Usage

ROUNDS = 3
FIRST_VARIANCE = 0.05
PSEUDO_ROWS = 20  # in which all libraries are alike
# A library's log scale, and its added variance over the typical one, that are as likely to be chance as not.
DOUBTFUL_SCALE, DOUBTFUL_ADDED = 0.7, 0.5
MAX_SQUARE = 16.0  # of a standardised residual
MAX_FACTORS = 15
MANY_FRAGMENTS = 30
CLUSTERING = 2.0  # how much likelier a zero is in a row that has another
ROWS_PER_FACTOR = 100


def _relative_squares(fit: Regression) -> np.ndarray:
    """Over their row's mean square, and scaled to add up to the `freedom`. One count says only so much."""
    usual = PRIOR_DEGREES * np.median(fit.squares.sum(axis=1) / fit.freedom.sum(axis=1))
    by_row = (fit.squares.sum(axis=1) + usual) / (fit.freedom.sum(axis=1) + PRIOR_DEGREES)
    squares = (fit.squares / (by_row[:, None] + 1e-9)).clip(max=MAX_SQUARE) + 1e-9
    return squares * fit.freedom.sum() / squares.sum()


def _scale_evidence(fit: Regression, share: np.ndarray | float = 1.0) -> np.ndarray:
    """A step in each library's log scale, which has this `share` (row, library) of the variance."""
    seen, expected = ((share * values).sum(axis=0) + PSEUDO_ROWS for values in (_relative_squares(fit), fit.freedom))
    return 1.3 * np.log(seen / expected)  # longer than EM's, since a library's noise leaks into its fellows' residuals


def _added_evidence(fit: Regression) -> np.ndarray:
    """A step of Fisher's scoring in each library's added variance."""
    information = ((fit.weights * fit.freedom) ** 2).sum(axis=0) + PSEUDO_ROWS * np.mean(fit.weights**2)
    return (fit.weights * (_relative_squares(fit) - fit.freedom)).sum(axis=0) / information


def _beyond_chance(estimates: np.ndarray, group: np.ndarray, doubtful: float) -> np.ndarray:
    """The excess of each library's group over the median, and then its own, under a prior that favours none.

    No library is trusted more than the median one: libraries that agree by chance would make false calls.
    """

    def shrunken(excess: np.ndarray, doubtful: np.ndarray | float) -> np.ndarray:
        return excess.clip(0) ** 3 / (excess**2 + doubtful**2)

    excess = pd.Series(estimates - np.median(estimates))
    of_group = shrunken(
        excess.groupby(group).transform("median").to_numpy(), doubtful / np.bincount(group)[group] ** 0.5
    )
    return of_group + shrunken(excess.to_numpy() - of_group, doubtful)


def _subject_mixing(layout: Layout, noise: Noise) -> np.ndarray:
    """The symmetric root (library, library) of the correlation that a random effect typically gives."""
    if not layout.is_random or layout.block is None:
        return np.eye(len(layout.columns))
    same = layout.block[:, None] == layout.block
    size = same.sum(axis=1)
    return np.eye(len(same)) + same * (np.sqrt(1 + size * noise.subject_variance / noise.variance) - 1) / size


def _factors(rows: Rows, layout: Layout, noise: Noise, most: int) -> np.ndarray:
    """Probabilistic principal components of the standardised residuals, that stand out of their sampling noise."""
    fit = fit_rows(rows, layout, noise.unshared())
    residuals = fit.residuals * np.sqrt(fit.weights)
    if layout.is_random and layout.block is not None:
        part = np.sqrt(fit.weights / block_sums(fit.weights, layout.block)[:, layout.block])
        residuals += part * (fit.block_residuals * np.sqrt(fit.block_weights))[:, layout.block]
    mixing = np.sqrt(noise.scale)[:, None] * _subject_mixing(layout, noise)
    free = null_space(np.linalg.solve(mixing, layout.span).T)
    residuals, degrees = residuals @ free, free.shape[1]

    # Each row has a scale of its own, which is found in turn with the components.
    sizes = (residuals**2).sum(axis=1)
    for _ in range(3):
        scaled = residuals / np.sqrt(sizes + PRIOR_DEGREES * np.median(sizes) / degrees + 1e-9)[:, None]
        strengths, axes = np.linalg.eigh(scaled.T @ scaled)
        strengths, axes = strengths[::-1][:most] / (strengths[:-most].mean() + 1e-30), axes[:, ::-1][:, :most]
        sizes = (residuals**2).sum(axis=1) - (residuals @ axes) ** 2 @ (1 - 1 / strengths.clip(1))
    is_clear = strengths > (1 + np.sqrt(degrees / len(residuals))) ** 4
    return mixing @ free @ axes[:, is_clear] * np.sqrt(strengths[is_clear] - 1)


def _dropout(measured: Measured | Usage, layout: Layout) -> float:
    """How often a count is 0 where its replicates lead one to expect `MANY_FRAGMENTS`."""
    is_zero, values = measured.is_zero, measured.values
    fellows = (layout.replicates[:, None] == layout.replicates) & ~np.eye(len(layout.replicates), dtype=bool)
    seen = ~is_zero @ fellows.astype(float)
    is_expected = (seen > 0) & (measured.error((values * ~is_zero) @ fellows / seen.clip(1)) < 1 / MANY_FRAGMENTS)
    return min(
        CLUSTERING * np.count_nonzero(is_zero & is_expected) / (np.count_nonzero(is_expected) + PSEUDO_ROWS), 0.5
    )


def _most_factors(layout: Layout, rows: int, stated: float | None) -> int:
    """Half of the degrees of freedom are kept, and two more."""
    degrees = len(layout.columns) - layout.span.shape[1]
    most = (degrees - 2) // 2 if stated is None else min(stated, degrees - 1)
    return int(max(min(most, rows // ROWS_PER_FACTOR, MAX_FACTORS if stated is None else most), 0))


def learn_noise(measured: Measured | Usage, layout: Layout, factors: float | None = None) -> tuple[Noise, Rows]:
    """From well-measured rows, which are returned too. `factors` is the most to look for, if that is stated."""
    noise = Noise.alike(len(layout.columns), FIRST_VARIANCE)._replace(dropout=_dropout(measured, layout))
    rows, most = first_rows(measured, noise), _most_factors(layout, len(measured.fragments), factors)
    for number in range(1 + ROUNDS):
        fit = fit_rows(rows, layout, noise, COEFFICIENT_SD)
        if number and np.median(fit.freedom.sum(axis=1)) > 2.5:
            scale = np.log(noise.scale) + _scale_evidence(fit, fit.weights * rows.variance * noise.scale)
            noise = noise._replace(
                scale=np.exp(_beyond_chance(scale, layout.group, DOUBTFUL_SCALE)),
                added=_beyond_chance(noise.added + _added_evidence(fit), layout.group, DOUBTFUL_ADDED * noise.variance),
            )
        if number:
            noise = noise._replace(factors=_factors(rows, layout, noise, most)) if most else noise
            fit = fit_rows(rows, layout, noise, COEFFICIENT_SD)
        own, of_subjects = (np.quantile(each, 0.6) + MIN_VARIANCE for each in own_variances(rows, fit, noise))
        noise = noise._replace(variance=own, subject_variance=of_subjects)
        rows = refine(measured, rows, fit, layout, noise)
    return noise, rows


def noisiness(measured: Measured, layout: Layout) -> np.ndarray:
    """How many times the usual variance each library's residuals have, with no prior and no factors."""
    noise = Noise.alike(len(layout.columns), FIRST_VARIANCE)
    rows, scale = first_rows(measured, noise), noise.scale
    for _ in range(2):
        rows = refine(measured, rows, fit_rows(rows, layout, noise, COEFFICIENT_SD), layout, noise)
    for _ in range(6):
        fit = fit_rows(
            rows._replace(error=rows.error * scale, stray=0 * rows.stray), layout, noise._replace(scale=scale)
        )
        if np.median(fit.freedom.sum(axis=1)) > 1.5:
            scale = scale * np.exp(_scale_evidence(fit))
            scale /= np.median(scale)
    return scale
