"""The prior on a locus's log abundances theta (library, isoform), in fragments per base.

A gene has the total T in each library, and the unspliced abundance u:

    sum of T over libraries ~ Gamma(1/2, total_rate),    T / that sum ~ Dirichlet(1/2)
    log(u / T) ~ Logistic(unspliced_level, 1)

Separate Gammas would add half a fragment for each library, and many libraries would then outweigh their shared bias.
The gene's isoform shares are Dirichlet(concentration) in each library whose `precision` is 0. The others are
pooled: their log shares scatter normally with that precision, and their weighted mean gives Dirichlet shares.
"""

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints

from models.arrays import Array

TOTAL_SHAPE = 0.5  # Jeffreys' prior for a Poisson rate


def pooling_weights(precision: Array) -> Array:
    """Each library's part (library, gene) in the pooled mean."""
    return precision / jnp.maximum(precision.sum(axis=0), 1e-20)


class IsoformPrior(Distribution):
    """`spliced` and `unspliced` (gene, isoform) mark each gene's isoforms. Isoforms of no gene are padding.

    `log_prob` is up to a constant that depends on the parameters. `sample` needs a positive `total_rate`.
    """

    support = constraints.independent(constraints.real, 2)
    pytree_data_fields = ("spliced", "unspliced", "precision", "concentration", "unspliced_level", "total_rate")

    def __init__(
        self,
        spliced: Array,
        unspliced: Array,
        precision: Array,
        concentration: Array,
        unspliced_level: Array,
        total_rate: Array | float = 0.0,
    ) -> None:
        self.spliced, self.unspliced, self.precision = spliced, unspliced, precision
        self.concentration = concentration
        self.unspliced_level = unspliced_level
        self.total_rate = total_rate
        super().__init__(event_shape=(len(precision), spliced.shape[1]), validate_args=False)

    @property
    def padding(self) -> Array:
        return 1 - (self.spliced + self.unspliced).sum(axis=0)

    def log_prob(self, value: Array) -> Array:
        """Written so that no logarithm feeds another function: the gradient then needs none."""
        size = self.spliced.sum(axis=1)
        pooled = self.precision > 0
        has_unspliced = self.unspliced.sum(axis=1)
        weight = pooling_weights(self.precision) @ self.spliced
        own_shares = self.concentration * ~pooled
        total = jnp.exp(value) @ self.spliced.T + (size == 0)
        unspliced = jnp.exp(value) @ self.unspliced.T

        # Dirichlet shares, Gamma totals and logistic ratios are all products of powers of sums.
        power = own_shares @ self.spliced + has_unspliced @ self.unspliced
        own = (TOTAL_SHAPE + has_unspliced - size * own_shares) * jnp.log(total) - self.total_rate * total
        own -= 2 * has_unspliced * jnp.log(unspliced + total * jnp.exp(self.unspliced_level)[:, None])

        mean = (weight * value).sum(axis=0)
        common_shares = self.concentration * pooled.any(axis=0)
        power += weight * (common_shares @ self.spliced)
        common = -size * common_shares * jnp.log(self.spliced @ jnp.exp(mean) + (size == 0))
        common -= TOTAL_SHAPE * (len(value) - 1) * jnp.log(total.sum(axis=0))
        # The squares of the deviations from the mean, less those of their average within each gene.
        squares = (self.precision @ self.spliced) * (value - mean) ** 2 + self.padding * value**2
        own += self.precision / jnp.maximum(size, 1) * ((value - mean) @ self.spliced.T) ** 2 / 2
        return own.sum() + common.sum() + (power * value - squares / 2).sum()

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            return jax.vmap(lambda key: self.sample(key, sample_shape[1:]))(jax.random.split(key, sample_shape[0]))
        own, common, scatter, total, split, excess = jax.random.split(key, 6)
        precision = self.precision @ self.spliced
        weight = pooling_weights(self.precision) @ self.spliced
        normal = jax.random.normal(scatter, self.event_shape)
        deviation = normal / jnp.sqrt(jnp.where(precision > 0, precision, 1))
        log_share = jnp.where(
            precision > 0,
            jax.random.loggamma(common, self.concentration, self.event_shape[1:])
            + (deviation - (weight * deviation).sum(axis=0)),
            jax.random.loggamma(own, self.concentration, self.event_shape),
        )
        log_share -= jnp.log(jnp.exp(log_share) @ self.spliced.T + 1e-300) @ self.spliced
        log_total = jax.random.loggamma(total, TOTAL_SHAPE, self.precision.shape[1:]) - jnp.log(self.total_rate)
        log_total += jax.nn.log_softmax(jax.random.loggamma(split, TOTAL_SHAPE, self.precision.shape), axis=0)
        log_ratio = self.unspliced_level[:, None] + jax.random.logistic(excess, self.precision.shape)
        spliced = log_share * self.spliced.sum(axis=0) + log_total @ self.spliced
        return spliced + (log_total + log_ratio) @ self.unspliced + self.padding * normal
