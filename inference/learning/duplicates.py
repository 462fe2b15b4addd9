"""How far PCR duplicates make a library's counts vary beyond Poisson's.

If a molecule is sequenced c times, a count has the variance phi * mean, with phi = E[c^2] / E[c]. That is 1 plus the
mean number of a fragment's copies. Separate molecules can also give the same fragment, the more so where many nearly
do. So the identical fragments are regressed on the nearly identical ones, and the intercept is taken.
"""

import numpy as np
from scipy.optimize import nnls

from data.assignment.placement import Placements
from data.ragged import owners

NEAR = 16  # bases, at each end
MIN_FRAGMENTS, MIN_LOCI = 20, 10
OUTLYING = 0.95  # the quantile at which loci's residuals are cut: a small RNA gives a stack of like fragments


def _alike(locus: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """For each fragment, the others with its start and end."""
    key = (locus << 40) + start.astype(np.int64) * 0x1000003 + (end - start)
    _, inverse, counts = np.unique(key, return_inverse=True, return_counts=True)
    return counts[inverse] - 1


def overdispersion(placed: Placements) -> float:
    """phi, from the uniquely mapped fragments."""
    is_unique = placed.fragments["share"] == 1
    locus, fragments = owners(placed.first_fragment)[is_unique], placed.fragments[is_unique]
    depth = np.bincount(locus)
    if (deep := depth >= MIN_FRAGMENTS).sum() < MIN_LOCI:
        return 1.0
    start, end = fragments["start"], fragments["end"]
    identical, near = (
        np.bincount(locus, _alike(locus, start // step, end // step))[deep] / depth[deep] for step in (1, NEAR)
    )
    design = np.c_[np.ones(deep.sum()), near - identical]
    weight = (1 / depth[deep] + (0.1 + 0.3 * design[:, 1]) ** 2) ** -0.5
    target = weight * identical
    for _ in range(3):
        coefficients = nnls(weight[:, None] * design, target)[0]
        fitted = weight * (design @ coefficients)
        target = np.minimum(weight * identical, fitted + np.quantile(np.abs(weight * identical - fitted), OUTLYING))
    return 1 + float(coefficients[0])
