"""The survival curve of a terminal exon: the proportion S of its molecules that reach each piece, going outwards.

S starts at 1 and falls by a few steps. At the outer edge of piece j it steps with the probability hazard_j; a step is
the last with the probability final_j, and otherwise goes to any lower level. The piece holds

    n_j ~ NegativeBinomial(background_j + scale S_j full_j, shape_j)

ends of fragments. The scale is log-normal, since the abundances behind `full` are uncertain too. Given the scale,
this is a hidden Markov chain over the `LEVELS`, and so every curve is summed over exactly.
"""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel

LEVELS = np.array([1.0, 0.78, 0.58, 0.41, 0.26, 0.14, 0.05, 0.0])
STRAY = 1e-3  # of molecules, that run on past the last end
SCALE_SD = 0.35
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(3)
_SCALES = np.exp(SCALE_SD * _NODES)
_WIDTH = np.r_[0, (LEVELS[:-2] - LEVELS[2:]) / 2, 0]  # of the range that each level between 1 and 0 stands for
_LOWER = np.triu(np.tile(_WIDTH, (len(LEVELS), 1)), 1)  # (level, level) of a step that need not be the last
_LOWER[-2:, -1] = 1
_LOWER /= _LOWER.sum(axis=1, keepdims=True)
_ZERO = len(LEVELS) - 1


class Pieces(NamedTuple):
    """The terms above, for the pieces of terminal exons from their splice sites outwards."""

    counts: np.ndarray
    full: np.ndarray  # the count expected of the exon's isoforms, if all their molecules reached the piece
    background: np.ndarray  # that expected of all others
    shape: np.ndarray
    hazard: np.ndarray
    final: np.ndarray


class Curves(NamedTuple):
    """The posterior, by piece."""

    survival: np.ndarray  # the mean of S
    squares: np.ndarray  # the mean of its square
    reached: np.ndarray  # the probability that it is above 0
    stepped: np.ndarray  # that it steps at the piece's outer edge
    ended: np.ndarray  # that it takes its last step there

    @property
    def variance(self) -> np.ndarray:
        return (self.squares - self.survival**2).clip(0)


@kernel(fastmath=True, inline="always")
def _log_likelihood(pieces: Pieces, at: int, survival: float, scale: float) -> float:
    """Less terms that are the same for every curve."""
    if pieces.full[at] == 0:
        return 0.0
    mean = pieces.background[at] + scale * max(survival, STRAY) * pieces.full[at]
    by_count = pieces.counts[at] * np.log(mean + 1e-9) if pieces.counts[at] else 0.0
    return by_count - (pieces.counts[at] + pieces.shape[at]) * np.log(mean + pieces.shape[at])


@kernel(fastmath=True)
def _forward(pieces: Pieces, low: int, scale: float, filtered: np.ndarray, likelihood: np.ndarray) -> float:
    """Fill both arrays (piece, level) for the exon that begins at `low`, and return its log evidence."""
    ahead, log_evidence = 1.0 * (LEVELS == 1), 0.0
    for step in range(len(filtered)):
        best, total = -1e300, 0.0
        for level in range(_ZERO + 1):
            likelihood[step, level] = _log_likelihood(pieces, low + step, LEVELS[level], scale)
            best = max(best, likelihood[step, level])
        for level in range(_ZERO + 1):
            likelihood[step, level] = np.exp(max(likelihood[step, level] - best, -30.0))
            total += ahead[level] * likelihood[step, level]
        log_evidence += best + np.log(total)
        hazard, final = pieces.hazard[low + step], pieces.final[low + step]
        for level in range(_ZERO + 1):
            likelihood[step, level] /= total
            filtered[step, level] = ahead[level] * likelihood[step, level]
            ahead[level] = (1 - hazard) * filtered[step, level] + hazard * final * (level == _ZERO)
            for higher in range(level + 1):
                ahead[level] += hazard * (1 - final) * filtered[step, higher] * _LOWER[higher, level]
    return log_evidence


@kernel(fastmath=True)
def _backward(
    pieces: Pieces, low: int, weight: float, filtered: np.ndarray, likelihood: np.ndarray, out: Curves
) -> None:
    """Add the exon's posterior to `out`, with this `weight`."""
    later = np.ones(_ZERO + 1)  # the likelihood of all the pieces beyond, given the next one's level
    for step in range(len(filtered) - 1, -1, -1):
        at = low + step
        hazard, final = pieces.hazard[at], pieces.final[at]
        for level in range(_ZERO + 1):
            ending = stepping = hazard * final * later[_ZERO]
            for lower in range(level, _ZERO + 1):
                stepping += hazard * (1 - final) * _LOWER[level, lower] * later[lower]
            onward = (1 - hazard) * later[level] + stepping
            before = weight * filtered[step, level] * (level < _ZERO)
            out.survival[at] += before * onward * LEVELS[level]
            out.squares[at] += before * onward * LEVELS[level] ** 2
            out.reached[at] += before * onward
            out.stepped[at] += before * stepping
            out.ended[at] += before * ending
            later[level] = min(onward * likelihood[step, level], 1e200)


@kernel
def _smooth(pieces: Pieces, first: np.ndarray, out: Curves, log_occam: np.ndarray, work: np.ndarray) -> None:
    of_all, of_mean = np.empty(len(_SCALES)), np.empty(len(_SCALES))
    for exon in range(len(first) - 1):
        low, high = first[exon], first[exon + 1]
        for node, scale in enumerate(_SCALES):
            of_all[node] = _forward(pieces, low, scale, work[0, node, : high - low], work[1, node, : high - low])
        weights = _WEIGHTS * np.exp(of_all - of_all.max())
        for node, weight in enumerate(weights / weights.sum()):
            _backward(pieces, low, weight, work[0, node, : high - low], work[1, node, : high - low], out)
        of_mean[:] = 0
        for at in range(low, high):
            for node, scale in enumerate(_SCALES):
                of_mean[node] += _log_likelihood(pieces, at, out.survival[at], scale)
        ratio = weights.sum() / (_WEIGHTS * np.exp(of_mean - of_mean.max())).sum()
        log_occam[exon] = of_all.max() - of_mean.max() + np.log(ratio)


def smooth(pieces: Pieces, first: np.ndarray) -> tuple[Curves, np.ndarray]:
    """The posterior, by the forward-backward algorithm; and each exon's log evidence, less that of its mean curve.

    `first` (terminal exon + 1,) has the offsets of each one's pieces.
    """
    out, log_occam = Curves(*np.zeros((len(Curves._fields), first[-1]))), np.zeros(len(first) - 1)
    _smooth(pieces, first, out, log_occam, np.empty((2, len(_SCALES), np.diff(first).max(initial=0), len(LEVELS))))
    return out, log_occam
