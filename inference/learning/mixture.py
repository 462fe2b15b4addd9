"""Empirical Bayes on a grid: how a quantity varies over genes, and so its likely value in each."""

import numpy as np
from scipy.special import softmax

IMAGINED_GENES = 3.0  # spread evenly over the grid, so that no value is ever ruled out


def learn_weights(log_evidence: np.ndarray) -> np.ndarray:
    """The share of genes at each grid point, by EM, from `log_evidence` (gene, point)."""
    evidence = softmax(log_evidence, axis=1)
    points = log_evidence.shape[1]
    weights = np.full(points, 1 / points)
    for _ in range(200):
        counts = weights * ((1 / (evidence @ weights)) @ evidence) + IMAGINED_GENES / points
        weights = counts / counts.sum()
    return weights


def posterior_mean(log_evidence: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return softmax(log_evidence + np.log(weights), axis=-1) @ values
