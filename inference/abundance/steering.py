"""The curvature that steers the engines through a locus. It changes no answer, only the number of steps.

That of the stock model is written out here, which is faster than differentiating it. Any other model gets its own.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
import optax

from inference.abundance.allocation import SITE, allocate, gene_shares, gram, window_response
from inference.engines.batching import in_single_precision
from inference.engines.curvature import Blocks, Curvature, Diagonal, Parts, diagonal, model_curvature
from inference.engines.model import Energy, Model, Parameters, sites_at
from inference.engines.optimise import newton, step_in_rates
from models.arrays import Array, Locus
from models.distributions.fragments import TINY, FragmentCounts
from models.distributions.shares import TOTAL_SHAPE, IsoformPrior, pooling_weights

RIDGE = 0.02  # fragments' worth of curvature in every direction
TIED = 10.0  # the precision of pooling at which a library moves half by itself and half with the others
STOCK_SITES = {SITE: IsoformPrior, "counts": FragmentCounts, "isoform_bias": dist.Normal}


def is_stock(sites: dict[str, Any]) -> bool:
    """Whether a trace has just the stock model's sites and kinds of distribution, whatever their parameters."""
    sampled = {name: site for name, site in sites.items() if site["type"] == "sample"}
    kinds = {name: type(getattr(site["fn"], "base_dist", site["fn"])) for name, site in sampled.items()}
    plain = all(
        site["scale"] is None and not isinstance(site["fn"], dist.MaskedDistribution) for site in sampled.values()
    )
    return kinds == STOCK_SITES and plain and not sampled["isoform_bias"]["is_observed"]


def _softmax_curvature(shares: Array, strength: Array) -> Array:
    """The Hessian of the sum over genes of strength * log total, at `shares` (..., gene, isoform)."""
    return diagonal((strength[..., None] * shares).sum(axis=-2)) - gram(shares, strength)


def _less(matrix: Array, absorbed: Array) -> Array:
    """`matrix` less what is `absorbed`; or `matrix` itself, where that would not be positive definite."""
    softer = matrix - 0.999 * absorbed
    sound = jnp.isfinite(jnp.linalg.cholesky(softer)).all(axis=(-2, -1), keepdims=True)
    return jnp.where(sound, softer, matrix)


def stock_blocks(log_abundance: Array, prior: IsoformPrior, counts: FragmentCounts) -> Blocks:
    """The Hessian of the energy in log abundance, kept positive away from the mode, and in single precision.

    Each library has its block. Neither pooling nor a shared bias resists a move that all libraries make together.
    """
    bias = counts.posterior()
    arrays = log_abundance, prior.locus, prior.concentration, prior.precision, prior.unspliced_level
    log_abundance, locus, concentration, precision, unspliced_level = in_single_precision(arrays)
    bias_mean, bias_scatter = in_single_precision((bias.mean, bias.variance / bias.mean**2))
    abundance = jnp.exp(log_abundance)
    sequenced, size, pooled = locus.sequenced, locus.spliced.sum(axis=1), precision > 0
    allocation, shares = allocate(locus, abundance, bias_mean), gene_shares(locus, abundance)

    # The prior on the sum of a gene's totals resists one library's move, but not a move of all.
    parts = sequenced[:, None] * abundance
    parts *= 1 / (locus.spliced @ parts.sum(axis=0) + (size == 0)) @ locus.spliced
    pull = TOTAL_SHAPE * (sequenced.sum() - 1)
    surplus = jnp.maximum(abundance * allocation.biased_length - allocation.assigned + pull * parts, 0)
    ridge = surplus + (1 - locus.is_real) + RIDGE * (1 + allocation.assigned / 1000)
    by_library = gram(allocation.responsibility, locus.class_counts) + diagonal(ridge)
    released = gram(locus.spliced * parts.sum(axis=0), jnp.full(len(size), pull))

    strength = locus.spliced @ concentration
    by_library += _softmax_curvature(shares, jnp.maximum(strength * ~pooled - TOTAL_SHAPE, 0))
    ratio = (abundance @ locus.unspliced.T) / (abundance @ locus.spliced.T + TINY)
    odds = ratio * jnp.exp(-unspliced_level)[:, None]
    by_library += gram(locus.unspliced - shares, 2 * odds / (1 + odds) ** 2)

    weight = pooling_weights(precision)
    mean = ((weight @ locus.spliced) * log_abundance).sum(axis=0)
    dirichlet = _softmax_curvature(gene_shares(locus, jnp.exp(mean)), strength * pooled.any(axis=0))
    tied = precision * (weight < 1)  # a lone pooled library is itself the mean
    scatter = diagonal(tied @ locus.spliced) - gram(locus.spliced, tied / jnp.maximum(size, 1))

    absorbed = gram(window_response(locus, abundance, bias_mean), bias_scatter)
    if len(absorbed) > 1:  # each library has a bias of its own
        by_library = _less(by_library, absorbed)
    else:
        released += absorbed[0]
    common = _less(jnp.tensordot(sequenced, by_library, 1) + dirichlet, released)
    return Blocks((SITE,), by_library + scatter + dirichlet / sequenced.sum(), common, sequenced)


def _stock_curvature(model: Model, parameters: Parameters) -> Parts:
    sites = sites_at(model, parameters)
    blocks = stock_blocks(parameters[SITE], sites[SITE]["fn"], sites["counts"]["fn"])
    return [blocks, Diagonal(("isoform_bias",), 1 / sites["isoform_bias"]["fn"].variance)]


def curvature(model: Model, energy: Energy, sites: dict[str, Any]) -> Curvature:
    """For a `model` with this trace."""
    return partial(_stock_curvature, model) if is_stock(sites) else model_curvature(energy, SITE)


def optimizer(curvature: Curvature, locus: Locus, spread: Array) -> optax.GradientTransformationExtraArgs:
    """Newton's method, in which the abundances themselves take the part of a step that pooling does not resist."""
    precision = jnp.outer(locus.sequenced, locus.spliced.any(axis=1)) / spread**2

    def unresisted(step: Array) -> Array:
        """A library's own step, or else the pooled mean's."""
        common = ((pooling_weights(precision) @ locus.spliced) * step).sum(axis=0) * locus.sequenced[:, None]
        return common + (step - common) / (1 + precision @ locus.spliced / TIED)

    return optax.chain(newton(curvature), step_in_rates(SITE, unresisted))
