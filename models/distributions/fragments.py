"""Fragments as a Poisson process times a Gamma bias per window, with the bias integrated out."""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from models.arrays import Array, Candidates, Locus
from models.distributions.marginal import Marginal

TINY = 1e-30  # keeps the logarithms of padding finite
EMPTY = 1e-15  # does the same for counts. A Hessian divides by its square, which single precision must hold
STIRLING_FROM = 12.0  # where three terms of its series are right to 1e-10
STRANGE_VARIANCE = 1.0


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


def _stirling_error(x: Array) -> Array:
    """log x! less Stirling's formula."""
    small, inverse = jnp.minimum(x, STIRLING_FROM), 1 / jnp.maximum(x, STIRLING_FROM)
    exact = gammaln(small + 1) - (small + 0.5) * jnp.log(small) + small - jnp.log(2 * jnp.pi) / 2
    return jnp.where(x < STIRLING_FROM, exact, inverse / 12 - inverse**3 / 360 + inverse**5 / 1260)


def _saturated(count: Array, shape: Array) -> Array:
    """The log probability of a negative binomial count whose mean is that count. No large terms cancel in it."""
    count = count + EMPTY
    errors = _stirling_error(shape + count) - _stirling_error(shape) - _stirling_error(count)
    return errors - (jnp.log(2 * jnp.pi * count) + jnp.log1p(count / shape)) / 2


class WindowCounts(Marginal):
    """Y ~ Poisson(beta Z) with beta ~ Gamma(a, a): negative binomial, with variance Z + Z^2 / a.

    With the probability `strange`, if there is one, beta's variance is greater by `STRANGE_VARIANCE`.
    Y may be fractional. `log_prob` is its value at Z = Y less a deviance, so that single precision keeps the part
    that varies with Z.
    """

    latent = "bias"
    support = dist.constraints.nonnegative
    pytree_data_fields = ("expected", "bias_shape", "strange")

    def __init__(self, expected: Array, bias_shape: Array, strange: Array | None = None) -> None:
        self.expected, self.bias_shape, self.strange = expected, bias_shape, strange
        super().__init__(jnp.broadcast_shapes(jnp.shape(expected), jnp.shape(bias_shape)), validate_args=False)

    def _kinds(self) -> list[tuple[Array, Array]]:
        """The log probability and the shape of each kind of window."""
        if self.strange is None:
            return [(0.0, self.bias_shape)]
        strange_shape = 1 / (1 / self.bias_shape + STRANGE_VARIANCE)
        return [(jnp.log1p(-self.strange), self.bias_shape), (jnp.log(self.strange), strange_shape)]

    def _log_joints(self, value: Array) -> list[Array]:
        return [
            log_prior + _saturated(value, shape) - _count_term(value, self.expected, shape)
            for log_prior, shape in self._kinds()
        ]

    def _gammas(self, log_weights: Sequence[Array], count: Array, expected: Array) -> dist.Distribution:
        """Of beta, where each kind of window has this weight, and `count` fragments have been seen."""
        zero = jnp.zeros(self.batch_shape)
        logits = jnp.stack([zero + log_weight for log_weight in log_weights], axis=-1)
        shapes = jnp.stack([zero + shape for _, shape in self._kinds()], axis=-1)
        gammas = dist.Gamma(shapes + (zero + count)[..., None], shapes + (zero + expected)[..., None])
        return dist.MixtureSameFamily(dist.Categorical(logits=logits, validate_args=False), gammas)

    @property
    def prior(self) -> dist.Distribution:
        return self._gammas([log_prior for log_prior, _ in self._kinds()], 0, 0)

    def given(self, latent: Array) -> dist.Distribution:
        return dist.Poisson(latent * self.expected, validate_args=False)

    def posterior(self, value: Array) -> dist.Distribution:
        return self._gammas(self._log_joints(value), value, self.expected)

    def log_evidence(self, value: Array) -> Array:
        """`log_prob` less Y log(Z / Y), for which the rates of the window's fragments stand."""
        return reduce(jnp.logaddexp, self._log_joints(value))

    def log_prob(self, value: Array) -> Array:
        return self.log_evidence(value) + _count_term(value, self.expected, EMPTY)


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

    def posterior(self, value: Array = None) -> dist.Distribution:
        return self.windows.posterior(self.window_counts)

    def log_prob(self, value: Array) -> Array:
        return _count_term(value, self.rate, EMPTY).sum() + self.windows.log_evidence(self.window_counts).sum()


def class_rates(locus: Locus, abundance: Array) -> Array:
    """The rate (library, class) of fragments from the isoforms and from DNA, before the Gamma bias."""
    return jnp.einsum("lck,lk->lc", locus.weights, abundance + locus.dna)


def locus_counts(locus: Locus, abundance: Array, bias_shape: Array, strange: Array | None = None) -> FragmentCounts:
    """The law of a locus's fragments, for `abundance` (library, isoform) in fragments per base, beside its DNA."""
    rate = class_rates(locus, abundance)
    expected = locus.by_bias_group(jnp.einsum("lwk,lk->lw", locus.exposure, abundance + locus.dna))
    return FragmentCounts(rate, WindowCounts(expected, bias_shape, strange), locus.window_counts, locus.window)


def event_counts(locus: Candidates, fragments: Array) -> FragmentCounts:
    """The law of a splice graph's counts, for `fragments` (library, isoform). Each event is a window of its own."""
    rate = (locus.sequenced[:, None] * fragments) @ locus.exposure.T + locus.noise
    windows = WindowCounts(rate.sum(axis=0, keepdims=True), locus.bias_shape)
    return FragmentCounts(rate, windows, locus.counts.sum(axis=0, keepdims=True), jnp.arange(rate.shape[1]))
