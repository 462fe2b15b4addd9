"""A library's fragments, drawn one by one at the rates of `models.bias`."""

import numpy as np

from data.errors import InputError
from design.proposals import Proposal
from design.shares import fragment_lengths
from models.bias import MAX_DISTANCE, Bias

LENGTHS = 200  # quantiles of the fragment lengths


def draw_fragments(
    size: np.ndarray, molecules: np.ndarray, bias: Bias, proposal: Proposal, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each fragment's transcript, the bases on its 5' side, and its length."""
    if proposal.layout == "long":
        row = rng.choice(len(size), count, p=molecules / molecules.sum())
        length = np.minimum(size[row], proposal.read_length)
        return row, rng.integers(size[row] - length + 1), length
    lengths = fragment_lengths(bias, proposal.fragment_length, LENGTHS)
    parts = []
    cumulative = np.cumsum(molecules * size * (size >= lengths.min()), dtype=float)
    ceiling = np.prod(bias.position.max(axis=1))
    if not cumulative[-1]:
        raise InputError("no expressed transcript is as long as a fragment: lower --fragment-length")
    while count > 0:
        row = np.searchsorted(cumulative, np.sort(rng.random(min(4 * count + 100, 1 << 21))) * cumulative[-1], "right")
        before = rng.integers(size[row])
        length = rng.choice(lengths, len(row))
        after = size[row] - before - length
        rate = bias.position[0, before.clip(max=MAX_DISTANCE - 1)] * bias.position[1, after.clip(0, MAX_DISTANCE - 1)]
        kept = rng.permutation(np.flatnonzero((after >= 0) & (rng.random(len(row)) * ceiling < rate)))[:count]
        parts.append((row[kept], before[kept], length[kept]))
        count -= len(kept)
    row, before, length = map(np.concatenate, zip(*parts, strict=True))
    return row, before, length
