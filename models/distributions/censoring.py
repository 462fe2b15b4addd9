"""Censored Poisson and negative binomial counts. Their tails are found in logs, with derivatives of any order.

As the log rate eta grows, P(Y > k) grows at the rate h(eta) = (k + shape) p P(Y = k), with p = rate / (rate + shape).
So each tail is an integral of h. log h is concave, and the smaller tail is a short Gauss-Legendre sum from eta
outwards; the other is its complement. Nothing underflows, and the cost does not depend on k.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import betaln, gammaln

from models.arrays import Array

DROP = 25.0  # how far log h falls over the range of the sum
SHAPE_STEP = 2e-3  # in logs, of the central difference that differentiates a tail in the shape
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def log_constant(count: Array, shape: Array | None) -> Array:
    """The part of log P(Y = count) that the rate leaves alone. With no `shape`, Y is Poisson."""
    if shape is None:
        return -gammaln(count + 1)
    return -betaln(count + 1, shape) - jnp.log(count + shape) - count * jnp.log(shape)


def log_kernel(count: Array, log_rate: Array, shape: Array | None) -> Array:
    """The part of log P(Y = count) that depends on the rate."""
    rate = jnp.exp(log_rate)
    return count * log_rate - (rate if shape is None else (count + shape) * jnp.log1p(rate / shape))


def _log_growth(log_rate: Array, bound: Array, shape: Array | None) -> Array:
    """log h."""
    extra = 0.0 if shape is None else jnp.log1p(bound / shape)
    return log_constant(bound, shape) + extra + log_kernel(bound + 1, log_rate, shape)


def _smaller_tail(log_rate: Array, bound: Array, shape: Array | None) -> Array:
    """log P(Y > bound) if the rate is below bound + 1, else log P(Y <= bound)."""
    rate, power = jnp.exp(log_rate), bound + 1
    direction = jnp.where(rate < power, -1.0, 1.0)
    inverse = 0.0 if shape is None else 1 / shape
    pull = rate * (1 + power * inverse) / (1 + rate * inverse)

    def fall(distance: Array) -> Array:
        change = jnp.expm1(direction * distance)
        lost = pull * change if shape is None else (power + shape) * jnp.log1p(change * rate / (rate + shape))
        return lost - power * direction * distance

    slope = jnp.abs(pull - power)
    curvature = pull / (1 + rate * inverse)
    reach = 2 * DROP / (slope + jnp.sqrt(slope**2 + 2 * DROP * curvature))
    for _ in range(3):
        value, steepness = jax.jvp(fall, (reach,), (jnp.ones_like(reach),))
        reach -= (value - DROP) / steepness
    heights = jnp.exp(-jax.vmap(fall)(jnp.multiply.outer((_NODES + 1) / 2, reach)))
    return _log_growth(log_rate, bound, shape) + jnp.log(reach / 2 * jnp.tensordot(_WEIGHTS, heights, 1))


@jax.custom_jvp
def log_tail(log_rate: Array, bound: Array, above: Array, shape: Array | None) -> Array:
    """log P(Y > bound) where `above`, else log P(Y <= bound)."""
    smaller = _smaller_tail(log_rate, bound, shape)
    return jnp.where(above == (jnp.exp(log_rate) < bound + 1), smaller, jnp.log1p(-jnp.exp(smaller)))


def _log_tail_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    log_rate, bound, above, shape = primals
    value = log_tail(*primals)
    change = jnp.zeros_like(value)
    if not isinstance(tangents[0], SymbolicZero):
        change += jnp.where(above, 1, -1) * jnp.exp(_log_growth(log_rate, bound, shape) - value) * tangents[0]
    if shape is not None and not isinstance(tangents[3], SymbolicZero):
        less, more = (log_tail(log_rate, bound, above, shape * np.exp(step)) for step in (-SHAPE_STEP, SHAPE_STEP))
        change += (more - less) / (2 * SHAPE_STEP * shape) * tangents[3]
    return value, change


log_tail.defjvp(_log_tail_jvp, symbolic_zeros=True)


class Censored(dist.Distribution):
    """A count whose value matters only from `lower` to `upper`. With no `concentration` it is Poisson."""

    support = dist.constraints.nonnegative
    pytree_data_fields = ("log_rate", "lower", "upper", "concentration")

    def __init__(self, log_rate: Array, lower: Array, upper: Array, concentration: Array | None = None) -> None:
        self.log_rate, self.lower, self.upper, self.concentration = log_rate, lower, upper, concentration
        super().__init__(jnp.shape(log_rate), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        shape, above, below = self.concentration, value > self.upper, value < self.lower
        bound = jnp.where(above, self.upper, jnp.maximum(self.lower - 1, 0))
        exact = log_constant(value, shape) + log_kernel(value, self.log_rate, shape)
        return jnp.where(above | below, log_tail(self.log_rate, bound, above, shape), exact)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        rate, shape = jnp.exp(self.log_rate), self.concentration
        return (dist.Poisson(rate) if shape is None else dist.NegativeBinomial2(rate, shape)).sample(key, sample_shape)
