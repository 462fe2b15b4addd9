"""The libraries of a fit."""

import numpy as np
import pandas as pd
import xarray as xr

from inference.abundance.quality import FATES
from inference.plots.canvas import GREY, Figure, canvas, colour, plain

GENES, LEAST_FRAGMENTS, MOST_NAMED = 200, 50, 40


def fates(fit: xr.DataTree) -> Figure:
    """Where each library's fragments went."""
    libraries = fit["libraries"].dataset
    table = libraries[[name for name in FATES if name in libraries]].to_pandas()
    page, ((panel,),) = canvas(size=(8, min(1.4 + 0.22 * len(table), 9)))
    for name in table:
        panel.barh(
            range(len(table)), table[name], left=(table.cumsum(axis=1) - table)[name], label=name.replace("_", "-")
        )
    panel.set_yticks(
        range(len(table) * (len(table) <= MOST_NAMED)),
        map(plain, table.index[: len(table) * (len(table) <= MOST_NAMED)]),
    )
    panel.set(xlabel="Fragments", ylim=(len(table) - 0.5, -0.5))
    page.legend(loc="outside upper center", ncols=len(FATES), frameon=False, fontsize=8)
    return page


def _lone_pieces(fit: xr.DataTree) -> pd.DataFrame:
    """The exon pieces of deep genes that have one dominant isoform, placed from its 3' end."""
    stored, exons = fit["annotation"].dataset, fit["exons"].dataset
    counts = fit["unpooled"].counts[:12].values.sum(axis=0)
    gene = fit["transcripts"].gene_index.values
    lone = np.flatnonzero(
        (counts >= np.maximum(0.9 * np.bincount(gene, counts)[gene], LEAST_FRAGMENTS))
        & (fit["transcripts"].length.values > 600)
    )
    rows = np.flatnonzero(np.isin(stored.transcript_index.values, lone[:: 1 + len(lone) // GENES]))
    first = np.r_[0, stored.exon_count.values.cumsum()]
    order = np.argsort(exons.start.values)
    starts = stored.exon_start.values
    ends = stored.exon_end.values
    strands = stored.strand.values
    parts = []
    start, end, strand = (exons[name].values[order] for name in ("start", "end", "strand"))
    for row in rows:
        own = np.concatenate(
            [
                np.arange(*start.searchsorted([low, high]))
                for low, high in zip(
                    starts[first[row] : first[row + 1]], ends[first[row] : first[row + 1]], strict=True
                )
            ]
        )
        own = own[strand[own] * strands[row] >= 0][:: -1 if strands[row] >= 0 else 1]
        parts.append(np.c_[0 * own + row, order[own], (end - start)[own].cumsum(), (end - start)[own]])
    pieces = pd.DataFrame(np.concatenate([np.zeros((0, 4), int), *parts]), columns=["row", "exon", "far", "bases"])
    return pieces.assign(count=exons.counts[:12].values.sum(axis=0)[pieces.exon], gc=100 * exons.gc.values[pieces.exon])


def _expected(pieces: pd.DataFrame, position: np.ndarray, length: int) -> np.ndarray:
    """Each piece's fragments, but for a factor per gene, under these rates (end, distance) of fragment ends."""
    parts = [np.zeros(0)]
    for _, own in pieces.groupby("row", sort=False):
        room = np.arange(max(own.far.iloc[-1] - length + 1, 1)).clip(max=position.shape[1] - 1)
        passed = np.r_[0, np.convolve(position[1, room] * position[0, room[::-1]], np.ones(length)).cumsum()]
        parts.append(passed[own.far] - passed[own.far - own.bases])
    return np.concatenate(parts)


def bias(fit: xr.DataTree) -> Figure:
    """Each library's learned bias; and below, how even the coverage is before and after it is allowed for."""
    libraries = fit["libraries"].dataset.load()
    page, panels = canvas(2, 3, (3.3, 2.5))
    shown = libraries.isel(library=slice(MOST_NAMED))
    panels[0, 0].plot(shown.distance + 1, shown.position_bias.sel(end="3'").T, linewidth=0.8)
    panels[0, 1].plot(shown.gc_bias.T, linewidth=0.8)
    panels[0, 2].plot(shown.length_chance.T, linewidth=0.8)
    panels[0, 0].set(
        xscale="log", xlabel="Bases from the 3' end", ylabel="Learned bias", xlim=(10, 1e4), ylim=(0, None)
    )
    panels[0, 1].set(xlabel="Fragment GC, %", xlim=(20, 80), ylim=(0, None))
    panels[0, 2].set(xlabel="Fragment length", xlim=(0, 600), yticks=[])

    pieces = _lone_pieces(fit)
    mean = libraries[["position_bias", "gc_bias", "fragment_mean"]].isel(library=slice(12)).mean("library")
    position = np.array([np.interp(np.arange(1 << 15), mean.distance, own) for own in mean.position_bias.values])
    length = int(mean.fragment_mean)
    # A piece's fragments reach beyond it, so its own GC counts only in part.
    around = pieces.gc.groupby(pieces.row).transform("mean")
    gc = around + (pieces.gc - around) * pieces.bases / (pieces.bases + length)
    models = {"before": _expected(pieces, np.ones_like(position), length)}
    models["after"] = _expected(pieces, position, length) * np.interp(gc.fillna(50), np.arange(101), mean.gc_bias)
    for (name, expected), shade in zip(models.items(), [GREY, colour(0)], strict=True):
        table = pd.DataFrame({"seen": pieces["count"], "expected": expected})
        table /= table.groupby(pieces.row).transform("sum")
        for panel, values in zip(panels[1], [pieces.far - pieces.bases / 2, pieces.gc], strict=False):
            if values.nunique() > 8:
                sums = table.assign(at=values * table.expected).groupby(pd.qcut(values, 8, duplicates="drop")).sum()
                panel.plot(
                    sums["at"] / sums.expected, sums.seen / sums.expected, "o-", color=shade, label=name, markersize=3
                )
        panels[1, 2].hist(
            np.log2((table.seen + 1e-3) / (table.expected + 1e-3)),
            np.linspace(-1.5, 1.5, 31),
            color=shade,
            histtype="step",
            label=name,
        )
    for panel, label in zip(
        panels[1], ["Bases from the 3' end", "Exon GC, %", "log2 observed over expected"], strict=True
    ):
        panel.set_xlabel(label)
    panels[1, 0].set_ylabel("Observed over expected")
    panels[1, 2].legend(frameon=False, fontsize=8)
    return page
