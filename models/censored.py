"""Censored regression of one gene's exon counts y (subject m, exon j) on its isoforms i.

    log rate_mj = offset_m + log sum_i l_ij exp(log_abundance_i + group_m effect_i) + x_mj . coefficients

A count below `lower` or above `upper` says only that it lay there. Counts are Poisson, or negative binomial.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from models.arrays import Array
from models.distributions.tails import log_constant, log_kernel, log_tail

# Wide enough to change no estimate that the counts determine. Offsets are set so that log abundances are near 0.
PRIOR_SDS = {"log_abundance": 5.0, "effect": 3.0, "coefficients": 10.0}


class Gene(NamedTuple):
    counts: Array  # (subject, exon)
    lengths: Array  # l (subject or 1, exon, isoform); an exon of no isoform is padding
    offset: Array  # (subject,)
    covariates: Array  # x (subject or 1, exon, covariate), each with an sd of about 1
    group: Array  # (subject,) 0 or 1
    free: Array  # (isoform, effect) how the free effects make each isoform's
    lower: Array  # (subject,)
    upper: Array
    shape: Array | None  # of the negative binomial


class Censored(dist.Distribution):
    """A count whose value matters only from `lower` to `upper`."""

    support = dist.constraints.nonnegative
    pytree_data_fields = ("log_rate", "lower", "upper", "dispersion_shape")

    def __init__(self, log_rate: Array, lower: Array, upper: Array, dispersion_shape: Array | None = None) -> None:
        self.log_rate = log_rate
        self.lower = lower
        self.upper = upper
        self.dispersion_shape = dispersion_shape
        super().__init__(jnp.shape(log_rate), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        shape, above, below = self.dispersion_shape, value > self.upper, value < self.lower
        bound = jnp.where(above, self.upper, jnp.maximum(self.lower - 1, 0))
        exact = log_constant(value, shape) + log_kernel(value, self.log_rate, shape)
        return jnp.where(above | below, log_tail(self.log_rate, bound, above, shape), exact)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        rate, shape = jnp.exp(self.log_rate), self.dispersion_shape
        return (dist.Poisson(rate) if shape is None else dist.NegativeBinomial2(rate, shape)).sample(key, sample_shape)


def log_rates(gene: Gene, parameters: dict[str, Array]) -> Array:
    abundance = jnp.exp(parameters["log_abundance"] + gene.group[:, None] * (gene.free @ parameters["effect"]))
    rate = (gene.lengths * abundance[:, None, :]).sum(axis=-1) + ~gene.lengths.any(axis=-1)
    return gene.offset[:, None] + jnp.log(rate) + (gene.covariates * parameters["coefficients"]).sum(axis=-1)


def counts_given(gene: Gene, log_rate: Array) -> dist.Distribution:
    real = jnp.broadcast_to(gene.lengths.any(axis=-1), log_rate.shape)
    return Censored(log_rate, gene.lower[:, None], gene.upper[:, None], gene.shape).mask(real)


def sizes(gene: Gene) -> dict[str, int]:
    """Of each parameter."""
    isoforms, effects = gene.free.shape
    return {"log_abundance": isoforms, "effect": effects, "coefficients": gene.covariates.shape[-1]}


def priors(gene: Gene) -> dict[str, dist.Distribution]:
    return {name: dist.Normal(0.0, PRIOR_SDS[name]).expand([size]) for name, size in sizes(gene).items()}


def model(gene: Gene) -> None:
    parameters = {name: numpyro.sample(name, prior) for name, prior in priors(gene).items()}
    numpyro.sample("counts", counts_given(gene, log_rates(gene, parameters)), obs=gene.counts)


def by_count(gene: Gene, log_rate: Array) -> tuple[Array, Array, Array]:
    """Each count's log likelihood, and its first two derivatives in the log rate."""

    def with_slope(log_rate: Array) -> tuple[Array, Array]:
        return jax.jvp(
            lambda own: counts_given(gene, own).log_prob(gene.counts), (log_rate,), (jnp.ones_like(log_rate),)
        )

    (value, slope), (_, bend) = jax.jvp(with_slope, (log_rate,), (jnp.ones_like(log_rate),))
    return value, slope, bend
