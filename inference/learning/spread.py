"""How much a gene's isoform shares differ between libraries, judged with the shares integrated out.

Along each main direction of the gene's information, a library's score u is normal with mean I m and variance
I + I^2 s^2, where I is the library's part of the information, s the spread, and m is common to all.
"""

import numpy as np

from inference.learning.mixture import posterior_mean
from models.residuals import Residuals

SPREADS = np.geomspace(0.03, 2, 13)  # sd of a share over its mean
DIRECTIONS = 6
COMMON_PRECISION = 0.25  # of m, in case the libraries say nothing of it


def spread_evidence(residuals: Residuals, spliced: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which (locus, gene) have several isoforms, and the log evidence (such gene, spread) of each."""
    several = spliced.sum(axis=2) > 1
    locus, member = np.nonzero(several)[0], spliced[several]
    values, vectors = np.linalg.eigh(residuals.information[locus] * member[:, :, None] * member[:, None, :])
    depth = residuals.assigned[locus] @ member[:, :, None] + 1e-9
    information = depth / depth.sum(axis=1, keepdims=True) * np.maximum(values[:, None, -DIRECTIONS:], 0)
    score = (residuals.score[locus] * member[:, None, :]) @ vectors[..., -DIRECTIONS:]

    variance = SPREADS[:, None, None, None] ** 2
    kept = 1 / (1 + information * variance)
    total = (information * kept).sum(axis=2) + COMMON_PRECISION
    own = (score**2 * variance * kept + np.log(kept)).sum(axis=2)
    return several, (own + (score * kept).sum(axis=2) ** 2 / total - np.log(total)).sum(axis=2).T / 2


def precisions(residuals: Residuals, spliced: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The precision (locus, library, gene) of log shares about their mean, under the prior `weights`."""
    several, evidence = spread_evidence(residuals, spliced)
    precision = np.zeros(several.shape, np.float32)
    # Two values that lie a fraction s either side of their mean lie arctanh(s) either side of their mean log.
    precision[several] = 1 / posterior_mean(evidence, weights, np.arctanh(np.minimum(SPREADS, 0.99)) ** 2)
    return np.repeat(precision[:, None], residuals.score.shape[1], axis=1)
