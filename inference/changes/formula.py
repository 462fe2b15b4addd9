"""A formula and a contrast, as a design matrix whose last coefficient is the effect."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula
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
        return (
            np.zeros(len(values), int)
            if self.levels is None
            else (1 * (values == self.levels[0]) - (values == self.levels[1])).to_numpy()
        )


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


def make_design(samples: pd.DataFrame, formula: str, contrast: Sequence[str] = ()) -> Design:
    """`contrast` is a column and two of its levels, or a column alone. By default it is the formula's last."""
    if len(contrast) not in (0, 1, 3):
        raise InputError("--contrast takes a column and two of its levels, or a column alone")
    try:
        parsed = Formula(formula if "~" in formula else f"~ {formula}")
        written = sorted(parsed.required_variables, key=formula.rfind)
        if not written:
            raise InputError("--design names no column of the sample sheet")
        columns = {
            str(name): samples[_find(name, list(samples.columns), "column of the sample sheet")] for name in written
        }
        forced = [name for name in columns if re.search(rf"\bC\(\s*`?{re.escape(name)}\b", formula)]
        covariates = pd.DataFrame(
            {
                name: values.astype("category") if name in forced else _typed(name, values)
                for name, values in columns.items()
            }
        )
        full = parsed.get_model_matrix(
            covariates, output="numpy", context={"number": lambda values: values.astype(float)}
        )
    except (FormulaicError, SyntaxError, AttributeError) as error:
        raise InputError(
            f"--design {formula!r} is not a formula like '~ batch + condition': {str(error).splitlines()[0]}"
        ) from error
    column = _find(contrast[0], list(covariates), "column in --design") if contrast else written[-1]
    as_number = re.search(rf"\bnumber\(\s*`?{re.escape(column)}\b", formula)
    if as_number:
        covariates[column] = covariates[column].astype(float)
    levels = _levels(covariates[column], contrast[1:])
    matrix = np.asarray(full, float)

    def average_row(values: object) -> np.ndarray:
        changed = covariates.assign(**{column: pd.Series(values, covariates.index, covariates[column].dtype)})
        context = {"number": lambda values: values.astype(float)}
        return np.asarray(full.model_spec.get_model_matrix(changed, context=context), float).mean(axis=0)

    wanted = np.subtract(*map(average_row, levels or (covariates[column] + 0.5, covariates[column] - 0.5)))
    if not np.isfinite(matrix).all() or not np.isfinite(wanted).all():
        raise InputError(f"--design {formula!r} gives values that are not finite")
    # The effect is a weighted sum of the samples. All else that the design can express is nuisance.
    size = np.abs(matrix).max(axis=0) + 1e-300
    weights = np.linalg.pinv((matrix / size).T, 1e-9) @ (wanted / size)
    if not wanted.any() or not np.allclose(
        weights @ matrix / size, wanted / size, atol=1e-7 * np.abs(wanted / size).max()
    ):
        raise InputError(
            f"{column} is confounded with {_confounded(covariates, column)}: no test can separate their effects"
        )
    effect = weights / (weights @ weights)
    basis, strengths, _ = np.linalg.svd((matrix - np.outer(effect, weights @ matrix)) / size, full_matrices=False)
    design = Design(np.c_[basis[:, strengths > 1e-9] * len(matrix) ** 0.5, effect], covariates, column, levels)
    if design.degrees < 1:
        raise InputError(
            f"the study has no replicates under {formula}: a test needs at least two samples that are alike"
        )
    return design
