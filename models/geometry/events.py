"""The exposures E of a splice graph's events, for any path through it. Discovery tries millions of paths.

A locus is cut into bins. Its events are, in this order: fragments whose left end lies in each bin; likewise right
ends; reads across each junction; fragments that cross a new junction and have an end in some bin; and, as one last
event, all such pairings that were never seen. The rates are those of `models.geometry.bias`, less the sequence's terms.
"""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel
from models.geometry.bias import MAX_DISTANCE, MAX_FRAGMENT, Bias

FAR = MAX_DISTANCE - 1


class Protocol(NamedTuple):
    """Along an axis of ends, 0 is the molecule's 5' side."""

    read_length: int
    paired: float  # the share of fragments with two reads
    passed: np.ndarray  # (end, distance) the summed rate of fragment ends nearer than this to that end
    partner: np.ndarray  # (end, distance) the rate at which a fragment with this much room is completed there
    shorter: np.ndarray  # (length,) the probability that a fragment is no longer


class Graph(NamedTuple):
    """One locus. A path is an ascending array of bins, each touching the next or joined to it by a junction."""

    size: np.ndarray  # (bin,) bases
    first_out: np.ndarray  # (bin + 1,) junctions are in order of the bin that they leave
    acceptor: np.ndarray  # (junction,) the bin that it enters
    strand: np.ndarray  # (junction,) 1, -1 or 0
    phased: np.ndarray  # (junction,) its row of `phase` if it is new, else -1
    phase: np.ndarray  # (new junction, side, bin) the event of crossing it with that end in that bin
    seen: np.ndarray  # (side,) the share of fragments that show their left end, and their right end
    strand_group: int  # the strand, if it is known
    events: int


def make_protocol(biases: list[Bias], read_length: int, paired: float) -> Protocol:
    """The libraries' average."""
    position, length = (np.mean([getattr(bias, name) for bias in biases], axis=0) for name in ("position", "length"))
    partner = np.array([np.convolve(of_end, length)[:MAX_DISTANCE] for of_end in position])
    return Protocol(
        read_length, paired, np.c_[np.zeros(2), position.cumsum(axis=1)[:, :-1]].copy(), partner, length.cumsum()
    )


@kernel(inline="always")
def junction_between(first_out: np.ndarray, acceptor: np.ndarray, left: int, right: int) -> int:
    """-1 if there is none."""
    for junction in range(first_out[left], first_out[left + 1]):
        if acceptor[junction] == right:
            return junction
    return -1


@kernel(fastmath=True, inline="always")
def _ends(passed: np.ndarray, partner: np.ndarray, end: int, near: int, bases: int, total: int) -> float:
    """The rate of fragments whose `end` lies in the `bases` that begin `near` bases from the molecule's."""
    low = min(near, FAR - bases) if bases < FAR else 0
    return (passed[end, min(low + bases, FAR)] - passed[end, low]) * partner[
        1 - end, min(total - near - bases // 2, FAR)
    ]


@kernel(fastmath=True, inline="always")
def _crossing(shorter: np.ndarray, read: int, paired: float, gap: int, bases: int, beyond: int) -> float:
    """The probability that a read crosses a junction, for an end `gap` to `gap + bases` away, with room `beyond` it."""
    in_read = min(max(read - gap, 0), bases)
    distance = gap + (in_read + bases) // 2
    room = min(distance + beyond, MAX_FRAGMENT)
    mate = max(shorter[min(distance + read, room)] - shorter[min(distance, MAX_FRAGMENT)], 0) / (shorter[room] + 1e-3)
    return (in_read + (bases - in_read) * paired * mate) / bases


@kernel(fastmath=True)
def expose_path(graph: Graph, protocol: Protocol, path: np.ndarray, event: np.ndarray, rate: np.ndarray) -> int:
    """Fill the path's events and their rates, and return their number; or -1 if its junctions' strands differ."""
    size, first_out, acceptor, strands, phased, phase, seen, strand, events = graph
    read, paired, passed, partner, shorter = protocol
    bins, steps, total, votes = len(size), len(path), 0, 0
    for step in range(steps):
        total += size[path[step]]
        if step and path[step] != path[step - 1] + 1:
            vote = strands[junction_between(first_out, acceptor, path[step - 1], path[step])]
            if vote * votes < 0:
                return -1
            votes += vote
    left_end = int(votes < 0 or strand < 0)
    before = 0
    unseen = 0.0
    used = 2 * steps
    for step in range(steps):
        bases = size[path[step]]
        event[step] = path[step]
        rate[step] = seen[0] * _ends(passed, partner, left_end, before, bases, total)
        event[steps + step] = bins + path[step]
        rate[steps + step] = seen[1] * _ends(passed, partner, 1 - left_end, total - before - bases, bases, total)
        before += bases
    before = 0
    for step in range(1, steps):
        before += size[path[step - 1]]
        if path[step] == path[step - 1] + 1:
            continue
        junction = junction_between(first_out, acceptor, path[step - 1], path[step])
        after = total - before
        left, right = min(read - 1, before), min(read - 1, after)
        event[used] = 2 * bins + junction
        rate[used] = seen[0] * _ends(passed, partner, left_end, before - left, left, total)
        rate[used] += seen[1] * _ends(passed, partner, 1 - left_end, after - right, right, total)
        used += 1
        for side in range(2 * (phased[junction] >= 0)):
            at, gap = step - 1 + side, 0
            while 0 <= at < steps and shorter[min(gap, MAX_FRAGMENT)] < 0.98 and used < len(event) - steps:
                probability = _crossing(shorter, read, paired, gap, size[path[at]], before if side else after)
                event[used] = phase[phased[junction], side, path[at]]
                rate[used] = probability * rate[side * steps + at]
                if event[used] == events - 1:
                    unseen += rate[used]
                else:
                    used += 1
                at, gap = at + 2 * side - 1, gap + size[path[at]]
    event[used], rate[used] = events - 1, unseen
    return used + 1


def exposures(graph: Graph, protocol: Protocol, paths: list[np.ndarray]) -> np.ndarray:
    """E (event, path)."""
    out = np.zeros((len(paths), graph.events))
    event = np.empty(graph.events + 2 * len(graph.size), np.int64)
    rate = np.empty(graph.events + 2 * len(graph.size))
    for row, path in zip(out, paths, strict=True):
        used = max(expose_path(graph, protocol, path, event, rate), 0)
        row[event[:used]] = rate[:used]
    return out.T
