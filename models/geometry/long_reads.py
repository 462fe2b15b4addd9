"""The weights W and exposures E of long reads. A molecule gives one read, whatever its length.

Each end of a read lies near the molecule's own end, or anywhere along what is left of the molecule.
How often it does which depends on the molecule's length.
"""

from typing import NamedTuple

import numpy as np

LENGTH_CLASSES = np.array([600, 1000, 1600, 2500, 4000])  # the limits between them, in bases
SCALES = np.array([4.0, 20.0, 80.0])  # mean distances of an end that is near the molecule's
EXPOSURE = 1000.0  # the effective length of every isoform


class Truncation(NamedTuple):
    sense: float  # the probability that a read lies on the molecule's strand
    probabilities: np.ndarray  # (length class, end, len(SCALES) + 1); 0 is the 5' end, and the last kind is anywhere


def even_truncation(sense: float) -> Truncation:
    return Truncation(sense, np.full((len(LENGTH_CLASSES) + 1, 2, len(SCALES) + 1), 1 / (len(SCALES) + 1)))


def end_densities(truncation: Truncation, size: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The joint density (read, end, kind) of each kind of end and its `distance` (read, end) from the molecule's."""
    room = np.c_[size - distance[:, 1], size].clip(1)[..., None].astype(np.float32)
    scales = SCALES.astype(np.float32)
    near = np.exp(-distance[..., None].astype(np.float32) / scales) / (scales * -np.expm1(-room / scales))
    return np.concatenate([near, 1 / room], axis=2) * truncation.probabilities[np.searchsorted(LENGTH_CLASSES, size)]


def weigh_long(truncation: Truncation, densities: np.ndarray, fits: np.ndarray, sense: np.ndarray) -> np.ndarray:
    """The weight of each option, from its `end_densities`, how well its junctions fit, and its strand."""
    ends = densities.sum(axis=2).prod(axis=1)
    return (fits * ends * (0.5 + sense * (truncation.sense - 0.5))).astype(np.float32)
