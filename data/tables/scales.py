"""Whether a table's numbers are counts, or something that was made from them.

A test needs counts, since their size tells their noise. Estimated counts have fractions too, so that alone is no sign.
"""

import re
from pathlib import PurePath

import numpy as np
from scipy.special import chdtri

from data.errors import InputError

MAX_LOGARITHM = 30  # log2 of a billion
MIN_ROWS = 10  # that a sign must rest on
SAMPLED_ROWS = 20_000
# Variances over the mean that counts cannot have: alone, and in columns that also add up to a million.
SUB_POISSON, SUB_POISSON_PER_MILLION = 0.4, 0.7
_UNITS = r"(?i)(?<![a-z])(tpm|cpm|fpkm|rpkm)(?![a-z])"


def _gather_at_whole_numbers(values: np.ndarray) -> bool:
    """Estimated counts do, since the reads of many rows are unambiguous. Scaled ones lie as often at halves."""
    fractions = np.abs(values - values.round())[(values > 0.75) & (values < 1e4)]
    whole, halves = np.count_nonzero(fractions < 0.02), np.count_nonzero(fractions > 0.48)
    return bool(whole > 1.5 * halves + 3 * np.sqrt(halves + 1))


def _dispersion(values: np.ndarray, least: float, most: float) -> float:
    """The variance over the mean in the steadier rows of that size. Counts have 1 or more, unless they were divided."""
    degrees = values.shape[1] - 1
    low = values[(values.mean(axis=1) >= least) & (values.mean(axis=1) < most)]
    if degrees < 2 or len(low) < 3 * MIN_ROWS:
        return np.inf
    return np.quantile(low.var(axis=1, ddof=1) / low.mean(axis=1), 0.25) * degrees / chdtri(degrees, 0.75)


def _other_scale(values: np.ndarray, labels: str) -> str | None:
    millions = values.sum(axis=0, dtype=float) / 1e6
    is_small = values.max() < MAX_LOGARITHM and len(values) >= MIN_ROWS
    values = values[:: len(values) // SAMPLED_ROWS + 1]
    fractions, dispersion = values[values > 0] % 1 > 0, _dispersion(values, 1, 16)
    if is_small and (2 * fractions.sum() > len(fractions) or dispersion < SUB_POISSON):
        return f"logarithms, since none is over {MAX_LOGARITHM}"
    # Rows may have been filtered out, or the columns scaled by factors whose product is 1.
    per_million = ((millions > 0.9) & (millions < 1.005)).all() or abs(np.log(millions + 1e-9).mean()) < 0.01
    is_scaled = fractions.any() and not _gather_at_whole_numbers(values)
    is_rounded = len(millions) > 3 and np.ptp(millions) > 0 and millions.std() < 3e-4  # sampling would give 1e-3
    if per_million and (is_scaled or is_rounded or dispersion < SUB_POISSON_PER_MILLION):
        return "TPM or CPM, since each column adds up to a million"
    if is_scaled and (unit := re.search(_UNITS, labels)):
        return f"{unit[0].upper()}, as their name says"
    if is_scaled and min(dispersion, _dispersion(values, 0.1, 1)) < SUB_POISSON:
        return "normalised values such as FPKM, since they vary less than counts can"
    return None


def require_counts(values: np.ndarray, name: str, header: list[str]) -> np.ndarray:
    """Return `values` (row, library), unless they are logarithms, TPM, CPM or the like. `name` ends in their file's."""
    if scale := _other_scale(values, " ".join([PurePath(name).name, *(PurePath(label).name for label in header)])):
        raise InputError(f"the values of {name} are not counts: they look like {scale}. Give the raw counts")
    return values
