"""TREAT: a moderated t test that an effect passes a threshold, with Benjamini and Hochberg's correction."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import digamma, polygamma, stdtr, stdtrit
from scipy.stats import false_discovery_control

from inference.changes.effects import INTERVAL, unshrunken

MAX_DEGREES = 1e9  # it stands for infinity


def variance_prior(variance: np.ndarray, degrees: int) -> tuple[float, float]:
    """The degrees and scale of the rows' variances, from the moments of their logs."""
    logs = (
        np.log(np.maximum(variance, 1e-5 * np.median(variance) + 1e-300)) - digamma(degrees / 2) + np.log(degrees / 2)
    )
    excess = (logs.var(ddof=1) if len(logs) > 1 else 0) - polygamma(1, degrees / 2)
    half = MAX_DEGREES / 2
    if excess > polygamma(1, half):
        half = brentq(lambda half: polygamma(1, half) - excess, 1e-3, half, xtol=1e-13)
    return 2 * half, np.exp(logs.mean() + digamma(half) - np.log(half))


def treat(values: np.ndarray, design: np.ndarray, threshold: float) -> pd.DataFrame:
    """`values` (row, library) are natural logs, as is `threshold`. The design's last coefficient is tested."""
    inverse = np.linalg.pinv(design)
    degrees = len(design) - design.shape[1]
    coefficients = values @ inverse.T
    squares = ((values - coefficients @ design.T) ** 2).sum(axis=1)
    prior_degrees, usual = variance_prior(squares / degrees, degrees)
    total, estimate = degrees + prior_degrees, coefficients[:, -1]
    error = np.sqrt((prior_degrees * usual + squares) / total * (inverse[-1] @ inverse[-1]))
    p_values = stdtr(total, (np.array([[threshold], [-threshold]]) - np.abs(estimate)) / error).sum(axis=0)
    reach = stdtrit(total, (1 + INTERVAL) / 2) * error
    effects = pd.DataFrame({"log2_effect": estimate, "lower": estimate - reach, "upper": estimate + reach}) / np.log(2)
    tests = effects.assign(pvalue=p_values, qvalue=false_discovery_control(p_values.clip(max=1)))
    return tests.join(unshrunken(estimate, error))
