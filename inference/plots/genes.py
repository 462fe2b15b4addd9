"""One gene of a fit."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from data.annotation.contigs import CONTIG_STRIDE
from data.errors import InputError
from data.store import find_genes, stored_samples
from inference.plots.canvas import GREY, Figure, canvas, colour, draw_isoforms, plain, squeezed_axis

MAX_ISOFORMS, MAX_GROUPS, MAX_JUNCTIONS = 8, 4, 20


class GeneStructure(NamedTuple):
    name: str
    number: int
    transcripts: np.ndarray  # of the fit, the most abundant first
    exons: dict[str, np.ndarray]  # by transcript_id
    strand: int


def _gene(fit: xr.DataTree, name: str) -> GeneStructure:
    """If it lies in several places, its first."""
    index = int(find_genes(fit, [name]).argmax())
    stored = fit["annotation"]
    rows = np.flatnonzero(fit["transcripts"].gene_index.values[stored.transcript_index.values] == index)
    first = np.r_[0, stored.exon_count.values.cumsum()]
    transcripts = stored.transcript_index.values[rows]
    exons = [
        np.c_[stored.exon_start[first[row] : first[row + 1]], stored.exon_end[first[row] : first[row + 1]]]
        for row in rows
    ]
    here = np.flatnonzero([stretches[0, 0] // CONTIG_STRIDE == exons[0][0, 0] // CONTIG_STRIDE for stretches in exons])
    order = here[np.argsort(-fit["pooled"].tpm.isel(transcript=transcripts[here]).values.sum(axis=0), kind="stable")]
    ids = fit["transcripts"].transcript.values[transcripts]
    return GeneStructure(
        fit["genes"].gene_name[index].item(),
        index,
        transcripts[order],
        {ids[at]: exons[at] for at in order},
        int(stored.strand[rows[0]]),
    )


def _counted(fit: xr.DataTree, kind: str, gene: GeneStructure) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, end and counts (library, ...) of the gene's exon pieces or its junctions."""
    group = fit[f"{kind}s"].dataset
    exons = np.concatenate(list(gene.exons.values()))
    start, end = group.start.values, group.end.values
    within = np.flatnonzero((start >= exons.min()) & (end <= exons.max()))
    if kind == "exon":
        inside = ((start[within, None] >= exons[:, 0]) & (end[within, None] <= exons[:, 1])).any(axis=1)
        within = within[inside & (group.strand.values[within] * gene.strand >= 0)]
    else:
        within = within[np.isin(start[within], exons[:, 1]) & np.isin(end[within], exons[:, 0])]
    counts = group.counts.isel({kind: within}).values if len(within) else np.zeros((group.sizes["library"], 0))
    return start[within], end[within], counts


def _draw_coverage(panel: Axes, pieces: tuple, junctions: tuple, shade: str) -> None:
    (start, end, density), (donor, acceptor, reads) = pieces, junctions
    top = max(density.max(initial=0), 1e-9)
    panel.bar(start, density, end - start, align="edge", color=shade, alpha=0.6, linewidth=0)
    for rank, at in enumerate(np.argsort(-reads)[:MAX_JUNCTIONS]):
        if reads[at] >= max(0.03 * reads.max(), 0.5):
            along = np.linspace(0, 1, 20)
            height = top * (1.1 + 0.5 * (acceptor[at] - donor[at]) / (end.max() - start.min()) + 0.15 * (rank % 2))
            across = donor[at] + along * (acceptor[at] - donor[at])
            panel.plot(
                across,
                height * np.sin(np.pi * along) ** 0.6,
                color=shade,
                linewidth=0.4 + 1.6 * reads[at] / reads.max(),
            )
            panel.text(across.mean(), height, f"{reads[at]:.0f}", ha="center", va="bottom", fontsize=7)
    panel.set(xticks=[], ylim=(0, 1.9 * top))


def gene(fit: xr.DataTree, name: str, by: str | pd.Series = "condition") -> Figure:
    """A gene's isoforms under each group's coverage and junction reads, beside each sample's shares and intervals.

    Args:
        fit: What `fit` returned, whole.
        name: A gene's name or id, or the id of one of its transcripts.
        by: A covariate, or each sample's group.

    Example:
        >>> isopyro.plots.gene(result, "EX2")
    """
    structure, samples = _gene(fit, name), stored_samples(fit)
    groups = (samples.get(by, pd.Series("all", samples.index)) if isinstance(by, str) else by).reindex(samples.index)
    names = groups.dropna().unique()[:MAX_GROUPS]
    shown = dict(list(structure.exons.items())[:MAX_ISOFORMS])
    heights = [1] * len(names) + [0.5 + 0.3 * len(shown)]
    page, panels = canvas(
        len(heights),
        2,
        (4.8, 1.15 * sum(heights) / len(heights)),
        width_ratios=[3, 1],
        height_ratios=heights,
        sharex="col",
    )
    knots = squeezed_axis(*np.concatenate(list(structure.exons.values())).T)
    start, end, counts = _counted(fit, "exon", structure)
    donor, acceptor, reads = _counted(fit, "junction", structure)
    shares = (
        fit["pooled"].dataset[["share", "lower", "upper"]].isel(transcript=structure.transcripts[:MAX_ISOFORMS]).load()
    )
    place = np.argsort(np.argsort(pd.factorize(groups)[0], kind="stable")) / max(len(groups) - 1, 1) * 0.7 - 0.35
    for index, group in enumerate(names):
        members = (groups == group).to_numpy()
        pieces = *np.interp([start, end], *knots), 100 * counts[members].mean(axis=0) / (end - start)
        _draw_coverage(
            panels[index, 0],
            pieces,
            (*np.interp([donor, acceptor], *knots), reads[members].mean(axis=0)),
            colour(index),
        )
        panels[index, 0].set_ylabel(plain(group), color=colour(index))
        panels[index, 1].axis("off")
        rows = np.arange(len(shown)) + place[members, None]
        panels[-1, 1].hlines(
            rows, shares.lower.values[members], shares.upper.values[members], color=colour(index), linewidth=1
        )
        panels[-1, 1].plot(shares.share.values[members].ravel(), rows.ravel(), ".", color=colour(index), markersize=4)
    draw_isoforms(
        panels[-1, 0], {key: np.interp(exons, *knots) for key, exons in shown.items()}, ["#444444"] * len(shown)
    )
    panels[-1, 1].set(xlim=(-0.02, 1.02), ylim=panels[-1, 0].get_ylim(), yticks=[], xlabel="Share of molecules")
    panels[0, 0].set_title(
        f"{plain(structure.name)}, {['minus', 'unknown', 'plus'][structure.strand + 1]} strand: fragments per 100 "
        f"bases, and junction reads",
        fontsize=10,
        loc="left",
    )
    return page


def exon_bias(fit: xr.DataTree, name: str) -> Figure:
    """PGseq's three: each sample's counts by exon piece, the fitted law of their bias, and counts split by isoform.

    Args:
        fit: What `fit` returned, whole.
        name: A gene's name or id, or the id of one of its transcripts.

    Example:
        >>> isopyro.plots.exon_bias(result, "EX2")
    """
    structure = _gene(fit, name)
    start, end, counts = _counted(fit, "exon", structure)
    if not counts.any():
        raise InputError(f"{name} has no fragments")
    has = np.array(
        [
            ((start[:, None] >= exons[:, 0]) & (end[:, None] <= exons[:, 1])).any(axis=1)
            for exons in structure.exons.values()
        ]
    )
    unpooled = fit["unpooled"].counts.isel(transcript=structure.transcripts).values.sum(axis=0)
    expected = has * (end - start) * (unpooled / (has @ (end - start) + 1e-9))[:, None] + 1e-9
    page, ((left, middle, right),) = canvas(1, 3, (3.6, 3))
    number, total = np.arange(len(start)) + 1, counts.sum(axis=0)
    left.plot(number, 1000 * counts.T / (end - start)[:, None], ".-", linewidth=0.7)
    left.set(xlabel="Exon piece", ylabel="Fragments per kilobase", title=f"{plain(structure.name)}, by sample")

    deep = expected.sum(axis=0) >= 5
    shape = float(fit["genes"].bias_shape[structure.number]) * max(np.median(end - start), 100) / 1000
    grid = np.linspace(0.01, 2.5, 500)
    density = np.exp((shape - 1) * np.log(grid) - shape * (grid - 1))
    middle.hist((total / expected.sum(axis=0))[deep], np.linspace(0, 2.5, 21), color=GREY, label="pieces, uncorrected")
    middle.plot(grid, density / density.max() * middle.get_ylim()[1], label="fitted, after library bias")
    middle.set(xlabel="Observed over expected", ylabel="Pieces", title="Bias")
    middle.legend(frameon=False, fontsize=7)

    parts = total * expected / expected.sum(axis=0)
    for index, (key, part, below) in enumerate(zip(structure.exons, parts, parts.cumsum(axis=0) - parts, strict=True)):
        right.bar(
            number,
            part,
            bottom=below,
            color=colour(index) if index < MAX_ISOFORMS else GREY,
            label=plain(key) if index < MAX_ISOFORMS else None,
        )
    right.set(xlabel="Exon piece", ylabel="Fragments, all samples", title="Split by isoform")
    right.legend(frameon=False, fontsize=7)
    return page
