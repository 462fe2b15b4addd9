"""Censored regression of one gene's exon counts y (subject m, exon j) on its isoforms i.

A variant needs the sites `log_abundance`, `effect`, `coefficients` and `counts`. The test holds any others at their
estimates under no change.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from models.arrays import Array, Gene
from models.distributions.censoring import Censored
from models.priors import CensoredPriors, NegativeBinomialPriors


def log_rate(gene: Gene, priors: CensoredPriors) -> Array:
    """log rate_mj = offset_m + log sum_i l_ij exp(log_abundance_i + group_m effect_i) + x_mj . coefficients"""
    (isoforms, effects), covariates = gene.free.shape, gene.covariates.shape[-1]
    log_abundance = numpyro.sample("log_abundance", dist.Normal(0, priors.log_abundance_sd).expand([isoforms]))
    effect = numpyro.sample("effect", dist.Normal(0, priors.effect_sd).expand([effects]))
    coefficients = numpyro.sample("coefficients", dist.Normal(0, priors.coefficient_sd).expand([covariates]))

    abundance = jnp.exp(log_abundance + gene.group[:, None] * (gene.free @ effect))
    rate = (gene.lengths * abundance[:, None, :]).sum(axis=-1) + ~gene.is_real
    return gene.offset + jnp.log(rate) + (gene.covariates * coefficients).sum(axis=-1)


def model(gene: Gene, priors: CensoredPriors) -> None:
    """y_mj ~ Poisson(rate_mj), of which a count below `lower` or above `upper` says only that it lay there."""
    counts = Censored(log_rate(gene, priors), gene.lower, gene.upper)
    numpyro.sample("counts", counts.mask(gene.is_real), obs=gene.counts)


def negative_binomial(gene: Gene, priors: NegativeBinomialPriors) -> None:
    """The same, with counts whose variance is rate + dispersion rate^2."""
    log_dispersion = numpyro.sample("log_dispersion", dist.Normal(priors.log_dispersion, priors.log_dispersion_sd))
    counts = Censored(log_rate(gene, priors), gene.lower, gene.upper, jnp.exp(-log_dispersion))
    numpyro.sample("counts", counts.mask(gene.is_real), obs=gene.counts)
