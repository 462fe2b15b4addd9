"""Costs, utilities and the choice among designs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError

MAE_UNIT = 0.01  # of error, that `worth` is the price of


class Goals(NamedTuple):
    library_cost: float
    gigabase_cost: float
    worth: float  # of one more true call; or for one sample, of `MAE_UNIT` less error or more right dominant isoforms
    aim: str  # the column of benefit: true_calls, mae or right_dominant
    utility: Callable[[pd.Series], float] | None  # the user's own, of a row of the designs
    budget: float | None
    target: tuple[str, float] | None  # a column, and the value that it must reach


def benefit(designs: pd.DataFrame, aim: str) -> pd.Series:
    return designs[aim] * {"true_calls": 1, "mae": -1 / MAE_UNIT, "right_dominant": 1 / MAE_UNIT}[aim]


def winning_ranges(cost: np.ndarray, gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each design, the worths of a unit of `gain` between which it is the best. NaN if it never is."""
    more, dearer = gain[:, None] - gain, cost[:, None] - cost
    with np.errstate(divide="ignore", invalid="ignore"):
        even = dearer / more
    low = np.where(more > 0, even, 0).max(axis=1, initial=0)
    high = np.where(more < 0, even, np.inf).min(axis=1)
    wins = (low < high) & ~((more == 0) & (dearer > 0)).any(axis=1)
    return np.where(wins, low, np.nan), np.where(wins, high, np.nan)


def weigh_designs(designs: pd.DataFrame, goals: Goals) -> pd.DataFrame:
    gain = benefit(designs, goals.aim)
    utility = designs.apply(goals.utility, axis=1) if goals.utility else gain - designs.cost / goals.worth
    low, high = winning_ranges(designs.cost.to_numpy(), gain.to_numpy())
    return designs.assign(utility=utility, best_from_worth=low, best_to_worth=high)


def require_affordable(costs: list[float], budget: float | None) -> None:
    if budget is not None and budget < min(costs):
        raise InputError(f"a budget of {budget:,.0f} is below the cheapest design, which costs {min(costs):,.0f}")


def choose(designs: pd.DataFrame, goals: Goals) -> tuple[int, str]:
    """The best design's row, and why it is."""
    open_to = designs if goals.budget is None else designs[designs.cost <= goals.budget]
    within = "" if goals.budget is None else f" within a budget of {goals.budget:,.0f}"
    if goals.target:
        column, value = goals.target
        shortfall = (open_to[column] - value) * (1 if column in ("mae", "share_error") else -1)
        if shortfall.isna().all():
            raise InputError(f"these designs have no forecast of {column} to reach")
        if (shortfall <= 0).any():
            return int(
                open_to.cost[shortfall <= 0].idxmin()
            ), f"The cheapest design{within} whose {column} reaches {value:g} is"
        return int(shortfall.idxmin()), f"No design{within} reaches a {column} of {value:g}. The nearest is"
    if goals.budget is not None and not goals.utility:
        return int(benefit(open_to, goals.aim).idxmax()), f"The best design{within} is"
    unit = "true call" if goals.aim == "true_calls" else f"{MAE_UNIT} of {goals.aim}"
    basis = "By your utility" if goals.utility else f"If a {unit} is worth {goals.worth:g}"
    return int(open_to.utility.idxmax()), f"{basis}, the best design{within} is"
