"""Counts on the scale of logs: their scores, and the mean of log(Y + 1/2).

That is the log of a count's mean only where counts are large. For any count with the generating function G, by
Frullani's integral,

    E log(Y + 1/2) = integral over t > 0 of (exp(-t) - exp(-t / 2) G(exp(-t))) / t

G(z) is (1 - m (1 - z) / n)^n for a binomial count of mean m in n trials, and Poisson's is its limit in n.
"""

from functools import cache

import numpy as np
from scipy.special import expit

LOG_MEANS = np.linspace(-8, 6, 1401)  # beyond the last, the excess is under 1e-5
INVERSE_TRIALS = np.linspace(0, 1, 61)  # 1 / n


@cache
def _table() -> np.ndarray:
    """E log(Y + 1/2) (inverse trials, log mean), by the trapezoid rule in log t."""
    t = np.exp(np.arange(-20, 5.0))
    lost = np.exp(LOG_MEANS)[:, None] * -np.expm1(-t)
    inverse = INVERSE_TRIALS.clip(1e-9)[:, None, None]
    generating = np.exp(np.log1p(-np.minimum(inverse * lost, 1 - 1e-12)) / inverse)
    return (np.exp(-t) - np.exp(-t / 2) * generating).sum(axis=-1).astype(np.float32)


def mean_log_count(log_mean: np.ndarray, trials: np.ndarray | None = None) -> np.ndarray:
    """E log(Y + 1/2) for a Poisson count, or for a binomial one. Fewer `trials` than 1 are taken as 1."""
    within = log_mean.clip(LOG_MEANS[0], LOG_MEANS[-1])
    cell = ((within - LOG_MEANS[0]) / (LOG_MEANS[1] - LOG_MEANS[0]) + 0.5).astype(np.intp)
    if trials is not None:
        cell += len(LOG_MEANS) * ((len(INVERSE_TRIALS) - 1) / trials.clip(1) + 0.5).astype(np.intp)
    return _table().take(cell) + (log_mean - within).clip(0)


def poisson_score(count: np.ndarray, log_mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean slope and curvature of a Poisson count's log likelihood, where its log mean is normal."""
    mean = np.exp(log_mean + variance / 2)
    return count - mean, mean


def binomial_score(
    count: np.ndarray, trials: np.ndarray, log_odds: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for a binomial count and its log odds, by two nodes."""
    low, high = expit(log_odds - np.sqrt(variance)), expit(log_odds + np.sqrt(variance))
    return count - trials * (low + high) / 2, trials * (low * (1 - low) + high * (1 - high)) / 2
