"""How readily a library turns each stretch of a molecule into a fragment.

A molecule gives the fragment of length f that leaves d5 bases on its 5' side and d3 on its 3' side at the rate

    length(f) * position[0](d5) * position[1](d3) * priming(5' end) * priming(3' end) * gc(share of G and C)

`length` sums to 1 and the other factors average about 1, so rates sum to an effective length in bases.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from data.kernels import kernel

MAX_FRAGMENT = 1000  # longer fragments are taken to be as rare as one of this length
MAX_DISTANCE = 1 << 15  # likewise for distance from an end
GC_LEVELS = 101  # per cent
HEXAMERS = 4**6  # also the code of a hexamer with an unknown base
# The hexamers that priming depends on, by where they begin, counted inwards from the fragment's end.
PRIMING_OFFSETS = (-3, 0, 3)
MARGIN = 3  # bases that they reach beyond the molecule
STRAY = 1e-3  # the share of fragments whose length is anything at all

_digits = np.arange(HEXAMERS)[:, None] >> 2 * np.arange(6) & 3
REVERSE_COMPLEMENT = np.r_[(3 - _digits) @ 4 ** np.arange(5, -1, -1), HEXAMERS].astype(np.uint16)


class Bias(NamedTuple):
    """One library. Along an axis of ends, 0 is the molecule's 5' side."""

    sense: float  # the probability that read 1 lies on the molecule's strand
    five_prime_share: float  # of window counts, the part taken at fragments' 5' ends: 1/2 for pairs
    length: np.ndarray  # (MAX_FRAGMENT + 1,)
    position: np.ndarray  # (end, MAX_DISTANCE)
    priming: np.ndarray  # (end, offset, HEXAMERS + 1), each hexamer read inwards
    gc: np.ndarray  # (GC_LEVELS,)

    @property
    def mean_length(self) -> float:
        return float(self.length @ np.arange(MAX_FRAGMENT + 1))

    @property
    def sd_length(self) -> float:
        return float(np.sqrt(self.length @ (np.arange(MAX_FRAGMENT + 1) - self.mean_length) ** 2))


class Sequences(NamedTuple):
    """Isoforms' plus-strand sequences, end to end. All arrays are empty when there is no genome."""

    first_base: np.ndarray  # (isoform,)
    hexamer: np.ndarray  # (base,) uint16 code of the six bases from here on
    gc_count: np.ndarray  # (base,) uint16 count of G and C before here; it wraps round


NO_SEQUENCES = Sequences(np.empty(0, np.int64), np.empty(0, np.uint16), np.empty(0, np.uint16))


def no_bias(length: np.ndarray, sense: float = 0.5, five_prime_share: float = 0.5) -> Bias:
    """A library that cuts molecules anywhere, into fragments with these relative frequencies of length."""
    length = (1 - STRAY) * length / length.sum() + STRAY / len(length)
    priming = np.ones((2, len(PRIMING_OFFSETS), HEXAMERS + 1), np.float32)
    return Bias(sense, five_prime_share, length, np.ones((2, MAX_DISTANCE)), priming, np.ones(GC_LEVELS))


def gamma_lengths(mean: float, sd: float) -> np.ndarray:
    """The Gamma density with this mean and sd, at the lengths 0 to MAX_FRAGMENT."""
    shape = (mean / sd) ** 2
    scaled = np.arange(1, MAX_FRAGMENT + 1) * mean / sd**2
    return np.r_[0, np.exp((shape - 1) * np.log(scaled) - scaled - gammaln(shape)) * mean / sd**2]


@kernel
def _encode(bases: np.ndarray, hexamer: np.ndarray, gc_count: np.ndarray) -> None:
    code = known = count = 0
    for at in range(len(bases)):
        base = int(np.int64(bases[at]))
        gc_count[at] = count
        count += (base == 1) | (base == 2)
        code, known = (code << 2 | base & 3) & (HEXAMERS - 1), known + 1 if base < 4 else 0
        if known >= 6:
            hexamer[np.uint64(at - 5)] = code


def encode_sequences(first_base: np.ndarray, bases: np.ndarray) -> Sequences:
    """From bases 0 to 3 for A, C, G, T, with at least MARGIN unknown ones around each isoform."""
    hexamer = np.full(len(bases), HEXAMERS, np.uint16)
    gc_count = np.empty(len(bases), np.uint16)
    _encode(bases, hexamer, gc_count)
    return Sequences(first_base, hexamer, gc_count)
