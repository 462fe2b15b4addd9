"""Generalised least squares for many rows, with blocks and factors integrated out.

    x_j = X_j . beta + F_j . loadings + u_block(j) + noise_j,        noise_j ~ Normal(0, 1 / w_j)

Loadings are normal with the row's `variance`. A block's u is normal with its `block_variance`, which is infinite for
a fixed term. The regression parts into libraries about their block's mean, and those means. So its time grows only
in proportion to the number of blocks.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import orth

from data.groups import summing
from inference.changes.formulas.design import Design

MANY_LEVELS = 8  # from which a fixed term is taken as blocks. The result is the same either way


class Layout(NamedTuple):
    """What a study's designs share."""

    columns: np.ndarray  # X (library, column), orthogonal and of unit size. The first is 1, unless blocks are fixed
    block: np.ndarray | None  # (library,)
    is_random: bool
    group: np.ndarray  # (library,) numbers the samples with the same labels in all that is tested
    replicates: np.ndarray  # and those with the same in every column that has few levels

    @property
    def has_intercept(self) -> bool:
        return self.block is None or self.is_random

    @property
    def span(self) -> np.ndarray:
        """Of the fixed terms."""
        return self.columns if self.has_intercept else np.c_[self.columns, pd.get_dummies(self.block)]


class Regression(NamedTuple):
    """The coefficients are beta and then the loadings. Without blocks, that axis is empty."""

    regressors: np.ndarray  # (library, coefficient) X and F
    weights: np.ndarray  # (row, library)
    coefficients: np.ndarray  # (row, coefficient)
    covariance: np.ndarray  # (row, coefficient, coefficient)
    residuals: np.ndarray  # (row, library) about the mean of the block's
    freedom: np.ndarray  # (row, library) the expected value of weights * residuals^2
    block_weights: np.ndarray  # (row, block) the precision of its mean, which is 0 if blocks are fixed
    block_residuals: np.ndarray
    block_freedom: np.ndarray

    @property
    def squares(self) -> np.ndarray:
        return self.weights * self.residuals**2

    @property
    def block_squares(self) -> np.ndarray:
        return self.block_weights * self.block_residuals**2


def _fixed_blocks(designs: list[Design]) -> np.ndarray | None:
    """The labels with the most levels, of those that are adjusted for and that no comparison sets apart."""
    matrix, weights = designs[0].matrix, np.vstack([design.weights for design in designs])
    labels = designs[0].covariates.select_dtypes("category")
    for name in labels.nunique().loc[lambda levels: levels >= MANY_LEVELS].sort_values(ascending=False).index:
        member = pd.get_dummies(block := pd.factorize(labels[name])[0]).to_numpy(float)
        is_adjusted = np.allclose(matrix @ np.linalg.lstsq(matrix, member)[0], member, atol=1e-6)
        if is_adjusted and np.abs(weights @ member).max() < 1e-6 * np.abs(weights).max():
            return block
    return None


def _numbered(covariates: pd.DataFrame) -> np.ndarray:
    """Samples by their combination of labels."""
    labels = np.c_[np.zeros(len(covariates)), covariates.select_dtypes("category")].astype(str)
    return np.unique(labels, axis=0, return_inverse=True)[1]


def make_layout(designs: list[Design]) -> Layout:
    design, libraries = designs[0], len(designs[0].matrix)
    is_random = design.subject is not None
    block = _fixed_blocks(designs) if design.subject is None else pd.factorize(design.subject)[0]
    tested = design.covariates[list(dict.fromkeys(name for each in designs for name in each.question.columns))]
    few = design.covariates.loc[:, (design.covariates.nunique() < MANY_LEVELS) | design.covariates.columns.isin(tested)]

    matrix = pd.DataFrame(orth(design.matrix))
    has_intercept = block is None or is_random
    varying = matrix - matrix.groupby(np.zeros(libraries) if has_intercept else block).transform("mean")
    basis, strengths, _ = np.linalg.svd(varying, full_matrices=False)
    columns = np.c_[np.ones((libraries, int(has_intercept))), basis[:, strengths > 1e-6] * libraries**0.5]
    return Layout(columns, block, is_random, _numbered(tested), _numbered(few))


def block_sums(values: np.ndarray, block: np.ndarray) -> np.ndarray:
    """From (row, library) to (row, block)."""
    return values @ summing(block, block.max() + 1).T


def _mean_regressors(weights: np.ndarray, regressors: np.ndarray, block: np.ndarray) -> np.ndarray:
    """(row, block, coefficient), under `weights` that add up to 1 in each block."""
    libraries, size = regressors.shape
    cells = np.repeat(np.arange(libraries), size), (size * block[:, None] + np.arange(size)).ravel()
    return (weights @ sparse.csr_array((regressors.ravel(), cells))).reshape(len(weights), -1, size)


def regress(
    values: np.ndarray,
    weights: np.ndarray,
    regressors: np.ndarray,
    precision: np.ndarray,
    block: np.ndarray | None = None,
    block_variance: np.ndarray | float = np.inf,
) -> Regression:
    """`values` and `weights` are (row, library). `precision` (row, coefficient) is that of the coefficients' priors."""
    libraries, size = regressors.shape
    products = (regressors[:, :, None] * regressors[:, None, :]).reshape(libraries, -1)
    normal, target = (weights @ products).reshape(-1, size, size), (weights * values) @ regressors
    normal[:, range(size), range(size)] += precision
    if block is not None:
        total = block_sums(weights, block)
        part, block_weights = weights / total[:, block], 1 / (block_variance + 1 / total)
        means, mean_values = _mean_regressors(part, regressors, block), block_sums(part * values, block)
        lost = (means * (total - block_weights)[..., None]).mT
        normal, target = normal - lost @ means, target - np.matvec(lost, mean_values)

    covariance = np.linalg.inv(normal)
    coefficients = np.matvec(covariance, target)
    residuals, uncertainty = values - coefficients @ regressors.T, covariance.reshape(len(values), -1) @ products.T
    solved = regressors, weights, coefficients, covariance
    if block is None:
        return Regression(*solved, residuals, (1 - weights * uncertainty).clip(0), *np.zeros((3, len(values), 0)))

    block_residuals, spread = mean_values - np.matvec(means, coefficients), means @ covariance
    of_means = np.vecdot(spread, means)
    uncertainty += of_means[:, block] - 2 * np.vecdot(spread[:, block], regressors)
    freedom, block_freedom = (1 - part - weights * uncertainty).clip(0), (1 - block_weights * of_means).clip(0)
    of_blocks = block_weights, block_residuals, block_freedom * (block_weights > 0)
    return Regression(*solved, residuals - block_residuals[:, block], freedom, *of_blocks)
