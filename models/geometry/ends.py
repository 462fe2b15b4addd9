"""Where an isoform's molecules begin and end.

On each side, a molecule stops at one of a few ends, and the two sides are independent. So the factor `position(d)` of
`models.geometry.bias`, for a fragment that leaves d bases of the whole isoform on that side, becomes

    sum over ends e of use_e * position(d - inset_e),      with no term where d < inset_e

On the 3' side it is also multiplied by exp(-decay (d - inset)), with the inset of the most used end: a gene's
coverage may fall faster than its library's.
"""

from typing import Any, NamedTuple

import numpy as np

from data.kernels import kernel
from models.geometry.bias import MAX_DISTANCE

Loci = Any  # with the fields of `data.annotation.loci.Loci`

DECAY_SPAN = 6000  # bases from the 3' end, beyond which a gene's decay is its library's


class Ends(NamedTuple):
    """Of a batch's isoforms. Along an axis of sides, 0 is the left. Ends are in falling order of use."""

    inset: np.ndarray  # (isoform, side, end) the isoform's bases that such a molecule lacks
    use: np.ndarray  # (isoform, side, end) the probability of each end
    decay: np.ndarray  # (isoform,) per base


def whole_molecules(loci: Loci) -> Ends:
    """Every molecule is its whole isoform."""
    shape = len(loci.length), 2, 1
    return Ends(np.zeros(shape, np.int32), np.ones(shape, np.float32), np.zeros(shape[0], np.float32))


@kernel(fastmath=True)
def end_rate(
    inset: np.ndarray, use: np.ndarray, position: np.ndarray, isoform: int, side: int, end: int, decay: float,
    distance: int,
) -> float:  # fmt: skip
    """The factor for one `distance` on one `side`, which is the isoform's 5' (0) or 3' (1) `end`.

    It takes the fields of `Ends` apart, since numba would count references to them at every call.
    """
    rate, index = 0.0, 0
    while index < use.shape[2] and use[isoform, side, index] > 0:
        within = distance - inset[isoform, side, index]
        rate += (within >= 0) * use[isoform, side, index] * position[end, min(max(within, 0), MAX_DISTANCE - 1)]
        index += 1
    if end and decay:
        rate *= np.exp(-decay * np.float32(min(max(distance - inset[isoform, side, 0], 0), DECAY_SPAN)))
    return rate


@kernel(fastmath=True)
def end_rates(ends: Ends, position: np.ndarray, isoform: int, side: int, end: int, rates: np.ndarray) -> None:
    """Fill `rates` with `end_rate` at every distance from 0."""
    rates[:] = 0
    table = position[end]
    for index in range(ends.use.shape[2]):
        use, within = ends.use[isoform, side, index], rates[ends.inset[isoform, side, index] :]
        if use == 0:
            break
        for distance in range(min(len(within), MAX_DISTANCE)):
            within[distance] += use * table[distance]
        within[MAX_DISTANCE:] += use * table[-1]
    if end and ends.decay[isoform]:
        factor, step, within = 1.0, np.exp(-np.float64(ends.decay[isoform])), rates[ends.inset[isoform, side, 0] :]
        for distance in range(min(len(within), DECAY_SPAN)):
            within[distance] *= factor
            factor *= step
        within[DECAY_SPAN:] *= factor
