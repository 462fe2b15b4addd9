"""The libraries of a fit."""

import numpy as np
import pandas as pd
import xarray as xr

from data.ragged import spans
from data.store import mean_position_bias
from inference.abundance.output.quality import FATES
from inference.plots.canvas import GREY, Figure, canvas, colour, plain

GENES, MIN_FRAGMENTS, POINTS = 200, 50, 8  # of the curves of evenness
MAX_NAMED, MAX_SUMMED = 40, 12  # libraries


def fates(fit: xr.DataTree) -> Figure:
    """Where each library's fragments went.

    Args:
        fit: What `fit` returned, whole.

    Example:
        >>> isopyro.plots.fates(result)
    """
    libraries = fit["libraries"].dataset
    table = libraries[[name for name in FATES if name in libraries]].to_pandas()
    page, ((panel,),) = canvas(size=(8, min(1.4 + 0.22 * len(table), 9)))
    for name in table:
        panel.barh(
            range(len(table)), table[name], left=(table.cumsum(axis=1) - table)[name], label=name.replace("_", "-")
        )
    names = table.index if len(table) <= MAX_NAMED else []
    panel.set_yticks(range(len(names)), map(plain, names))
    panel.set(xlabel="Fragments", ylim=(len(table) - 0.5, -0.5))
    page.legend(loc="outside upper center", ncols=len(FATES), frameon=False, fontsize=8)
    return page


def _lone_pieces(fit: xr.DataTree) -> pd.DataFrame:
    """The exon pieces of deep genes that have one dominant isoform, placed from its 3' end."""
    stored, exons = fit["annotation"].dataset, fit["exons"].dataset
    counts = fit["unpooled"].counts[:MAX_SUMMED].values.sum(axis=0)
    gene = fit["transcripts"].gene_index.values
    lone = np.flatnonzero(
        (counts >= np.maximum(0.9 * np.bincount(gene, counts)[gene], MIN_FRAGMENTS))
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
        exon = slice(first[row], first[row + 1])
        low, high = start.searchsorted([starts[exon], ends[exon]])
        piece = spans(low, high - low)
        piece = piece[strand[piece] * strands[row] >= 0][:: -1 if strands[row] >= 0 else 1]
        parts.append(np.c_[np.full(len(piece), row), order[piece], (end - start)[piece].cumsum(), (end - start)[piece]])
    pieces = pd.DataFrame(np.concatenate([np.zeros((0, 4), int), *parts]), columns=["row", "exon", "far", "bases"])
    return pieces.assign(
        count=exons.counts[:MAX_SUMMED].values.sum(axis=0)[pieces.exon], gc=100 * exons.gc.values[pieces.exon]
    )


def _expected(pieces: pd.DataFrame, position: np.ndarray, length: int) -> np.ndarray:
    """Each piece's fragments, but for a factor per gene, under these rates (end, distance) of fragment ends."""
    parts = [np.zeros(0)]
    for _, of_row in pieces.groupby("row", sort=False):
        room = np.arange(max(of_row.far.iloc[-1] - length + 1, 1)).clip(max=position.shape[1] - 1)
        passed = np.r_[0, np.convolve(position[1, room] * position[0, room[::-1]], np.ones(length)).cumsum()]
        parts.append(passed[of_row.far] - passed[of_row.far - of_row.bases])
    return np.concatenate(parts)


def _draw_learned(panels: np.ndarray, libraries: xr.Dataset) -> None:
    position, gc, length = panels
    position.plot(libraries.distance + 1, libraries.position_bias.sel(end="3'").T, linewidth=0.8)
    position.set(xscale="log", xlabel="Bases from the 3' end", ylabel="Learned bias", xlim=(10, 1e4), ylim=(0, None))
    gc.plot(libraries.gc_bias.T, linewidth=0.8)
    gc.set(xlabel="Fragment GC, %", xlim=(20, 80), ylim=(0, None))
    length.plot(libraries.length_chance.T, linewidth=0.8)
    length.set(xlabel="Fragment length", xlim=(0, 600), yticks=[])


def _before_and_after(pieces: pd.DataFrame, libraries: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The pieces' expected fragments with no bias, and with the libraries' mean bias."""
    mean = libraries[["gc_bias", "fragment_mean"]].mean("library")
    position, length = mean_position_bias(libraries), int(mean.fragment_mean)
    # A piece's fragments reach beyond it, so its own GC counts only in part.
    around = pieces.gc.groupby(pieces.row).transform("mean")
    gc = around + (pieces.gc - around) * pieces.bases / (pieces.bases + length)
    by_gc = np.interp(gc.fillna(50), np.arange(len(mean.gc_bias)), mean.gc_bias)
    return _expected(pieces, np.ones_like(position), length), _expected(pieces, position, length) * by_gc


def _draw_evenness(panels: np.ndarray, pieces: pd.DataFrame, expected: np.ndarray, **style: str) -> None:
    table = pd.DataFrame({"seen": pieces["count"], "expected": expected})
    table /= table.groupby(pieces.row).transform("sum")
    for panel, values in zip(panels[:2], [pieces.far - pieces.bases / 2, pieces.gc], strict=True):
        if values.nunique() > POINTS:
            sums = table.assign(at=values * table.expected).groupby(pd.qcut(values, POINTS, duplicates="drop")).sum()
            panel.plot(sums["at"] / sums.expected, sums.seen / sums.expected, "o-", markersize=3, **style)
    ratio = np.log2((table.seen + 1e-3) / (table.expected + 1e-3))
    panels[2].hist(ratio, np.linspace(-1.5, 1.5, 31), histtype="step", **style)


def bias(fit: xr.DataTree) -> Figure:
    """Each library's learned bias; and below, how even the coverage is before and after it is allowed for.

    Args:
        fit: What `fit` returned, whole.

    Example:
        >>> isopyro.plots.bias(result)
    """
    libraries = fit["libraries"].dataset.isel(library=slice(MAX_NAMED))
    page, (above, below) = canvas(2, 3, (3.3, 2.5))
    _draw_learned(above, libraries)
    pieces = _lone_pieces(fit)
    before, after = _before_and_after(pieces, libraries.isel(library=slice(MAX_SUMMED)))
    _draw_evenness(below, pieces, before, color=GREY, label="before")
    _draw_evenness(below, pieces, after, color=colour(0), label="after")
    below[0].set(xlabel="Bases from the 3' end", ylabel="Observed over expected")
    below[1].set(xlabel="Exon GC, %")
    below[2].set(xlabel="log2 observed over expected")
    below[2].legend(frameon=False, fontsize=8)
    return page
