"""Relabellings of subjects within pairs and batches, and p-values that fit only a few of them.

A cheap score ranks all the relabellings. They are cut into strata of rank that widen geometrically, and the exact
statistic is found for one of each, which stands for its stratum. So a p-value of 1e-6 costs about 50 fits.
"""

from collections.abc import Callable, Iterable
from itertools import combinations, product
from math import comb, prod

import numpy as np

MAX_CELLS = 1 << 27  # relabellings times subjects
GROWTH = 1.25  # of the strata
COARSE = 8  # strata, on which a gene that is far from significant is given up


def arrangements(group: np.ndarray, stratum: np.ndarray) -> int:
    """The number of ways to label the subjects."""
    return prod(map(comb, np.bincount(stratum).tolist(), np.bincount(stratum, group).astype(int).tolist()))


def relabellings(group: np.ndarray, stratum: np.ndarray, wanted: int, seed: int) -> np.ndarray:
    """Labels (relabelling, subject), other than the true ones: all there are, or else `wanted` at random."""
    members = [np.flatnonzero(stratum == kind) for kind in np.unique(stratum)]
    wanted = min(wanted, MAX_CELLS // len(group))
    if arrangements(group, stratum) <= wanted:
        choices = product(*(combinations(subjects, int(group[subjects].sum())) for subjects in members))
        labels = np.zeros((arrangements(group, stratum), len(group)), np.int8)
        np.put_along_axis(labels, np.array([sum(choice, ()) for choice in choices]), 1, axis=1)
        return labels[(labels != group).any(axis=1)]
    rng = np.random.default_rng(seed)
    labels = np.repeat(group[:, None].astype(np.int8), wanted, axis=1)
    for subjects in members:
        labels[subjects] = rng.permuted(labels[subjects], axis=0)
    return np.ascontiguousarray(labels.T)


def screen(labels: np.ndarray, scores: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The score statistic of each relabelling, from the subjects' `scores` (subject, effect) under no effect."""
    whitened = np.linalg.solve(np.linalg.cholesky(information), scores.T).T.astype(np.float32)
    blocks = (labels[at : at + 4096].astype(np.float32) @ whitened for at in range(0, len(labels), 4096))
    return np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])


def _edges(total: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the `COARSE` strata of rank, and of the fine ones. With few relabellings, each is a stratum."""
    if total <= 8 * COARSE:
        return np.zeros(1, int), np.arange(total + 1)
    coarse = np.r_[0, np.geomspace(total / 16, total, COARSE)].round().astype(int)
    return coarse, np.unique(np.r_[0, GROWTH ** np.arange(np.log(total) / np.log(GROWTH)), total].astype(int))


def p_values(
    observed: np.ndarray,
    screens: Iterable[np.ndarray],
    exact: Callable[[np.ndarray, np.ndarray], np.ndarray],
    rngs: Iterable[np.random.Generator],
) -> np.ndarray:
    """For each test, (1 + the relabellings whose statistic is at least the `observed` one) / (1 + all).

    Each test has its `screen` of all the relabellings. `exact` gives the statistics of pairs of a test and a
    relabelling, by their numbers, and is asked for those of many tests at once.
    """
    picks = []
    for scores, rng in zip(screens, rngs, strict=True):
        order, (coarse, fine) = np.argsort(-scores), _edges(total := len(scores))
        picks.append(order[rng.integers(np.r_[coarse[:-1], fine[:-1]], np.r_[coarse[1:], fine[1:]])])
    picked, widths = np.array(picks), np.r_[np.diff(coarse), np.diff(fine)]

    def exceeding(tests: np.ndarray, strata: slice) -> np.ndarray:
        chosen, limit = picked[tests, strata], observed[tests, None]
        found = exact(np.repeat(tests, chosen.shape[1]), chosen.ravel()).reshape(chosen.shape)
        return widths[strata] * (found >= limit - 1e-6 * np.abs(limit) - 1e-3)

    tests = np.arange(len(observed))
    if len(coarse) == 1:
        return (1 + exceeding(tests, slice(None)).sum(axis=1)) / (1 + total)
    rough = exceeding(tests, slice(COARSE))
    hopeless = np.count_nonzero(rough, axis=1) > COARSE // 2
    count, tests = rough.sum(axis=1) * hopeless, tests[~hopeless]
    # Work down from the top, until a round's later strata all fall short.
    for at in range(COARSE, len(widths), COARSE):
        if len(tests):
            found = exceeding(tests, slice(at, at + COARSE))
            count[tests] += found.sum(axis=1)
            tests = tests[found[:, COARSE // 2 :].any(axis=1)]
    return (1 + count) / (1 + total)
