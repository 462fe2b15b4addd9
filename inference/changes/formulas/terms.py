"""A formula's text, with the sheet's columns under names that Python and formulaic can take for nothing else."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, ModelMatrix
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS

from data.errors import InputError
from data.tables.writing import column_key

_FUNCTIONS = {"number": lambda values: values}  # that a formula may use, beside formulaic's
_OF_NUMBERS = r"number|scale|center|standardize|poly|bs|cr|cc|cs|log|log2|log10|exp|exp2|exp10|np\.\w+"
_RANDOM = r"\(\s*1\s*\|\s*(column\d+_)\s*\)"
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""


def find_name(name: str, choices: Sequence[str], kind: str) -> str:
    """The choice with this name, or else with this name in another letter case."""
    found = [choice for choice in choices if choice == name] or [
        choice for choice in choices if column_key(choice) == column_key(name)
    ]
    if not found:
        raise InputError(f"there is no {kind} called {name}; there are {', '.join(choices) or 'none'}")
    return found[0]


class Terms(NamedTuple):
    written: str
    text: str  # with the aliases
    alias: dict[str, str]  # by column, in the order of their last mentions
    subject: str | None = None  # the column of a random effect, which is not in the text

    @property
    def columns_by_term(self) -> list[list[str]]:
        """In R's order: single columns as they are written, and then interactions."""
        terms = ([name for name, alias in self.alias.items() if alias in str(term)] for term in Formula(self.text))
        return [columns for columns in terms if columns]

    @property
    def last_column(self) -> str:
        return list(self.alias)[-1]

    def stated_kind(self, column: str) -> str | None:
        """labels or numbers, if a function of the column says which."""
        for kind, functions in [("labels", r"C(?=\(\s*\w+\s*[,)])"), ("numbers", _OF_NUMBERS)]:
            if re.search(rf"(?<![\w.])({functions})\(\s*{self.alias[column]}", self.text):
                return kind
        return "numbers" if re.search(rf"(\bI\(|{{)[^=<>)}}]*{self.alias[column]}\s*[*/+-]", self.text) else None

    def is_bare(self, column: str) -> bool:
        return not re.search(rf"(\w\(|{{)[^)}}]*{self.alias[column]}", self.text)

    def partners(self, columns: Sequence[str]) -> list[str]:
        """The other columns that share a term with any of these."""
        shared = {name for term in self.columns_by_term if set(term) & set(columns) for name in term}
        return [name for name in self.alias if name in shared and name not in columns]

    def evaluate(self, covariates: pd.DataFrame, like: ModelMatrix | None = None) -> ModelMatrix:
        """A row for every sample. Scales, knots and levels are those of the matrix that it is `like`, if any."""
        table = covariates.rename(columns=self.alias)
        with self._named_faults(), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            if like is not None:
                return like.model_spec.get_model_matrix(table, context=_FUNCTIONS)
            return Formula(self.text).get_model_matrix(table, _FUNCTIONS, output="numpy", na_action="ignore")

    def pruned(self) -> "Terms":
        """Without the columns that the formula takes out again."""
        with self._named_faults():
            kept = " ".join(map(str, Formula(self.text)))
        return self._replace(alias={column: alias for column, alias in self.alias.items() if alias in kept})

    @contextmanager
    def _named_faults(self) -> Iterator[None]:
        try:
            yield
        except (FormulaicError, DataMismatchWarning, SyntaxError, AttributeError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            for column, alias in self.alias.items():
                cause = cause.replace(alias, column)
            raise InputError(
                f"`design` {self.written!r} is not a formula like '~ batch + condition': {cause}"
            ) from error


def read_terms(formula: str, columns: Sequence[str]) -> Terms:
    """A column's name may be any text, bare or in backticks. Before a bracket, a word is a function's name."""
    known = set(columns)
    # A name such as a-b is read as an operation, if both a and b are columns too.
    whole = [name for name in known if not set(parts := re.split(r"\s*[-+*:/]\s*", name)) <= known or len(parts) == 1]
    names = "|".join(map(re.escape, sorted((name for name in whole if not name.isdigit()), key=len, reverse=True)))
    token = (
        rf"{_QUOTED}|`(?P<ticked>[^`]+)`|(?<![\w.])(?P<bare>(?i:{names or '`'})|[^\W\d][\w.]*)(?![\w.]|\s*\(|\s*=[^=])"
    )
    alias: dict[str, str] = {}

    def rename(found: re.Match[str]) -> str:
        name = found["ticked"] or found["bare"]
        is_column = name and column_key(name) in map(column_key, columns)
        if not is_column and not found["ticked"] and (not name or _is_python(name)):
            return found[0]
        column = find_name(name, columns, "column of the sample sheet")
        alias[column] = alias.pop(column, f"column{len(alias)}_")
        return alias[column]

    text = re.sub(rf"\bQ\(({_QUOTED})\)", lambda quoted: f"`{quoted[1][1:-1]}`", formula.strip().removeprefix("~"))
    text = re.sub(token, rename, re.sub(r"\b(as\.)?factor\(", "C(", text))  # R's name for it
    random = re.findall(_RANDOM, text)
    text, subject = re.sub(_RANDOM, "1", text), next((name for name in alias if alias[name] in random), None)
    if len(random) > 1 or "|" in re.sub(rf"{_QUOTED}|{{[^}}]*}}|\w\(.*\)", "", text):
        raise InputError("`design` may have one random effect, written like (1 | subject): make any other a plain term")
    if not alias or not (terms := Terms(formula, text, alias, subject).pruned()).alias:
        raise InputError("`design` names no column of the sample sheet" + ", but for its random effect" * bool(random))
    return terms


def _is_python(word: str) -> bool:
    return word.split(".")[0] in {*TRANSFORMS, "True", "False", "None", "and", "or", "not", "in", "float", "int", "str"}
