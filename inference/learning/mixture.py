"""Empirical Bayes on a grid: how a quantity varies over genes, and so its likely value in each."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from models.arrays import Array

PSEUDOCOUNT = 3.0  # spread evenly over the grid, so that no value is ever ruled out
NULL_PSEUDOCOUNT, CHANGED_PSEUDOCOUNT = 10.0, 0.5  # rows, which weigh against any change at all
USUAL_CHANGES, MANY_CHANGES = 20.0, 80.0  # rows that change as is usual; and changes that outweigh them altogether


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


def change_weights(log_evidence: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The proportion of rows that do not change, then of those that change in each way, from evidence (row, way).

    The ways are drawn towards their `usual` frequencies, lest a few rows that stand out by chance confirm each other.
    """
    evidence, pseudocounts = softmax(log_evidence, axis=1), USUAL_CHANGES * usual / usual.sum()
    weights = np.r_[0.9, 0.1 * np.ones(len(usual)) / len(usual)]
    for _ in range(60):
        counts = weights * ((1 / (evidence @ weights.astype(evidence.dtype))) @ evidence)
        changed = (counts[1:].sum() + CHANGED_PSEUDOCOUNT) / (len(evidence) + CHANGED_PSEUDOCOUNT + NULL_PSEUDOCOUNT)
        ways = counts[1:] + pseudocounts / (1 + (counts[1:].sum() / MANY_CHANGES) ** 4)
        weights = np.r_[1 - changed, changed * ways / ways.sum()]
    return weights
