"""Integrals over a positive quantity, and empirical Bayes on what they leave."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from models.arrays import Array


def log_spaced(low: Array | float, high: Array | float, count: int) -> tuple[Array, Array]:
    """Nodes from `low` to `high`, and the logs of their weights in the trapezoid rule on the log scale."""
    step = jnp.log(high / low) / (count - 1)
    logs = jnp.log(low) + step * jnp.arange(count)
    return jnp.exp(logs), logs + jnp.log(step)


def evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` of `count` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most), dtype=int)


def maximise(
    by_row: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    bounds: Sequence[Any] | None = None,
    prior_precision: np.ndarray | None = None,
    tolerance: float = 1e-9,
) -> np.ndarray:
    """The parameters with the greatest sum of the rows' log marginals, which `by_row` gives with their gradients.

    A `prior_precision` (parameter, parameter) draws them towards `start`.
    """

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = by_row(parameters)
        pull = np.zeros_like(start) if prior_precision is None else prior_precision @ (parameters - start)
        value = pull @ (parameters - start) / 2 - values.sum(dtype=float)
        return value / len(values), (pull - gradients.sum(axis=0, dtype=float)) / len(values)

    options = {"ftol": tolerance * 1e-3, "gtol": tolerance**0.5 / 30, "maxiter": 300}
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
