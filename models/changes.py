"""The default model of change: the LNNMV hierarchy with measurement error, for one row of log expression x.

    x_j ~ Normal(z_j . c + t_j effect, variance + e_j^2)
    variance ~ scaled inverse chi-square(degrees, s^2(level)),    effect ~ 0, or one of the normal `KINDS`

e_j is library j's measurement error. `hierarchy` states this. `model` is the same with c and
the effect integrated out, and with the libraries' relative weights fixed at a first estimate of the variance.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from models.arrays import Array

KNOTS = np.linspace(0, 1, 4)  # between which log s^2 is a straight line in `level`
# The mean and sd of each kind of effect, in natural logs. None centres on 0: that would credit rows near 0 with
# changes merely because others lie far from it, and so understate the false share.
_sizes = np.geomspace(0.15, 4.8, 6)
KINDS = np.c_[np.r_[-_sizes, _sizes], 0.35 * np.tile(_sizes, 2)]
NO_EFFECT, ANY_EFFECT = np.array([[0.0, 0.0]]), np.array([[0.0, 100.0]])
COEFFICIENT_SD = 30.0


class Contrast(NamedTuple):
    """What a weighted regression leaves of a row."""

    estimate: Array  # of the effect
    uncertainty: Array  # its variance, were the row's variance as assumed
    squares: Array  # of the weighted residuals
    degrees: Array  # of freedom
    error: Array  # the typical e^2
    assumed: Array  # the variance plus `error` that the weights stand for
    level: Array  # how deep the row is, from 0 to 1


class Observations(NamedTuple):
    values: Array  # x (library,)
    error: Array  # e^2
    design: Array  # (library, column): z, then t
    level: Array


def variance_prior(prior: Array, level: Array) -> dist.Distribution:
    """`prior` is the log of the degrees, then log s^2 at each knot."""
    half = jnp.exp(prior[0]) / 2
    return dist.InverseGamma(half, half * jnp.exp(jnp.interp(level, jnp.array(KNOTS.tolist()), prior[1:])))


def stretch(row: Contrast, variance: Array) -> Array:
    return (variance + row.error) / row.assumed


def model(row: Contrast, prior: Array, kind: Array) -> None:
    factor = stretch(row, numpyro.sample("variance", variance_prior(prior, row.level)))
    numpyro.sample("squares", dist.Gamma(row.degrees / 2, 1 / (2 * factor)), obs=row.squares)
    numpyro.sample(
        "estimate", dist.Normal(kind[0], jnp.sqrt(factor * row.uncertainty + kind[1] ** 2)), obs=row.estimate
    )


def effect_posterior(row: Contrast, variance: Array, kind: Array) -> tuple[Array, Array]:
    """The effect's mean and variance, given the row's variance and the effect's kind."""
    uncertainty = stretch(row, variance) * row.uncertainty
    kept = kind[1] ** 2 / (kind[1] ** 2 + uncertainty)
    return kind[0] + kept * (row.estimate - kind[0]), kept * uncertainty


def hierarchy(row: Observations, prior: Array, weights: Array) -> None:
    """For a row that changes. `weights` are those of the `KINDS`."""
    variance = numpyro.sample("variance", variance_prior(prior, row.level))
    effect = numpyro.sample("effect", dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(*KINDS.T)))
    others = numpyro.sample("coefficients", dist.Normal(0, COEFFICIENT_SD).expand([row.design.shape[1] - 1]))
    sd = jnp.sqrt(variance + row.error)
    numpyro.sample("log_expression", dist.Normal(row.design @ jnp.append(others, effect), sd), obs=row.values)
