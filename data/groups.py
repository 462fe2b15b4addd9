"""Sums and shares within groups, such as a gene's isoforms."""

import numpy as np
from scipy import sparse


def summing(owner: np.ndarray, count: int) -> sparse.csr_array:
    """The matrix (owner, element) that adds up elements by their owner. -1 owns nothing."""
    kept = np.flatnonzero(owner >= 0)
    return sparse.csr_array((np.ones(len(kept), np.float32), (owner[kept], kept)), (count, len(owner)))


def totals(owner: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` (..., element) summed by their owner."""
    flat = np.asarray(values, float).reshape(-1, len(owner))
    return (summing(owner, owner.max() + 1) @ flat.T).T.reshape(*values.shape[:-1], -1)


def shares(owner: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each element's part (..., element) of its owner's total; NaN if that is 0."""
    whole = totals(owner, values)[..., owner]
    return values / np.where(whole > 0, whole, np.nan)
