"""MMDiff's Bayes factor, by quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from inference.changes.verdicts import Verdict, beyond
from inference.engines.batching import batched, map_chunks
from inference.engines.quadrature import log_spaced
from models.arrays import Array
from models.mmdiff import CHANCE_OF_CHANGE, Observations, effect_variance_prior, log_variances_prior, marginal

NODES, EFFECT_NODES, CHUNK = 20, 14, 32


def _nodes(row: Observations, member: Array) -> tuple[Array, Array]:
    """Variances that cover what the libraries that are `member` allow."""
    count = member.sum()
    squares = (member * (row.values - (member * row.values).sum() / count) ** 2).sum() / count + 1e-3
    width = jnp.exp(jnp.minimum(8 / count**0.5 + (12 / count) ** 2, 20))
    error = (member * row.error).sum() / count
    low = jnp.clip(squares / width / (row.design.shape[1] - 1) ** 2 - error, 1e-3 * jnp.minimum(squares, 1), 10)
    return log_spaced(low, jnp.clip(squares * width, 10 * low, 100 * (1 + squares)), NODES)


def _evidence(values: Array, error: Array, design: Array) -> tuple[Array, Array, Array]:
    row = Observations(values, error, design)
    effect_variance, effect_weights = log_spaced(0.1, 2000.0, EFFECT_NODES)
    effect_weights += effect_variance_prior().log_prob(effect_variance)

    def unchanged(variance: Array, log_weight: Array) -> Array:
        return marginal(row, jnp.full(2, variance), jnp.zeros(1))[0] + log_variances_prior(variance[None]) + log_weight

    def changed(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        variances = jnp.stack([first[0], second[0]])
        log_density, mean, variance = marginal(row, variances, effect_variance)
        return log_density + effect_weights + log_variances_prior(variances) + first[1] + second[1], mean, variance

    grids = _nodes(row, design[:, -1] <= 0), _nodes(row, design[:, -1] > 0)
    joint, means, variances = jax.vmap(jax.vmap(changed, (None, 0)), (0, None))(*grids)
    chance = jax.nn.softmax(joint, axis=None)
    mean = (chance * means).sum()
    null = jax.vmap(unchanged)(*_nodes(row, jnp.ones_like(values)))
    return jax.nn.logsumexp(joint) - jax.nn.logsumexp(null), mean, (chance * (variances + (means - mean) ** 2)).sum()


_evidences = batched(_evidence, double=True)


def fit_mmdiff(
    values: np.ndarray, error: np.ndarray, design: np.ndarray, threshold: float = 0.0
) -> tuple[np.ndarray, Verdict]:
    """Each row's log Bayes factor and verdict. The arguments are as in `models.mmdiff.Observations`."""
    log_factor, mean, variance = map_chunks(_evidences, CHUNK, values, error, design=design)
    return log_factor, Verdict(
        expit(log_factor + logit(CHANCE_OF_CHANGE)), mean, variance, beyond(mean, variance, threshold)
    )
