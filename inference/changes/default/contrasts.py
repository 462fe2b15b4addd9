"""From a table's counts to each row's `Contrast`: all that its libraries say of one question."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import orth
from scipy.special import expit

from inference.changes.default.noise import learn_noise
from inference.changes.default.regression import Layout, Regression, block_sums
from inference.changes.default.rows import Noise, Rows, fit_rows, settled_rows
from inference.changes.effects import log_student
from inference.changes.formulas.design import Design
from inference.changes.preparation.measurements import Measured, Usage, well_measured
from inference.changes.preparation.normalisation import peak_sizes
from inference.engines.padding import pad_libraries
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


def _as_chi2(squares: np.ndarray, freedom: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Satterthwaite's approximation: each term's square and degrees in the chi^2 nearest to their weighted sum."""
    scale = importance * (np.vecdot(importance, freedom) / (np.vecdot(importance**2, freedom) + 1e-300))[:, None]
    return scale * squares, scale * freedom


def _contrast(rows: Rows, fit: Regression, direction: np.ndarray, layout: Layout, noise: Noise) -> Contrast:
    """For one `direction` (row, coefficient) in each row. Variances are taken as linear in the row's own."""
    unexplained, variance, response = rows.unexplained(noise), rows.variance[:, 0], np.matvec(fit.covariance, direction)
    total, pattern = np.vecdot(response, direction), response @ fit.regressors.T
    # The part of each residual's variance that is the row's own. Loadings have shown some more of it.
    own, squares, freedom = 1 - fit.weights * unexplained, fit.squares, fit.freedom
    columns = layout.columns.shape[1]
    loadings = (fit.coefficients[:, columns:] ** 2).sum(axis=1) / variance
    shown = noise.factors.shape[1] - np.linalg.trace(fit.covariance[:, columns:, columns:]) / variance
    part = freedom / freedom.sum(axis=1, keepdims=True)
    squares, freedom, importance = squares + part * loadings[:, None], freedom + part * shown[:, None], own

    influence = fit.weights * pattern
    if (block := layout.block) is not None:
        precision = block_sums(fit.weights, block)
        mean_pattern = block_sums(influence, block) / precision
        influence -= fit.weights * (mean_pattern * (1 - fit.block_weights / precision))[:, block]
    if layout.is_random and block is not None:
        # Subjects' means and the libraries about them each count as far as the estimate rests on them.
        between = (np.vecdot(fit.block_weights, mean_pattern**2) / total).clip(0, 1)[:, None]
        of_means = 1 - fit.block_weights * block_sums(fit.weights**2 * unexplained, block) / precision**2
        strata = [(1 - between, own, freedom), (between, of_means, fit.block_freedom)]
        importance = np.hstack([share * u / (u * f + 1e-30).sum(axis=1, keepdims=True) for share, u, f in strata])
        own, squares, freedom = (
            np.c_[own, of_means],
            np.c_[squares, fit.block_squares],
            np.c_[freedom, fit.block_freedom],
        )
        sharing = (block_sums(influence, block) ** 2).sum(axis=1) / (influence**2).sum(axis=1)
        variance = variance + rows.subject_variance[:, 0] * sharing
    squares, freedom = _as_chi2(squares, freedom, importance)
    scatter = variance * freedom.sum(axis=1) / np.vecdot(freedom, own)
    if layout.is_random and block is not None:
        squares, freedom = (
            each[:, : len(block)] + (each[:, len(block) :] / np.bincount(block))[:, block]
            for each in (squares, freedom)
        )

    measurement = np.vecdot(influence**2, unexplained)
    information = variance / np.maximum(total - measurement, 1e-9 * total)
    return Contrast(
        estimate=np.vecdot(direction, fit.coefficients),
        information=information,
        error=measurement * information,
        residuals=pad_libraries(np.sign(fit.residuals) * np.sqrt(squares * scatter[:, None])),
        degrees=pad_libraries(freedom),
        residual_error=(scatter - variance).clip(0),
    )


def _estimates(rows: Rows, fit: Regression, directions: np.ndarray, layout: Layout, noise: Noise) -> Estimates:
    comparisons = fit.coefficients @ directions.T
    variances = np.vecdot(directions @ fit.covariance, directions)
    scores = comparisons**2 / variances
    contrast = _contrast(rows, fit, directions[clearest := scores.argmax(axis=1)], layout, noise)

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
