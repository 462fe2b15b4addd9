"""How much a gene's isoform shares differ between libraries, judged with the shares integrated out.

Along each main direction of the gene's information, a library's score u is normal with mean I m and variance
I + I^2 s^2, where I is the library's part of the information, s the spread, and m is common to all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from inference.abundance.allocation import gene_shares, gram, responsibilities
from inference.learning.mixture import posterior_mean
from models.arrays import Array, Locus
from models.distributions.fragments import TINY

SPREADS = np.geomspace(0.03, 2, 13)  # sd of a share over its mean
DIRECTIONS = 6  # of each gene
SATURATION = 100  # fragments of a gene beyond which libraries count about alike towards its average shares
COMMON_PRECISION = 0.25  # of m, in case the libraries say nothing of it
# A library may be an outlier, with a spread of its own, so that a switch in one sample survives.
OUTLIER_SPREAD, OUTLIER_PROBABILITY = 1.0, 0.02
MIN_LIBRARIES = 4  # for one to be an outlier
OUTLIER_ROUNDS = 3


class Scores(NamedTuple):
    score: Array  # u (library, direction)
    information: Array  # I (library, direction)
    gene: Array  # (gene, direction) 1 for each gene's main directions


def common_shares(locus: Locus, abundance: Array, assigned: Array) -> Array:
    """The abundances (library, isoform), were each gene's shares the same in all libraries."""
    depth = assigned @ locus.spliced.T + TINY
    weight = depth / (depth + SATURATION) * locus.sequenced[:, None]
    shares = ((weight / weight.sum(axis=0))[..., None] * gene_shares(locus, abundance)).sum(axis=0)
    return jnp.where(locus.spliced.any(axis=0), abundance @ locus.spliced.T @ shares, abundance)


def share_scores(locus: Locus, abundance: Array, assigned: Array, biased_length: Array) -> Scores:
    """The likelihood's gradient in the log shares at this `abundance`, with the best total for each gene."""
    responsibility = responsibilities(locus, abundance)
    expected = responsibility @ locus.spliced.T @ gene_shares(locus, abundance * biased_length)
    by_class = responsibility * locus.spliced.sum(axis=0) - expected
    information = gram(by_class.reshape(-1, locus.shape[1]), locus.class_counts.ravel())
    # Within genes the information is block diagonal, so each of its eigenvectors belongs to one gene.
    values, vectors = jnp.linalg.eigh(information * (locus.spliced.T @ locus.spliced))
    gene = locus.spliced @ vectors**2 > 0.5
    gene &= jax.lax.cumsum(gene.astype(int), axis=1, reverse=True) <= DIRECTIONS
    depth = (assigned @ locus.spliced.T + 1e-9) * locus.sequenced[:, None]
    score = jnp.einsum("lc,lck->lk", locus.class_counts, by_class) @ vectors
    return Scores(score, depth / depth.sum(axis=0) @ gene * jnp.maximum(values, 0), gene * 1.0)


def _variances(scores: Scores, variance: Array, outlier: Array) -> Array:
    """Of each library (..., library, direction), from each gene's `variance` (..., 1, gene)."""
    return (variance * (1 - outlier) + outlier * OUTLIER_SPREAD**2) @ scores.gene


def spread_evidence(scores: Scores, outlier: Array = 0.0) -> Array:
    """The log evidence (gene, spread), where each library (library, gene) is an `outlier` with this probability."""
    score, information, gene = scores
    variance = _variances(scores, SPREADS[:, None, None] ** 2 * jnp.ones(len(gene)), outlier)
    kept = 1 / (1 + information * variance)
    total = (information * kept).sum(axis=1) + COMMON_PRECISION
    scatter = (score**2 * variance * kept + jnp.log(kept)).sum(axis=1)
    return gene @ (scatter + (score * kept).sum(axis=1) ** 2 / total - jnp.log(total)).T / 2


def _outlier_probability(scores: Scores, variance: Array, outlier: Array) -> Array:
    """Of each library (library, gene) against the mean of the others, if the squared spread is `variance` (gene,)."""
    score, information, gene = scores
    kept = 1 / (1 + information * _variances(scores, variance, outlier))
    others = (information * kept).sum(axis=0) - information * kept + COMMON_PRECISION
    excess = score - information * ((score * kept).sum(axis=0) - score * kept) / others
    either = (jnp.stack([variance, variance + OUTLIER_SPREAD**2]) @ gene)[:, None] + 1 / others
    near, far = (excess**2 * either / (1 + information * either) - jnp.log1p(information * either)) @ gene.T / 2
    return jax.nn.sigmoid(far - near + logit(OUTLIER_PROBABILITY))


def learn_spread(scores: Scores, weights: Array, libraries: Array) -> Array:
    """The sd (library, gene) of log shares about their mean, under the prior `weights` over the `SPREADS`."""

    def find_outliers(_: int, outlier: Array) -> Array:
        variance = posterior_mean(spread_evidence(scores, outlier), weights, SPREADS**2)
        probability = _outlier_probability(scores, variance, outlier)
        return probability * (probability > 0.5) * (libraries >= MIN_LIBRARIES)

    outlier = jnp.zeros((len(scores.score), len(scores.gene)))
    if len(outlier) >= MIN_LIBRARIES:
        outlier = jax.lax.fori_loop(0, OUTLIER_ROUNDS, find_outliers, outlier)
    # Two values that lie a fraction s either side of their mean lie arctanh(s) either side of their mean log.
    log_variances = np.arctanh(np.minimum(SPREADS, 0.99)) ** 2
    return jnp.sqrt(
        posterior_mean(spread_evidence(scores, outlier), weights, log_variances) + outlier * log_variances[-1]
    )
