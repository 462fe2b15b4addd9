"""The prior on a locus's log abundances theta (library, isoform), in fragments per base.

A gene has the total T in each library, and the unspliced abundance u:

    sum of T over libraries ~ Gamma(1/2, total_rate),    T / that sum ~ Dirichlet(1/2)
    log(u / T) ~ Logistic(unspliced_level, 1)

Separate Gammas would add half a fragment for each library, and many libraries would then outweigh their shared bias.
The gene's isoform shares are Dirichlet(concentration) in each library whose `spread` is infinite. The others
are pooled: their log shares scatter normally with that sd, and their weighted mean gives Dirichlet shares.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints

from models.arrays import Array, Locus
from models.distributions.fragments import TINY

TOTAL_SHAPE = 0.5  # Jeffreys' prior for a Poisson rate


def pooling_weights(precision: Array) -> Array:
    """Each library's part (library, gene) in the pooled mean."""
    return precision / jnp.maximum(precision.sum(axis=0), 1e-20)


class IsoformPrior(Distribution):
    """Over a locus's cells (library, isoform). Those of the padding are standard normal.

    `concentration` is (isoform,), `spread` (library, gene) and `unspliced_level` (library,); or each is one number.
    """

    support = constraints.independent(constraints.real, 2)
    pytree_data_fields = ("locus", "concentration", "precision", "unspliced_level", "total_rate")

    def __init__(
        self, locus: Locus, concentration: Array, spread: Array, unspliced_level: Array, total_rate: Array
    ) -> None:
        self.locus, self.total_rate = locus, total_rate
        self.concentration = jnp.broadcast_to(concentration, locus.shape[1:])
        self.precision = jnp.outer(locus.sequenced, locus.spliced.any(axis=1)) / spread**2
        self.unspliced_level = jnp.broadcast_to(unspliced_level, locus.sequenced.shape)
        super().__init__(event_shape=locus.shape, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        """Dirichlet shares, Gamma totals and logistic ratios are all products of powers of sums.

        It is written so that no logarithm feeds another function: the gradient then needs none.
        """
        spliced, unspliced, sequenced = self.locus.spliced, self.locus.unspliced, self.locus.sequenced
        size, has_unspliced = spliced.sum(axis=1), unspliced.sum(axis=1)
        pooled = self.precision > 0
        total = jnp.exp(value) @ spliced.T + (size == 0)
        with_unspliced = jnp.exp(value) @ unspliced.T + total * jnp.exp(self.unspliced_level)[:, None]

        strength, unpooled = spliced @ self.concentration, 1.0 - pooled
        power = self.concentration * (unpooled @ spliced) + has_unspliced @ unspliced
        by_library = (TOTAL_SHAPE + has_unspliced - strength * unpooled) * jnp.log(total) - self.total_rate * total
        by_library -= 2 * has_unspliced * jnp.log(with_unspliced)

        weight = pooling_weights(self.precision) @ spliced
        mean = (weight * value).sum(axis=0)
        power += weight * self.concentration
        by_gene = -strength * pooled.any(axis=0) * jnp.log(spliced @ jnp.exp(mean) + (size == 0))
        by_gene -= TOTAL_SHAPE * (sequenced.sum() - 1) * jnp.log(sequenced @ total)

        # The squares of the deviations from the mean, less those of their average within each gene.
        squares = (self.precision @ spliced) * (value - mean) ** 2 + (1 - self.locus.is_real) * value**2
        by_library += self.precision / jnp.maximum(size, 1) * ((value - mean) @ spliced.T) ** 2 / 2
        by_cell = sequenced[:, None] * power * value - squares / 2
        return (sequenced @ by_library).sum() + by_gene.sum() + by_cell.sum() + self._log_normaliser()

    def _log_normaliser(self) -> Array:
        """The terms in the hyperparameters alone. They matter to a model that makes one of those a site."""
        spliced, sequenced = self.locus.spliced, self.locus.sequenced
        size = spliced.sum(axis=1)
        pooled, is_gene = self.precision > 0, size > 0
        dirichlet = gammaln(spliced @ self.concentration + ~is_gene) - spliced @ gammaln(self.concentration)
        scatter = jnp.log(jnp.where(pooled, self.precision, 1)).sum(axis=0)
        scatter -= jnp.log(jnp.where(pooled.any(axis=0), self.precision.sum(axis=0), 1))
        by_gene = (sequenced @ ~pooled + pooled.any(axis=0)) * dirichlet + (size - 1) * scatter / 2
        by_gene += self.locus.unspliced.sum(axis=1) * (sequenced @ self.unspliced_level)
        return is_gene @ (by_gene + TOTAL_SHAPE * jnp.log(self.total_rate))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if sample_shape:
            return jax.vmap(lambda key: self.sample(key, sample_shape[1:]))(jax.random.split(key, sample_shape[0]))
        spliced, sequenced = self.locus.spliced, self.locus.sequenced
        share_key, normal_key, total_key, ratio_key = jax.random.split(key, 4)
        libraries, genes = self.precision.shape

        # The first row of each array of Gamma draws is for all the libraries together.
        log_gammas = jax.random.loggamma(share_key, self.concentration, (1 + libraries, spliced.shape[1]))
        precision = self.precision @ spliced
        normal = jax.random.normal(normal_key, self.event_shape)
        deviation = normal / jnp.sqrt(jnp.where(precision > 0, precision, 1))
        deviation -= (pooling_weights(self.precision) @ spliced * deviation).sum(axis=0)
        log_share = jnp.where(precision > 0, log_gammas[0] + deviation, log_gammas[1:])
        log_share -= jnp.log(jnp.exp(log_share) @ spliced.T + TINY) @ spliced

        log_gammas = jax.random.loggamma(total_key, TOTAL_SHAPE, (1 + libraries, genes))
        log_split = log_gammas[1:] - jax.nn.logsumexp(log_gammas[1:], axis=0, b=sequenced[:, None])
        log_total = log_gammas[0] - jnp.log(self.total_rate) + log_split
        log_ratio = self.unspliced_level[:, None] + jax.random.logistic(ratio_key, (libraries, genes))
        value = log_share * spliced.sum(axis=0) + log_total @ spliced + (log_total + log_ratio) @ self.locus.unspliced
        return jnp.where(self.locus.is_real, value, normal)
