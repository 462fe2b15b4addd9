"""A model of expression joined to the engines. Each function takes a table's rows, stacked as the model takes them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from data.errors import InputError
from inference.changes.effects import EffectPosterior, mix
from inference.engines.batching import as_key, batched, chunk_size, map_chunks
from inference.engines.integrate import Nodes, about_modes, draw, integrate, moments
from inference.engines.model import Model, Site
from inference.learning.hyperparameters import Free, maximise, unconstrained, with_free
from models.arrays import Array, Contrast, Groups
from models.distributions.blocks import blocks_of

MAX_ROWS = 1024  # in a chunk
MIN_EFFECTIVE_NODES = 4.0  # in the typical row

Grid = Callable[[Any, Any], Nodes]  # from a row and its priors


class Integrator(NamedTuple):
    """A model and the way to its nodes: a `grid` that suits it, in single precision, or else its modes."""

    model: Model
    grid: Grid | None = None

    def nodes(self, row: Any, priors: Any) -> Nodes:
        return self.grid(row, priors) if self.grid else about_modes(partial(self.model, row, priors))

    def map(self, function: Callable[..., Any], rows: Any, *others: Any, **options: Any) -> Any:
        """A function of one row, of its `others`, of the `options` and of this integrator, over all rows."""
        program = batched(function, double=self.grid is None, static=("integrator",))
        libraries = (rows.residuals if isinstance(rows, Contrast) else rows.values).shape[1]
        length = chunk_size(libraries * (4 if self.grid else 512), MAX_ROWS)
        return map_chunks(program, length, rows, *others, integrator=self, **options)


class RowPosteriors(NamedTuple):
    effect: EffectPosterior
    log_odds: Array  # (row,) of a change
    log_joint: dict[str, Array]  # by discrete site (row, value): of the data and each value
    effective_nodes: Array  # (row,) in the most likely state: it is near 1 where the nodes miss the posterior


def effect_moments(row: Any, sites: dict[str, Site]) -> tuple[Array, Array]:
    """The mean and variance of the effect, given the values of a trace's sites."""
    if found := moments(sites, "effect"):
        return found
    if found := moments(sites, "coefficients"):
        return found[0][-1], found[1][-1]
    if isinstance(row, Groups) and "pattern" in sites and (found := moments(sites, "means")):
        weights = row.contrast @ blocks_of(row, sites["pattern"]["value"])
        mean, variance = (jnp.where(weights != 0, moment, 0) for moment in found)
        return weights @ mean, weights**2 @ variance
    raise InputError("`model` must have a site called effect, or observe the row as its stock model does")


def _posterior(row: Any, priors: Any, threshold: Array, integrator: Integrator) -> RowPosteriors:
    model = partial(integrator.model, row, priors)
    integral = integrate(model, integrator.nodes(row, priors), partial(effect_moments, row))
    means, variances = integral.statistics
    mean = integral.mean(means)
    variance = integral.mean(variances + (means - mean[:, None]) ** 2)
    sd = jnp.sqrt(variance) + 1e-30
    beyond = jnp.where(threshold > 0, ndtr((mean - threshold) / sd) + ndtr((-mean - threshold) / sd), 1)

    log_joint, changed = integral.by_state, (mean != 0) | (variance > 0)
    log_odds = jax.nn.logsumexp(log_joint, where=changed) - jax.nn.logsumexp(log_joint, where=~changed)
    given_change = jnp.nan_to_num(jax.nn.softmax(log_joint, where=changed))
    effect = mix(EffectPosterior(given_change, mean, variance, beyond))
    by_site = {
        name: jax.nn.logsumexp(jnp.where(values == jnp.arange(len(values))[:, None], log_joint, -jnp.inf), axis=1)
        for name, values in integral.states.items()
    }
    probability = jax.nn.softmax(integral.log_mass[log_joint.argmax()])
    effective = 1 / (probability**2).sum() if len(probability) > 1 else jnp.inf
    return RowPosteriors(effect, log_odds, by_site, effective)


def _log_marginal(row: Any, priors: Any, free: Free, integrator: Integrator) -> tuple[Array, Free]:
    nodes = integrator.nodes(row, with_free(priors, free))

    def log_marginal(free: Free) -> Array:
        return jax.nn.logsumexp(integrate(partial(integrator.model, row, with_free(priors, free)), nodes).log_mass)

    return jax.value_and_grad(log_marginal)(free)


def _draw(row: Any, seed: Array, priors: Any, integrator: Integrator) -> dict[str, Array]:
    return draw(partial(integrator.model, row, priors), integrator.nodes(row, priors), as_key(seed))


def posteriors(integrator: Integrator, rows: Any, priors: Any, threshold: float = 0.0) -> RowPosteriors:
    """Of every row. `threshold` is the log of the fold that an effect must pass."""
    found = integrator.map(_posterior, rows, priors=priors, threshold=np.float64(threshold))
    if not np.isfinite(found.effect.mean).all():
        raise InputError("`model` gives some rows no finite density")
    if integrator.grid is None and np.median(found.effective_nodes) < MIN_EFFECTIVE_NODES:
        raise InputError("`model` has too many latent variables to be integrated out, or no smooth mode")
    # Single precision would round the probabilities of all clear changes to 1.
    probability = np.exp(-np.logaddexp(0, -found.log_odds.astype(float)))
    return found._replace(effect=found.effect._replace(probability=probability))


def posterior_draws(integrator: Integrator, rows: Any, priors: Any, seeds: np.ndarray) -> dict[str, np.ndarray]:
    """One draw (row, ...) of every latent variable."""
    return integrator.map(_draw, rows, seeds, priors=priors)


def learn(
    integrator: Integrator,
    rows: Any,
    start: Any,
    names: list[str],
    bounds: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """The priors `start`, with those `names` at their most likely values. `options` are those of `maximise`.

    `bounds` are on the unconstrained scale, and by default far from the start.
    """
    first = unconstrained(start, names)
    limits = {name: (value - 12, value + 12) for name, value in first.items()} | dict(bounds or {})
    best = maximise(lambda free: integrator.map(_log_marginal, rows, priors=start, free=free), first, limits, **options)
    return with_free(start, best)
