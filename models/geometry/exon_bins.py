"""The exposures E of exon tables, which count a fragment in every bin that its reads overlap.

A fragment of length f that leaves x bases on the molecule's 3' side arises at the rate P(f) exp(-decay x).
Its 3' read overlaps the bin [u, v) if u - r < x < v, and its 5' read if u - f < x < v - f + r.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from models.geometry.exposure import MIN_EXPOSURE

# The weights of the 3' read's overlaps, of the 5' read's, and of the case that both do.
LAYOUTS = {
    "pairs": (1, 1, -1),
    "each mate": (1, 1, 0),
    "either end": (0.5, 0.5, 0),
    "3' reads": (1, 0, 0),
    "5' reads": (0, 1, 0),
}
SPREAD = 0.25  # the sd of fragment length over its mean
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(3)


class ReadLayout(NamedTuple):
    layout: str
    read_length: float
    fragment_length: float
    decay: float  # per base


def _rate(read_layout: ReadLayout, low: np.ndarray | float, high: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Of fragments with x between `low` and `high`, where x may run from 0 to `room`."""
    low = np.maximum(low, 0)
    width = np.maximum(np.minimum(high, room) - low, 0)
    decay = read_layout.decay / (1 + np.abs(read_layout.decay) * room / 20)  # so that no molecule's coverage vanishes
    return np.exp(-decay * np.minimum(low, room.clip(0))) * width * exprel(-decay * width)


def _lengths(read_layout: ReadLayout) -> tuple[np.ndarray, np.ndarray]:
    return read_layout.fragment_length * (1 + SPREAD * _NODES[:, None]), _WEIGHTS / _WEIGHTS.sum()


def effective_length(read_layout: ReadLayout, size: np.ndarray) -> np.ndarray:
    fragment, probability = _lengths(read_layout)
    room = np.maximum(size - fragment + 1, 0)
    return np.maximum(probability @ _rate(read_layout, 0, room, room), MIN_EXPOSURE * read_layout.fragment_length)


def overlap_rate(read_layout: ReadLayout, size: np.ndarray, near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The rate of counts in a bin that holds the bases from `near` to `far`, counted from a molecule's 3' end."""
    fragment, probability = _lengths(read_layout)
    read = read_layout.read_length
    fragment = np.minimum(fragment, size)
    read, room = np.minimum(read, fragment), size - fragment + 1
    spans = [
        (near - read + 1, far),
        (near - fragment + 1, far - fragment + read),
        (near - read + 1, far - fragment + read),
    ]
    rate = sum(
        weight * _rate(read_layout, *span, room)
        for weight, span in zip(LAYOUTS[read_layout.layout], spans, strict=True)
        if weight
    )
    overlapped = probability @ rate / (probability @ _rate(read_layout, 0, room, room))
    # A few reads reach every exon, even one that the layout says none could.
    return effective_length(read_layout, size) * (overlapped + 0.01 * (far - near) / size) * (far > near)
