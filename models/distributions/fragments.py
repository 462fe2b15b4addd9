"""Fragments as a Poisson process times a Gamma bias per window, with the bias integrated out.

    beta_w ~ Gamma(a_w, a_w),   y_lc ~ Poisson(beta_w(c) r_lc),   Z_w = the sum of the rates r_lc in window w

The joint law of the counts y is that of each window's total Y_w, times that of the counts given the totals.
"""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy
from numpyro.distributions import Distribution, constraints

from models.arrays import Array

TINY = 1e-30  # keeps the logarithms of padding finite


def _log_ratio(count: Array, mean: Array, added: Array | float) -> Array:
    """log((added + mean) / (added + count)), exact to the last digits even when the ratio is near 1."""
    excess = (mean - count) / (added + count)
    return jnp.where(excess > -0.5, jnp.log1p(jnp.maximum(excess, -0.5)), jnp.log((added + mean) / (added + count)))


@jax.custom_jvp
def _count_term(count: Array, mean: Array, added: Array | float) -> Array:
    """(added + count) times the log ratio. Its derivative in the mean needs neither a logarithm nor a branch."""
    return (added + count) * _log_ratio(count, mean, added)


def _by_count(change: Array, _: Array, count: Array, mean: Array, added: Array) -> Array:
    return change * (_log_ratio(count, mean, added) - 1)


def _by_mean(change: Array, _: Array, count: Array, mean: Array, added: Array) -> Array:
    return change * ((added + count) / (added + mean))


def _by_added(change: Array, _: Array, count: Array, mean: Array, added: Array) -> Array:
    return change * (_log_ratio(count, mean, added) + (count - mean) / (added + mean))


_count_term.defjvps(_by_count, _by_mean, _by_added)


class WindowCounts(Distribution):
    """Y ~ negative binomial with mean Z and shape a, so with variance Z + Z^2 / a. Y may be fractional."""

    arg_constraints = {"mean_count": constraints.nonnegative, "bias_shape": constraints.positive}  # noqa: RUF012
    support = constraints.nonnegative

    def __init__(self, mean_count: Array, bias_shape: Array) -> None:
        self.mean_count, self.bias_shape = mean_count, bias_shape
        super().__init__(jnp.broadcast_shapes(mean_count.shape, bias_shape.shape), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        """The value at Z = Y less a deviance, so that single precision keeps the part that varies with Z."""
        shape, total = self.bias_shape, self.bias_shape + value
        saturated = gammaln(total) - gammaln(shape) - gammaln(value + 1)
        saturated += xlogy(value, value / total + TINY) - shape * jnp.log1p(value / shape)
        return saturated + (_count_term(value, self.mean_count, TINY) - _count_term(value, self.mean_count, shape))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        bias_key, count_key = jax.random.split(key)
        bias = jax.random.gamma(bias_key, self.bias_shape, sample_shape + self.batch_shape) / self.bias_shape
        return jax.random.poisson(count_key, bias * self.mean_count)


class ClassCounts(Distribution):
    """y (library, class) given Y: multinomial within each window, with the chances r_lc / Z_w.

    `log_prob` leaves out terms that depend on the counts alone, so a class's rates may lack a common factor.
    It holds whether or not classes nest in windows. `sample` needs them to: `window` (class,) says how.
    """

    arg_constraints = {"rate": constraints.nonnegative}  # noqa: RUF012
    support = constraints.independent(constraints.nonnegative, 2)
    pytree_data_fields = ("rate", "mean_count", "window_counts", "window")

    def __init__(self, rate: Array, mean_count: Array, window_counts: Array, window: Array | None) -> None:
        self.rate = rate
        self.mean_count = mean_count
        self.window_counts = window_counts
        self.window = window
        super().__init__(event_shape=rate.shape, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        return _count_term(value, self.rate, TINY).sum() - _count_term(self.window_counts, self.mean_count, TINY).sum()

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if self.window is None:
            raise ValueError("classes can be drawn only if the locus says which window holds each")
        groups, windows = self.mean_count.shape
        member = self.window == jnp.arange(windows)[:, None]
        rate = self.rate.reshape(groups, 1, -1, len(self.window)) * member[:, None, :]
        chance = rate.reshape(groups, windows, -1) / (self.mean_count[..., None] + TINY)
        totals = self.window_counts.astype(chance.dtype)
        counts = jax.random.multinomial(key, totals, chance, shape=sample_shape + chance.shape)
        return counts.sum(axis=-2).reshape(sample_shape + self.event_shape)
