"""The GaGa model, for positive values.

x_j ~ Gamma(shape, shape / mean of j's block),   1 / mean ~ Gamma(a0, a0 / nu),   shape ~ Gamma(b, b / typical_shape)
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from models.arrays import Array


class Prior(NamedTuple):
    concentration: Array  # a0
    inverse_mean: Array  # nu
    shape_concentration: Array  # b
    typical_shape: Array


class Groups(NamedTuple):
    """All that the model needs of a row."""

    size: Array  # (group,)
    total: Array  # (group,)
    log_total: Array  # the sum of all log values


def shape_prior(prior: Prior) -> dist.Distribution:
    return dist.Gamma(prior.shape_concentration, prior.shape_concentration / prior.typical_shape)


def model(values: Array | None, block: Array, blocks: int, prior: Prior) -> None:
    """`block` (library,) says which mean each library has."""
    shape = numpyro.sample("shape", shape_prior(prior))
    means = dist.InverseGamma(prior.concentration, prior.concentration / prior.inverse_mean).expand([blocks])
    numpyro.sample("log_expression", dist.Gamma(shape, shape / numpyro.sample("means", means)[block]), obs=values)


def means_posterior(row: Groups, member: Array, shape: Array, prior: Prior) -> tuple[Array, Array]:
    """The shape and rate of each block's inverse mean, under one pattern (block, group)."""
    rate = prior.concentration / prior.inverse_mean + shape * (member @ row.total)
    return prior.concentration + shape * (member @ row.size), rate


def log_marginal(row: Groups, member: Array, shape: Array, prior: Prior) -> Array:
    """The log density of the row under one pattern, with the means integrated out."""
    after, rate = means_posterior(row, member, shape, prior)
    before = prior.concentration
    by_block = before * jnp.log(before / prior.inverse_mean) - gammaln(before) + gammaln(after) - after * jnp.log(rate)
    return (shape - 1) * row.log_total + row.size.sum() * (shape * jnp.log(shape) - gammaln(shape)) + by_block.sum()
