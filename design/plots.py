"""Plots of a plan. Each function returns a matplotlib figure."""

import pandas as pd

from inference.plots.canvas import GREY, Figure, canvas
from inference.running.results import Result

AXES = {"replicates": "Replicates per group", "fragments": "Fragments per library", "cost": "Cost"}
LABELS = {
    "power": "Power",
    "calls": "Calls",
    "mae": "Mean error in isoform shares",
    "right_dominant": "Right dominant isoform",
}
CHOICES = ["replicates", "fragments", "read_length", "fragment_length"]
MAX_NAMED = 8


def _label(names: list[str], values: tuple) -> str:
    return ", ".join(f"{value:.3g} {name.replace('_', ' ')}" for name, value in zip(names, values, strict=True))


def curves(plan: Result, column: str = "power") -> Figure:
    """A column of `designs` against replicates, depth and cost. The chosen design is ringed.

    Args:
        plan: What `plan` returned.
        column: Such as `"power"`, `"calls"` or `"mae"`.

    Example:
        >>> isopyro.plots.curves(planned, "calls")
    """
    designs: pd.DataFrame = plan.designs
    varied = [name for name in CHOICES if designs[name].nunique() > 1]
    axes = [name for name in AXES if name in varied] + ["cost"]
    page, (panels,) = canvas(1, len(axes), (3.6, 3), sharey=True)
    for panel, axis in zip(panels, axes, strict=True):
        others = [name for name in varied if name != (axes[0] if axis == "cost" else axis)]
        lines = designs.sort_values(axis).groupby(others or ["layout"])
        for values, line in lines:
            drawn = panel.plot(
                line[axis], line[column], "o-", markersize=4, label=_label(others, values) if others else None
            )
            if f"{column}_lower" in line:
                panel.fill_between(
                    line[axis],
                    line[f"{column}_lower"],
                    line[f"{column}_upper"],
                    color=drawn[0].get_color(),
                    alpha=0.15,
                    linewidth=0,
                )
        panel.plot(
            designs[axis][designs.best],
            designs[column][designs.best],
            "o",
            markersize=11,
            color="black",
            fillstyle="none",
        )
        panel.set_xlabel(AXES[axis])
        if others and axis != "cost" and len(lines) <= MAX_NAMED:
            panel.legend(frameon=False, fontsize=7)
    panels[0].set_ylabel(LABELS.get(column, column))
    return page


def checks(plan: Result) -> Figure:
    """The pilot's quantiles against the model's: of residuals, of each row's skewness, and of the rows' means.

    Args:
        plan: What `plan` returned.

    Example:
        >>> isopyro.plots.checks(planned)
    """
    page, (panels,) = canvas(1, 3, (3.2, 3))
    for panel, (kind, quantiles) in zip(panels, plan.quantiles.groupby("of", sort=False), strict=True):
        panel.axline((quantiles.expected.mean(),) * 2, slope=1, color=GREY)
        panel.plot(quantiles.expected, quantiles.observed, ".")
        panel.set(xlabel="Model", ylabel="Pilot", title=str(kind).capitalize())
    return page
