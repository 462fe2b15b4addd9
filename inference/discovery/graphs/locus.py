"""A locus's splice graph, with its counts and its known paths."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from inference.discovery.graphs.layout import GraphLayout, known_paths
from inference.discovery.graphs.tally import Tally, add_up
from models.geometry.events import Graph

MIN_FRAGMENTS = 20  # over all libraries, for a locus to be searched


class GraphLocus(NamedTuple):
    graph: Graph
    edge: np.ndarray  # (bin + 1,) coordinates
    donor: np.ndarray  # (junction,) the bin that it leaves
    counts: np.ndarray  # (library, event) of ends and junctions
    phase_counts: np.ndarray  # of the remaining events, over all libraries
    known: list[np.ndarray]  # paths
    known_index: np.ndarray  # within the layout

    @property
    def bins(self) -> int:
        return len(self.graph.size)

    def pooled(self, libraries: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.concatenate([self.counts[libraries].sum(axis=0, dtype=float), self.phase_counts])


def cut_loci(layout: GraphLayout, tallies: list[Tally]) -> Iterator[GraphLocus]:
    """Those with any fragments."""
    edge = layout.edge
    table = layout.junctions
    bins = len(layout.edge) - 1
    donor = np.searchsorted(edge, table.donor) - 1
    acceptor = np.searchsorted(edge, table.acceptor)
    strand = np.array(table.strand, np.int64)
    new = table.new.to_numpy(bool)
    ends = np.stack([library.ends for library in tallies])
    junctions = np.stack([library.junctions for library in tallies])
    pairings, pairing_counts = add_up(
        *(np.concatenate([getattr(library, name) for library in tallies]) for name in Tally._fields[2:])
    )
    paired_junction, side = np.divmod(pairings // bins, 2)
    paired_bin = pairings % bins
    steps, first_step = known_paths(layout)
    depth = np.r_[0, ends.sum(axis=(0, 1), dtype=float).cumsum()]
    known_start = layout.known.start

    for low, high in zip(layout.first_bin, layout.last_bin, strict=True):
        if depth[high] == depth[low]:
            continue
        first, last = np.searchsorted(donor, [low, high])
        pairing = np.arange(*np.searchsorted(paired_junction, [first, last]))
        pairing = pairing[(paired_bin[pairing] >= low) & (paired_bin[pairing] < high)]
        plain = 2 * (high - low) + last - first
        phased = np.where(new[first:last], new[first:last].cumsum() - 1, -1)
        phase = np.full((new[first:last].sum(), 2, high - low), plain + len(pairing), np.int32)
        phase[phased[paired_junction[pairing] - first], side[pairing], paired_bin[pairing] - low] = plain + np.arange(
            len(pairing)
        )
        sides = ends[:, :, low:high].sum(axis=(0, 2), dtype=float)
        graph = Graph(
            size=np.diff(edge[low : high + 1]),
            first_out=np.searchsorted(donor[first:last], np.arange(low, high + 1)),
            acceptor=acceptor[first:last] - low,
            strand=strand[first:last],
            phased=phased,
            phase=phase,
            seen=np.where(sides > 0.8 * sides.max(), 1, sides / sides.max()),
            strand_group=layout.strand_group,
            events=int(plain + len(pairing) + 1),
        )
        members = np.arange(*np.searchsorted(known_start, edge[[low, high]]))
        known = [steps[first_step[member] : first_step[member + 1]].clip(low, high - 1) - low for member in members]
        counts = np.concatenate([ends[:, :, low:high].reshape(len(ends), -1), junctions[:, first:last]], axis=1)
        yield GraphLocus(
            graph,
            edge[low : high + 1],
            donor[first:last] - low,
            counts,
            np.append(pairing_counts[pairing], 0),
            known,
            members,
        )
