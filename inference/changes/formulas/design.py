"""A formula and its contrasts, as design matrices whose last coefficient is the effect."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from inference.changes.formulas.combinations import SLOPE, Cell, Combination
from inference.changes.formulas.contrasts import Question, listed, read_question
from inference.changes.formulas.covariates import (
    as_labels,
    as_numbers,
    as_written_suggests,
    is_named_quantity,
    recur_like_ids,
)
from inference.changes.formulas.terms import Terms, read_terms


class Design(NamedTuple):
    """Of one contrast. A study's designs have matrices of one span."""

    matrix: np.ndarray  # (library, column): orthogonal columns, then one whose coefficient is the first comparison
    weights: np.ndarray  # (comparison, library) that give each comparison from the libraries' means
    covariates: pd.DataFrame  # those in the formula, as categories or numbers
    question: Question
    subject: pd.Series | None = None  # the levels of a random effect

    @property
    def degrees(self) -> int:
        return len(self.matrix) - self.matrix.shape[1]

    @property
    def column(self) -> str:
        return self.question.columns[-1]

    @property
    def is_joint(self) -> bool:
        """Whether several comparisons are tested at once."""
        return len(self.weights) > 1

    @property
    def levels(self) -> tuple[str, str] | None:
        """Two of the `column`'s, if the effect is just the first less the second."""
        cells = {weight: dict(cell) for cell, weight in next(iter(self.question.comparisons.values())).weights.items()}
        is_pair = sum(len(each.weights) for each in self.question.comparisons.values()) == 2 and cells.keys() == {1, -1}
        if is_pair and self.question.columns == [self.column] and self.covariates[self.column].dtype == "category":
            return str(cells[1][self.column]), str(cells[-1][self.column])
        return None

    @property
    def sides(self) -> np.ndarray:
        """1 for libraries of the first level, -1 for those of the second, else 0."""
        values = self.covariates[self.column]
        if self.levels is None:
            return np.zeros(len(values), int)
        return np.select([values == self.levels[0], values == self.levels[1]], [1, -1])

    @property
    def direction(self) -> str:
        """What the effects are."""
        return "log2 of " + ("each row's clearest comparison" if self.is_joint else self.question.words)

    @property
    def reading(self) -> str:
        """How each column was taken, in a sentence."""
        kinds = [
            f"{name} as labels ({values.nunique()} levels)" if values.dtype == "category" else f"{name} as a slope"
            for name, values in self.covariates.items()
        ]
        if self.subject is not None:
            kinds.append(f"{self.subject.name} as a random effect ({self.subject.nunique()} levels)")
        return f"The design takes {', '.join(kinds)}."

    def first(self) -> "Design":
        """For a method that can test only one comparison."""
        if not self.is_joint:
            return self
        name, combination = next(iter(self.question.comparisons.items()))
        question = self.question._replace(comparisons={name: combination}, words=f"{name} ({self.question.name})")
        return self._replace(weights=self.weights[:1], question=question)


def of_two_groups(matrix: np.ndarray, others: dict[str, Any] | None = None) -> Design:
    """From a matrix whose last column is positive in the treated samples. `others` are the labels behind the rest."""
    covariates = pd.DataFrame((others or {}) | {"condition": np.where(matrix[:, -1] > 0, "treated", "control")})
    pair = Combination.of("condition", "treated") - Combination.of("condition", "control")
    question = Question("condition", {"treated vs control": pair}, "treated over control", ["condition"])
    return Design(matrix, np.linalg.pinv(matrix)[-1:], covariates.astype("category"), question)


def of_one_group(libraries: int) -> Design:
    """Whose one coefficient is the mean."""
    return of_two_groups(np.ones((libraries, 1)))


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

    if not blocks:
        return ""
    needed = list(blocks)
    for name in blocks:
        if len(needed) > 1 and overlap(fewer := [other for other in needed if other != name]) == overlap(list(blocks)):
            needed = fewer
    return " and ".join(map(str, needed))


def _full_matrix(terms: Terms, covariates: pd.DataFrame) -> np.ndarray:
    """Every row of counts has a level of its own, whether or not the formula has an intercept."""
    matrix = np.asarray(terms.evaluate(covariates), float)
    if len(bad := covariates.index[~np.isfinite(matrix).all(axis=1)]):
        raise InputError(f"`design` {terms.written!r} has no finite value for the sample {first_few(bad)}")
    return np.c_[np.ones(len(matrix)), matrix]


def _wanted(terms: Terms, covariates: pd.DataFrame, question: Question) -> np.ndarray:
    """Each comparison (comparison, column) as a combination of the `_full_matrix`'s coefficients."""
    full = terms.evaluate(covariates)

    def rows(table: pd.DataFrame, settings: dict[str, Any]) -> np.ndarray:
        if not settings:
            return np.asarray(terms.evaluate(table, full), float)
        (column, setting), *others = settings.items()

        def at(values: Any) -> np.ndarray:
            return rows(table.assign(**{column: pd.Series(values, table.index, table[column].dtype)}), dict(others))

        if setting is not SLOPE:
            return at(setting)
        # Half a unit each way, but a spline has no value beyond the samples' range.
        high, low = ((table[column] + step).clip(table[column].min(), table[column].max()) for step in (0.5, -0.5))
        return (at(high) - at(low)) / (high - low).to_numpy()[:, None]

    cells = {cell for combination in question.comparisons.values() for cell in combination.weights}
    means: dict[Cell, np.ndarray] = {cell: np.r_[0, rows(covariates, dict(cell)).mean(axis=0)] for cell in cells}
    return np.array(
        [sum(weight * means[cell] for cell, weight in each.weights.items()) for each in question.comparisons.values()]
    )


def _design(terms: Terms, covariates: pd.DataFrame, question: Question) -> Design | None:
    """None if some comparison cannot be estimated."""
    matrix, wanted = _full_matrix(terms, covariates), _wanted(terms, covariates, question)
    size = np.abs(matrix).max(axis=0) + 1e-300
    matrix, wanted = matrix / size, np.nan_to_num(wanted / size, posinf=0, neginf=0)
    # A comparison is a weighted sum of the samples. All else that the design can express is orthogonal to it.
    weights, largest = wanted @ np.linalg.pinv(matrix, 1e-9), np.abs(wanted).max(axis=1, keepdims=True)
    if largest.min() < 1e-300 or not np.allclose(weights @ matrix / largest, wanted / largest, atol=1e-7):
        return None
    effect = weights[0] / (weights[0] @ weights[0])
    basis, strengths, _ = np.linalg.svd(matrix - np.outer(effect, weights[0] @ matrix), full_matrices=False)
    return Design(np.c_[basis[:, strengths > 1e-9] * len(matrix) ** 0.5, effect], weights, covariates, question)


def _with_ids_as_labels(
    terms: Terms, samples: pd.DataFrame, covariates: pd.DataFrame, questions: list[Question]
) -> pd.DataFrame:
    """Labels allow for all that a slope would, and for pairing too. So numbers that may be ids are taken as labels."""
    tested = list(dict.fromkeys(column for question in questions for column in question.columns))
    for name in covariates.columns.drop(tested):
        if covariates[name].dtype != "category" and terms.is_bare(name) and recur_like_ids(covariates[name]):
            labelled = covariates.assign(**{name: as_labels(samples[name])})
            if all((design := _design(terms, labelled, question)) and design.degrees for question in questions):
                covariates = labelled
            elif not is_named_quantity(name):
                raise InputError(
                    f"the numbers in {name} recur as labels do, but as labels they leave no way to test {tested[-1]}: "
                    f"write number({name}) in `design` if they are a continuous measure, or else leave {name} out"
                )
    return covariates


def _why_not(covariates: pd.DataFrame, question: Question) -> str:
    """That a question's comparisons cannot be estimated."""
    *others, column = question.columns
    if not others and (confounded := _confounded(covariates, column)):
        return f"{column} is confounded with {confounded}: no test can separate their effects"
    return (
        f"`design` and these samples give no estimate of {question.words}: a term or a group that it needs is missing"
    )


def _subjects(terms: Terms, samples: pd.DataFrame, matrix: np.ndarray) -> pd.Series | None:
    """The levels of the random effect, whose variance must be told from the other terms and from the noise."""
    if terms.subject is None:
        return None
    subject = as_labels(samples[terms.subject])
    joint_rank = np.linalg.matrix_rank(np.c_[matrix, pd.get_dummies(subject)])
    if joint_rank == matrix.shape[1]:
        raise InputError(f"`design` leaves no replicates among the levels of {terms.subject}, its random effect")
    if joint_rank == len(matrix):
        raise InputError(f"`design` leaves no repeated measures of any {terms.subject}: drop its random effect")
    return subject


def make_designs(samples: pd.DataFrame, formula: str, contrast: Any = None) -> list[Design]:
    """One for each contrast. The arguments are those of `inference.compare.compare`."""
    terms = read_terms(formula, list(samples.columns))
    readers = {"labels": as_labels, "numbers": as_numbers, None: as_written_suggests}
    covariates = pd.DataFrame({name: readers[terms.stated_kind(name)](samples[name]) for name in terms.alias})
    questions = [read_question(terms, covariates, *each) for each in listed(contrast, list(samples.columns)).items()]
    covariates, designs = _with_ids_as_labels(terms, samples, covariates, questions), []
    for question in questions:
        if (design := _design(terms, covariates, question)) is None:
            raise InputError(_why_not(covariates, question))
        designs.append(design)
    if not designs[0].degrees:
        raise InputError(
            f"the study has no replicates under {formula}: a test needs at least two samples that are alike"
        )
    subject = _subjects(terms, samples, designs[0].matrix)
    return [design._replace(subject=subject) for design in designs]
