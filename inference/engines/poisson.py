"""Rough abundances of very many isoforms at once, with no bias, pooling or uncertainty."""

import numpy as np
from scipy import sparse

MAX_CYCLES = 60
TOLERANCE = 0.02  # it stops once a cycle moves no isoform by more sds of its count than this


def poisson_rates(
    weights: sparse.csr_array, counts: np.ndarray, lengths: np.ndarray, pseudocounts: np.ndarray
) -> np.ndarray:
    """The alpha that maximises sum y log(W alpha) - lengths . alpha + pseudocounts . log alpha.

    It is found by EM, with Varadhan and Roland's extrapolation.
    """
    transposed = weights.T.tocsr()

    def step(assigned: np.ndarray) -> np.ndarray:
        return assigned / lengths * (transposed @ (counts / (weights @ (assigned / lengths) + 1e-100))) + pseudocounts

    assigned = step(lengths.astype(float))
    for _ in range(MAX_CYCLES):
        once = step(assigned)
        change = once - assigned
        second_difference = step(once) - 2 * once + assigned
        stride = np.clip(
            np.sqrt((change**2 / (once + 1)).sum() / ((second_difference**2 / (once + 1)).sum() + 1e-100)), 1, 10
        )
        earlier = assigned
        assigned = step(np.maximum(assigned + 2 * stride * change + stride**2 * second_difference, once / 10))
        if (np.abs(assigned - earlier) <= TOLERANCE * np.sqrt(assigned + 1)).all():
            break
    return assigned / lengths
