"""A column of the sample sheet, which is text, as labels or as numbers."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa

from data.errors import InputError, first_few
from data.tables.numerals import is_number, parse_numbers
from data.tables.writing import column_key

REFERENCE = (
    r"(?i)control|ctrl|ctl|untreated|unstimulated|wt|wild.?type|normal|healthy|mock|vehicle|dmso|baseline|"
    r"none|naive|no|false|pre|before"
)
# Words in a column's name that tell what its numbers are. The last one counts: patient_age, but age_group.
_LABEL_WORDS = (
    "id|batch|patient|pair|donor|subject|individual|lane|run|rep|replicate|block|plate|site|line|condition|group"
)
_QUANTITY_WORDS = "age|weight|mass|height|bmi|rin|dose|concentration|temperature|time|days|hours|depth|score|purity"
RECURRING = 0.6  # the share of samples that must share a whole number with another for those to be ids


def _named_kind(name: str) -> str | None:
    words = re.findall(r"[a-z]+", column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))
    known = [word for word in words if re.fullmatch(f"{_LABEL_WORDS}|{_QUANTITY_WORDS}", word)]
    return None if not known else "labels" if re.fullmatch(_LABEL_WORDS, known[-1]) else "quantity"


def is_named_quantity(name: str) -> bool:
    return _named_kind(name) == "quantity"


def _require_filled(values: pd.Series) -> None:
    if len(blank := values.index[values == ""]):
        raise InputError(f"the sample sheet gives no {values.name} for {first_few(blank)}")


def as_numbers(values: pd.Series) -> pd.Series:
    _require_filled(values)
    numbers = parse_numbers(pa.chunked_array([values.tolist()]), f"{values.name} in the sample sheet")
    if len(bad := values[~np.isfinite(numbers)]):
        raise InputError(
            f"{values.name} is taken as a number, but it is {bad.iloc[0]!r} in {bad.index[0]}: mend that, `exclude` "
            f"the sample, or write C({values.name}) in `design` if these are labels"
        )
    return pd.Series(numbers, values.index, name=values.name)


def _is_one_word(spellings: list[str]) -> bool:
    """Control and control are. Aa and aa are genotypes, and may not be."""
    word = spellings[0].lower()
    plain = all(
        spelling in (spelling.lower(), spelling.upper(), spelling.capitalize(), spelling.title())
        for spelling in spellings
    )
    return plain and bool(len(set(word)) > 3 or re.fullmatch(rf"{REFERENCE}|ko|yes|true|low|old|mut|trt", word))


def as_labels(values: pd.Series) -> pd.Series:
    """Levels in order of appearance. Spellings that differ as typing does are one level, under the commonest."""
    _require_filled(values)
    values = values.map(lambda label: " ".join(unicodedata.normalize("NFC", label).split()))
    same = values.map(lambda label: re.sub(r"(?<=\d)\.0+$|\.$", "", unicodedata.normalize("NFKC", label)))
    for _, variants in same.groupby(same.str.lower()):
        if variants.nunique() > 1 and (not _is_one_word(list(variants.unique())) or len(variants) == len(values)):
            raise InputError(
                f"{values.name} has the levels {first_few(variants.unique())}, which differ only in letter case: "
                f"make them agree, or differ in more"
            )
    values = values.groupby(same.str.lower()).transform(lambda spelt: spelt.value_counts().index[0])
    return values.astype(pd.CategoricalDtype(values.unique()))


def as_written_suggests(values: pd.Series) -> pd.Series:
    """Numbers, unless they look like labels: by the column's name, by being two, or as recurring serial codes."""
    numeric = values.map(is_number)
    if numeric.mean() <= 0.5 or _named_kind(str(values.name)) == "labels" or values.nunique() <= 2:
        return as_labels(values)
    if not numeric.all() and values[numeric].nunique() <= 2 and not values.str.fullmatch(r"(?i)|n/?a|nan|#.*").any():
        return as_labels(values)  # such as 1, 2 and mock
    numbers = as_numbers(values)
    are_codes = (np.diff(np.unique(numbers)) == 1).all() and numbers.value_counts().min() > 1
    return as_labels(values) if are_codes or numbers.nunique() <= 2 else numbers


def recur_like_ids(numbers: pd.Series) -> bool:
    """Whether each number marks several samples, as ear tags do. Some may have lost their other samples."""
    recurring = numbers.duplicated(keep=False).mean()
    return bool(recurring >= (1 if is_named_quantity(str(numbers.name)) or (numbers % 1).any() else RECURRING))
