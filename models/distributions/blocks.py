"""Rows whose groups fall into blocks that share a mean, which is integrated out. A pattern is such a partition."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from models.arrays import Array, Groups
from models.distributions.marginal import Marginal


def _partitions(groups: int) -> Iterator[tuple[int, ...]]:
    if groups == 1:
        yield (0,)
        return
    for earlier in _partitions(groups - 1):
        yield from ((*earlier, block) for block in range(max(earlier) + 2))


def patterns(groups: int) -> np.ndarray:
    """Each group's block (pattern, group), from all equal to all different."""
    return np.array(list(_partitions(groups)))


def blocks_of(row: Groups, pattern: Array) -> Array:
    """1 where a group is in a block (group, block). Blocks that the pattern does not use are empty."""
    groups = row.member.shape[1]
    return jnp.asarray(np.eye(groups)[patterns(groups)])[pattern]


class _Blocks(Marginal):
    latent = "means"
    pytree_data_fields = ("row", "blocks", "each_mean", "scatter")

    def __init__(self, row: Groups, pattern: Array, means: dist.Distribution, scatter: Array) -> None:
        self.row, self.blocks, self.each_mean, self.scatter = row, blocks_of(row, pattern), means, scatter
        super().__init__(event_shape=row.values.shape, validate_args=False)

    @property
    def prior(self) -> dist.Distribution:
        return self.each_mean.expand(self.blocks.shape[1:])

    @property
    def is_real(self) -> Array:
        return self.row.member.any(axis=1)

    def total(self, values: Array) -> Array:
        """Of values (library,) in each block."""
        return (values * jnp.ones(self.event_shape)) @ self.row.member @ self.blocks

    def by_library(self, means: Array) -> Array:
        """Each library's value of an array (block,). It is 1 in the padding."""
        return self.row.member @ (self.blocks @ means) + ~self.is_real


class NormalBlocks(_Blocks):
    """x_j ~ Normal(the mean of j's block, variance), where means are normal. `scatter` is the variance."""

    support = dist.constraints.real_vector

    def given(self, latent: Array) -> dist.Distribution:
        return dist.Normal(self.by_library(latent), jnp.sqrt(self.scatter)).mask(self.is_real)

    def posterior(self, value: Array) -> dist.Normal:
        variance = 1 / (self.total(1) / self.scatter + 1 / self.each_mean.variance)
        mean = variance * (self.total(value) / self.scatter + self.each_mean.mean / self.each_mean.variance)
        return dist.Normal(mean, jnp.sqrt(variance))

    def log_prob(self, value: Array) -> Array:
        size, deviation = self.total(1), value - self.each_mean.mean
        between = self.scatter + size * self.each_mean.variance
        squares = self.total(deviation**2) - self.total(deviation) ** 2 * self.each_mean.variance / between
        by_block = size * jnp.log(2 * jnp.pi * self.scatter) + jnp.log(between / self.scatter) + squares / self.scatter
        return -by_block.sum() / 2


class GammaBlocks(_Blocks):
    """x_j ~ Gamma(shape, shape / the mean of j's block), where means are inverse Gamma. `scatter` is the shape."""

    support = dist.constraints.independent(dist.constraints.positive, 1)

    def given(self, latent: Array) -> dist.Distribution:
        return dist.Gamma(self.scatter, self.scatter / self.by_library(latent)).mask(self.is_real)

    def posterior(self, value: Array) -> dist.InverseGamma:
        prior = self.each_mean
        return dist.InverseGamma(
            prior.concentration + self.scatter * self.total(1), prior.rate + self.scatter * self.total(value)
        )

    def log_prob(self, value: Array) -> Array:
        def log_normaliser(law: dist.InverseGamma) -> Array:
            return gammaln(law.concentration) - law.concentration * jnp.log(law.rate)

        shape, log_total = self.scatter, jnp.log(jnp.where(self.is_real, value, 1)).sum()
        by_block = log_normaliser(self.posterior(value)) - log_normaliser(self.each_mean)
        return (shape - 1) * log_total + self.is_real.sum() * (shape * jnp.log(shape) - gammaln(shape)) + by_block.sum()
