"""Least squares for many rows that share a design."""

import numpy as np


def residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """What plain least squares leaves of `values` (row, library)."""
    return values - values @ design @ np.linalg.pinv(design)
