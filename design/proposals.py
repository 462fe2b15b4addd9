"""A proposed experiment."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from data.errors import InputError, require_choice
from design.options import LAYOUTS
from models.geometry.paths import unmappable

MAPPED, YIELD = (0.6, 0.9), (0.8, 1.2)  # the ranges of the share that maps, and of a run's output, as casper has them
MAX_REPLICATES, MAX_FRAGMENTS, MAX_DESIGNS = 500, 1e10, 500


class Proposal(NamedTuple):
    controls: int
    treated: int  # 0 for a single sample
    fragments: float  # per library
    read_length: int
    fragment_length: float
    layout: str  # paired, single or long
    sequenced: bool  # `fragments` are those sequenced, not those that lie on transcripts

    @property
    def group_sizes(self) -> np.ndarray:
        return np.array([self.controls, self.treated])

    @property
    def bases_per_fragment(self) -> int:
        return self.read_length * (2 if self.layout == "paired" else 1)

    def depths(self, libraries: int, rng: np.random.Generator) -> np.ndarray:
        """The fragments that each library has on transcripts."""
        if not self.sequenced:
            return np.full(libraries, self.fragments)
        mappable = 1 - unmappable(self.bases_per_fragment)
        return self.fragments * mappable * rng.uniform(*MAPPED, libraries) * rng.uniform(*YIELD, libraries)


def _groups(replicates: int | str) -> tuple[int, int]:
    try:
        sizes = [int(size) for size in str(replicates).split(":")]
    except ValueError:
        sizes = []
    if len(sizes) not in (1, 2) or not all(1 <= size <= MAX_REPLICATES for size in sizes):
        raise InputError(
            f"`replicates` takes numbers from 1 to {MAX_REPLICATES}, or CONTROLS:TREATED, not {replicates}"
        )
    return sizes[0], sizes[-1]


def make_proposals(
    replicates: Sequence[int | str],
    fragments: Sequence[float],
    read_lengths: Sequence[int],
    fragment_lengths: Sequence[float],
    layout: str,
    sequenced: bool,
) -> list[Proposal]:
    """Every combination. With no `replicates`, each is of one sample."""
    require_choice("layout", layout, LAYOUTS)
    if not all(1 <= value <= MAX_FRAGMENTS for value in fragments):
        raise InputError(f"`fragments` must be from 1 to {MAX_FRAGMENTS:g}")
    if min(read_lengths) < 20 or not all(40 <= value <= 900 for value in fragment_lengths):
        raise InputError("`read_length` must be 20 or more, and `fragment_length` from 40 to 900")
    if layout != "long" and max(read_lengths) > min(fragment_lengths):
        raise InputError(
            f"reads of {max(read_lengths)} bases are longer than the fragments, of {min(fragment_lengths):.0f}: "
            "raise `fragment_length`, or use `layout='long'`"
        )
    choices = list(
        dict.fromkeys(product(list(map(_groups, replicates)) or [(1, 0)], fragments, read_lengths, fragment_lengths))
    )
    if len(choices) > MAX_DESIGNS:
        raise InputError(f"these are {len(choices)} designs, over the limit of {MAX_DESIGNS}")
    return [
        Proposal(*groups, float(depth), int(read), float(length), layout, sequenced)
        for groups, depth, read, length in choices
    ]
