"""How sharply the abundance model's log density bends. It steers the engines, and changes no answer."""

import jax.numpy as jnp

from models.abundance import SITE, Locus, allocate, by_bias_group, prior
from models.arrays import Array
from models.distributions.fragments import TINY
from models.distributions.shares import TOTAL_SHAPE, pooling_weights

RIDGE = 0.02  # fragments' worth of curvature in every direction
TIED = 10.0  # the precision of pooling at which a library moves half by itself and half with the others


def _diagonal(values: Array) -> Array:
    return values[..., None] * jnp.eye(values.shape[-1], dtype=values.dtype)


def gram(rows: Array, weight: Array) -> Array:
    """The sum over rows of weight * row * row^T."""
    return jnp.swapaxes(rows * weight[..., None], -1, -2) @ rows


def _softmax_curvature(shares: Array, strength: Array) -> Array:
    """The Hessian of the sum over genes of strength * log total, at `shares` (..., gene, isoform)."""
    return _diagonal((strength[..., None] * shares).sum(axis=-2)) - gram(shares, strength)


def gene_shares(locus: Locus, abundance: Array) -> Array:
    """Each isoform's share (..., gene, isoform) of each gene."""
    members = abundance[..., None, :] * locus.spliced
    return members / (members.sum(axis=-1, keepdims=True) + TINY)


def _softened(matrix: Array, absorbed: Array) -> Array:
    """The difference, if it is positive definite."""
    softer = matrix - 0.999 * absorbed
    sound = jnp.isfinite(jnp.linalg.cholesky(softer)).all(axis=(-2, -1), keepdims=True)
    return jnp.where(sound, softer, matrix)


def window_response(locus: Locus, abundance: Array, bias: Array) -> Array:
    """J (bias group, window, isoform): how each window's expected count answers to each log abundance."""
    return bias[..., None] * by_bias_group(locus.exposure * abundance[:, None, :], locus)


def curvature(parameters: dict[str, Array], locus: Locus) -> tuple[Array, Array]:
    """Minus the Hessian in log abundance, kept positive away from the mode.

    Return each library's own block (library, isoform, isoform), and the curvature (isoform, isoform) of a
    move that all libraries make together, which neither pooling nor a shared bias resists.
    """
    log_abundance = parameters[SITE]
    abundance = jnp.exp(log_abundance)
    size = locus.spliced.sum(axis=1)
    pooled = locus.precision > 0
    allocation, shares = allocate(locus, abundance), gene_shares(locus, abundance)
    # The prior on the sum of a gene's totals resists one library's move, but not a move of all.
    parts = abundance * (1 / (locus.spliced @ abundance.sum(axis=0) + (size == 0)) @ locus.spliced)
    pull = TOTAL_SHAPE * (len(abundance) - 1)
    surplus = jnp.maximum(abundance * allocation.biased_length - allocation.assigned + pull * parts, 0)
    diagonal = surplus + prior(locus).padding + RIDGE * (1 + allocation.assigned / 1000)
    own = gram(allocation.responsibility, locus.class_counts) + _diagonal(diagonal)
    released = gram(locus.spliced * parts.sum(axis=0), jnp.full(len(size), pull, own.dtype))

    strength = locus.concentration * size
    own += _softmax_curvature(shares, jnp.maximum(strength * ~pooled - TOTAL_SHAPE, 0))
    ratio = (abundance @ locus.unspliced.T) / (abundance @ locus.spliced.T + TINY)
    odds = ratio * jnp.exp(-locus.unspliced_level)[:, None]
    own += gram(locus.unspliced - shares, 2 * odds / (1 + odds) ** 2)

    weight = pooling_weights(locus.precision)
    mean = ((weight @ locus.spliced) * log_abundance).sum(axis=0)
    dirichlet = _softmax_curvature(gene_shares(locus, jnp.exp(mean)), strength * pooled.any(axis=0))
    precision = locus.precision * (weight < 1)  # a lone pooled library is itself the mean
    scatter = _diagonal(precision @ locus.spliced) - gram(locus.spliced, precision / jnp.maximum(size, 1))
    pooling = scatter + dirichlet / len(own)

    response = window_response(locus, abundance, allocation.bias)
    absorbed = gram(response, 1 / (locus.bias_shape + locus.window_counts))
    if len(absorbed) > 1:
        own = _softened(own, absorbed)
        return own + pooling, _softened(own.sum(axis=0) + dirichlet, released)
    return own + pooling, _softened(own.sum(axis=0) + dirichlet, absorbed[0] + released)


def in_rates(step: dict[str, Array], locus: Locus) -> dict[str, Array]:
    """The part of a step in log abundance that pooling does not resist: a library's own, or else the pooled mean's."""
    common = ((pooling_weights(locus.precision) @ locus.spliced) * step[SITE]).sum(axis=0)
    return {SITE: common + (step[SITE] - common) / (1 + locus.precision @ locus.spliced / TIED)}
