"""The posterior of each row's effect, and the calls that follow from it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from models.arrays import Array

INTERVAL = 0.9
LEVEL = 0.05  # a row is called when its q-value is below this


class EffectPosterior(NamedTuple):
    """A point mass at 0, mixed with a normal. Arrays are (row,), and effects are natural logs."""

    probability: Array  # that the row has changed; the other fields hold if it has
    mean: Array
    variance: Array
    beyond: Array  # the probability that the effect passes the fold threshold


def mix(ways: EffectPosterior) -> EffectPosterior:
    """From several ways (..., way) to have changed, which exclude each other. It takes NumPy's arrays or JAX's."""
    weights = (ways.probability + 1e-30) / (ways.probability + 1e-30).sum(axis=-1, keepdims=True)
    mean = (weights * ways.mean).sum(axis=-1)
    variance = (weights * (ways.variance + (ways.mean - mean[..., None]) ** 2)).sum(axis=-1)
    beyond = 1 - (weights * (1 - ways.beyond)).sum(axis=-1)  # so that rounding leaves a certainty at 1
    return EffectPosterior(ways.probability.sum(axis=-1).clip(0, 1), mean, variance, beyond)


def q_values(probability: np.ndarray) -> np.ndarray:
    """The expected FDR of the list of all rows that are at least as likely to be true as each."""
    local_fdr = 1 - probability.astype(float)
    ordered = np.sort(local_fdr)
    running_mean = ordered.cumsum() / np.arange(1, len(ordered) + 1)
    return running_mean[np.searchsorted(ordered, local_fdr, "right") - 1].clip(0, 1)


def _quantile(effect: EffectPosterior, level: float) -> np.ndarray:
    changed = effect.probability.astype(float) + 1e-300
    sd = np.sqrt(effect.variance)
    below, above = (
        effect.mean + sd * ndtri(np.clip(mass / changed, 1e-300, 1 - 1e-16)) for mass in (level, level - 1 + changed)
    )
    negative = changed * ndtr(-effect.mean / (sd + 1e-30))
    return np.where(level < negative, below, np.where(level > negative + 1 - changed, above, 0))


def calls(effect: EffectPosterior) -> pd.DataFrame:
    """The posterior mean effect in log2, its interval, the probability that a call is true, and its q-value."""
    mean, probability = effect.probability * effect.mean, (effect.probability * effect.beyond).clip(0, 1)
    lower, upper = (_quantile(effect, (1 + sign * INTERVAL) / 2) for sign in (-1, 1))
    effects = {"log2_effect": mean, "lower": np.minimum(lower, mean), "upper": np.maximum(upper, mean)}
    columns = {name: values / np.log(2) for name, values in effects.items()}
    return pd.DataFrame(columns | {"probability": probability, "qvalue": q_values(probability)})
