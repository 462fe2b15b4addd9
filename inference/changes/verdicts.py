"""What is believed of each row's effect, and the calls that follow."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

INTERVAL = 0.9
LEVEL = 0.05  # a row is called when its q-value is below this


class Verdict(NamedTuple):
    """Arrays are (row,), and effects are natural logs. The last three hold if the row has changed."""

    chance: np.ndarray  # that it has
    mean: np.ndarray
    variance: np.ndarray
    beyond: np.ndarray  # the chance that the effect passes the fold threshold


def beyond(mean: np.ndarray, variance: np.ndarray, threshold: float) -> np.ndarray:
    if not threshold:
        return np.ones_like(mean)
    sd = np.sqrt(variance) + 1e-30
    return ndtr((mean - threshold) / sd) + ndtr((-mean - threshold) / sd)


def mix(ways: Verdict) -> Verdict:
    """From several ways (row, way) to have changed, that exclude each other."""
    chance = ways.chance.sum(axis=1)
    weights = (ways.chance + 1e-30) / (ways.chance + 1e-30).sum(axis=1, keepdims=True)
    mean = (weights * ways.mean).sum(axis=1)
    variance = (weights * (ways.variance + (ways.mean - mean[:, None]) ** 2)).sum(axis=1)
    return Verdict(chance.clip(0, 1), mean, variance, (weights * ways.beyond).sum(axis=1))


def false_shares(chance_true: np.ndarray) -> np.ndarray:
    """The expected false share of the list of all rows that are at least as likely as each."""
    chance_false = 1 - chance_true.astype(float)
    ordered = np.sort(chance_false)
    running_mean = ordered.cumsum() / np.arange(1, len(ordered) + 1)
    return running_mean[np.searchsorted(ordered, chance_false, "right") - 1].clip(0, 1)


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum.accumulate((p_values[order] * len(order) / np.arange(1, len(order) + 1))[::-1])[::-1]
    return adjusted.clip(max=1)


def _quantile(verdict: Verdict, level: float) -> np.ndarray:
    """Of a point mass at 0 mixed with a normal."""
    chance = verdict.chance.astype(float) + 1e-300
    sd = np.sqrt(verdict.variance)
    below, above = (
        verdict.mean + sd * ndtri(np.clip(mass / chance, 1e-300, 1 - 1e-16)) for mass in (level, level - 1 + chance)
    )
    negative = chance * ndtr(-verdict.mean / (sd + 1e-30))
    return np.where(level < negative, below, np.where(level > negative + 1 - chance, above, 0))


def calls(verdict: Verdict) -> pd.DataFrame:
    """The posterior mean effect in log2, its interval, the chance that the row is truly called, and its q-value."""
    mean, probability = verdict.chance * verdict.mean, verdict.chance * verdict.beyond
    lower, upper = (_quantile(verdict, (1 + sign * INTERVAL) / 2) for sign in (-1, 1))
    effects = {"log2_effect": mean, "lower": np.minimum(lower, mean), "upper": np.maximum(upper, mean)}
    columns = {name: values / np.log(2) for name, values in effects.items()}
    return pd.DataFrame(columns | {"probability": probability, "qvalue": false_shares(probability)})
