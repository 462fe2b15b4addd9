"""Fragments as a Poisson process times a Gamma bias per window, with the bias integrated out."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln, xlogy

from models.arrays import Array, Candidates, Locus
from models.distributions.marginal import Marginal

TINY = 1e-30  # keeps the logarithms of padding finite
EMPTY = 1e-15  # does the same for counts. A Hessian divides by its square, which single precision must hold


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


def _saturated(count: Array, shape: Array) -> Array:
    """The log probability of a negative binomial count whose mean is that count."""
    total = shape + count
    factorials = gammaln(total) - gammaln(shape) - gammaln(count + 1)
    return factorials + xlogy(count, count / total + TINY) - shape * jnp.log1p(count / shape)


class WindowCounts(Marginal):
    """Y ~ Poisson(beta Z) with beta ~ Gamma(a, a): negative binomial, with variance Z + Z^2 / a.

    Y may be fractional. `log_prob` is its value at Z = Y less a deviance, so that single precision keeps the part
    that varies with Z.
    """

    latent = "bias"
    support = dist.constraints.nonnegative
    pytree_data_fields = ("expected", "bias_shape")

    def __init__(self, expected: Array, bias_shape: Array) -> None:
        self.expected, self.bias_shape = expected, bias_shape
        super().__init__(jnp.broadcast_shapes(jnp.shape(expected), jnp.shape(bias_shape)), validate_args=False)

    @property
    def prior(self) -> dist.Distribution:
        return dist.Gamma(self.bias_shape, self.bias_shape).expand(self.batch_shape)

    def given(self, latent: Array) -> dist.Distribution:
        return dist.Poisson(latent * self.expected, validate_args=False)

    def posterior(self, value: Array) -> dist.Gamma:
        return dist.Gamma(self.bias_shape + value, self.bias_shape + self.expected)

    def log_prob(self, value: Array) -> Array:
        deviance = _count_term(value, self.expected, self.bias_shape) - _count_term(value, self.expected, EMPTY)
        return _saturated(value, self.bias_shape) - deviance


class FragmentCounts(Marginal):
    """y_lc ~ Poisson(beta_w(c) rate_lc) over (library, class), where beta is the bias of the `windows`:

        log p = sum y log rate + sum_w [lgamma(a + Y) - lgamma(a) + a log a - (a + Y) log(a + Z)] + constant

    The constant depends on the counts alone, so a class's rates may lack a common factor. Y are the `window_counts`.
    `log_prob` holds whether or not classes nest in windows. `sample` needs them to: `window` (class,) says how.
    """

    latent = "bias"
    support = dist.constraints.independent(dist.constraints.nonnegative, 2)
    pytree_data_fields = ("rate", "windows", "window_counts", "window")

    def __init__(self, rate: Array, windows: WindowCounts, window_counts: Array, window: Array | None) -> None:
        self.rate, self.windows, self.window_counts, self.window = rate, windows, window_counts, window
        super().__init__(event_shape=rate.shape, validate_args=False)

    @property
    def prior(self) -> dist.Distribution:
        return self.windows.prior

    def given(self, latent: Array) -> dist.Distribution:
        if self.window is None:
            raise NotImplementedError("fragments can be drawn only if the locus says which window holds each class")
        return dist.Poisson(latent[:, self.window] * self.rate, validate_args=False)

    def posterior(self, value: Array = None) -> dist.Gamma:
        return self.windows.posterior(self.window_counts)

    def log_prob(self, value: Array) -> Array:
        counts, shape = self.window_counts, self.windows.bias_shape
        by_window = _saturated(counts, shape) - _count_term(counts, self.windows.expected, shape)
        return _count_term(value, self.rate, EMPTY).sum() + by_window.sum()


def class_rates(locus: Locus, abundance: Array) -> Array:
    """The rate (library, class) of fragments from the isoforms and from DNA, before the Gamma bias."""
    return jnp.einsum("lck,lk->lc", locus.weights, abundance + locus.dna)


def locus_counts(locus: Locus, abundance: Array, bias_shape: Array) -> FragmentCounts:
    """The law of a locus's fragments, for `abundance` (library, isoform) in fragments per base, beside its DNA."""
    rate = class_rates(locus, abundance)
    expected = locus.by_bias_group(jnp.einsum("lwk,lk->lw", locus.exposure, abundance + locus.dna))
    return FragmentCounts(rate, WindowCounts(expected, bias_shape), locus.window_counts, locus.window)


def event_counts(locus: Candidates, fragments: Array) -> FragmentCounts:
    """The law of a splice graph's counts, for `fragments` (library, isoform). Each event is a window of its own."""
    rate = (locus.sequenced[:, None] * fragments) @ locus.exposure.T + locus.noise
    windows = WindowCounts(rate.sum(axis=0, keepdims=True), locus.bias_shape)
    return FragmentCounts(rate, windows, locus.counts.sum(axis=0, keepdims=True), jnp.arange(rate.shape[1]))
