"""PGseq as published: the abundance likelihood with exon pieces as both its classes and its windows.

beta_i ~ Gamma(a, a),    y_ir ~ Poisson(beta_i w_r l_i sum_k M_ik m_rk)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import digamma, polygamma

from models.abundance import Locus, observe
from models.arrays import Array

MAX_LOG_SHAPE = 14.0  # pieces with no overdispersion would send the shape to infinity


def from_roots(root_abundance: Array, root_variance: Array) -> tuple[Array, Array]:
    """m and a. In their square roots, a maximum at m = 0 or at the greatest a is an ordinary smooth one."""
    return root_abundance**2, 1 / (root_variance**2 + jnp.exp(-MAX_LOG_SHAPE))


def model(locus: Locus) -> None:
    """With no priors, so that its mode is the maximum of the likelihood."""
    libraries, _, isoforms = locus.weights.shape
    roots = numpyro.sample("root_abundance", dist.ImproperUniform(dist.constraints.real, (), (libraries, isoforms)))
    abundance, shape = from_roots(
        roots, numpyro.sample("root_variance", dist.ImproperUniform(dist.constraints.real, (), ()))
    )
    observe(locus._replace(bias_shape=shape * locus.bias_shape), abundance)


def expression(mean: Array, shape: Array) -> dist.Distribution:
    """The normalised count t ~ Poisson(beta m): negative binomial, with the variance m + m^2 / a."""
    return dist.NegativeBinomial2(mean, shape)


def log_rate_moments(mean: Array, shape: Array) -> tuple[Array, Array]:
    """The mean and sd of log(beta m)."""
    return jnp.log(mean) + digamma(shape) - jnp.log(shape), jnp.sqrt(polygamma(1, shape))
