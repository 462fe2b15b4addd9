"""A formula and a contrast, as a design matrix whose last coefficient is the effect."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, ModelMatrix
from formulaic.errors import FormulaicError

from data.errors import InputError, first_few
from data.tables import column_key

_REFERENCE = (
    r"(?i)control|ctrl|ctl|untreated|unstimulated|wt|wild.?type|normal|healthy|mock|vehicle|dmso|baseline|"
    r"none|naive|no|false|pre|before"
)
_LABELS = (
    r"(^|_)(id|batch|patient|pair|donor|subject|individual|lane|run|rep|replicate|block|plate|site|line|"
    r"condition|group)(_|\d|$)"
)
_FUNCTIONS = {"number": lambda values: values.astype(float)}  # that a formula may use, beside formulaic's


class Design(NamedTuple):
    matrix: np.ndarray  # (library, column): orthogonal nuisance columns, then one whose coefficient is the effect
    covariates: pd.DataFrame  # those in the formula, as categories or numbers
    column: str  # the one contrasted
    levels: tuple[str, str] | None  # the effect is the first less the second; else it is a slope

    @property
    def degrees(self) -> int:
        return len(self.matrix) - self.matrix.shape[1]

    @property
    def direction(self) -> str:
        if self.levels is None:
            return f"log2 change per unit of {self.column}"
        return f"log2 of {self.levels[0]} over {self.levels[1]} ({self.column})"

    @property
    def sides(self) -> np.ndarray:
        """1 for libraries of the first level, -1 for those of the second, else 0."""
        values = self.covariates[self.column]
        if self.levels is None:
            return np.zeros(len(values), int)
        return np.select([values == self.levels[0], values == self.levels[1]], [1, -1])


def _typed(name: str, values: pd.Series) -> pd.Series:
    """Numbers, unless they look like labels: by the column's name, or as consecutive codes that each recur."""
    if len(blank := values.index[values == ""]):
        raise InputError(f"the sample sheet gives no {name} for {first_few(blank)}")
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce")
    if numbers.notna().mean() > 0.5 and numbers.nunique() > 2 and not re.search(_LABELS, column_key(name)):
        if not np.isfinite(numbers).all():
            raise InputError(
                f"{name} is a number in most samples, but {values[~np.isfinite(numbers)].iloc[0]!r} in "
                f"{values.index[~np.isfinite(numbers)][0]}"
            )
        if not ((np.diff(np.unique(numbers)) == 1).all() and numbers.value_counts().min() > 1):
            return numbers.astype(float)
    levels = pd.Index(values.unique())
    if len(alike := levels[levels.str.lower().duplicated(keep=False)]):
        raise InputError(f"{name} has the levels {first_few(alike)}, which differ only in letter case: make them agree")
    return values.astype(pd.CategoricalDtype(levels))


def _find(name: str, choices: Sequence[str], kind: str) -> str:
    found = [choice for choice in choices if choice == name] or [
        choice for choice in choices if column_key(choice) == column_key(name)
    ]
    if not found:
        raise InputError(f"there is no {kind} called {name}; there are {', '.join(choices) or 'none'}")
    return found[0]


def _levels(values: pd.Series, named: Sequence[str]) -> tuple[str, str] | None:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        if named:
            raise InputError(
                f"{values.name} is taken as a number: give --contrast {values.name} alone, or write "
                f"C({values.name}) in --design"
            )
        return None
    levels = list(values.cat.categories)
    if len(levels) < 2:
        raise InputError(f"every sample has the same {values.name}, {levels[0]}: there is nothing to compare")
    if named:
        first, second = (_find(level, levels, f"level of {values.name}") for level in named)
        if first == second:
            raise InputError("--contrast needs two different levels")
        return first, second
    reference = next((level for level in levels if re.fullmatch(_REFERENCE, level)), levels[0])
    return next(level for level in levels if level != reference), reference


def _confounded(covariates: pd.DataFrame, column: str) -> str:
    """The fewest other columns that determine `column`."""
    blocks = {
        name: pd.get_dummies(values).to_numpy(float) if values.dtype == "category" else values.to_numpy()[:, None]
        for name, values in covariates.items()
    }
    own, ones = blocks.pop(column), np.ones((len(covariates), 1))

    def overlap(names: list) -> int:
        others = np.hstack([ones, *(blocks[name] for name in names)])
        return np.linalg.matrix_rank(others) - np.linalg.matrix_rank(np.hstack([others, own]))

    needed = list(blocks)
    for name in blocks:
        if len(needed) > 1 and overlap(fewer := [other for other in needed if other != name]) == overlap(list(blocks)):
            needed = fewer
    return " and ".join(map(str, needed))


def _is_wrapped(function: str, column: str, formula: str) -> bool:
    return bool(re.search(rf"\b{function}\(\s*`?{re.escape(column)}\b", formula))


def _parse(samples: pd.DataFrame, formula: str) -> tuple[pd.DataFrame, ModelMatrix]:
    """The columns that the formula names, in the order written; and its matrix."""
    try:
        parsed = Formula(formula if "~" in formula else f"~ {formula}")
        if not (written := sorted(map(str, parsed.required_variables), key=formula.rfind)):
            raise InputError("--design names no column of the sample sheet")
        covariates = pd.DataFrame(index=samples.index)
        for name in written:
            values = samples[_find(name, list(samples.columns), "column of the sample sheet")]
            covariates[name] = values.astype("category") if _is_wrapped("C", name, formula) else _typed(name, values)
        return covariates, parsed.get_model_matrix(covariates, output="numpy", context=_FUNCTIONS)
    except (FormulaicError, SyntaxError, AttributeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"--design {formula!r} is not a formula like '~ batch + condition': {cause}") from error


def _rotate(matrix: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """The same model, with `wanted` . coefficients as its last coefficient; None if that cannot be estimated."""
    size = np.abs(matrix).max(axis=0) + 1e-300
    matrix, wanted = matrix / size, wanted / size
    # The effect is a weighted sum of the samples. All else that the design can express is nuisance.
    weights = np.linalg.pinv(matrix.T, 1e-9) @ wanted
    if not wanted.any() or not np.allclose(weights @ matrix, wanted, atol=1e-7 * np.abs(wanted).max()):
        return None
    effect = weights / (weights @ weights)
    basis, strengths, _ = np.linalg.svd(matrix - np.outer(effect, weights @ matrix), full_matrices=False)
    return np.c_[basis[:, strengths > 1e-9] * len(matrix) ** 0.5, effect]


def make_design(samples: pd.DataFrame, formula: str, contrast: Sequence[str] = ()) -> Design:
    """`contrast` is a column and two of its levels, or a column alone. By default it is the formula's last."""
    if len(contrast) not in (0, 1, 3):
        raise InputError("--contrast takes a column and two of its levels, or a column alone")
    covariates, full = _parse(samples, formula)
    column = _find(contrast[0], list(covariates), "column in --design") if contrast else covariates.columns[-1]
    if _is_wrapped("number", column, formula):
        covariates[column] = covariates[column].astype(float)
    levels = _levels(covariates[column], contrast[1:])

    def average_row(values: object) -> np.ndarray:
        changed = covariates.assign(**{column: pd.Series(values, covariates.index, covariates[column].dtype)})
        return np.asarray(full.model_spec.get_model_matrix(changed, context=_FUNCTIONS), float).mean(axis=0)

    high, low = levels or (covariates[column] + 0.5, covariates[column] - 0.5)
    matrix, wanted = np.asarray(full, float), average_row(high) - average_row(low)
    if not np.isfinite(matrix).all() or not np.isfinite(wanted).all():
        raise InputError(f"--design {formula!r} gives values that are not finite")
    if (rotated := _rotate(matrix, wanted)) is None:
        others = _confounded(covariates, column)
        raise InputError(f"{column} is confounded with {others}: no test can separate their effects")
    design = Design(rotated, covariates, column, levels)
    if design.degrees < 1:
        raise InputError(
            f"the study has no replicates under {formula}: a test needs at least two samples that are alike"
        )
    return design
