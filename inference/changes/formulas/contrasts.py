"""What a contrast asks of a design: one comparison, or all those that a term of the formula can make."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from operator import add, matmul
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError
from data.tables.writing import column_key
from inference.changes.formulas.combinations import SLOPE, Combination, read_combination, spell
from inference.changes.formulas.covariates import REFERENCE
from inference.changes.formulas.terms import Terms, find_name

MAX_COMPARISONS = 100
CURVE_POINTS = 24  # the most at which a curve is compared with its start


class Question(NamedTuple):
    """Whether any of the `comparisons` differs from 0."""

    name: str
    comparisons: dict[str, Combination]  # by name
    words: str  # that follow "Tested:"
    columns: list[str]  # that it sets; plots group the samples by the last


class Facet(NamedTuple):
    """One column's part in the test of a term."""

    comparisons: dict[str, Combination]
    words: str


def listed(contrast: Any, columns: Sequence[str]) -> dict[str | None, list[str]]:
    """`compare`'s argument as the words of each contrast, by name. None is the formula's last term."""

    def words(one: Any) -> list[str]:
        return [one] if isinstance(one, str) else [str(word) for word in one]

    def is_column(word: Any) -> bool:
        return isinstance(word, str) and column_key(word) in map(column_key, columns)

    if isinstance(contrast, Mapping):
        return {str(name): words(one) for name, one in contrast.items()} or {None: []}
    if contrast is None or not len(contrast):
        return {None: []}
    is_one = isinstance(contrast, str) or (len(contrast) == 3 and is_column(contrast[0]) and not is_column(contrast[1]))
    several = [words(one) for one in ([contrast] if is_one else contrast)]
    return {"{}: {} vs {}".format(*one) if len(one) == 3 else " ".join(one): one for one in several}


def _varying(values: pd.Series) -> pd.Series:
    if values.nunique() < 2:
        raise InputError(f"every sample has the same {values.name}, {values.iloc[0]}: there is nothing to compare")
    return values


def _pair(column: str, level: str | float, reference: str | float) -> Combination:
    return Combination.of(column, level) - Combination.of(column, reference)


def _is_straight(terms: Terms, covariates: pd.DataFrame, column: str, points: np.ndarray) -> bool:
    """Whether a column of numbers has one degree of freedom, however it is transformed."""
    along = covariates.iloc[np.zeros(len(points), int)].assign(**{column: points})
    rows = np.asarray(terms.evaluate(along, terms.evaluate(covariates)), float)
    return np.linalg.matrix_rank((rows - rows[0]) / (np.abs(rows).max(axis=0) + 1e-300), 1e-9) <= 1


def _facet(terms: Terms, covariates: pd.DataFrame, column: str, is_within: bool) -> Facet:
    """Labels are each set against their reference, unless the term's other columns are compared within them."""
    values = _varying(covariates[column])
    if values.dtype != "category":
        points = np.unique(values)
        points = points[np.unique(np.linspace(0, len(points) - 1, CURVE_POINTS).round().astype(int))]
        if _is_straight(terms, covariates, column, points):
            return Facet({column: Combination.of(column, SLOPE)}, f"the change per unit of {column}")
        pairs = {f"{spell(column, at)} vs {points[0]:g}": _pair(column, at, points[0]) for at in points[1:]}
        return Facet(pairs, f"any change along {column}")
    levels = list(values.cat.categories)
    if is_within:
        return Facet({f"in {level}": Combination.of(column, level) for level in levels}, f"within any {column}")
    reference = next((level for level in levels if re.fullmatch(REFERENCE, level)), levels[0])
    pairs = {f"{level} vs {reference}": _pair(column, level, reference) for level in levels if level != reference}
    if len(pairs) > 1:
        return Facet(pairs, f"any difference between the {len(levels)} levels of {column}")
    return Facet(pairs, f"{levels[levels[0] == reference]} over {reference} ({column})")


def _term(terms: Terms, covariates: pd.DataFrame, columns: list[str]) -> Question:
    """As in R, a column is contrasted if the term without it is in the formula too."""
    present = [set(), *map(set, terms.columns_by_term)]
    within = [name for name in columns if covariates[name].dtype == "category" and set(columns) - {name} not in present]
    if within == columns:  # no margin is in the formula: the last column is compared within the others
        within = within[:-1]
    contrasted = [name for name in reversed(columns) if name not in within]
    facets = [_facet(terms, covariates, name, name in within) for name in contrasted + within]
    if (count := np.prod([len(facet.comparisons) for facet in facets])) > MAX_COMPARISONS:
        raise InputError(
            f"{':'.join(columns)} makes {count:,} comparisons, and one test takes at most {MAX_COMPARISONS}: name "
            f"what to test in `contrast`"
        )
    comparisons = {
        ", ".join(names): reduce(matmul, parts)
        for names, parts in (zip(*each, strict=True) for each in product(*(f.comparisons.items() for f in facets)))
    }
    words = " with ".join(facet.words for facet in facets[: len(contrasted)])
    words = ", ".join(
        [f"the interaction of {words}" if len(contrasted) > 1 else words, *(f.words for f in facets[len(contrasted) :])]
    )
    return Question(":".join(columns), comparisons, words, columns)


def _levels(covariates: pd.DataFrame, name: str, first: str, second: str) -> Question:
    """One level against another, or against the mean of the `rest`."""
    column = find_name(name, list(covariates), "column in `design`")
    if _varying(covariates[column]).dtype != "category":
        raise InputError(
            f"{column} is taken as a number: give `contrast` as {column} alone, or write C({column}) in `design`"
        )
    levels = list(covariates[column].cat.categories)
    level = find_name(first, levels, f"level of {column}")
    if column_key(second) == "rest" and "rest" not in map(column_key, levels):
        rest = [other for other in levels if other != level]
    elif (rest := [find_name(second, levels, f"level of {column}")]) == [level]:
        raise InputError("`contrast` needs two different levels")
    combination = reduce(add, (_pair(column, level, other) for other in rest)) / len(rest)
    against = rest[0] if len(rest) == 1 else f"the mean of {', '.join(rest[:-1])} and {rest[-1]}"
    return Question("", {f"{level} vs {second}": combination}, f"{level} over {against} ({column})", [column])


def _named_term(text: str, terms: Terms) -> list[str] | None:
    """The columns of `a:b` or of `bs(time, df=4)`; None if the text is something else."""
    known = {column_key(name): name for name in terms.alias}
    if column_key(text.strip("`")) in known:
        return [known[column_key(text.strip("`"))]]
    names = [column_key(re.sub(r"^\s*[\w.]+\(([^,)]*).*", r"\1", part).strip("` ")) for part in text.split(":")]
    return [name for key, name in known.items() if key in names] if known.keys() >= set(names) else None


def read_question(terms: Terms, covariates: pd.DataFrame, name: str | None, words: Sequence[str]) -> Question:
    """`words` are a column and two of its levels; a term; a sum of levels; or none, for the formula's last term."""
    if len(words) not in (0, 1, 3):
        raise InputError("`contrast` takes a column and two of its levels, or one term, or one sum in quotes")
    if len(words) == 3:
        question = _levels(covariates, *words)
    elif columns := _named_term(words[0], terms) if words else terms.columns_by_term[-1]:
        question = _term(terms, covariates, columns)
    else:
        combination = read_combination(words[0], covariates)
        question = Question("", {words[0]: combination}, f"the sum {combination}", combination.columns)
    partners = " and ".join(terms.partners(question.columns))
    averaged = f", averaged over {partners}" if partners else ""
    return question._replace(name=name or question.name, words=question.words + averaged)
