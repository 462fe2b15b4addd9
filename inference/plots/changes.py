"""A comparison."""

from typing import Any

import numpy as np
import pandas as pd

from inference.changes.effects import LEVEL
from inference.changes.libraries import principal_components
from inference.plots.canvas import GREY, Figure, canvas, colour, plain
from inference.running.results import Result

MAX_NAMED, MAX_POINTS = 16, 8000


def _names(table: pd.DataFrame) -> list[str]:
    names = table.get("gene_name", table.index.to_series())
    return [
        plain(name if name == key or table.index.name == "gene_id" else f"{name} {key}") for key, name in names.items()
    ]


def _scatter(table: pd.DataFrame, across: pd.Series, up: pd.Series, **labels: Any) -> Figure:
    page, ((panel,),) = canvas()
    called = (table.qvalue < LEVEL).to_numpy()
    for kept, shade, label in [(~called, GREY, "not called"), (called, colour(1), f"q < {LEVEL}")]:
        step = 1 + kept.sum() // MAX_POINTS
        panel.plot(across[kept][::step], up[kept][::step], ".", color=shade, markersize=3, label=label)
    panel.set(**labels)
    page.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=8)
    return page


def _tested(result: Result, table: str | None) -> pd.DataFrame:
    return result.tables[table or next(iter(result.tables))].dropna(subset="log2_effect")


def ma(result: Result, table: str | None = None) -> Figure:
    """Shrunken effects against depth.

    Args:
        result: A comparison.
        table: `"transcripts"`, `"genes"` or `"usage"`. By default it is the first there is.

    Example:
        >>> isopyro.plots.ma(changes, "genes")
    """
    rows = _tested(result, table)
    return _scatter(
        rows, np.log10(rows.mean_count + 1), rows.log2_effect, xlabel="log10 mean fragments", ylabel="log2 effect"
    )


def volcano(result: Result, table: str | None = None) -> Figure:
    """Evidence against effect.

    Args:
        result: A comparison.
        table: `"transcripts"`, `"genes"` or `"usage"`. By default it is the first there is.

    Example:
        >>> isopyro.plots.volcano(changes)
    """
    rows = _tested(result, table)
    return _scatter(
        rows, rows.log2_effect, -np.log10(rows.qvalue.clip(1e-16)), xlabel="log2 effect", ylabel="-log10 q-value"
    )


def expression(result: Result, table: str | None = None, top: int = 12) -> Figure:
    """The best rows' effects, with their 90% intervals.

    Args:
        result: A comparison.
        table: `"transcripts"`, `"genes"` or `"usage"`. By default it is the first there is.
        top: How many of the best rows to show.

    Example:
        >>> isopyro.plots.expression(changes, top=5)
    """
    rows = _tested(result, table)[:top]
    page, ((panel,),) = canvas(size=(6, 1 + 0.22 * len(rows)))
    panel.hlines(range(len(rows)), rows.lower, rows.upper, color=colour(0))
    panel.plot(rows.log2_effect, range(len(rows)), "o", markersize=4)
    panel.axvline(0, color=GREY)
    panel.set_yticks(range(len(rows)), _names(rows), fontsize=8)
    panel.set(xlabel=plain(result.facts["direction"]), ylim=(len(rows), -1))
    return page


def switches(result: Result, top: int = 12) -> Figure:
    """For the best rows of `usage`, an arrow from the reference group's share to the other's.

    Args:
        result: A comparison.
        top: How many of the best rows to show.

    Example:
        >>> isopyro.plots.switches(changes)
    """
    rows = _tested(result, "usage")[:top]
    page, ((panel,),) = canvas(size=(6, 1.2 + 0.22 * len(rows)))
    panel.hlines(range(len(rows)), rows.share_reference, rows.share, color=GREY)
    for index, (column, level) in enumerate(
        zip(["share_reference", "share"], result.facts["levels"][::-1], strict=True)
    ):
        panel.plot(rows[column], range(len(rows)), "o", color=colour(index), markersize=5, label=plain(level))
    panel.set_yticks(range(len(rows)), _names(rows), fontsize=8)
    panel.set(xlabel="Share of the gene's molecules", xlim=(-0.02, 1.02), ylim=(len(rows), -1))
    page.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=8)
    return page


def pca(result: Any, by: str = "condition") -> Figure:
    """The samples, on their first two principal components.

    Args:
        result: A fit, a comparison or a plan.
        by: The covariate that colours a fit's samples.

    Example:
        >>> isopyro.plots.pca(result)
    """
    if isinstance(result, Result):
        samples = result.tables["sample_checks" if "sample_checks" in result.tables else "pilot_samples"]
    else:
        from data.store import stored_samples

        counts = result["unpooled"].gene_counts.values
        sheet = stored_samples(result)
        places = principal_components(
            np.log(counts / counts.sum(axis=1, keepdims=True) * counts.sum() / len(counts) + 5).T
        )
        samples = pd.DataFrame(places, sheet.index, ["pc1", "pc2"]).assign(group=sheet.get(by, "all"))
    page, ((panel,),) = canvas()
    for group, members in samples.groupby("group" if samples.group.nunique() <= 8 else lambda _: "all"):
        panel.plot(members.pc1, members.pc2, "o", label=plain(group))
    named = samples if len(samples) <= MAX_NAMED else samples[samples.get("outlier", np.zeros(len(samples), bool))]
    for name, row in named.iterrows():
        panel.annotate(plain(name), (row.pc1, row.pc2), (3, 3), textcoords="offset points", fontsize=7)
    panel.set(xlabel="First component", ylabel="Second component", xmargin=0.15, ymargin=0.1)
    page.legend(loc="outside upper right", ncols=4, frameon=False, fontsize=8)
    return page


def censored_against_plain(censored: Result, uncensored: Result) -> Figure:
    """Each transcript's effect and standard error under two censored fits.

    Args:
        censored: A comparison by a censored model.
        uncensored: The same with `percentiles=(0, 100)`, which censors nothing.

    Example:
        >>> isopyro.plots.censored_against_plain(*(
        ...     isopyro.compare(result, model="censored", percentiles=limits) for limits in [(15, 85), (0, 100)]
        ... ))
    """
    both = censored.transcripts.join(uncensored.transcripts.add_suffix("_plain"))
    page, (panels,) = canvas(1, 2)
    for panel, column, title in zip(
        panels, ["log2_effect", "standard_error"], ["log2 effect", "Standard error"], strict=True
    ):
        panel.axline((0, 0), slope=1, color=GREY)
        panel.plot(both[f"{column}_plain"], both[column], ".")
        panel.set(xlabel="Plain", ylabel="Censored", title=title)
    return page
