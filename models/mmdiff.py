"""MMDiff's two models of a row of log expression x with known errors e.

    x_j ~ Normal(intercept + m_j . c + t_j effect, e_j^2 + variance of j's class),   t = +1/2 or -1/2
    1 / variance ~ Gamma(2, 2 rho),   rho ~ Gamma(1.2, 2),   effect ~ Normal(0, v),   1 / v ~ Gamma(1.4, 2)

Under no change there is one class and no effect; under a change, a class for each group.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from models.arrays import Array
from models.distributions.regression import regress

CHANCE_OF_CHANGE = 0.1
INTERCEPT_VARIANCE, COVARIATE_VARIANCE = 25.0, 4.0
RHO_SHAPE, RHO_RATE, CLASS_SHAPE = 1.2, 2.0, 2.0
EFFECT_SHAPE, EFFECT_RATE = 1.4, 2.0


class Observations(NamedTuple):
    values: Array  # x (library,)
    error: Array  # e^2
    design: Array  # (library, column): 1, then m, then t


def _prior_variances(row: Observations) -> Array:
    return jnp.full(row.design.shape[1] - 1, COVARIATE_VARIANCE).at[0].set(INTERCEPT_VARIANCE)


def effect_variance_prior() -> dist.Distribution:
    return dist.InverseGamma(EFFECT_SHAPE, EFFECT_RATE)


def model(row: Observations) -> None:
    """Under a change."""
    rho = numpyro.sample("rho", dist.Gamma(RHO_SHAPE, RHO_RATE))
    variance = numpyro.sample("variance", dist.InverseGamma(CLASS_SHAPE, CLASS_SHAPE * rho).expand([2]))
    effect = numpyro.sample("effect", dist.StudentT(2 * EFFECT_SHAPE, 0, (EFFECT_RATE / EFFECT_SHAPE) ** 0.5))
    others = numpyro.sample("coefficients", dist.Normal(0, jnp.sqrt(_prior_variances(row))))
    sd = jnp.sqrt(row.error + variance[(row.design[:, -1] > 0).astype(int)])
    numpyro.sample("log_expression", dist.Normal(row.design @ jnp.append(others, effect), sd), obs=row.values)


def log_variances_prior(variances: Array) -> Array:
    """Of the classes' variances (class,), with rho integrated out."""
    shape = RHO_SHAPE + CLASS_SHAPE * len(variances)
    each = CLASS_SHAPE * jnp.log(CLASS_SHAPE) - gammaln(CLASS_SHAPE) - (CLASS_SHAPE + 1) * jnp.log(variances)
    rho = RHO_SHAPE * jnp.log(RHO_RATE) - gammaln(RHO_SHAPE) + gammaln(shape)
    return each.sum() + rho - shape * jnp.log(RHO_RATE + CLASS_SHAPE * (1 / variances).sum())


def marginal(row: Observations, variances: Array, effect_variance: Array) -> tuple[Array, Array, Array]:
    """Given the two groups' variances, and for each `effect_variance` (node,), which may be 0: the log density of
    the row with all coefficients integrated out, and the effect's mean and variance.
    """
    weights = 1 / (row.error + variances[(row.design[:, -1] > 0).astype(int)])
    prior = _prior_variances(row)
    fitted = regress(row.values[None], weights[None], row.design, jnp.append(1 / prior, 0))
    estimate, covariance = fitted.coefficients[0, -1], fitted.covariance[0]
    flat = (
        jnp.log(weights / (2 * jnp.pi)).sum()
        - jnp.log(prior).sum()
        + jnp.linalg.slogdet(covariance)[1]
        - fitted.squares[0]
    )
    total = covariance[-1, -1] + effect_variance
    kept = effect_variance / total
    return (flat - jnp.log(total) - estimate**2 / total) / 2, kept * estimate, kept * covariance[-1, -1]
