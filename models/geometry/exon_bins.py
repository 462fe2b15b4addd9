"""The exposures E of exon tables, which count a fragment in every bin that its reads touch.

A fragment of length f that leaves x bases on the molecule's 3' side arises at the rate P(f) exp(-decay x).
Its 3' read touches the bin [u, v) if u - r < x < v, and its 5' read if u - f < x < v - f + r.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from models.geometry.exposure import MIN_EXPOSURE

# The weights of the 3' read's touches, of the 5' read's, and of the case that both touch.
LAYOUTS = {
    "pairs": (1, 1, -1),
    "each mate": (1, 1, 0),
    "either end": (0.5, 0.5, 0),
    "3' reads": (1, 0, 0),
    "5' reads": (0, 1, 0),
}
SPREAD = 0.25  # the sd of fragment length over its mean
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(3)


class Touching(NamedTuple):
    layout: str
    read_length: float
    fragment_length: float
    decay: float  # per base


def _rate(touching: Touching, low: np.ndarray | float, high: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Of fragments with x between `low` and `high`, where x may run from 0 to `room`."""
    low = np.maximum(low, 0)
    width = np.maximum(np.minimum(high, room) - low, 0)
    decay = touching.decay / (1 + np.abs(touching.decay) * room / 20)  # so that no molecule's coverage vanishes
    return np.exp(-decay * np.minimum(low, room.clip(0))) * width * exprel(-decay * width)


def _lengths(touching: Touching) -> tuple[np.ndarray, np.ndarray]:
    return touching.fragment_length * (1 + SPREAD * _NODES[:, None]), _WEIGHTS / _WEIGHTS.sum()


def effective_length(touching: Touching, size: np.ndarray) -> np.ndarray:
    fragment, chance = _lengths(touching)
    room = np.maximum(size - fragment + 1, 0)
    return np.maximum(chance @ _rate(touching, 0, room, room), MIN_EXPOSURE * touching.fragment_length)


def touches(touching: Touching, size: np.ndarray, near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The rate of counts in a bin that holds the bases from `near` to `far`, counted from a molecule's 3' end."""
    fragment, chance = _lengths(touching)
    read = touching.read_length
    fragment = np.minimum(fragment, size)
    read, room = np.minimum(read, fragment), size - fragment + 1
    spans = [
        (near - read + 1, far),
        (near - fragment + 1, far - fragment + read),
        (near - read + 1, far - fragment + read),
    ]
    rate = sum(
        weight * _rate(touching, *span, room)
        for weight, span in zip(LAYOUTS[touching.layout], spans, strict=True)
        if weight
    )
    touched = chance @ rate / (chance @ _rate(touching, 0, room, room))
    # A few reads reach every exon, even one that the layout says none could.
    return effective_length(touching, size) * (touched + 0.01 * (far - near) / size) * (far > near)
