"""What a fit says beside its mode: how sure it is, and the evidence for a bias shape and for genes' spreads."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from models.abundance import SITE, Allocation, Locus, allocate
from models.arrays import Array
from models.curvature import curvature, gene_shares, gram, window_response
from models.distributions.fragments import TINY

EQUAL_SAY = 100  # fragments of a gene beyond which libraries count about alike towards its average shares


class Residuals(NamedTuple):
    assigned: Array  # (library, isoform) fragments
    biased_length: Array  # (library, isoform) bases
    bias: Array  # (bias group, window) posterior mean
    mean_count: Array  # Z (bias group, window)
    leverage: Array  # (bias group, window) how much of a window's excess the abundances take up, 0 to 1
    average: Array  # (library, isoform) log abundance, were each gene's shares the same in all libraries
    score: Array  # (library, isoform) the likelihood's gradient there, at the best total for each gene
    information: Array  # (isoform, isoform) the variance of the scores' sum
    separation: Array  # (isoform, isoform) the precision of one's part in the two's fragments
    # From the curvature at the mode: the first two for each library apart, given the bias.
    variance: Array  # (library, isoform) of log abundance
    covariance: Array  # (library, isoform) of log abundance with the gene's total abundance
    support: Array  # (isoform,) the precision of a log abundance that all libraries share


def _average(locus: Locus, abundance: Array, assigned: Array) -> Array:
    depth = assigned @ locus.spliced.T + TINY
    say = depth / (depth + EQUAL_SAY)
    shares = ((say / say.sum(axis=0))[..., None] * gene_shares(locus, abundance)).sum(axis=0)
    return jnp.where(locus.spliced.any(axis=0), abundance @ locus.spliced.T @ shares, abundance)


def _separation(locus: Locus, abundance: Array, fitted: Allocation) -> Array:
    expected = abundance * fitted.biased_length + 1e-10
    information = gram(fitted.responsibility, locus.class_counts) / expected[:, None] / expected[..., None]
    own = jnp.diagonal(information, axis1=1, axis2=2)
    contrast = own[:, None] + own[..., None] - 2 * information
    return (contrast * (expected[:, None] + expected[..., None]) ** 2).sum(axis=0)


def residuals(parameters: dict[str, Array], locus: Locus) -> Residuals:
    abundance = jnp.exp(parameters[SITE])
    fitted = allocate(locus, abundance)

    # The leverage of log Y, whose variance is 1 / a + 1 / Z, on the abundances that libraries have in common.
    response = window_response(locus, abundance, fitted.bias)
    response /= response.sum(axis=-1, keepdims=True) + TINY
    own, common = curvature(parameters, locus)
    roots = jnp.linalg.cholesky(jnp.concatenate([own, common[None]]))
    inverse_roots = solve_triangular(
        roots, jnp.broadcast_to(jnp.eye(len(common), dtype=own.dtype), roots.shape), lower=True
    )
    covariance = jnp.swapaxes(inverse_roots, 1, 2) @ inverse_roots
    variances = jnp.diagonal(covariance, axis1=1, axis2=2)
    variance = 1 / locus.bias_shape + 1 / (fitted.mean_count + TINY)
    leverage = len(response) * (response @ covariance[-1] * response).sum(axis=-1) / variance

    average = _average(locus, abundance, fitted.assigned)
    responsibility = allocate(locus, average).responsibility
    expected = responsibility @ locus.spliced.T @ gene_shares(locus, average * fitted.biased_length)
    scores = responsibility * locus.spliced.sum(axis=0) - expected
    return Residuals(
        fitted.assigned,
        fitted.biased_length,
        fitted.bias,
        fitted.mean_count,
        jnp.minimum(leverage, 1),
        jnp.log(average),
        jnp.einsum("lc,lck->lk", locus.class_counts, scores),
        gram(scores.reshape(-1, len(common)), locus.class_counts.ravel()),
        _separation(locus, abundance, fitted),
        variances[:-1],
        (covariance[:-1] * (locus.spliced.T @ locus.spliced) * abundance[:, None, :]).sum(axis=-1),
        1 / variances[-1],
    )
