"""A formula and a contrast, as a design matrix whose last coefficient is the effect."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from inference.changes.formulas.covariates import (
    REFERENCE,
    as_labels,
    as_numbers,
    as_written_suggests,
    is_named_quantity,
    recur_like_ids,
)
from inference.changes.formulas.terms import Terms, find_name, read_terms


class Design(NamedTuple):
    matrix: np.ndarray  # (library, column): orthogonal nuisance columns, then one whose coefficient is the effect
    covariates: pd.DataFrame  # those in the formula, as categories or numbers
    column: str  # the one contrasted
    levels: tuple[str, str] | None  # the effect is the first less the second; else it is a slope
    averaged_over: tuple[str, ...] = ()  # the columns that it interacts with

    @property
    def degrees(self) -> int:
        return len(self.matrix) - self.matrix.shape[1]

    @property
    def direction(self) -> str:
        averaged = f", averaged over {' and '.join(self.averaged_over)}" if self.averaged_over else ""
        if self.levels is None:
            return f"log2 change per unit of {self.column}{averaged}"
        return f"log2 of {self.levels[0]} over {self.levels[1]} ({self.column}){averaged}"

    @property
    def reading(self) -> str:
        """How each column was taken, in a sentence."""
        kinds = [
            f"{name} as labels ({values.nunique()} levels)" if values.dtype == "category" else f"{name} as a slope"
            for name, values in self.covariates.items()
        ]
        return f"The design takes {', '.join(kinds)}."

    @property
    def sides(self) -> np.ndarray:
        """1 for libraries of the first level, -1 for those of the second, else 0."""
        values = self.covariates[self.column]
        if self.levels is None:
            return np.zeros(len(values), int)
        return np.select([values == self.levels[0], values == self.levels[1]], [1, -1])


def _levels(values: pd.Series, named: Sequence[str]) -> tuple[str, str] | None:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        if named:
            raise InputError(
                f"{values.name} is taken as a number: give `contrast` as {values.name} alone, or write "
                f"C({values.name}) in `design`"
            )
        return None
    levels = list(values.cat.categories)
    if named:
        first, second = (find_name(level, levels, f"level of {values.name}") for level in named)
        if first == second:
            raise InputError("`contrast` needs two different levels")
        return first, second
    reference = next((level for level in levels if re.fullmatch(REFERENCE, level)), levels[0])
    return next(level for level in levels if level != reference), reference


def _confounded(covariates: pd.DataFrame, column: str) -> str:
    """The fewest other columns that determine `column`."""
    blocks = {
        name: pd.get_dummies(values).to_numpy(float) if values.dtype == "category" else values.to_numpy()[:, None]
        for name, values in covariates.items()
    }
    tested, ones = blocks.pop(column), np.ones((len(covariates), 1))

    def overlap(names: list) -> int:
        others = np.hstack([ones, *(blocks[name] for name in names)])
        return np.linalg.matrix_rank(others) - np.linalg.matrix_rank(np.hstack([others, tested]))

    needed = list(blocks)
    for name in blocks:
        if len(needed) > 1 and overlap(fewer := [other for other in needed if other != name]) == overlap(list(blocks)):
            needed = fewer
    return " and ".join(map(str, needed))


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


def _matrix(terms: Terms, covariates: pd.DataFrame, column: str, levels: tuple[str, str] | None) -> np.ndarray | None:
    """The design's, or None if `column` is confounded.

    The effect is the mean over the samples of what a change in that column would do to each.
    """
    full = terms.evaluate(covariates)
    matrix = np.asarray(full, float)
    if len(bad := covariates.index[~np.isfinite(matrix).all(axis=1)]):
        raise InputError(f"`design` {terms.written!r} has no finite value for the sample {first_few(bad)}")

    def rows_at(values: object) -> np.ndarray:
        changed = covariates.copy()
        changed[column] = pd.Series(values, covariates.index, covariates[column].dtype)
        return np.asarray(terms.evaluate(changed, full), float)

    if levels:
        change = rows_at(levels[0]) - rows_at(levels[1])
    else:  # half a unit each way, but a spline has no value beyond the samples' range
        contrasted = covariates[column]
        high, low = ((contrasted + step).clip(contrasted.min(), contrasted.max()) for step in (0.5, -0.5))
        change = (rows_at(high) - rows_at(low)) / (high - low).to_numpy()[:, None]
    # Every row has a level of its own, whether or not the formula has an intercept.
    return _rotate(np.c_[np.ones(len(matrix)), matrix], np.r_[0, change.mean(axis=0)])


def _has_replicates(matrix: np.ndarray | None) -> bool:
    return matrix is not None and len(matrix) > matrix.shape[1]


def _with_ids_as_labels(
    terms: Terms, samples: pd.DataFrame, covariates: pd.DataFrame, column: str, levels: tuple[str, str] | None
) -> pd.DataFrame:
    """Labels allow for all that a slope would, and for pairing too. So numbers that may be ids are taken as labels."""
    for name in covariates.columns.drop(column):
        if covariates[name].dtype != "category" and terms.is_bare(name) and recur_like_ids(covariates[name]):
            labelled = covariates.copy()
            labelled[name] = as_labels(samples[name])
            if _has_replicates(_matrix(terms, labelled, column, levels)):
                covariates = labelled
            elif not is_named_quantity(name):
                raise InputError(
                    f"the numbers in {name} recur as labels do, but as labels they leave no way to test {column}: "
                    f"write number({name}) in `design` if they are a continuous measure, or else leave {name} out"
                )
    return covariates


def make_design(samples: pd.DataFrame, formula: str, contrast: Sequence[str] = ()) -> Design:
    """`contrast` is a column and two of its levels, or a column alone. By default it is the formula's last."""
    if len(contrast) not in (0, 1, 3):
        raise InputError("`contrast` takes a column and two of its levels, or a column alone")
    terms = read_terms(formula, list(samples.columns))
    readers = {"labels": as_labels, "numbers": as_numbers, None: as_written_suggests}
    covariates = pd.DataFrame({name: readers[terms.stated_kind(name)](samples[name]) for name in terms.alias})
    column = find_name(contrast[0], list(covariates), "column in `design`") if contrast else covariates.columns[-1]
    if covariates[column].nunique() < 2:
        raise InputError(f"every sample has the same {column}, {samples[column].iloc[0]}: there is nothing to compare")
    levels = _levels(covariates[column], contrast[1:])
    covariates = _with_ids_as_labels(terms, samples, covariates, column, levels)
    if (matrix := _matrix(terms, covariates, column, levels)) is None:
        others = _confounded(covariates, column)
        raise InputError(f"{column} is confounded with {others}: no test can separate their effects")
    if not _has_replicates(matrix):
        raise InputError(
            f"the study has no replicates under {formula}: a test needs at least two samples that are alike"
        )
    return Design(matrix, covariates, column, levels, tuple(terms.partners(column)))
