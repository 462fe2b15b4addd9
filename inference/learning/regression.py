"""Multiplicative tables, fitted by conditional logistic regression and shrunk by cross-validation.

Each row holds one thing that happened and then others that might have. The chance that it was the first is
its odds over the row's sum, and odds are a product of one entry from each table.
"""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel

ALTERNATIVES = 4  # in a row, counting what happened
FOLDS = 8
NULL_GAIN = 10.0  # in held-out log likelihood, that the best of the priors may show from noise alone
PRIOR_SDS = np.geomspace(0.002, 1, 10)  # of an entry's log, or of its curvature if the levels are ordered


class Factor(NamedTuple):
    levels: np.ndarray  # (row, ALTERNATIVES) uint16
    size: int
    ordered: bool  # neighbouring levels are alike


@kernel(fastmath=True)
def _moments(
    levels: np.ndarray, odds: np.ndarray, fold: np.ndarray, score: np.ndarray, information: np.ndarray
) -> None:
    """Add up each fold's score and information; just its diagonal, if that has one column."""
    for row in range(len(fold)):
        group, total = fold[row], np.float32(0)
        for column in range(ALTERNATIVES):
            total += odds[row, column]
        score[group, levels[row, 0]] += 1
        for column in range(ALTERNATIVES):
            level, chance = levels[row, column], odds[row, column] / total
            score[group, level] -= chance
            if information.shape[2] == 1:
                information[group, level, 0] += chance * (1 - chance)
                continue
            for other in range(column):
                information[group, level, levels[row, other]] += chance * odds[row, other] / total


@kernel
def multiply(odds: np.ndarray, levels: np.ndarray, table: np.ndarray) -> None:
    for row in range(len(odds)):
        for column in range(ALTERNATIVES):
            odds[row, column] *= table[levels[row, column]]


def _roughness(size: int) -> np.ndarray:
    """The prior precision of an ordered table at unit sd: against second differences, slightly against slopes."""
    slope, second_difference = np.diff(np.eye(size), 1, axis=0), np.diff(np.eye(size), 2, axis=0)
    return second_difference.T @ second_difference + 0.02 * slope.T @ slope + 1e-6 * np.eye(size)


def refit(factor: Factor, log_table: np.ndarray, odds: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """One Newton step for a table that `odds` includes, under the prior that best predicts held-out folds.

    The table is flat unless it predicts them clearly better than a flat one does, and shrunk if it only just does.
    """
    score = np.zeros((FOLDS, factor.size))
    information = np.zeros((FOLDS, factor.size, factor.size if factor.ordered else 1))
    _moments(factor.levels, odds, fold, score, information)
    if factor.ordered:
        links = information + information.transpose(0, 2, 1)
        information = links.sum(axis=2, keepdims=True) * np.eye(factor.size) - links
    weigh = np.matmul if factor.ordered else np.multiply

    # Near the present table, the log likelihood of a table t is pull . t - t . information . t / 2.
    pull = score[..., None] + weigh(information, log_table[:, None])
    pulls, informations = (np.concatenate([x.sum(axis=0) - x, x.sum(axis=0)[None]]) for x in (pull, information))
    precision = PRIOR_SDS[:, None, None, None] ** -2
    if factor.ordered:
        tables = np.linalg.solve(informations + precision * _roughness(factor.size), pulls)
    else:
        tables = pulls / (informations + precision)
    held_out = tables[:, :FOLDS]
    gain = (held_out * (pull - weigh(information, held_out) / 2)).sum(axis=(1, 2, 3))
    best = tables[gain.argmax(), FOLDS, :, 0] * (1 - NULL_GAIN / max(gain.max(), NULL_GAIN))
    return log_table + np.clip(best - log_table, -1.5, 1.5)
