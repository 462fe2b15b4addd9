"""Each row's counts as normal observations of its log expression, with a first estimate of its variances.

The counts are Poisson, or for usage binomial, given the log expression. That likelihood is exchanged for the normal
one that gives the same variational posterior. It has no pseudocount, so a shallow library does not look high.
"""

from typing import NamedTuple

import numpy as np

from inference.changes.default.regression import Layout, Regression, block_sums, regress
from inference.changes.preparation.measurements import Measured, Usage

MIN_VARIANCE, MAX_ERROR = 1e-4, 1e3
PRIOR_DEGREES = 4  # that draw a first estimate of a row's variance towards the typical one
COEFFICIENT_SD = 1.5  # while the counts are approximated, so that a group of zeros has a finite mean
STRAY = 25.0  # times its variance: a squared residual beyond which a count is taken for an outlier


class Noise(NamedTuple):
    """What a table's rows share. In a row whose variance is s, library j has the variance s `scale`_j + `added`_j."""

    scale: np.ndarray  # (library,)
    added: np.ndarray
    factors: np.ndarray  # (library, factor), on which a row's loadings have the variance s
    variance: float  # the typical s
    subject_variance: float  # the typical one of a random effect
    dropout: float = 0.0  # the probability that a count is 0 whatever its mean, as in some quantifiers' estimates

    @classmethod
    def alike(cls, libraries: int, variance: float) -> "Noise":
        return cls(np.ones(libraries), np.zeros(libraries), np.zeros((libraries, 0)), variance, variance)

    def unshared(self) -> "Noise":
        return self._replace(factors=self.factors[:, :0])


class Rows(NamedTuple):
    values: np.ndarray  # (row, library)
    error: np.ndarray  # (row, library) the variance of measurement
    stray: np.ndarray  # (row, library) the further variance of an outlying count
    variance: np.ndarray  # (row, 1)
    subject_variance: np.ndarray  # (row, 1)

    def unexplained(self, noise: Noise) -> np.ndarray:
        """The variance (row, library) that does not grow with the row's own."""
        return self.error + self.stray + noise.added


def first_rows(measured: Measured | Usage, noise: Noise) -> Rows:
    values, ones = measured.values, np.ones((len(measured.fragments), 1))
    return Rows(values, measured.error(values), 0 * values, noise.variance * ones, noise.subject_variance * ones)


def fit_rows(rows: Rows, layout: Layout, noise: Noise, coefficient_sd: float = np.inf) -> Regression:
    """Under the rows' present variances."""
    precision = np.zeros((len(rows.values), layout.columns.shape[1] + noise.factors.shape[1]))
    precision[:, int(layout.has_intercept) :] = coefficient_sd**-2
    precision[:, layout.columns.shape[1] :] = 1 / rows.variance
    weights = 1 / (rows.variance * noise.scale + rows.unexplained(noise))
    regressors, block_variance = np.c_[layout.columns, noise.factors], rows.subject_variance
    return regress(
        rows.values, weights, regressors, precision, layout.block, block_variance if layout.is_random else np.inf
    )


def _scored(variance: np.ndarray, slope: np.ndarray, squares: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """One step of Fisher's scoring for a `variance` (row, 1), in which the residuals' log variances have a `slope`."""
    step = np.vecdot(slope, squares - freedom) / (np.vecdot(slope * slope, freedom) + 1e-30)
    return (variance + step[:, None]).clip(0)


def own_variances(rows: Rows, fit: Regression, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
    """The variance and the subject variance (row, 1) that each row shows by itself."""
    return (
        _scored(rows.variance, fit.weights * noise.scale, fit.squares, fit.freedom),
        _scored(rows.subject_variance, fit.block_weights, fit.block_squares, fit.block_freedom),
    )


def _moderated(own: np.ndarray, freedom: np.ndarray, typical: float) -> np.ndarray:
    degrees = freedom.sum(axis=1, keepdims=True)
    return (degrees * own + PRIOR_DEGREES * typical) / (degrees + PRIOR_DEGREES)


def _strays(rows: Rows, fit: Regression, noise: Noise) -> np.ndarray:
    """The further variance of a count that lies far from where the others predict it: its square beyond `STRAY`.

    Only the part beyond the range of all the others counts. Otherwise a sample that looks like another group would be
    discounted, and the groups would seem to differ.
    """
    libraries = rows.values.shape[1]
    extremes = max(libraries // 20, 1)
    ordered = np.sort(rows.values, axis=1)
    beyond = np.maximum(rows.values - ordered[:, [-1 - extremes]], ordered[:, [extremes]] - rows.values).clip(0)

    freedom = fit.freedom.clip(1e-3)
    others = (fit.squares.sum(axis=1, keepdims=True) - fit.squares / freedom).clip(0)
    error = rows.error.mean(axis=1, keepdims=True)
    typical = PRIOR_DEGREES * (noise.variance + error) / (rows.variance + error)
    scale = (others + typical) / (freedom.sum(axis=1, keepdims=True) - 1 + PRIOR_DEGREES)
    predictive = scale * (1 / (fit.weights * freedom) - rows.stray)
    return (np.minimum(beyond, np.abs(fit.residuals) / freedom) ** 2 - STRAY * predictive).clip(0)


def _dropouts(measured: Measured | Usage, values: np.ndarray, dropout: float) -> np.ndarray:
    """The variance with which a zero is no more surprising, beside its row's other counts, than a `dropout` is."""
    is_zero = measured.is_zero
    others = np.vecdot(values, ~is_zero) / (~is_zero).sum(axis=1).clip(1)
    return is_zero * (values - others[:, None]) ** 2 / (-2 * np.log(dropout))


def _approximated(
    measured: Measured | Usage, rows: Rows, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Values and errors at the variational posterior, under a normal prior of this mean and variance."""
    kept = variance / (variance + rows.error)
    truth, error = mean + kept * (rows.values - mean), rows.error
    for is_last in (False, True):
        score, information = measured.score(truth, variance * error / (variance + error))
        error = 1 / information.clip(1 / MAX_ERROR)
        if not is_last:
            truth += ((variance * score - truth + mean) / (variance * information + 1)).clip(-1, 1)
    return truth + score * error, error


def refine(measured: Measured | Usage, rows: Rows, fit: Regression, layout: Layout, noise: Noise) -> Rows:
    """One round: new variances from the `fit`, and then the counts approximated anew."""
    mean = rows.values - fit.residuals
    if layout.is_random and layout.block is not None:  # a subject's own effect is shrunken
        unkept = fit.block_weights / block_sums(fit.weights, layout.block)
        mean -= (unkept * fit.block_residuals)[:, layout.block]
    own, of_subjects = own_variances(rows, fit, noise)
    variance = _moderated(own, fit.freedom, noise.variance) + MIN_VARIANCE
    stray = _strays(rows, fit, noise)
    values, error = _approximated(measured, rows, mean, variance * noise.scale + noise.added + stray)
    if noise.dropout:
        stray = np.maximum(stray, _dropouts(measured, values, noise.dropout) - error)
    return Rows(values, error, stray, variance, _moderated(of_subjects, fit.block_freedom, noise.subject_variance))


def settled_rows(measured: Measured | Usage, layout: Layout, noise: Noise) -> Rows:
    """After a few rounds. The first ones do without the factors, which take most of the time."""
    rows = first_rows(measured, noise)
    for each in (noise.unshared(), noise.unshared(), noise, noise):
        rows = refine(measured, rows, fit_rows(rows, layout, each, COEFFICIENT_SD), layout, each)
    return rows
