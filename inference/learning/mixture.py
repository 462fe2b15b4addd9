"""Empirical Bayes on a grid: how a quantity varies over genes, and so its likely value in each."""

import numpy as np
from scipy.special import softmax

PSEUDOCOUNT = 3.0  # spread evenly over the grid, so that no value is ever ruled out


def learn_weights(log_evidence: np.ndarray, pseudocounts: np.ndarray | None = None, rounds: int = 200) -> np.ndarray:
    """The share of genes at each grid point, by EM, from `log_evidence` (gene, point) and `pseudocounts` (point,)."""
    evidence = softmax(log_evidence, axis=1)
    if pseudocounts is None:
        pseudocounts = np.full(evidence.shape[1], PSEUDOCOUNT / evidence.shape[1])
    weights = pseudocounts / pseudocounts.sum()
    for _ in range(rounds):
        counts = weights * ((1 / (evidence @ weights.astype(evidence.dtype))) @ evidence) + pseudocounts
        weights = counts / counts.sum()
    return weights


def posterior_mean(log_evidence: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return softmax(log_evidence + np.log(weights), axis=-1) @ values
