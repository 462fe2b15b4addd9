"""A library's fragments, counted into the events of `models.geometry.events`."""

from typing import NamedTuple

import numpy as np

from data.alignments.evidence import Fragments
from data.alignments.intron_chains import ACCEPTOR, BEFORE, DONOR
from data.alignments.pairing import LEFT_END, RIGHT_END
from data.assignment.placement import last_at_or_before
from data.kernels import kernel
from inference.discovery.graphs.layout import GraphLayout
from models.geometry.bias import GC_LEVELS

MAX_WEIGHT = 4.0  # of a fragment, or its inverse


class Tally(NamedTuple):
    ends: np.ndarray  # (side, bin)
    junctions: np.ndarray  # (junction,)
    pairings: np.ndarray  # each is (2 * junction + side) * bins + bin; they may repeat
    pairing_counts: np.ndarray


@kernel
def _gc_fractions(rows: Fragments, gc_count: np.ndarray, out: np.ndarray) -> None:
    links = rows.links
    for row in range(len(out)):
        found = bases = 0
        for mate in range(2):
            chain = rows.right_chain[row] if mate else rows.left_chain[row]
            start, end = (rows.right_start[row], rows.end[row]) if mate else (rows.start[row], rows.left_end[row])
            while end < len(gc_count):
                begin = links[chain, ACCEPTOR] if chain else start
                found = found + int(np.uint16(gc_count[end] - gc_count[begin]))
                bases = bases + end - begin
                if not chain:
                    break
                end, chain = links[chain, DONOR], links[chain, BEFORE]
        out[row] = min(found * (GC_LEVELS - 1) // bases, GC_LEVELS - 1) if bases else GC_LEVELS // 2


def gc_weights(rows: Fragments, gc_count: np.ndarray, gc_bias: np.ndarray) -> np.ndarray:
    """Each fragment's share over its GC bias, judged from its reads. `gc_count` counts G and C along the chromosome."""
    if len(gc_count) < 2:
        return rows.share
    _gc_fractions(rows, gc_count, level := np.empty(len(rows.start), np.int64))
    return rows.share / gc_bias.clip(1 / MAX_WEIGHT, MAX_WEIGHT).astype(np.float32)[level]


@kernel
def _tally(
    rows: Fragments,
    chosen: np.ndarray,
    weight: np.ndarray,
    edge: np.ndarray,
    junction_of: np.ndarray,
    new: np.ndarray,
    out: Tally,
) -> int:
    """Return the number of pairings, or -1 if there is no room for them."""
    links = rows.links
    bins = len(edge) - 1
    used = 0
    at = np.zeros(2, np.int64)
    for row in chosen:
        if rows.start[row] < edge[0] or rows.end[row] > edge[-1]:
            continue
        shown = rows.flags[row] & LEFT_END != 0, rows.flags[row] & RIGHT_END != 0
        for side in range(2):
            position = rows.end[row] - 1 if side else rows.start[row]
            if not edge[at[side]] <= position < edge[at[side] + 1]:
                at[side] = last_at_or_before(edge, 0, bins, position)
            out.ends[side, at[side]] += shown[side] * weight[row]
        for mate in range(1 + (shown[0] and shown[1])):
            chain = rows.right_chain[row] if mate else rows.left_chain[row]
            while chain:
                junction, again = junction_of[chain], mate and links[chain, DONOR] < rows.left_end[row]
                chain = links[chain, BEFORE]
                if junction < 0:
                    continue
                out.junctions[junction] += weight[row]
                for side in range(2 * (new[junction] and not again)):
                    if used == len(out.pairings):
                        return -1
                    out.pairings[used] = (2 * junction + side) * bins + at[side]
                    out.pairing_counts[used] = weight[row]
                    used += shown[side]
    return used


def tally(rows: Fragments, chosen: np.ndarray, weight: np.ndarray, layout: GraphLayout) -> Tally:
    """Of the `chosen` rows."""
    keys = layout.junctions.donor.to_numpy(np.int64) << 32 | layout.junctions.acceptor.to_numpy(np.int64)
    keys = np.append(keys, np.iinfo(np.int64).max)
    link_keys = rows.links[:, DONOR].astype(np.int64) << 32 | rows.links[:, ACCEPTOR]
    junction_of = np.where(keys[at := np.searchsorted(keys, link_keys)] == link_keys, at, -1)
    new = np.array(layout.junctions.new, bool)
    room = len(chosen) // 4 + 1024
    while True:
        out = Tally(np.zeros((2, len(layout.edge) - 1)), np.zeros(len(new)), np.empty(room, np.int64), np.empty(room))
        if (used := _tally(rows, chosen, weight, layout.edge, junction_of, new, out)) >= 0:
            return Tally(
                out.ends.astype(np.float32),
                out.junctions.astype(np.float32),
                *add_up(out.pairings[:used], out.pairing_counts[:used]),
            )
        room *= 8


def add_up(pairings: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, which = np.unique(pairings, return_inverse=True)
    return distinct, np.bincount(which, counts, len(distinct))
