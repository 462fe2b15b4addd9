"""How uneven a locus's coverage is once the learned bias is allowed for: the variance of its Gamma bias."""

import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from inference.learning.mixture import learn_weights
from models.arrays import Array, Locus
from models.distributions.fragments import STRANGE_VARIANCE, TINY
from models.priors import AbundancePriors

VARIANCES = np.geomspace(1e-4, 2, 20)  # of the bias over 100 bases
USUAL_VARIANCE, BETWEEN_STUDIES, BETWEEN_LOCI = 0.01, 1.5, 0.8  # and the sds of its log
PSEUDO_LOCI = 10


def variance_evidence(
    locus: Locus, priors: AbundancePriors, expected: Array, response: Array, covariance: Array
) -> Array:
    """The log evidence for each of the `VARIANCES`, taking log(Y / Z) as normal and discounting what the fit took up.

    The fit was under these `priors`, and has the `expected` counts Z (bias group, window). Their `response`
    (bias group, window, isoform) is to log abundances that have this `covariance` (isoform, isoform).
    Each library's prior can move Z by about half a fragment, all in one direction. That is not bias either.
    """
    libraries = locus.sequenced.sum()
    sharing = libraries if len(expected) == 1 else 1
    response /= response.sum(axis=-1, keepdims=True) + TINY
    assumed_noise = 100 * priors.bias_variance / locus.window_bases + locus.window_variance + 1 / (expected + TINY)
    leverage = jnp.minimum(libraries / sharing * (response @ covariance * response).sum(axis=-1) / assumed_noise, 1)

    mean, count = expected + 0.5, locus.window_counts + 0.5
    noise = 1 / mean + locus.window_variance + (sharing / 2 / jnp.minimum(mean, count)) ** 2
    variance = 100 * VARIANCES[:, None, None] / locus.window_bases + noise

    def log_density(variance: Array) -> Array:
        return -(jnp.log(count / mean) ** 2 / variance + (1 - leverage) * jnp.log(variance)) / 2

    if_strange = log_density(variance + STRANGE_VARIANCE) + jnp.log(priors.strange)
    return (jnp.logaddexp(log_density(variance), if_strange) * (expected > 0)).sum(axis=(1, 2))


def learn_variance_weights(log_evidence: np.ndarray) -> np.ndarray:
    """The proportion of a study's loci at each of the `VARIANCES`, from their `log_evidence` (locus, variance).

    Only deep genes say much, so the proportions are drawn towards a log-normal whose centre all loci choose together.
    """
    logs = np.log(VARIANCES)
    by_centre = softmax(-(((logs - logs[:, None]) / BETWEEN_LOCI) ** 2) / 2, axis=1)
    log_prior = -(((logs - np.log(USUAL_VARIANCE)) / BETWEEN_STUDIES) ** 2) / 2
    centre = softmax(log_prior + np.log(softmax(log_evidence, axis=1) @ by_centre.T).sum(axis=0))
    return learn_weights(log_evidence, PSEUDO_LOCI * centre @ by_centre)
