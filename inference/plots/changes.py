"""A comparison."""

from typing import Any

import numpy as np
import pandas as pd

from data.errors import InputError, require_choice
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


def _asked(result: Result, contrast: str | None) -> dict[str, Any]:
    """What is recorded of a contrast. By default it is the first."""
    if contrast is None:
        return result.facts
    require_choice("contrast", contrast, result.facts.get("contrasts", {}))
    return result.facts["contrasts"][contrast]


def _tested(result: Result, table: str | None, contrast: str | None) -> pd.DataFrame:
    rows = result.tables[table or next(iter(result.tables))]
    _asked(result, contrast)
    if "contrast" in rows:
        rows = rows[rows.contrast == (contrast or rows.contrast.iloc[0])]
    return rows.dropna(subset="log2_effect")


def ma(result: Result, table: str | None = None, contrast: str | None = None) -> Figure:
    """Shrunken effects against depth.

    Args:
        result: A comparison.
        table: `"transcripts"`, `"genes"` or `"usage"`. By default it is the first there is.
        contrast: Its name, if there are several. By default it is the first.

    Example:
        >>> isopyro.plots.ma(changes, "genes")
    """
    rows = _tested(result, table, contrast)
    return _scatter(
        rows, np.log10(rows.mean_count + 1), rows.log2_effect, xlabel="log10 mean fragments", ylabel="log2 effect"
    )


def volcano(result: Result, table: str | None = None, labels: int = 10, contrast: str | None = None) -> Figure:
    """Evidence against effect.

    Args:
        result: A comparison.
        table: `"transcripts"`, `"genes"` or `"usage"`. By default it is the first there is.
        labels: How many of the best called rows to name.
        contrast: Its name, if there are several. By default it is the first.

    Example:
        >>> isopyro.plots.volcano(changes)
    """
    rows = _tested(result, table, contrast)
    height = -np.log10(rows.qvalue.clip(1e-16))
    page = _scatter(rows, rows.log2_effect, height, xlabel="log2 effect", ylabel="-log10 q-value")
    best = rows[rows.qvalue < LEVEL][:labels]
    # The best rows crowd together, so their names stand in a column at either side.
    for side, named in best.groupby(best.log2_effect > 0):
        for place, (name, (key, row)) in enumerate(zip(_names(named), named.iterrows(), strict=True)):
            page.axes[0].annotate(
                name,
                (row.log2_effect, height[key]),
                (0.98 if side else 0.02, 0.96 - 0.06 * place),
                textcoords="axes fraction",
                horizontalalignment="right" if side else "left",
                fontsize=6,
                arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (0 if side else 1, 0.5)},
            )
    page.axes[0].margins(x=0.35)
    return page


def expression(result: Result, table: str | None = None, top: int = 12, contrast: str | None = None) -> Figure:
    """The best rows' effects, with their 90% intervals.

    Args:
        result: A comparison.
        table: `"transcripts"`, `"genes"` or `"usage"`. By default it is the first there is.
        top: How many of the best rows to show.
        contrast: Its name, if there are several. By default it is the first.

    Example:
        >>> isopyro.plots.expression(changes, top=5)
    """
    rows = _tested(result, table, contrast)[:top]
    page, ((panel,),) = canvas(size=(6, 1 + 0.22 * len(rows)))
    panel.hlines(range(len(rows)), rows.lower, rows.upper, color=colour(0))
    panel.plot(rows.log2_effect, range(len(rows)), "o", markersize=4)
    panel.axvline(0, color=GREY)
    panel.set_yticks(range(len(rows)), _names(rows), fontsize=8)
    panel.set(xlabel=plain(_asked(result, contrast)["direction"]), ylim=(len(rows), -1))
    return page


def heatmap(result: Result, table: str | None = None, top: int = 30, contrast: str | None = None) -> Figure:
    """The best rows' stabilised expression about their means, with the samples by group.

    Args:
        result: A comparison.
        table: `"transcripts"` or `"genes"`. By default it is the first there is.
        top: How many of the best rows to show.
        contrast: Its name, if there are several. By default it is the first.

    Example:
        >>> isopyro.plots.heatmap(changes, "genes", top=10)
    """
    name = table or next(iter(result.tables))
    if f"stabilised_{name}" not in result.tables:
        raise InputError(f"this comparison has no stabilised {name} to draw")
    values, group = result.tables[f"stabilised_{name}"], result.sample_checks.group
    rows = _tested(result, name, contrast)
    rows = rows[rows.index.isin(values.index)][:top].sort_values("log2_effect")
    numbers = pd.to_numeric(group, errors="coerce")
    order = np.argsort(numbers.to_numpy() if numbers.notna().all() else pd.factorize(group)[0], kind="stable")
    values, group = values.loc[rows.index].to_numpy()[:, order], group.iloc[order]
    values = values - values.mean(axis=1, keepdims=True)
    reach = np.quantile(np.abs(values), 0.98)
    page, ((panel,),) = canvas(size=(6, 1.5 + 0.16 * len(rows)))
    image = panel.imshow(values, aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="nearest")
    page.colorbar(image, label="log2 about the row's mean", shrink=0.7)
    panel.set_yticks(range(len(rows)), _names(rows), fontsize=7)
    named = [f"{sample} ({label})" for sample, label in group.items()] if len(group) <= 2 * MAX_NAMED else group
    ticks = np.flatnonzero(~pd.Index(named).duplicated())
    ticks = ticks[:: 1 + len(ticks) // (2 * MAX_NAMED + 1)]
    panel.set_xticks(ticks, map(plain, pd.Index(named)[ticks]), rotation=90, fontsize=7)
    return page


def switches(result: Result, top: int = 12, contrast: str | None = None) -> Figure:
    """For the best rows of `usage`, an arrow from the reference group's share to the other's.

    Args:
        result: A comparison.
        top: How many of the best rows to show.
        contrast: Its name, if there are several. By default it is the first.

    Example:
        >>> isopyro.plots.switches(changes)
    """
    rows = _tested(result, "usage", contrast)[:top]
    if not (levels := _asked(result, contrast)["levels"]):
        raise InputError("switches are drawn between two groups: this `contrast` has no such pair")
    page, ((panel,),) = canvas(size=(6, 1.2 + 0.22 * len(rows)))
    panel.hlines(range(len(rows)), rows.share_reference, rows.share, color=GREY)
    for index, (column, level) in enumerate(zip(["share_reference", "share"], levels[::-1], strict=True)):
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
        explained = result.facts.get("variance_explained")
    else:
        from data.store import stored_samples

        counts = result["unpooled"].gene_counts.values
        sheet = stored_samples(result)
        places, explained = principal_components(
            np.log(counts / counts.sum(axis=1, keepdims=True) * counts.sum() / len(counts) + 5).T
        )
        samples = pd.DataFrame(places, sheet.index, ["pc1", "pc2"]).assign(group=sheet.get(by, "all"))
    page, ((panel,),) = canvas()
    for group, members in samples.groupby("group" if samples.group.nunique() <= 8 else lambda _: "all"):
        panel.plot(members.pc1, members.pc2, "o", label=plain(group))
    named = samples if len(samples) <= MAX_NAMED else samples[samples.get("outlier", np.zeros(len(samples), bool))]
    for name, row in named.iterrows():
        panel.annotate(plain(name), (row.pc1, row.pc2), (3, 3), textcoords="offset points", fontsize=7)
    across, up = (f" ({share:.0%} of the variance)" for share in explained) if explained else ("", "")
    panel.set(xlabel=f"First component{across}", ylabel=f"Second component{up}", xmargin=0.15, ymargin=0.1)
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
