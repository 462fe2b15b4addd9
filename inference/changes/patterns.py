"""Plain LNNMV and GaGa: the chance of each pattern of expression over two or more groups."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, polygamma
from scipy.special import softmax

from data.errors import InputError
from inference.changes.verdicts import Verdict, beyond, mix
from inference.engines.batching import batched, map_chunks, take
from inference.engines.quadrature import evenly, log_spaced, maximise
from models import gaga, lnnmv
from models.arrays import Array
from models.patterns import membership, patterns

MAX_GROUPS = 5  # which have 52 patterns
CHUNK, PRIOR_ROWS, NODES = 512, 10_000, 40


class ByPattern(NamedTuple):
    """Arrays are (row, pattern), or (row, pattern, group) for the moments of each group's mean."""

    log_marginal: Any
    mean: Any
    variance: Any


class Patterned(NamedTuple):
    prior: Any  # the model's
    blocks: np.ndarray  # (pattern, group)
    weights: np.ndarray  # (pattern,)
    fitted: ByPattern

    @property
    def chances(self) -> np.ndarray:
        return softmax(self.fitted.log_marginal + np.log(self.weights), axis=1)

    def verdict(self, first: int, second: int, threshold: float) -> Verdict:
        """On the mean of one group less that of another."""
        differ, fitted = self.blocks[:, first] != self.blocks[:, second], self.fitted
        mean = fitted.mean[..., first] - fitted.mean[..., second]
        variance = fitted.variance[..., first] + fitted.variance[..., second]
        return mix(
            Verdict(*(field[:, differ] for field in (self.chances, mean, variance, beyond(mean, variance, threshold))))
        )


def _lnnmv(row: lnnmv.Groups, prior: lnnmv.Prior, members: Array) -> ByPattern:
    variance = lnnmv.variance_posterior(row, prior).mean

    def one(member: Array) -> ByPattern:
        return ByPattern(
            lnnmv.log_marginal(row, member, variance, prior), *lnnmv.means_posterior(row, member, variance, prior)
        )

    return jax.vmap(one)(members)


def _gaga(row: gaga.Groups, prior: gaga.Prior, members: Array) -> ByPattern:
    def one(member: Array) -> ByPattern:
        # The shape's posterior is close to a Gamma with these parameters, which place the nodes.
        size = member @ row.size
        unevenness = size @ jnp.log(jnp.where(size > 0, member @ row.total / jnp.maximum(size, 1), 1)) - row.log_total
        concentration = prior.shape_concentration + (size.sum() - (size > 0).sum()) / 2
        centre = concentration / (prior.shape_concentration / prior.typical_shape + unevenness)
        low = centre * jnp.exp(-5 / concentration**0.5 - 10 / concentration)
        high = centre * (1 + 8 / concentration**0.5)
        nodes, log_weights = jax.lax.stop_gradient(log_spaced(low, high, NODES))
        joint = jax.vmap(gaga.log_marginal, (None, None, 0, None))(row, member, nodes, prior)
        joint = joint + gaga.shape_prior(prior).log_prob(nodes) + log_weights
        chance = jax.nn.softmax(joint)
        shape, rate = jax.vmap(gaga.means_posterior, (None, None, 0, None))(row, member, nodes, prior)
        means = rate * jnp.exp(-digamma(shape))
        return ByPattern(
            jax.nn.logsumexp(joint),
            chance @ means @ member,
            chance @ (means**2 * polygamma(1, shape)) @ member,
        )

    return jax.vmap(one)(members)


def _lnnmv_prior(parameters: Any, fixed: Any) -> lnnmv.Prior:
    return lnnmv.Prior(parameters[0], np.e ** parameters[1], *fixed)


def _gaga_prior(parameters: Any, _: Any) -> gaga.Prior:
    return gaga.Prior(*np.e ** parameters[:4])


_MODELS: dict[str, Any] = {
    "lnnmv": (_lnnmv, _lnnmv_prior),
    "gaga": (_gaga, _gaga_prior),
}


def _by_pattern(row: Any, parameters: Array, fixed: Array, members: Array, name: str) -> ByPattern:
    function, make_prior = _MODELS[name]
    return function(row, make_prior(parameters, fixed), members)


def _marginal(row: Any, parameters: Array, **others: Any) -> tuple[Array, Array]:
    """The parameters end with the patterns' log weights."""

    def mixture(parameters: Array) -> Array:
        log_marginal = _by_pattern(row, parameters, **others).log_marginal
        return jax.nn.logsumexp(log_marginal + jax.nn.log_softmax(parameters[-len(log_marginal) :]))

    return jax.value_and_grad(mixture)(parameters)


_marginals, _fits = (batched(function, double=True, static=("name",)) for function in (_marginal, _by_pattern))


def _fit(name: str, rows: Any, start: np.ndarray, fixed: np.ndarray, all_differ: bool) -> Patterned:
    if rows.size.shape[1] > MAX_GROUPS:
        raise InputError(f"--model {name} takes up to {MAX_GROUPS} groups: use the default model")
    blocks = patterns(rows.size.shape[1])[-1 if all_differ else 0 :]
    sample = take(rows, evenly(len(rows.size), PRIOR_ROWS))
    options = {"fixed": fixed, "members": membership(blocks), "name": name}
    bounds = [(value - 12, value + 12) for value in start] + [(-10, 10)] * len(blocks)
    best = maximise(
        lambda x: map_chunks(_marginals, CHUNK, sample, parameters=x, **options),
        np.r_[start, np.zeros(len(blocks))],
        bounds,
        tolerance=1e-12,
    )
    fitted = map_chunks(_fits, CHUNK, rows, parameters=best, **options)
    return Patterned(_MODELS[name][1](best, fixed), blocks, softmax(best[-len(blocks) :]), fitted)


def _sums(values: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    member = np.eye(group.max() + 1)[group]
    return np.ones_like(values) @ member, values @ member


def lnnmv_groups(values: np.ndarray, group: np.ndarray) -> lnnmv.Groups:
    size, total = _sums(values, group)
    return lnnmv.Groups(size, total / size, ((values - (total / size)[:, group]) ** 2).sum(axis=1))


def fit_lnnmv(values: np.ndarray, group: np.ndarray, all_differ: bool = False) -> Patterned:
    """`values` is (row, library), and `group` numbers the libraries' groups. Each row's variance is plugged in."""
    rows = lnnmv_groups(values, group)
    variance = rows.squares / (len(group) - group.max() - 1)
    degrees = 4 + 2 * variance.mean() ** 2 / (variance.var() + 1e-9 * variance.mean() ** 2)
    start = np.array([values.mean(), np.log(values.mean(axis=1).var() + 0.01)])
    return _fit("lnnmv", rows, start, np.array([degrees, variance.mean() * (degrees - 2) / degrees]), all_differ)


def positive(values: np.ndarray) -> np.ndarray:
    """Shifted, if need be, so that the least is 1."""
    return values + (1 - values.min()) * (values.min() <= 0)


def fit_gaga(values: np.ndarray, group: np.ndarray, all_differ: bool = False) -> Patterned:
    """As `fit_lnnmv`. Each row's shape is integrated out."""
    values, within = positive(values), lnnmv_groups(values, group).squares / (len(group) - group.max() - 1)
    inverse = 1 / values.mean(axis=1)
    start = np.log(
        [inverse.mean() ** 2 / (inverse.var() + 1e-6), inverse.mean(), 2, np.median(1 / (inverse**2 * within + 1e-9))]
    )
    return _fit("gaga", gaga.Groups(*_sums(values, group), np.log(values).sum(axis=1)), start, np.zeros(1), all_differ)
