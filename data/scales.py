"""Whether a table's numbers are counts, or something that was made from them.

A test needs counts, since their size tells their noise. Estimated counts have fractions too, so that alone is no sign.
"""

import re
from pathlib import PurePath

import numpy as np

from data.errors import InputError

MAX_LOGARITHM = 30  # log2 of a billion
MIN_ROWS = 20  # that a sign must rest on
SAMPLED_ROWS = 20_000
SUB_POISSON = 0.35  # a variance over the mean that counts cannot have, but counts scaled down do
_UNITS = r"(?i)(?<![a-z])(tpm|cpm|fpkm|rpkm)(?![a-z])"


def _gather_at_whole_numbers(values: np.ndarray) -> bool:
    """Estimated counts do, since the reads of many rows are unambiguous. Scaled ones lie as often at halves."""
    fractions = np.abs(values - values.round())[(values > 0.75) & (values < 1e4)]
    whole, halves = np.count_nonzero(fractions < 0.02), np.count_nonzero(fractions > 0.48)
    return bool(whole > 1.5 * halves + 3 * np.sqrt(halves + 1))


def _is_sub_poisson(values: np.ndarray) -> bool:
    """Whether the rows of a few units vary much less between libraries than counting alone would make them."""
    degrees = values.shape[1] - 1
    low = values[(values.mean(axis=1) >= 0.5) & (values.mean(axis=1) < 16)]
    if degrees < 2 or len(low) < MIN_ROWS:
        return False
    chi_square_median = (1 - 2 / (9 * degrees)) ** 3  # over its mean, by Wilson and Hilferty
    return bool(np.median(low.var(axis=1, ddof=1) / low.mean(axis=1)) < SUB_POISSON * chi_square_median)


def _other_scale(values: np.ndarray, labels: str) -> str | None:
    millions = values.sum(axis=0, dtype=float) / 1e6
    is_small = values.max() < MAX_LOGARITHM and len(values) >= MIN_ROWS
    values = values[:: len(values) // SAMPLED_ROWS + 1]
    fractional = np.mean(values[values > 0] % 1 > 0) > 0.5 if values.any() else False
    if is_small and (fractional or _is_sub_poisson(values)):
        return f"logarithms, since none is over {MAX_LOGARITHM}"
    # Rows may have been filtered out, or the columns scaled by factors whose product is 1.
    per_million = ((millions > 0.9) & (millions < 1.005)).all() or abs(np.log(millions + 1e-9).mean()) < 0.005
    is_scaled = not _gather_at_whole_numbers(values) and (values % 1 > 0).any()
    if per_million and (is_scaled or _is_sub_poisson(values)):
        return "TPM or CPM, since each column adds up to a million"
    if is_scaled and (unit := re.search(_UNITS, labels)):
        return f"{unit[0].upper()}, as their name says"
    if is_scaled and _is_sub_poisson(values):
        return "normalised values such as FPKM, since they vary less than counts can"
    return None


def require_counts(values: np.ndarray, name: str, header: list[str]) -> np.ndarray:
    """Return `values` (row, library), unless they are logarithms, TPM, CPM or the like. `name` ends in their file's."""
    if scale := _other_scale(values, " ".join([PurePath(name).name, *(PurePath(label).name for label in header)])):
        raise InputError(f"the values of {name} are not counts: they look like {scale}. Give the raw counts")
    return values
