"""Relabellings of subjects within pairs and batches, and p-values that fit only a few of them.

A cheap score ranks all the relabellings. They are cut into strata of rank that widen geometrically, and the exact
statistic is found for one of each, which stands for its stratum. So a p-value of 1e-6 costs about 50 fits.
"""

from collections.abc import Callable
from itertools import combinations, product
from math import comb, prod

import numpy as np

MAX_CELLS = 1 << 27  # relabellings times subjects
GROWTH = 1.25  # of the strata
COARSE = 8  # strata, on which a gene that is far from significant is given up


def arrangements(group: np.ndarray, stratum: np.ndarray) -> int:
    return prod(comb(len(own), int(own.sum())) for own in (group[stratum == kind] for kind in np.unique(stratum)))


def relabellings(group: np.ndarray, stratum: np.ndarray, wanted: int, seed: int) -> np.ndarray:
    """Labels (relabelling, subject), other than the true ones: all there are, or else `wanted` at random."""
    members = [np.flatnonzero(stratum == kind) for kind in np.unique(stratum)]
    wanted = min(wanted, MAX_CELLS // len(group))
    if arrangements(group, stratum) <= wanted:
        choices = product(*(combinations(own, int(group[own].sum())) for own in members))
        labels = np.zeros((arrangements(group, stratum), len(group)), np.int8)
        np.put_along_axis(labels, np.array([sum(choice, ()) for choice in choices]), 1, axis=1)
        return labels[(labels != group).any(axis=1)]
    rng = np.random.default_rng(seed)
    labels = np.repeat(group[:, None].astype(np.int8), wanted, axis=1)
    for own in members:
        labels[own] = rng.permuted(labels[own], axis=0)
    return np.ascontiguousarray(labels.T)


def screen(labels: np.ndarray, scores: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The score statistic of each relabelling, from the subjects' `scores` (subject, effect) under no effect."""
    whitened = np.linalg.solve(np.linalg.cholesky(information), scores.T).T.astype(np.float32)
    blocks = (labels[at : at + 4096].astype(np.float32) @ whitened for at in range(0, len(labels), 4096))
    return np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])


def p_value(
    observed: float, scores: np.ndarray, exact: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> float:
    """(1 + the relabellings whose statistic is at least `observed`) / (1 + all). `exact` takes their numbers."""
    order, total = np.argsort(-scores), len(scores)

    def exceeding(edges: np.ndarray) -> np.ndarray:
        return np.diff(edges) * (
            exact(order[rng.integers(edges[:-1], edges[1:])]) >= observed - 1e-6 * abs(observed) - 1e-3
        )

    if total <= 8 * COARSE:
        return (1 + exceeding(np.arange(total + 1)).sum()) / (1 + total)
    rough = exceeding(np.r_[0, np.geomspace(total / 16, total, COARSE)].round().astype(int))
    if np.count_nonzero(rough) > COARSE // 2:
        return (1 + rough.sum()) / (1 + total)
    # Work down from the top, until a whole round of strata falls short.
    edges = np.unique(np.r_[0, GROWTH ** np.arange(np.log(total) / np.log(GROWTH)), total].astype(int))
    count = 0
    for at in range(0, len(edges) - 1, COARSE):
        found = exceeding(edges[at : at + COARSE + 1])
        count += found.sum()
        if not found[COARSE // 2 :].any():
            break
    return (1 + count) / (1 + total)
