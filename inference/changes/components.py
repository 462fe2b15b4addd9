"""Principal components of the libraries."""

import numpy as np

ROWS = 500


def principal_components(values: np.ndarray) -> np.ndarray:
    """The first two coordinates (library, 2), over the rows of `values` (row, library) that vary most."""
    values = values[np.argsort(-values.var(axis=1))[:ROWS]]
    _, strengths, axes = np.linalg.svd(values - values.mean(axis=1, keepdims=True), full_matrices=False)
    return np.pad(axes.T * strengths, [(0, 0), (0, 2)])[:, :2]
