"""Linear combinations of a design's means, and the text in which a user writes one."""

import ast
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import pandas as pd

from data.errors import InputError
from inference.changes.formulas.terms import find_name

SLOPE = None  # a column of numbers is not set to a value, but differentiated
Cell = frozenset[tuple[str, str | float | None]]  # some columns, each set to a level, a number or `SLOPE`
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.MatMult: operator.matmul,
}


@dataclass(frozen=True)
class Combination:
    """A weighted sum of cells. A cell stands for the samples' mean log expression, were its columns set so."""

    weights: dict[Cell, float]

    @classmethod
    def of(cls, column: str, setting: str | float | None) -> "Combination":
        return cls({frozenset({(column, setting)}): 1.0})

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for cell in self.weights for column in sorted(dict(cell))))

    @property
    def compares(self) -> bool:
        """Whether it is 0 for a gene that is the same in every sample."""
        level = sum(weight for cell, weight in self.weights.items() if SLOPE not in dict(cell).values())
        return bool(self.weights) and abs(level) <= 1e-9 * max(map(abs, self.weights.values()))

    def __add__(self, other: "Combination") -> "Combination":
        summed = {cell: self.weights.get(cell, 0) + other.weights.get(cell, 0) for cell in self.weights | other.weights}
        return Combination({cell: weight for cell, weight in summed.items() if weight})

    def __sub__(self, other: "Combination") -> "Combination":
        return self + other * -1

    def __mul__(self, factor: float) -> "Combination":
        return Combination({cell: weight * float(factor) for cell, weight in self.weights.items() if factor})

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Combination":
        return self * (1 / divisor)

    def __matmul__(self, other: "Combination") -> "Combination":
        """One combination within each cell of another."""
        if shared := set(self.columns) & set(other.columns):
            raise InputError(f"`contrast` sets {min(shared)} on both sides of a colon")
        pairs = product(self.weights.items(), other.weights.items())
        return Combination({one | another: weight * factor for (one, weight), (another, factor) in pairs})

    def __str__(self) -> str:
        def spelled(cell: Cell, weight: float) -> str:
            settings = ", ".join(spell(column, setting) for column, setting in sorted(cell, key=lambda pair: pair[0]))
            return f"{'+' if weight > 0 else '-'} {f'{abs(weight):.3g} ' * (abs(weight) != 1)}({settings})"

        return " ".join(spelled(*entry) for entry in self.weights.items()).removeprefix("+ ")


def spell(column: str, setting: str | float | None) -> str:
    if setting is SLOPE:
        return f"the slope on {column}"
    return f"{column} {setting if isinstance(setting, str) else format(setting, 'g')}"


def _atoms(covariates: pd.DataFrame) -> Iterator[tuple[str, Combination]]:
    """What may be written bare: a level, or a column of numbers for its slope."""
    for column, values in covariates.items():
        if values.dtype == "category":
            yield from ((level, Combination.of(str(column), level)) for level in values.cat.categories)
        else:
            yield str(column), Combination.of(str(column), SLOPE)


def _bare(name: str, covariates: pd.DataFrame) -> Combination:
    atoms = list(_atoms(covariates))
    name = find_name(name, list(dict(atoms)), "level or column of numbers in `design`")
    first, *others = (combination for written, combination in atoms if written == name)
    if others:
        raise InputError(f"several columns have a level {name}: write it like {first.columns[0]}[{name}] in `contrast`")
    return first


def _set(name: str, setting: str, covariates: pd.DataFrame) -> Combination:
    column = find_name(name, list(covariates), "column in `design`")
    if covariates[column].dtype == "category":
        return Combination.of(column, find_name(setting, list(covariates[column].cat.categories), f"level of {column}"))
    return Combination.of(column, float(setting))


def _evaluate(node: ast.AST, atoms: list[Combination]) -> Combination | float:
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name(name):
            return atoms[int(name[1:])]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate(operand, atoms) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operation, right):
            return _OPERATIONS[type(operation)](_evaluate(left, atoms), _evaluate(right, atoms))
    raise SyntaxError


def read_combination(text: str, covariates: pd.DataFrame) -> Combination:
    """Arithmetic on levels, such as `b - (a + c) / 2`. A colon crosses two columns, and `time[24]` sets one."""
    words = {*covariates, *dict(_atoms(covariates))}
    known = "|".join(
        re.escape(word) for word in sorted(words, key=len, reverse=True) if not re.fullmatch(_NUMBER, word)
    )
    token = (
        rf"(?<![\w.])(?:(?P<name>`[^`]+`|(?i:{known})(?![\w.])|(?!{_NUMBER}(?![\w.]))\w[\w.]*)"
        rf"(?:\[(?P<setting>[^]]+)\])?)"
    )
    atoms: list[Combination] = []

    def numbered(found: re.Match[str]) -> str:
        name, setting = found["name"].strip("`"), found["setting"]
        atoms.append(_set(name, setting.strip(" `'\""), covariates) if setting else _bare(name, covariates))
        return f"_{len(atoms) - 1}"

    try:
        arithmetic = re.sub(token, numbered, text.strip()).replace(":", "@")
        combination = _evaluate(ast.parse(arithmetic, mode="eval").body, atoms)
    except (SyntaxError, KeyError, TypeError, AttributeError, ArithmeticError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"`contrast` {text!r} is no term of `design`, and no sum like 'b - (a + c) / 2'") from error
    if not isinstance(combination, Combination) or not combination.compares:
        raise InputError(f"`contrast` {text!r} compares nothing: its weights must add up to 0, as in 'b - (a + c) / 2'")
    return combination
