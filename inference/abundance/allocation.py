"""Where a locus's fragments go, given its abundances."""

from typing import NamedTuple

import jax.numpy as jnp

from models.arrays import Array, Locus
from models.distributions.fragments import TINY, class_rates

SITE = "log_abundance"


class Allocation(NamedTuple):
    responsibility: Array  # (library, class, isoform) the probability that a fragment came from each isoform
    assigned: Array  # (library, isoform) fragments
    biased_length: Array  # (library, isoform) bases: E summed over windows, each times its bias


def gram(rows: Array, weight: Array) -> Array:
    """The sum over rows of weight * row * row^T."""
    return (rows * weight[..., None]).mT @ rows


def gene_shares(locus: Locus, abundance: Array) -> Array:
    """Each isoform's share (..., gene, isoform) of each gene."""
    members = abundance[..., None, :] * locus.spliced
    return members / (members.sum(axis=-1, keepdims=True) + TINY)


def responsibilities(locus: Locus, abundance: Array) -> Array:
    """The probability (library, class, isoform) that a fragment of a class came from each isoform."""
    return locus.weights * abundance[:, None, :] / (class_rates(locus, abundance)[..., None] + TINY)


def window_response(locus: Locus, abundance: Array, bias: Array) -> Array:
    """How each window's expected count (bias group, window, isoform) answers to each log abundance."""
    return bias[..., None] * locus.by_bias_group(locus.exposure * abundance[:, None, :])


def allocate(locus: Locus, abundance: Array, bias: Array) -> Allocation:
    """`bias` (bias group, window) is the posterior mean at this `abundance` (library, isoform)."""
    responsibility = responsibilities(locus, abundance)
    return Allocation(
        responsibility=responsibility,
        assigned=jnp.einsum("lc,lck->lk", locus.class_counts, responsibility),
        biased_length=jnp.einsum("lw,lwk->lk", jnp.broadcast_to(bias, locus.exposure.shape[:2]), locus.exposure),
    )
