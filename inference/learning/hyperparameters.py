"""Empirical Bayes: the hyperparameters under which a table's rows are most likely."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from data.errors import InputError
from models.arrays import Array
from models.priors import REAL

Free = dict[str, Array]  # hyperparameters by name, in logs if they must be positive


def evenly(count: int, limit: int) -> np.ndarray:
    """Up to `limit` of `count` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, limit), dtype=int)


def filled(stated: Any, **guesses: Any) -> Any:
    """Priors as a model takes them: with `guesses` for those that are not `stated`, and each an array.

    Those called weights must be as many as their guess, and are scaled to add up to 1.
    """
    values = {}
    for field in fields(stated):
        name, value = field.name, getattr(stated, field.name)
        values[name] = np.array(guesses[name] if value is None else value, float, ndmin=bool(field.metadata["length"]))
        if name.endswith("weights"):
            if len(values[name]) != len(guesses[name]):
                raise InputError(f"`priors`: {name} must be {len(guesses[name])} numbers here")
            values[name] /= values[name].sum()
    return replace(stated, **values)


def _is_real(priors: Any, name: str) -> bool:
    return next(field.metadata["support"] is REAL[0] for field in fields(priors) if field.name == name)


def unconstrained(priors: Any, names: list[str]) -> Free:
    return {name: getattr(priors, name) if _is_real(priors, name) else np.log(getattr(priors, name)) for name in names}


def with_free(priors: Any, free: Free) -> Any:
    """The priors with these values, in NumPy or in JAX."""
    values = {name: value if _is_real(priors, name) else np.e**value for name, value in free.items()}
    values |= {name: value / value.sum() for name, value in values.items() if name.endswith("weights")}
    return replace(priors, **values)


def maximise(
    by_row: Callable[[Free], tuple[np.ndarray, Free]],
    start: Free,
    bounds: Mapping[str, tuple[Any, Any]],
    precision: Mapping[str, np.ndarray] | None = None,
    tolerance: float = 1e-9,
) -> Free:
    """The values with the greatest sum of the rows' log marginals, which `by_row` gives with their gradients.

    A `precision` matrix draws a hyperparameter towards its `start`.
    """
    edges = np.cumsum([np.size(value) for value in start.values()])

    def flatten(values: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.broadcast_to(values[name], np.shape(start[name])).ravel() for name in start])

    def unflatten(flat: np.ndarray) -> Free:
        return {
            name: part.reshape(np.shape(start[name])) for name, part in zip(start, np.split(flat, edges), strict=False)
        }

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = by_row(free := unflatten(flat))
        pull = flatten({name: np.dot((precision or {}).get(name, 0), free[name] - start[name]) for name in start})
        slope = flatten({name: gradient.sum(axis=0, dtype=float) for name, gradient in gradients.items()})
        return (pull @ (flat - flatten(start)) / 2 - values.sum(dtype=float)) / len(values), (pull - slope) / len(
            values
        )

    if not start:
        return start
    limits = np.transpose([flatten({name: bounds[name][side] for name in start}) for side in range(2)])
    options = {"ftol": tolerance * 1e-3, "gtol": tolerance**0.5 / 30, "maxiter": 300}
    return unflatten(minimize(loss, flatten(start), jac=True, method="L-BFGS-B", bounds=limits, options=options).x)
