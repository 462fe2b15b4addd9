"""A sample of a library's fragments, each given to one isoform by lot, to learn bias from."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.assignment.placement import Placements
from data.kernels import kernel
from data.ragged import offsets, owners, spans


class Assignments(NamedTuple):
    """Fragments of spliced isoforms."""

    locus: np.ndarray
    isoform: np.ndarray
    left: np.ndarray  # the isoform's bases to the left of the fragment
    right: np.ndarray
    left_known: np.ndarray
    right_known: np.ndarray
    sense: np.ndarray


def thin(placed: Placements, budget: int, rng: np.random.Generator) -> Placements:
    """About `budget` uniquely mapped fragments at most. The deepest loci lose theirs first."""
    depth = np.diff(placed.first_fragment)
    ascending = np.sort(depth)
    caps = (budget - offsets(ascending)[:-1]) / np.arange(len(depth), 0, -1)
    locus = owners(placed.first_fragment)
    kept = (rng.random(len(locus)) * depth[locus] < caps.max()) & (placed.fragments["share"] == 1)
    first_fragment = offsets(np.bincount(locus[kept], minlength=len(depth)))
    return placed._replace(first_fragment=first_fragment, fragments=placed.fragments.take(np.flatnonzero(kept)))


def describe(loci: Loci, placed: Placements, chosen: np.ndarray) -> Assignments:
    """The fragments whose `chosen` option is a spliced isoform. -1 chooses none."""
    locus = owners(placed.first_fragment)
    options = placed.options.take(chosen)
    isoform = loci.first_isoform[locus] + options["isoform"]
    kept = np.flatnonzero((chosen >= 0) & (loci.transcript.take(isoform, mode="clip") >= 0))
    fragments = placed.fragments.take(kept)
    options = options.take(kept)
    left = np.maximum(fragments["start"] - options["left_shift"], 0)
    right = np.maximum(options["right_shift"] - fragments["end"], 0)
    known = fragments["left_known"], fragments["right_known"]
    return Assignments(locus[kept], isoform[kept], left, right, *known, options["sense"])


@kernel(fastmath=True)
def _draw(
    first_weight: np.ndarray, isoform: np.ndarray, weights: np.ndarray,
    lengths: np.ndarray, abundance: np.ndarray, assigned: np.ndarray, sweeps: int, uniforms: np.ndarray,
    chosen: np.ndarray,
) -> None:  # fmt: skip
    for sweep in range(sweeps + 1):
        for row in range(len(chosen)):
            low = np.uint64(first_weight[row])
            high = np.uint64(first_weight[row + 1])
            total = np.float32(1e-30)
            for at in range(low, high):
                total += weights[at] * abundance[isoform[at]]
            remaining = uniforms[row] * total
            for at in range(low, high):
                part = weights[at] * abundance[isoform[at]]
                assigned[isoform[at]] += part / total
                if sweep == sweeps and remaining >= 0:
                    chosen[row], remaining = at - low, remaining - part
        for index in range(len(abundance)):
            abundance[index], assigned[index] = (assigned[index] + 1e-3) / lengths[index], 0


def draw_assignments(
    loci: Loci,
    placed: Placements,
    weights: np.ndarray,
    lengths: np.ndarray,
    abundance: np.ndarray,
    sweeps: int,
    rng: np.random.Generator,
) -> Assignments:
    """Improve a rough `abundance` in place by `sweeps` of EM, and draw each fragment's isoform under it."""
    first_option = placed.fragments["first_option"]
    choices = placed.fragments["last_option"] - first_option
    first_weight = offsets(choices)
    isoform = np.repeat(loci.first_isoform[:-1], np.diff(first_weight[placed.first_fragment]))
    isoform += placed.options["isoform"][spans(first_option, choices)]
    chosen, uniforms = np.zeros(len(choices), np.int64), rng.random(len(choices), np.float32)
    state = lengths, abundance, np.zeros_like(abundance)
    _draw(first_weight, isoform.astype(np.uint32), weights, *state, sweeps, uniforms, chosen)
    return describe(loci, placed, first_option + chosen)
