"""How a proposed library cuts molecules, under a pilot's bias: as rates, and as fragments drawn one by one."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.errors import InputError
from data.ragged import offsets, spans
from design.proposals import Proposal
from models.geometry.bias import Bias
from models.geometry.exposure import MIN_EXPOSURE
from models.geometry.long_reads import EXPOSURE
from models.geometry.paths import Fragmentation

LENGTHS, ROUGH_LENGTHS = 200, 7  # quantiles that stand for the fragment lengths: of reads, and of rates


class ExonBias(NamedTuple):
    """The Gamma bias along the annotation's transcripts, laid end to end and each from left to right."""

    origin: np.ndarray  # (transcript,) where each begins
    minus: np.ndarray  # (transcript,) whether its 5' end is on the right
    start: np.ndarray  # (piece,) ascending
    value: np.ndarray  # (piece,)
    greatest: np.ndarray  # (transcript,)

    def at(self, row: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """At the base of a transcript that has these bases on its 5' and its 3' side."""
        place = self.origin[row] + np.where(self.minus[row], after, before)
        return self.value[np.searchsorted(self.start, place, "right") - 1]


def exon_bias(loci: Loci, of_pieces: np.ndarray) -> ExonBias:
    """From the bias of each of the isoforms' pieces, where the loci hold the whole annotation."""
    start = offsets(np.diff(loci.boundary)[loci.piece])[:-1]
    isoform = np.argsort(loci.transcript)[np.count_nonzero(loci.transcript < 0) :]
    greatest = np.maximum.reduceat(of_pieces, loci.first_piece[:-1])
    return ExonBias(start[loci.first_piece[isoform]], loci.strand[isoform] < 0, start, of_pieces, greatest[isoform])


def fragment_lengths(bias: Bias, mean: float, nodes: int) -> np.ndarray:
    """Equally likely lengths: the pilot's quantiles, moved to a new mean."""
    quantiles = np.searchsorted(bias.length.cumsum(), (np.arange(nodes) + 0.5) / nodes)
    return np.maximum(quantiles + round(mean - quantiles.mean()), 20)


def _position_rate(bias: Bias, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Of fragments that leave these bases on their 5' and their 3' side."""
    return bias.position[0].take(before, mode="clip") * bias.position[1].take(after, mode="clip")


def fragmentation(loci: Loci, bias: Bias, proposal: Proposal, nodes: int = ROUGH_LENGTHS) -> Fragmentation:
    """A long read is a fragment of its own length, or a whole molecule, and every molecule gives one."""
    long = proposal.layout == "long"
    lengths = np.array([proposal.read_length]) if long else fragment_lengths(bias, proposal.fragment_length, nodes)
    size = loci.length * (loci.transcript >= 0)
    first = offsets(size + 1)[:-1]
    before = spans(np.zeros_like(size), size + 1)
    rate = _position_rate(bias, before, np.repeat(size, size + 1) - before - int(lengths.mean()))
    starts = np.cumsum(rate) - rate
    if long:
        places = np.maximum(size - lengths[0], 0) + (size > 0)
        probability = EXPOSURE / (starts[first + places] - starts[first] + 1e-9)[:, None]
    else:
        probability = (lengths <= size[:, None]) / len(lengths)
        probability[~probability.any(axis=1), 0] = (
            MIN_EXPOSURE * lengths.mean()
        )  # the whole of a molecule that is too short
    return Fragmentation(lengths, probability, first, starts)


def draw_fragments(
    size: np.ndarray,
    molecules: np.ndarray,
    bias: Bias,
    exons: ExonBias,
    proposal: Proposal,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each fragment's transcript, the bases on its 5' side, and its length. Each end brings half its exon bias."""
    if proposal.layout == "long":
        row = rng.choice(len(size), count, p=molecules / molecules.sum())
        length = np.minimum(size[row], proposal.read_length)
        return row, rng.integers(size[row] - length + 1), length
    lengths = fragment_lengths(bias, proposal.fragment_length, LENGTHS)
    parts = []
    cumulative = np.cumsum(molecules * size * exons.greatest * (size >= lengths.min()), dtype=float)
    ceiling = np.prod(bias.position.max(axis=1))
    if not cumulative[-1]:
        raise InputError("no expressed transcript is as long as a fragment: lower `fragment_length`")
    while count > 0:
        row = np.searchsorted(cumulative, np.sort(rng.random(min(4 * count + 100, 1 << 21))) * cumulative[-1], "right")
        before = rng.integers(size[row])
        length = rng.choice(lengths, len(row))
        after = size[row] - before - length
        at_ends = exons.at(row, before, size[row] - 1 - before) + exons.at(row, before + length - 1, after)
        rate = _position_rate(bias, before, after) * at_ends / (2 * exons.greatest[row])
        kept = rng.permutation(np.flatnonzero((after >= 0) & (rng.random(len(row)) * ceiling < rate)))[:count]
        parts.append((row[kept], before[kept], length[kept]))
        count -= len(kept)
    row, before, length = map(np.concatenate, zip(*parts, strict=True))
    return row, before, length
