"""Least squares for many rows that share a design."""

from typing import NamedTuple

import numpy as np


class LeastSquares(NamedTuple):
    coefficients: np.ndarray  # (row, column)
    covariance: np.ndarray  # (row, column, column)


def regress(values: np.ndarray, weights: np.ndarray, design: np.ndarray) -> LeastSquares:
    """`values` and `weights` are (row, library), and `design` is (library, column)."""
    columns = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    covariance = np.linalg.inv((weights @ products).reshape(-1, columns, columns))
    return LeastSquares(np.einsum("rij,rj->ri", covariance, (weights * values) @ design), covariance)


def residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """What plain least squares leaves of `values` (row, library)."""
    return values - values @ design @ np.linalg.pinv(design)
