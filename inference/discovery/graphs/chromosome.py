"""One worker's task: a chromosome, from every library's fragments to the isoforms of its loci."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from data.alignments.evidence import Evidence, Fragments, load_fragments
from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.genome import Genome
from data.assignment.junctions import count_junctions, molecule_strands
from data.assignment.placement import on_plus
from inference.discovery.graphs import junctions
from inference.discovery.graphs.layout import BIN, Known, Layout, lay_out
from inference.discovery.graphs.locus import Locus, cut_loci
from inference.discovery.graphs.tally import Tally, gc_weights, tally

MIN_ENDS = 3  # of fragments in a bin, over all libraries, for it to count as covered
MIN_ENDS_PER_LIBRARY = 0.2


class Reads(NamedTuple):
    """One library."""

    evidence: Evidence
    contigs: np.ndarray  # its number for each of the study's chromosomes
    strand: int
    gc_bias: np.ndarray

    def load(self, contig: int) -> Fragments:
        own = self.contigs[contig]
        rows = load_fragments(self.evidence, np.array([[own, own + 1]]) * CONTIG_STRIDE)
        kept: Any = np.flatnonzero(rows.contig == own)
        if len(kept) and kept[-1] - kept[0] < len(kept):  # as in a sorted file
            kept = slice(kept[0], kept[-1] + 1)
        return Fragments._make([*(field[kept] for field in rows[:-1]), rows.links])

    def strands(self, rows: Fragments) -> np.ndarray:
        return molecule_strands(rows, on_plus(rows, self.strand) if self.strand else None)


def _survey(libraries: list[Reads], contig: int, lanes: list[int]) -> tuple[pd.DataFrame, dict[int, np.ndarray]]:
    """The junctions seen, and each lane's covered bins."""
    tables = []
    ends = {lane: np.array([], np.int64) for lane in lanes}
    for library in libraries:
        rows = library.load(contig)
        strands = library.strands(rows)
        tables.append(junctions.tabulate(count_junctions(rows, strands)))
        tables = [junctions.merge(tables)] if len(tables) > 16 else tables
        for lane in lanes:
            own = (strands == lane) | (lane == 0)
            counts = np.bincount(np.r_[rows.start[own], rows.end[own] - 1] // BIN, minlength=len(ends[lane]))
            ends[lane] = counts + np.pad(ends[lane], (0, len(counts) - len(ends[lane])))
    least = max(MIN_ENDS, MIN_ENDS_PER_LIBRARY * len(libraries))
    return junctions.merge(tables), {lane: np.flatnonzero(counts >= least) for lane, counts in ends.items()}


def chromosome_loci(
    libraries: list[Reads], genome: Genome | None, contig: int, known: Known
) -> Iterator[tuple[Layout, Locus]]:
    """The strands are taken apart if every library is stranded."""
    lanes = [1, -1] if all(library.strand for library in libraries) else [0]
    bases = genome.bases(contig) if genome else np.zeros(0, np.uint8)
    seen, covered = _survey(libraries, contig, lanes)
    believed = junctions.believe(seen, known.junctions(), bases, len(libraries))
    layouts = [
        lay_out(lane, known.take(known.strand * lane >= 0), believed[believed.strand * lane >= 0], covered[lane])
        for lane in lanes
    ]
    tallies: list[tuple[Layout, list[Tally]]] = [(layout, []) for layout in layouts if layout]
    strong = np.zeros(len(bases) + 1, np.uint16)
    np.cumsum(bases - np.uint8(1) < 2, dtype=np.uint16, out=strong[1:])
    for library in libraries:
        rows = library.load(contig)
        strands = library.strands(rows)
        weight = gc_weights(rows, strong, library.gc_bias)
        for layout, own in tallies:
            own.append(tally(rows, np.flatnonzero(strands * layout.lane >= 0), weight, layout))
    return ((layout, locus) for layout, own in tallies for locus in cut_loci(layout, own))
