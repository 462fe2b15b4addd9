"""Weighted least squares for many rows that share a design. It takes NumPy's arrays or JAX's."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array


class Regression(NamedTuple):
    coefficients: Array  # (row, column)
    covariance: Array  # (row, column, column)
    squares: Array  # (row,) of the weighted residuals, and of the coefficients under their prior


def regress(values: Array, weights: Array, design: Array, prior_precision: Array | float = 0.0) -> Regression:
    """`values` and `weights` are (row, library), `design` (library, column), and `prior_precision` (column,)."""
    xp, columns = weights.__array_namespace__(), design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    covariance = xp.linalg.inv((weights @ products).reshape(-1, columns, columns) + prior_precision * xp.eye(columns))
    coefficients = xp.einsum("rij,rj->ri", covariance, (weights * values) @ design)
    squares = (weights * (values - coefficients @ design.T) ** 2).sum(axis=1)
    squares += (prior_precision * coefficients**2).sum(axis=1)
    return Regression(coefficients, covariance, squares)


def residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """What plain least squares leaves of `values` (row, library)."""
    return values - values @ design @ np.linalg.pinv(design)
