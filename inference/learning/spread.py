"""How much a gene's isoform shares differ between libraries, judged with the shares integrated out.

Along each main direction of the gene's information, a library's score u is normal with mean I m and variance
I + I^2 s^2, where I is the library's part of the information, s the spread, and m is common to all.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from inference.learning.mixture import posterior_mean
from models.residuals import Residuals

SPREADS = np.geomspace(0.03, 2, 13)  # sd of a share over its mean
DIRECTIONS = 6
# A library may stand apart from the rest, with a spread of its own, so that a switch in one sample survives.
APART, CHANCE_APART, MIN_CROWD = 1.0, 0.02, 4
COMMON_PRECISION = 0.25  # of m, in case the libraries say nothing of it


class Scores(NamedTuple):
    """Of the genes that have several isoforms."""

    several: np.ndarray  # (locus, gene) which these are
    score: np.ndarray  # (such gene, library, direction)
    information: np.ndarray


def main_directions(residuals: Residuals, spliced: np.ndarray) -> Scores:
    several = spliced.sum(axis=2) > 1
    locus, member = np.nonzero(several)[0], spliced[several]
    values, vectors = np.linalg.eigh(
        residuals.information[locus].astype(float) * member[:, :, None] * member[:, None, :]
    )
    depth = residuals.assigned[locus] @ member[:, :, None] + 1e-9
    information = depth / depth.sum(axis=1, keepdims=True) * np.maximum(values[:, None, -DIRECTIONS:], 0)
    return Scores(several, (residuals.score[locus] * member[:, None, :]) @ vectors[..., -DIRECTIONS:], information)


def spread_evidence(scores: Scores, apart: np.ndarray | float = 0.0) -> np.ndarray:
    """The log evidence (gene, spread), where each library (gene, library, 1) has this chance of standing `apart`."""
    _, score, information = scores
    variance = SPREADS[:, None, None, None] ** 2 * (1 - apart) + apart * APART**2
    kept = 1 / (1 + information * variance)
    total = (information * kept).sum(axis=2) + COMMON_PRECISION
    own = (score**2 * variance * kept + np.log(kept)).sum(axis=2)
    return (own + (score * kept).sum(axis=2) ** 2 / total - np.log(total)).sum(axis=2).T / 2


def _chance_apart(scores: Scores, variance: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """For each library, against the mean of the others, if the gene's squared spread is `variance` (gene, 1, 1)."""
    _, score, information = scores
    kept = 1 / (1 + information * (variance * (1 - apart) + apart * APART**2))
    others = (information * kept).sum(axis=1, keepdims=True) - information * kept + COMMON_PRECISION
    excess = score - information * ((score * kept).sum(axis=1, keepdims=True) - score * kept) / others
    own = np.stack([variance, variance + APART**2]) + 1 / others
    twice_log_evidence = excess**2 * own / (1 + information * own) - np.log1p(information * own)
    near, far = twice_log_evidence.sum(axis=-1, keepdims=True) / 2
    return expit(far - near + logit(CHANCE_APART))


def precisions(residuals: Residuals, spliced: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The precision (locus, library, gene) of log shares about their mean, under the prior `weights`."""
    scores = main_directions(residuals, spliced)
    apart = np.zeros((*scores.score.shape[:2], 1))
    for _ in range(3 if apart.shape[1] >= MIN_CROWD else 0):
        variance = posterior_mean(spread_evidence(scores, apart), weights, SPREADS**2)
        apart = _chance_apart(scores, variance[:, None, None], apart)
        apart *= apart > 0.5
    # Two values that lie a fraction s either side of their mean lie arctanh(s) either side of their mean log.
    log_variances = np.arctanh(np.minimum(SPREADS, 0.99)) ** 2
    variance = posterior_mean(spread_evidence(scores, apart), weights, log_variances)
    precision = np.zeros((*scores.several.shape, apart.shape[1]), np.float32)
    precision[scores.several] = 1 / (variance[:, None] + apart[..., 0] * log_variances[-1])
    return precision.swapaxes(1, 2).copy()
