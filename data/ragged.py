"""Lists of unequal length, held as one flat array and the offsets at which each list begins."""

import numpy as np


def offsets(sizes: np.ndarray) -> np.ndarray:
    """List i is `flat[first[i]:first[i + 1]]`."""
    first = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=first[1:])
    return first


def owners(first: np.ndarray) -> np.ndarray:
    """The list that each flat element belongs to."""
    return np.repeat(np.arange(len(first) - 1), np.diff(first))


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges `start, ..., start + size - 1`, end to end."""
    first = offsets(sizes)
    return np.arange(first[-1]) + np.repeat(starts - first[:-1], sizes)


def overlap_groups(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Number the chains of overlapping half-open intervals, from left to right."""
    order = np.argsort(start, kind="stable")
    opens = np.ones(len(start), bool)
    opens[1:] = start[order][1:] >= np.maximum.accumulate(end[order])[:-1]
    group = np.empty(len(start), np.int64)
    group[order] = np.cumsum(opens) - 1
    return group


def merged(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The union of half-open intervals, as ascending ones that do not touch."""
    start, end = np.sort(start, kind="stable"), np.sort(end, kind="stable")
    gap = start[1:] > end[:-1]
    return start[np.r_[True, gap][: len(start)]], end[np.r_[gap, True][: len(end)]]


def gaps_within(first: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of the gaps within each row of ordered intervals, as introns lie between exons."""
    inner = np.ones(len(start), bool)
    inner[first[:-1]] = False
    return np.roll(end, 1)[inner], start[inner]
