"""Empirical Bayes on a grid: how a quantity varies over genes, and so its likely value in each."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from models.arrays import Array

PSEUDOCOUNT = 3.0  # spread evenly over the grid, so that no value is ever ruled out
NULL_PSEUDOCOUNT = 10.0  # rows, which weigh against any change at all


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


def posterior_mean(log_evidence: Array, weights: Array, values: Array) -> Array:
    """Of a quantity that has these `values` (point,) on the grid, for `log_evidence` (..., point)."""
    return jax.nn.softmax(log_evidence + jnp.log(weights)) @ values


def change_weights(log_evidence: np.ndarray) -> np.ndarray:
    """The proportion of rows that do not change, then of those that change in each way, from evidence (row, way)."""
    ways = log_evidence.shape[1] - 1
    return learn_weights(log_evidence, np.r_[NULL_PSEUDOCOUNT, np.full(ways, 0.5 / ways)], rounds=60)
