"""From each terminal exon's survival curve to a few ends. A stretch is the part of an exon from one end to the next."""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel
from inference.learning.ends.curves import Fitted
from inference.learning.ends.layout import ANNOTATED, LONGEST, Layout

MAX_ENDS = 5  # of one terminal exon
ALIKE = 300.0  # squared bases: two ends are one, if that moves the molecules' ends by less than this on average
MIN_USE = 0.02


class Sites(NamedTuple):
    """Arrays are (terminal exon, end), from the splice site outwards. Those that are left over have no use."""

    size: np.ndarray
    use: np.ndarray  # the proportion of the exon's molecules that end there
    is_annotated: np.ndarray
    variance: np.ndarray  # of the proportion that reaches the stretch before the end
    stretch: np.ndarray  # (step,) the place, in the flattened arrays, of the end that follows each


@kernel
def _merge(size: np.ndarray, use: np.ndarray, fixed: np.ndarray) -> int:
    """Ward's clustering of neighbours, in place. An end that is `fixed` stays put while it is the greater part."""
    count = len(size)
    while count > 1:
        best, least = 0, np.inf
        for at in range(count - 1):
            cost = use[at] * use[at + 1] / (use[at] + use[at + 1] + 1e-30) * (size[at + 1] - size[at]) ** 2
            if cost < least:
                best, least = at, cost
        if count <= MAX_ENDS and least > ALIKE:
            if use[:count].min() >= MIN_USE:
                break
            best = max(int(use[:count].argmin()) - 1, 0)
        greater, total = best + (use[best + 1] > use[best]), use[best] + use[best + 1]
        middle = size[best] + (size[best + 1] - size[best]) * use[best + 1] / (total + 1e-30)
        size[best], use[best], fixed[best] = size[greater] if fixed[greater] else middle, total, fixed[greater]
        count -= 1
        for at in range(best + 1, count):
            size[at], use[at], fixed[at] = size[at + 1], use[at + 1], fixed[at + 1]
    return count


@kernel
def _cluster(first: np.ndarray, size: np.ndarray, use: np.ndarray, fixed: np.ndarray, out: np.ndarray) -> None:
    for exon in range(len(first) - 1):
        low, high = first[exon], first[exon + 1]
        count = _merge(size[low:high], use[low:high], fixed[low:high])
        for field, values in enumerate((size, use, fixed)):
            out[field, exon, :count] = values[low : low + count]
        out[0, exon, count:] = size[low + count - 1]


def choose_sites(layout: Layout, fitted: Fitted) -> Sites:
    """The steps of the mean curves, clustered."""
    steps, survival = layout.steps, fitted.curves.survival
    fall = survival - np.append(survival[1:], 0) * (np.diff(steps.exon, append=-1) == 0)
    size, use, is_annotated = out = np.zeros((3, len(layout.exons), MAX_ENDS))
    _cluster(steps.first, steps.size * 1.0, fall.clip(0), np.isin(steps.kind, [ANNOTATED, LONGEST]) * 1.0, out)
    middle, last = steps.size - layout.bases[steps.piece] / 2, np.count_nonzero(use, axis=1) - 1
    stretch = MAX_ENDS * steps.exon + np.minimum((middle[:, None] > size[steps.exon]).sum(axis=1), last[steps.exon])
    weight = layout.bases[steps.piece] * (middle <= size[steps.exon, -1])
    summed, bases = (np.bincount(stretch, values, size.size) for values in (weight * fitted.curves.variance, weight))
    variance = summed / (bases + 1e-9)

    # Under 3' decay, a short molecule makes more than its share of a step in coverage.
    decay = fitted.coverage.decay[layout.exon_locus] * layout.exon_end
    use = use * np.exp((decay[:, None] * (size - size[:, :1])).clip(-2, 2))
    use /= use.sum(axis=1, keepdims=True)
    return Sites(size.round().astype(np.int64), use, is_annotated > 0, variance.reshape(size.shape), stretch)
