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
from inference.discovery.graphs.layout import BIN, GraphLayout, Known, lay_out
from inference.discovery.graphs.locus import GraphLocus, cut_loci
from inference.discovery.graphs.tally import Tally, gc_weights, tally

MIN_ENDS = 3  # of fragments in a bin, over all libraries, for it to count as covered
MIN_ENDS_PER_LIBRARY = 0.2


class LibraryReads(NamedTuple):
    """One library."""

    evidence: Evidence
    contigs: np.ndarray  # its number for each of the study's chromosomes
    strand: int
    gc_bias: np.ndarray

    def load(self, contig: int) -> Fragments:
        number = self.contigs[contig]
        rows = load_fragments(self.evidence, np.array([[number, number + 1]]) * CONTIG_STRIDE)
        kept: Any = np.flatnonzero(rows.contig == number)
        if len(kept) and kept[-1] - kept[0] < len(kept):  # as in a sorted file
            kept = slice(kept[0], kept[-1] + 1)
        return Fragments._make([*(field[kept] for field in rows[:-1]), rows.links])

    def strands(self, rows: Fragments) -> np.ndarray:
        return molecule_strands(rows, on_plus(rows, self.strand) if self.strand else None)


def _survey(
    libraries: list[LibraryReads], contig: int, strand_groups: list[int]
) -> tuple[pd.DataFrame, dict[int, np.ndarray]]:
    """The junctions seen, and each strand group's covered bins."""
    tables = []
    ends = {strand_group: np.array([], np.int64) for strand_group in strand_groups}
    for library in libraries:
        rows = library.load(contig)
        strands = library.strands(rows)
        tables.append(junctions.tabulate(count_junctions(rows, strands)))
        tables = [junctions.merge(tables)] if len(tables) > 16 else tables
        for strand_group in strand_groups:
            on_strand = (strands == strand_group) | (strand_group == 0)
            counts = np.bincount(
                np.r_[rows.start[on_strand], rows.end[on_strand] - 1] // BIN, minlength=len(ends[strand_group])
            )
            ends[strand_group] = counts + np.pad(ends[strand_group], (0, len(counts) - len(ends[strand_group])))
    least = max(MIN_ENDS, MIN_ENDS_PER_LIBRARY * len(libraries))
    return junctions.merge(tables), {
        strand_group: np.flatnonzero(counts >= least) for strand_group, counts in ends.items()
    }


def chromosome_loci(
    libraries: list[LibraryReads], genome: Genome | None, contig: int, known: Known
) -> Iterator[tuple[GraphLayout, GraphLocus]]:
    """The strands are taken apart if every library is stranded."""
    strand_groups = [1, -1] if all(library.strand for library in libraries) else [0]
    bases = genome.bases(contig) if genome else np.zeros(0, np.uint8)
    seen, covered = _survey(libraries, contig, strand_groups)
    accepted = junctions.accept(seen, known.junctions(), bases, len(libraries))
    layouts = [
        lay_out(
            strand_group,
            known.take(known.strand * strand_group >= 0),
            accepted[accepted.strand * strand_group >= 0],
            covered[strand_group],
        )
        for strand_group in strand_groups
    ]
    tallies: list[tuple[GraphLayout, list[Tally]]] = [(layout, []) for layout in layouts if layout]
    gc_count = np.zeros(len(bases) + 1, np.uint16)
    np.cumsum(bases - np.uint8(1) < 2, dtype=np.uint16, out=gc_count[1:])
    for library in libraries:
        rows = library.load(contig)
        strands = library.strands(rows)
        weight = gc_weights(rows, gc_count, library.gc_bias)
        for layout, by_library in tallies:
            by_library.append(tally(rows, np.flatnonzero(strands * layout.strand_group >= 0), weight, layout))
    return ((layout, locus) for layout, by_library in tallies for locus in cut_loci(layout, by_library))
