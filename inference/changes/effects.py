"""The posterior of each row's effect, and the calls that follow from it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaln, ndtri

from models.arrays import Array

INTERVAL = 0.9
LEVEL = 0.05  # a row is called when its q-value is below this


class EffectPosterior(NamedTuple):
    """A point mass at 0, mixed with a normal. Arrays are (row,), and effects are natural logs."""

    probability: Array  # that the row has changed; the other fields hold if it has
    mean: Array
    variance: Array
    beyond: Array  # the probability that the effect passes the fold threshold


class ChangeFit(NamedTuple):
    """One contrast's, by table, of the rows that were tested."""

    calls: dict[str, pd.DataFrame]
    rows: dict[str, Any]  # as the model takes them; a classical test has none
    priors: dict[str, Any]
    unit: float = 1.0  # the model's effects are this many times those of the calls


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


def calls(effect: EffectPosterior) -> pd.DataFrame:
    """The effect in log2 and its interval, were it not 0; the probability that a call is true; and its q-value."""
    reach, probability = ndtri((1 + INTERVAL) / 2) * np.sqrt(effect.variance), effect.probability * effect.beyond
    effects = pd.DataFrame({"log2_effect": effect.mean, "lower": effect.mean - reach, "upper": effect.mean + reach})
    return (effects / np.log(2)).assign(probability=probability.clip(0, 1), qvalue=q_values(probability.clip(0, 1)))


def unshrunken(estimate: np.ndarray, error: np.ndarray) -> pd.DataFrame:
    """From an estimate and its standard error, in natural logs."""
    columns = {"log2_fold_change": estimate / np.log(2), "standard_error": error / np.log(2)}
    return pd.DataFrame(columns | {"statistic": estimate / error})


def log_student(value: np.ndarray, variance: np.ndarray, degrees: np.ndarray | float) -> np.ndarray:
    """The log density of Student's t about 0, whose squared scale is `variance`."""
    constant = -betaln(degrees / 2, 0.5) - np.log(degrees * variance) / 2
    return constant - (degrees + 1) / 2 * np.log1p(value**2 / (degrees * variance))
