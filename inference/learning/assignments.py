"""A sample of a library's fragments, each given to one isoform by lot, to learn bias from."""

from typing import NamedTuple

import numpy as np

from data.annotation.loci import Loci
from data.assignment.placement import Placements
from data.kernels import kernel
from data.ragged import offsets, owners, spans
from models.geometry.bias import MAX_DISTANCE, Bias
from models.geometry.ends import Ends


class Assignments(NamedTuple):
    """Fragments of spliced isoforms."""

    locus: np.ndarray
    isoform: np.ndarray
    left: np.ndarray  # the molecule's bases to the left of the fragment
    right: np.ndarray
    left_known: np.ndarray
    right_known: np.ndarray
    sense: np.ndarray
    size: np.ndarray  # of the molecule
    origin: np.ndarray  # the isoform's bases to the left of the molecule


def thin(placed: Placements, budget: int, rng: np.random.Generator) -> Placements:
    """About `budget` uniquely mapped fragments at most. The deepest loci lose theirs first."""
    depth = np.diff(placed.first_fragment)
    ascending = np.sort(depth)
    caps = (budget - offsets(ascending)[:-1]) / np.arange(len(depth), 0, -1)
    locus = owners(placed.first_fragment)
    kept = (rng.random(len(locus)) * depth[locus] < caps.max()) & (placed.fragments["share"] == 1)
    first_fragment = offsets(np.bincount(locus[kept], minlength=len(depth)))
    return placed._replace(first_fragment=first_fragment, fragments=placed.fragments.take(np.flatnonzero(kept)))


def every_option(loci: Loci, placed: Placements) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Of each option of each fragment: its isoform, that one's bases to the fragment's left and right, and itself."""
    fragments = placed.fragments
    choices = fragments["last_option"] - fragments["first_option"]
    options = placed.options[spans(fragments["first_option"], choices)]
    isoform = np.repeat(loci.first_isoform[owners(placed.first_fragment)], choices) + options["isoform"]
    left = np.repeat(fragments["start"], choices) - options["left_shift"]
    return isoform, left, options["right_shift"] - np.repeat(fragments["end"], choices), options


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
    size = loci.length[isoform[kept]]
    return Assignments(locus[kept], isoform[kept], left, right, *known, options["sense"], size, np.zeros_like(size))


def draw_ends(loci: Loci, ends: Ends, bias: Bias, assignments: Assignments, rng: np.random.Generator) -> Assignments:
    """The same fragments, each on a molecule with ends that are drawn from those that hold it."""
    isoform, offset = assignments.isoform, np.c_[assignments.left, assignments.right]
    within, seen = offset[..., None] - ends.inset[isoform], assignments.size - offset.sum(axis=1)
    end = ((loci.strand[isoform, None] < 0) != np.arange(2)).astype(int)
    if_known = bias.position[end[..., None], within.clip(0, MAX_DISTANCE - 1)]
    if_unknown = bias.length.cumsum().take(seen[:, None, None] + within, mode="clip")
    known = np.c_[assignments.left_known, assignments.right_known][..., None]
    odds = (ends.use[isoform] * (within >= 0) * np.where(known, if_known, if_unknown)).cumsum(axis=2)
    chosen = (odds >= rng.random(offset.shape)[..., None] * odds[..., -1:]).argmax(axis=2, keepdims=True)
    left, right = np.take_along_axis(within, chosen, 2)[..., 0].clip(0).T
    return assignments._replace(left=left, right=right, size=seen + left + right, origin=assignments.left - left)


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
    first_weight, isoform = offsets(choices), every_option(loci, placed)[0]
    chosen, uniforms = np.zeros(len(choices), np.int64), rng.random(len(choices), np.float32)
    state = lengths, abundance, np.zeros_like(abundance)
    _draw(first_weight, isoform.astype(np.uint32), weights, *state, sweeps, uniforms, chosen)
    return describe(loci, placed, first_option + chosen)
