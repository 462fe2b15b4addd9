"""The reads behind an exon table, learned from how genes with one isoform share their counts among their exons."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from data.tables.feature_counts import Command
from models.geometry.exon_bins import LAYOUTS, ReadLayout, overlap_rate

USUAL = np.array([75.0, 200.0])  # read and fragment length, where the table cannot tell
PRIOR_SD = np.array([0.5, 0.3, 0.3])  # of their logarithms, and of the decay per kilobase
PAIRS_FAVOUR = 5.0  # in log likelihood: with few genes, libraries must not get different layouts by chance
MAX_WEIGHT = 100  # counts of a gene beyond which it weighs no more
MAX_BINS = 4000


class Reach(NamedTuple):
    """Bins on isoforms, as `models.geometry.exon_bins.overlap_rate` takes them."""

    size: np.ndarray
    near: np.ndarray
    far: np.ndarray


def possible_layouts(command: Command | None) -> list[str]:
    """Those that the command which made a table allows. No counts could tell each mate's from one random read's."""
    if command and command.counts_mates:
        return ["each mate"]
    unpaired = command and "-p" not in command.flags
    return [name for name in LAYOUTS if name != "each mate" and not (unpaired and name == "pairs")]


def learn_read_layout(
    reach: Reach, gene: np.ndarray, counts: np.ndarray, fragment_length: float | None, layouts: list[str]
) -> ReadLayout:
    """From bins in order of `gene`. The fragment length is learned unless it is stated, and the best of `layouts`."""
    depth = np.bincount(gene, counts)[gene]
    kept = np.flatnonzero((depth >= MAX_WEIGHT / 4) & (np.bincount(gene)[gene] > 2))[:MAX_BINS]
    reach = Reach(*(values[kept] for values in reach))
    gene = np.unique(gene[kept], return_inverse=True)[1]
    counts = counts[kept] * np.minimum(MAX_WEIGHT / depth[kept], 1)

    def read_layout(layout: str, deviations: np.ndarray) -> ReadLayout:
        read, fragment = USUAL * np.exp(PRIOR_SD * deviations)[:2]
        return ReadLayout(layout, read, fragment_length or fragment, PRIOR_SD[2] * deviations[2] / 1000)

    def misfit(deviations: np.ndarray, layout: str) -> float:
        rate = overlap_rate(read_layout(layout, deviations), *reach)
        return (deviations**2).sum() / 2 - counts @ np.log(rate / np.bincount(gene, rate)[gene])

    fits = {
        layout: minimize(misfit, np.zeros(3), (layout,), "L-BFGS-B", bounds=[(-4, 4)] * 3, tol=1e-5)
        for layout in layouts
    }
    layout = min(fits, key=lambda layout: fits[layout].fun - PAIRS_FAVOUR * (layout == "pairs"))
    return read_layout(layout, fits[layout].x)
