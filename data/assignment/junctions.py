"""The splice junctions that reads cross."""

from typing import NamedTuple

import numpy as np

from data.alignments.evidence import Fragments
from data.alignments.intron_chains import ACCEPTOR, BEFORE, DONOR
from data.alignments.pairing import SPLICED_MINUS, SPLICED_PLUS
from data.kernels import kernel


class Junctions(NamedTuple):
    """A junction may have several rows, which add up. The intron is [donor, acceptor) on either strand."""

    contig: np.ndarray
    donor: np.ndarray
    acceptor: np.ndarray
    reads: np.ndarray  # a multi-mapped read counts in part
    overhang: np.ndarray  # the most bases that any read has on the shorter side
    plus: np.ndarray  # reads on the plus strand less those on the minus strand


@kernel
def _tally(rows: Fragments, plus: np.ndarray, order: np.ndarray, slot: np.ndarray, out: np.ndarray) -> int:
    """Fill a row of `out` for each chain on each chromosome. Return their number, or -1 if there is no room."""
    links, used = rows.links, 0
    for row in order:
        for mate in range(2):
            chain = rows.right_chain[row] if mate else rows.left_chain[row]
            start, end = (rows.right_start[row], rows.end[row]) if mate else (rows.start[row], rows.left_end[row])
            if mate and start == rows.start[row]:  # a lone read
                break
            while chain:
                before, donor, acceptor = links[chain, BEFORE], links[chain, DONOR], links[chain, ACCEPTOR]
                if slot[chain] == 0 or out[slot[chain] - 1, 0] != rows.contig[row]:
                    if used == len(out):
                        return -1
                    out[used, 0], out[used, 1], out[used, 2] = rows.contig[row], donor, acceptor
                    slot[chain] = used = used + 1
                junction = out[slot[chain] - 1]
                junction[3] += rows.share[row]
                junction[4] = max(
                    junction[4], min(end - acceptor, donor - (links[before, ACCEPTOR] if before else start))
                )
                junction[5] += plus[row]
                chain, end = before, donor
    return used


def molecule_strands(rows: Fragments, on_plus: np.ndarray | None) -> np.ndarray:
    """1, -1 or 0 for each fragment: as a stranded library says (`on_plus`), else as the aligner's tag does."""
    if on_plus is not None:
        return 2 * on_plus.astype(np.int8) - 1
    return (rows.flags & SPLICED_PLUS != 0).astype(np.int8) - (rows.flags & SPLICED_MINUS != 0)


def count_junctions(rows: Fragments, strands: np.ndarray) -> Junctions:
    spliced = np.flatnonzero(rows.left_chain | rows.right_chain)
    room = 1 << 16
    while (used := _tally(rows, strands, spliced, np.zeros(len(rows.links), np.int32), out := np.zeros((room, 6)))) < 0:
        room *= 4
    contig, donor, acceptor, reads, overhang, plus = out[:used].T
    return Junctions(contig.astype(int), donor.astype(int), acceptor.astype(int), reads, overhang, plus)
