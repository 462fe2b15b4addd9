"""From a table's counts to each row's `Contrast`: all that its libraries say of one question."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import orth
from scipy.special import expit

from inference.changes.default.noise import learn_noise
from inference.changes.default.regression import Layout, Regression, block_sums
from inference.changes.default.rows import Noise, Rows, fit_rows, settled_rows
from inference.changes.default.summary import summarise
from inference.changes.effects import log_student
from inference.changes.formulas.design import Design
from inference.changes.preparation.measurements import Measured, Usage, well_measured
from inference.changes.preparation.normalisation import peak_sizes
from models.arrays import Contrast

CELLS = 1 << 17  # rows times libraries times coefficients at a time, which then stay in a core's cache
MIN_ROWS = 64
FOLLOWING_ODDS, FOLLOWING_SCALE = 0.2, 6.0  # that a factor is itself changed, and then by this many standard errors


class Estimates(NamedTuple):
    """Of one question, by row."""

    contrast: Contrast
    comparisons: np.ndarray  # (row, comparison)
    clearest: np.ndarray  # the comparison that the `contrast` has as its estimate


class Shared(NamedTuple):
    """What a table's well-measured rows teach."""

    noise: Noise
    directions: list[np.ndarray]  # by design (comparison, coefficient)
    pilot: Regression  # of those rows


def _alignment(fit: Regression, weights: np.ndarray, layout: Layout) -> np.ndarray:
    """Each factor's value (factor,) of the comparison that these `weights` (library,) make.

    Residuals cannot show it, but the estimates of unchanged rows follow their loadings by just that much. Its prior
    is what the factor's size gives by chance. A factor that follows the comparison by more is itself a part of the
    change, such as a response that is stronger in some samples, and so is not taken out.
    """
    columns = layout.columns.shape[1]
    factors, loadings = fit.regressors[:, columns:], fit.coefficients[:, columns:]
    degrees = len(factors) - layout.span.shape[1]
    chance = (factors**2).sum(axis=0) / degrees * (weights @ weights)
    if layout.is_random and layout.block is not None:
        chance = np.maximum(chance, _between_subjects(factors, weights, layout.block))
    estimate = fit.coefficients[:, :columns] @ (weights @ layout.columns)
    predictors, slopes = np.c_[loadings, np.ones(len(loadings))], np.zeros(len(chance) + 1)
    for _ in range(8):
        direction = np.r_[weights @ layout.columns, -slopes[:-1]]
        precision = 1 / (fit.covariance @ direction @ direction + (estimate - predictors @ slopes) ** 2 / 4)
        normal = predictors.T * precision @ predictors + np.diag(np.r_[1 / chance, 0])
        slopes = np.linalg.solve(normal, predictors.T * precision @ estimate)
    if_changed = log_student(slopes[:-1], FOLLOWING_SCALE**2 * chance, 1) + np.log(FOLLOWING_ODDS)
    return slopes[:-1] * expit(log_student(slopes[:-1], chance, degrees) - if_changed)


def _between_subjects(factors: np.ndarray, weights: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """The variance (factor,) of a comparison, if each subject's mean of a factor were drawn anew."""
    means = block_sums(factors.T, subject) / np.bincount(subject)
    return means.var(axis=1, ddof=1) * (np.bincount(subject, weights) ** 2).sum()


def _directions(fit: Regression, design: Design, layout: Layout) -> np.ndarray:
    """The comparisons (comparison, coefficient), less what the factors put into them."""
    basis = orth(design.weights.T, 1e-9).T
    aligned = np.zeros((len(basis), fit.regressors.shape[1] - layout.columns.shape[1]))
    if aligned.size:
        aligned = np.array([_alignment(fit, weights, layout) for weights in basis])
    return np.c_[design.weights @ layout.columns, -design.weights @ basis.T @ aligned]


def _estimates(rows: Rows, fit: Regression, directions: np.ndarray, layout: Layout, noise: Noise) -> Estimates:
    comparisons = fit.coefficients @ directions.T
    variances = np.vecdot(directions @ fit.covariance, directions)
    scores = comparisons**2 / variances
    contrast = summarise(rows, fit, directions[clearest := scores.argmax(axis=1)], layout, noise)

    basis = orth(directions.T, 1e-9)
    joint = fit.coefficients @ basis
    whole = np.vecdot(joint, np.linalg.solve(basis.T @ fit.covariance @ basis, joint[..., None])[..., 0])
    unit = variances[range(len(clearest)), clearest]
    others = np.sqrt((whole - scores.max(axis=1)).clip(0) * unit) * (basis.shape[1] > 1)
    contrast = contrast._replace(others=others, other_degrees=np.full(len(others), basis.shape[1] - 1))
    return Estimates(Contrast(*(np.asarray(field, np.float32) for field in contrast)), comparisons, clearest)


def learn_shared(measured: Measured | Usage, designs: list[Design], layout: Layout, factors: float | None) -> Shared:
    """From the rows that are tested. `factors` is as in the priors."""
    noise, rows = learn_noise(measured.rows(well_measured(measured)), layout, factors)
    fit = fit_rows(rows, layout, noise)
    return Shared(noise, [_directions(fit, design, layout) for design in designs], fit)


def size_correction(shared: Shared, designs: list[Design]) -> np.ndarray:
    """To each library's log size. With the factors taken out, the peak of the unchanged rows is sharper."""
    directions, fit = np.vstack(shared.directions), shared.pilot
    estimates, variances = fit.coefficients @ directions.T, np.vecdot(directions @ fit.covariance, directions)
    return peak_sizes(estimates.T, variances.T, designs)[0]


def estimate_contrasts(measured: Measured | Usage, shared: Shared, layout: Layout) -> list[Estimates]:
    """For each design."""
    noise, directions, _ = shared
    depth, parts = measured.fragments.mean(axis=1), []
    size = max(CELLS // (len(layout.columns) * (1 + noise.factors.shape[1] // 4)), MIN_ROWS)
    for at in range(0, len(depth), size):
        rows = settled_rows(measured.rows(slice(at, at + size)), layout, noise)
        fit = fit_rows(rows, layout, noise)
        parts.append([_estimates(rows, fit, each, layout, noise) for each in directions])
    level = np.float32(np.searchsorted(np.sort(depth), depth) / len(depth))
    joined = jax.tree.map(lambda *values: np.hstack(values) if values[0].ndim < 2 else np.vstack(values), *parts)
    return [each._replace(contrast=each.contrast._replace(level=level)) for each in joined]
