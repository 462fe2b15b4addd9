"""The survival curve of a terminal exon: the proportion S of its molecules that reach each piece, going outwards.

S starts at 1 and falls by a few steps. At the outer edge of piece j it steps with the probability hazard_j; a step is
the last with the probability final_j, and otherwise goes to any lower level. The piece holds

    n_j ~ NegativeBinomial(background_j + g S_j full_j, shape_j)

ends of fragments. The abundances behind `full` are uncertain, so the scale g has heavy tails, and is 0 if the exon's
isoforms are absent. Without that, an exon with no reads would shrink to nothing, and so excuse its isoforms.
g S_j is a hidden Markov chain over the `LEVELS`, and so every curve is summed over exactly.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from data.kernels import kernel

STATES, LEVEL_RATIO = 16, 0.74
LEVELS = np.r_[LEVEL_RATIO ** np.arange(-3, STATES - 4), 0].astype(np.float32)
STRAY = 1e-3  # of molecules, that run on past the last end
SCALE_WIDTH, ABSENT = 0.5, 0.25  # of the Cauchy prior on log g, and the probability that g is 0
NEGLIGIBLE = 1e-12  # a probability; products of smaller ones would leave single precision
MAX_SURPRISE = 25.0  # in log likelihood, that a piece or all those beyond it may hold against a level

_ZERO = STATES - 1
# A step that need not be the last lands evenly between 0 and where it began: on a level in proportion to its width.
_WIDTH = np.r_[LEVELS[:_ZERO], LEVELS[_ZERO - 1] * LEVEL_RATIO / (1 - LEVEL_RATIO)].astype(np.float32)
_PER_WIDTH_BELOW = np.r_[1 / _WIDTH[:0:-1].cumsum()[::-1], 0].astype(np.float32)
_POWERS = LEVELS ** np.arange(3, dtype=np.float32)[:, None]


class Pieces(NamedTuple):
    """The terms above, for the pieces of terminal exons from their splice sites outwards."""

    counts: np.ndarray
    full: np.ndarray  # the count expected of the exon's isoforms, if all their molecules reached the piece
    background: np.ndarray  # that expected of all others
    shape: np.ndarray


class Chains(NamedTuple):
    """The prior on the curves."""

    first: np.ndarray  # (terminal exon + 1,) the offsets of each one's pieces
    hazard: np.ndarray  # (piece,)
    final: np.ndarray


class Curves(NamedTuple):
    """By piece."""

    reached: np.ndarray  # the probability that S is above 0
    survival: np.ndarray  # its mean
    squares: np.ndarray  # the mean of its square
    stepped: np.ndarray  # the probability that it steps at the piece's outer edge
    ended: np.ndarray  # that it takes its last step there

    @property
    def variance(self) -> np.ndarray:
        return (self.squares - self.survival**2).clip(0)


def scale_prior() -> np.ndarray:
    """The probability that g is each of the `LEVELS`."""
    density = 1 / (SCALE_WIDTH**2 + np.log(LEVELS[:_ZERO]) ** 2)
    return np.r_[(1 - ABSENT) * density / density.sum(), ABSENT].astype(np.float32)


def _log_likelihood(pieces: Pieces, scaled: np.ndarray) -> np.ndarray:
    """At the values (level, piece or 1) of g S, less terms that are the same for all."""
    counts, full, background, shape = np.array(pieces, np.float32)
    mean = background + 1e-9 + np.maximum(scaled, STRAY) * full
    return counts * np.log(mean) - (counts + shape) * np.log(mean + shape)


@kernel(fastmath=True, error_model="numpy")
def _backward(chains: Chains, likelihood: np.ndarray, here: np.ndarray, beyond: np.ndarray, top: np.ndarray) -> None:
    """Given a piece's level (piece, level): the likelihood of the pieces `beyond` it, and of those from `here` on.

    The second is divided by its `top`, so that it cannot underflow.
    """
    first, hazards, finals = chains
    least = np.float32(np.exp(-MAX_SURPRISE))
    for exon in range(len(first) - 1):
        for at in range(first[exon + 1] - 1, first[exon] - 1, -1):
            if at + 1 < first[exon + 1]:
                staying, ending = np.float32(1) - hazards[at], hazards[at] * finals[at]
                beyond[at, _ZERO] = if_ended = here[at + 1, _ZERO]
                lower = np.float32(0)
                for level in range(_ZERO - 1, -1, -1):
                    lower += _WIDTH[level + 1] * here[at + 1, level + 1]
                    falling = (hazards[at] - ending) * _PER_WIDTH_BELOW[level] * lower
                    beyond[at, level] = staying * here[at + 1, level] + falling + ending * if_ended
            best = least
            for level in range(STATES):
                here[at, level] = beyond[at, level] * likelihood[level, at]
                best = max(best, here[at, level])
            for level in range(STATES):
                here[at, level] = max(here[at, level] / best, least)
            top[at] = best


@kernel(fastmath=True, error_model="numpy")
def _forward(chains: Chains, scales: np.ndarray, here: np.ndarray, beyond: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the fields of `Curves`, from each exon's posterior of g (exon, level).

    That is carried outwards over the levels above 0, times g^-power. Its moments of the level are then those of S.
    """
    first, hazards, finals = chains
    carried = np.empty((3, _ZERO), np.float32)
    for exon in range(len(first) - 1):
        for power, level in np.ndindex(carried.shape):
            carried[power, level] = scales[exon, level] / _POWERS[power, level]
        for at in range(first[exon], first[exon + 1]):
            staying, ending = np.float32(1) - hazards[at], hazards[at] * finals[at]
            after = at + 1 if at + 1 < first[exon + 1] else -1
            for power in range(3):
                moment = higher = stayed = ended = np.float32(0)
                for level in range(_ZERO):
                    moment += carried[power, level] * _POWERS[power, level]
                    before = carried[power, level] / beyond[at, level]
                    moved = (staying * before + (hazards[at] - ending) * _WIDTH[level] * higher) * here[after, level]
                    carried[power, level] = moved if moved > NEGLIGIBLE else 0
                    higher += before * _PER_WIDTH_BELOW[level]
                    stayed, ended = stayed + before * here[after, level], ended + before
                out[power, at] = moment
                if power == 0:
                    out[3, at], out[4, at] = max(moment - staying * stayed, 0), ending * ended * here[after, _ZERO]


def prior_curves(chains: Chains) -> Curves:
    """Before any count is seen."""
    out = np.empty((len(Curves._fields), chains.first[-1]), np.float32)
    flat = np.ones((chains.first[-1], STATES), np.float32)
    _forward(chains, np.tile(np.float32(LEVELS == 1), (len(chains.first), 1)), flat, flat, out)
    return Curves(*out)


def smooth(pieces: Pieces, chains: Chains, prior: Curves) -> tuple[Curves, np.ndarray]:
    """The posterior, by the forward-backward algorithm, and each exon's log evidence. At g = 0, S keeps its `prior`."""
    log_likelihood, first = _log_likelihood(pieces, LEVELS[:, None]), chains.first[:-1]
    best = log_likelihood.max(axis=0)
    likelihood = np.exp(np.maximum(log_likelihood - best, -MAX_SURPRISE))
    # The row past the last stands for what follows any exon.
    (here, beyond), top = np.ones((2, len(best) + 1, STATES), np.float32), np.empty_like(best)
    _backward(chains, likelihood, here, beyond, top)
    joint = scale_prior() * here[first]
    scales = joint / joint.sum(axis=1, keepdims=True)
    out = np.empty((len(Curves._fields), len(best)), np.float32)
    _forward(chains, scales, here, beyond, out)
    out += np.repeat(scales[:, _ZERO], np.diff(chains.first)) * np.array(prior)
    return Curves(*out), np.add.reduceat(best + np.log(top), first, dtype=float) + np.log(joint.sum(axis=1))


def curve_evidence(pieces: Pieces, first: np.ndarray, survival: np.ndarray) -> np.ndarray:
    """Each exon's log evidence, were its curve known to be `survival`."""
    log_likelihood = _log_likelihood(pieces, LEVELS[:, None] * survival)
    return logsumexp(np.add.reduceat(log_likelihood, first[:-1], axis=1, dtype=float), 0, scale_prior()[:, None])
