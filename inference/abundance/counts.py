"""What the likelihood needs of a batch of loci, whatever kind of file it came from."""

from typing import NamedTuple, Protocol

import numpy as np
import xarray as xr

from data.annotation import Annotation
from data.loci import Loci
from models.weights import Classes


class Counts(NamedTuple):
    """One library."""

    classes: Classes
    window_counts: np.ndarray  # (window,)
    exposure: np.ndarray  # E of each locus in turn, as (window, isoform)
    lengths: np.ndarray  # (isoform,) effective length in bases
    fates: np.ndarray  # fragments by `data.placement.FATES`


class Study(Protocol):
    """Libraries whose protocol and bias have been learned."""

    @property
    def annotation(self) -> Annotation: ...

    @property
    def depth(self) -> np.ndarray:
        """Roughly the fragments per library near each transcript."""

    def count(self, rows: np.ndarray) -> tuple[Loci, list[Counts]]:
        """The loci of the annotation's `rows`, and each library's counts in them."""

    def describe(self, fates: np.ndarray) -> xr.Dataset:
        """What is known of each library, given its `fates` (library, fate) over all loci."""
