"""Each library's use of the ends that all libraries share.

Of the molecules that reach an end, the proportion r runs on to the next. A library's logit r is normal about the
shared one, with an sd that each end has for itself: small for most, and large where the libraries really differ.
Its fragments on either side of the end are binomial, with odds in proportion to r.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, logit, logsumexp, softmax

from inference.learning.ends.sites import Sites
from models.geometry.survival import LEVEL_RATIO

SPREADS, SPREAD_WEIGHTS = np.array([0.1, 0.3, 0.8, 2.0]), np.array([0.6, 0.2, 0.12, 0.08])
DEPARTURES = np.sinh(np.linspace(-4.6, 4.6, 41)) / 8  # of logit r, and closest together near 0
_LOG_PRIOR = np.log(
    softmax(np.log(np.gradient(DEPARTURES)) - (DEPARTURES / SPREADS[:, None]) ** 2 / 2, axis=1) + 1e-300
)
LEVEL_SD = (1 - LEVEL_RATIO) / 12**0.5  # at most, of a survival curve about the nearest of its levels
MIN_FRAGMENTS = 10  # in a terminal exon over all libraries, for it to be reported or for them to depart


class Use(NamedTuple):
    """The proportion (library, terminal exon, end) of an exon's molecules."""

    mean: np.ndarray
    variance: np.ndarray

    def quantile(self, level: float) -> np.ndarray:
        """Of the Beta distribution with these moments."""
        total = (self.mean * (1 - self.mean) / (self.variance + 1e-12) - 1).clip(0.1)
        found = betaincinv(self.mean * total, (1 - self.mean) * total, level)
        return np.where(self.mean < 1, found, 1)


def _running_on(shared: np.ndarray, odds: np.ndarray, before: np.ndarray, beyond: np.ndarray) -> np.ndarray:
    """The mean and variance (2, library, exon) of r. Were r the `shared` one, the counts would have these `odds`."""
    ratio = expit(logit(shared)[:, None] + DEPARTURES)
    odds = odds[..., None] * ratio / shared[:, None]
    log_likelihood = beyond[..., None] * np.log(odds) - (before + beyond)[..., None] * np.log1p(odds)
    likelihood, prior = softmax(log_likelihood, axis=-1), np.exp(_LOG_PRIOR)
    evidence = likelihood @ prior.T + 1e-300  # (library, exon, spread)
    log_joint = np.log(evidence).sum(axis=0) + np.log(SPREAD_WEIGHTS)
    posterior = likelihood * (np.exp(log_joint - logsumexp(log_joint, axis=1, keepdims=True)) / evidence @ prior)
    mean = (posterior * ratio).sum(axis=-1)
    return np.array([mean, (posterior * (ratio - mean[..., None]) ** 2).sum(axis=-1)])


def library_use(sites: Sites, counts: np.ndarray, reach: np.ndarray) -> Use:
    """From the fragments (library, terminal exon, end) in the stretch before each end.

    `reach`, likewise, is each library's own bias towards the stretch, against the others'.
    """
    survival = sites.use[:, ::-1].cumsum(axis=1)[:, ::-1]
    shared = np.c_[survival[:, 1:], np.zeros(len(survival))] / (survival + 1e-30)
    running, variance = np.tile(shared, (len(counts), 1, 1)), np.zeros(counts.shape)
    usual = (counts.sum(axis=0) + 0.5) * (sites.use > 0) * reach
    further = usual[..., -1]  # the fragments expected beyond an end, were it used as in all libraries
    for end in reversed(range(survival.shape[1] - 1)):
        at = np.flatnonzero((shared[:, end] > 0) & (counts.sum(axis=(0, 2)) >= MIN_FRAGMENTS))
        odds, beyond = further[:, at] / usual[:, at, end], counts[:, at, end + 1 :].sum(axis=-1)
        running[:, at, end], variance[:, at, end] = _running_on(shared[at, end], odds, counts[:, at, end], beyond)
        of_curve = (sites.variance[at, end + 1] + LEVEL_SD**2) / survival[at, end] ** 2
        variance[:, at, end] += of_curve * (running[:, at, end] / shared[at, end]) ** 2
        further = usual[..., end] + further * running[..., end] / (shared[:, end] + 1e-30)

    def ending(runs_on: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return np.dstack([np.ones(counts.shape[:2]), runs_on[..., :-1].cumprod(axis=-1)]) * stops

    mean = ending(running, 1 - running)
    return Use(mean, (ending(running**2 + variance, (1 - running) ** 2 + variance) - mean**2).clip(0))
