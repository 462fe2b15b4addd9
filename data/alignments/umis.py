"""Unique molecular identifiers. Fragments with one UMI, at one place and on one strand, are copies of one molecule.

A UMI is held as a number, two bits to a base. 0 stands for none.
"""

import numpy as np

from data.alignments.intron_chains import mix
from data.kernels import kernel

MIN_BASES = 5
MIN_KINDS, MAX_COMMONEST = 16, 0.2  # by which UMIs are told from a sample's barcode
MAX_COMPARED = 256  # the commonest UMIs of one place, of which the others may be misreadings
_CODES = np.full(256, -1, np.int64)
_CODES[list(b"ACGTN")] = 0, 1, 2, 3, 0
_LOW_BITS = 0x1555555555555555


@kernel
def read_umi(raw: np.ndarray, at: int, end: int) -> int:
    """That of a text which is all bases, but for the + or - between two parts."""
    code, bases = 1, 0
    for index in range(at, end):
        if _CODES[raw[index]] >= 0:
            code, bases = (code << 2 | _CODES[raw[index]]) & (1 << 62) - 1, bases + 1
        elif raw[index] != ord("+") and raw[index] != ord("-"):
            return 0
    return code if bases >= MIN_BASES else 0


@kernel
def umi_in_name(raw: np.ndarray, at: int, end: int) -> int:
    """A name's last field, after a _ as UMI-tools writes it, or after a : as Illumina does."""
    for index in range(end - 1, at - 1, -1):
        if raw[index] == ord("_") or raw[index] == ord(":"):
            return read_umi(raw, index + 1, end)
        if ord("0") <= raw[index] <= ord("9"):
            break
    return 0


def are_diverse(umis: np.ndarray) -> bool:
    counts = np.unique(umis, return_counts=True)[1]
    return len(counts) >= MIN_KINDS and bool(counts.max() < MAX_COMMONEST * len(umis))


@kernel
def _misread(place: np.ndarray, umi: np.ndarray, copies: np.ndarray, out: np.ndarray) -> None:
    first = 0
    for at in range(len(place)):
        first = first if place[at] == place[first] else at
        for other in range(first, min(at, first + MAX_COMPARED)):
            bits = umi[at] ^ umi[other]
            bases = (bits | bits >> 1) & _LOW_BITS
            out[at] |= bases & bases - 1 == 0 and copies[other] >= 2 * copies[at]


@kernel
def _places(columns: np.ndarray, out: np.ndarray) -> None:
    for values in columns:
        for row in range(len(out)):
            out[row] = mix(out[row], values[row])


def are_copies(where: list[np.ndarray], umi: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """All fragments of each molecule but the one of the least `rank`. The arrays `where` together name their places.

    A UMI that is one base from another with twice its fragments is a misreading of that one.
    """
    place = np.ones(len(umi), np.uint64)
    _places(np.array(where, np.int64), place)
    order = np.lexsort((rank, umi, place))
    first = np.flatnonzero(np.r_[True, (np.diff(place[order]) != 0) | (np.diff(umi[order]) != 0)])
    copies, leaders = np.diff(first, append=len(order)), order[first]
    commonest = np.lexsort((-copies, place[leaders]))
    leaders, is_misread = leaders[commonest], np.zeros(len(leaders), bool)
    _misread(place[leaders], umi[leaders], copies[commonest], is_misread)
    is_copy = umi != 0
    is_copy[leaders[~is_misread]] = False
    return is_copy
