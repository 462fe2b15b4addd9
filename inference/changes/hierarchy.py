"""The default model, a table at a time: priors are learned from the rows, and variances integrated out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.util import log_density
from scipy.special import logsumexp

from inference.changes.preparation.rows import MIN_VARIANCE
from inference.changes.verdicts import Verdict, beyond, mix
from inference.engines.batching import as_key, batched, map_chunks, take
from inference.engines.quadrature import evenly, log_spaced, maximise
from inference.learning.mixture import learn_weights
from models.arrays import Array
from models.changes import ANY_EFFECT, KINDS, KNOTS, NO_EFFECT, Contrast, effect_posterior, model

NODES = 32
CHUNK = 1024
PRIOR_ROWS = 4096
MAX_VARIANCE = 30.0
DEGREES = (2.0, 20.0)  # the bounds on the variance prior's
# Calls take the learned odds against change times this, since real noise has heavier tails than the model's; and at
# least evens, since noise that all rows share looks like many small changes.
CAUTION = 2.0
NULL_PSEUDOCOUNT = 10.0  # rows, that weigh against any change at all


class Evidence(NamedTuple):
    """Arrays are (row, kind of the effect)."""

    log_factor: Array  # of Bayes, against no change
    mean: Array
    variance: Array


class Learned(NamedTuple):
    variance_prior: np.ndarray
    weights: np.ndarray  # of no change, then of each kind


def _joint(row: Contrast, prior: Array, kinds: Array) -> tuple[Array, Array]:
    """Variances (node,) that cover the row's posterior, and the log mass (kind, node) at each."""
    width = jnp.exp(jnp.minimum(6 * jnp.sqrt(2 / row.degrees) + (40 / row.degrees) ** 2, 30))
    least, most = (
        row.assumed * (row.squares + extra) / row.degrees for extra in (0, row.estimate**2 / row.uncertainty)
    )
    low = jnp.clip(least / width - row.error, jnp.maximum(MIN_VARIANCE, jnp.exp(prior[1:].min() - 3)), MAX_VARIANCE)
    high = jnp.clip(jnp.minimum(most, 2 * least) * width - row.error / width, 4 * low, 4 * MAX_VARIANCE)
    nodes, log_weights = jax.lax.stop_gradient(log_spaced(low, high, NODES))

    def density(kind: Array, variance: Array) -> Array:
        return log_density(model, (row, prior, kind), {}, {"variance": variance})[0]

    return nodes, jax.vmap(jax.vmap(density, (None, 0)), (0, None))(kinds, nodes) + log_weights


def _marginal(row: Contrast, prior: Array) -> tuple[Array, Array]:
    """With an effect so free that it says nothing of the variance."""
    return jax.value_and_grad(lambda prior: jax.nn.logsumexp(_joint(row, prior, ANY_EFFECT)[1]))(prior)


def _evidence(row: Contrast, prior: Array) -> Evidence:
    nodes, joint = _joint(row, prior, np.r_[NO_EFFECT, KINDS])
    chance = jax.nn.softmax(joint[1:])
    marginal = jax.nn.logsumexp(joint, axis=1)
    means, variances = effect_posterior(row, nodes, KINDS.T[..., None])
    mean = (chance * means).sum(axis=1)
    return Evidence(marginal[1:] - marginal[0], mean, (chance * (variances + (means - mean[:, None]) ** 2)).sum(axis=1))


def _draw(row: Contrast, seed: Array, prior: Array, kinds: Array, weights: Array) -> tuple[Array, Array]:
    nodes, joint = _joint(row, prior, kinds)
    pick, noise = jax.random.split(as_key(seed))
    chance = jax.nn.softmax(joint + jnp.log(weights)[:, None], axis=None).ravel()
    kind, node = jnp.divmod(jnp.minimum((chance.cumsum() < jax.random.uniform(pick)).sum(), len(chance) - 1), NODES)
    mean, variance = effect_posterior(row, nodes[node], kinds[kind])
    return mean + jnp.sqrt(variance) * jax.random.normal(noise), nodes[node]


_marginals, _evidences, _draws = (batched(function, double=False) for function in (_marginal, _evidence, _draw))


def learn_variance_prior(rows: Contrast) -> np.ndarray:
    sample = take(rows, evenly(len(rows.level), PRIOR_ROWS))
    start = np.r_[np.log(5), np.full(len(KNOTS), np.log(np.median(sample.assumed - sample.error) + 1e-3))]
    steps = np.diff(np.eye(len(start)), axis=0)[1:]
    bounds = [np.log(DEGREES), *[np.log([20 * MIN_VARIANCE, MAX_VARIANCE / 4])] * len(KNOTS)]

    def by_row(prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return map_chunks(_marginals, CHUNK, sample, prior=prior.astype(np.float32))

    return maximise(by_row, start, bounds, 2 * steps.T @ steps + np.diag([2, *[0.05] * len(KNOTS)]), tolerance=1e-3)


def weigh_evidence(rows: Contrast, variance_prior: np.ndarray) -> Evidence:
    return map_chunks(_evidences, CHUNK, rows, prior=variance_prior.astype(np.float32))


def draw_rows(
    rows: Contrast, seeds: np.ndarray, variance_prior: np.ndarray, kinds: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An effect and a variance for each row from its posterior, where effects have these `kinds` and `weights`."""
    options = {"prior": variance_prior, "kinds": kinds, "weights": weights}
    return map_chunks(
        _draws, CHUNK, rows, seeds, **{name: values.astype(np.float32) for name, values in options.items()}
    )


def learn_shares(log_factors: np.ndarray, cautious: bool = True) -> np.ndarray:
    """The share of rows that do not change, then of those that change in each way (row, way), by EM.

    Calls need it `cautious`. A forecast of the truth does not.
    """
    ways = log_factors.shape[1]
    log_evidence = np.pad(log_factors[evenly(len(log_factors), 4 * PRIOR_ROWS)], [(0, 0), (1, 0)])
    weights = learn_weights(log_evidence, np.r_[NULL_PSEUDOCOUNT, np.full(ways, 0.5 / ways)], rounds=60)
    if cautious:
        weights[0] = max(CAUTION * weights[0], weights[1:].sum())
    return weights / weights.sum()


def judge(evidence: Evidence, weights: np.ndarray, threshold: float) -> tuple[np.ndarray, Verdict]:
    """Each row's log Bayes factor for a change of any size, and the verdict."""
    log_odds = evidence.log_factor + np.log(weights[1:] / weights[0]).astype(np.float32)
    total = logsumexp(log_odds, axis=1, keepdims=True)
    ways = Verdict(
        np.exp(log_odds - total), evidence.mean, evidence.variance, beyond(evidence.mean, evidence.variance, threshold)
    )
    log_factor = total[:, 0] - np.log(weights[1:].sum() / weights[0])
    return log_factor, mix(ways)._replace(chance=np.exp(-np.logaddexp(0, -total[:, 0].astype(float))))
