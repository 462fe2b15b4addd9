"""The log-normal normal model with a variance for each row (LNNMV), as casper uses it.

x_j ~ Normal(mean of j's block, variance),   mean ~ Normal(centre, spread),   1 / variance ~ Gamma(nu / 2, nu s^2 / 2)
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from models.arrays import Array


class Prior(NamedTuple):
    centre: Array  # mu0
    spread: Array  # tau^2
    degrees: Array  # nu0
    typical_variance: Array  # s0^2


class Groups(NamedTuple):
    """All that the model needs of a row."""

    size: Array  # (group,)
    mean: Array  # (group,)
    squares: Array  # within the groups


def model(values: Array | None, block: Array, blocks: int, prior: Prior) -> None:
    """`block` (library,) says which mean each library has."""
    half = prior.degrees / 2
    variance = numpyro.sample("variance", dist.InverseGamma(half, half * prior.typical_variance))
    means = numpyro.sample("means", dist.Normal(prior.centre, jnp.sqrt(prior.spread)).expand([blocks]))
    numpyro.sample("log_expression", dist.Normal(means[block], jnp.sqrt(variance)), obs=values)


def variance_posterior(row: Groups, prior: Prior) -> dist.InverseGamma:
    """As casper has it: its shape counts every library, though each group's mean has used one up."""
    return dist.InverseGamma(
        (prior.degrees + row.size.sum()) / 2, (prior.degrees * prior.typical_variance + row.squares) / 2
    )


def log_marginal(row: Groups, member: Array, variance: Array, prior: Prior) -> Array:
    """The log density of the row under one pattern (block, group), with the means integrated out."""
    size = member @ row.size
    mean = member @ (row.size * row.mean) / jnp.maximum(size, 1)
    squares = row.squares + row.size @ (row.mean - mean @ member) ** 2
    between = variance + size * prior.spread
    by_block = jnp.log(between / variance) + size * (mean - prior.centre) ** 2 / between
    return -(row.size.sum() * jnp.log(2 * jnp.pi * variance) + squares / variance + by_block.sum()) / 2


def means_posterior(row: Groups, member: Array, variance: Array, prior: Prior) -> tuple[Array, Array]:
    """The mean and variance of each group's mean, under one pattern."""
    uncertainty = 1 / (member @ row.size / variance + 1 / prior.spread)
    mean = uncertainty * (member @ (row.size * row.mean) / variance + prior.centre / prior.spread)
    return mean @ member, uncertainty @ member
