"""What the likelihood needs of a batch of loci, whatever kind of file it came from."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from data.annotation.genome import ExonBases, gc_fraction
from data.annotation.loci import Loci
from data.annotation.transcripts import Annotation
from inference.abundance.paralogues import Paralogues
from inference.learning.presence import PREDICTORS
from models.geometry.weights import Classes

INTERVAL = 0.9  # of shares, groups and ends


class Counts(NamedTuple):
    """One library."""

    classes: Classes
    window_counts: np.ndarray  # (window,)
    exposure: np.ndarray  # E of each locus in turn, as (window, isoform)
    lengths: np.ndarray  # (isoform,) effective length in bases
    fates: np.ndarray = np.zeros(0)  # fragments by `data.assignment.placement.FATES`
    exon_counts: np.ndarray = np.zeros(0)  # (exon,) of the batch's `exons`
    junction_counts: np.ndarray = np.zeros(0)  # (junction,)
    end_use: np.ndarray = np.zeros((0, 3))  # (end, 3) of the batch's `ends`, with its interval
    dna: float = 0.0  # fragments of genomic DNA per base of exposure

    def divided(self, overdispersion: float) -> "Counts":
        """In independent fragments, whose variance is Poisson's. `lengths` stay, and so turn them back again."""
        scale = np.float32(1 / overdispersion)
        classes = self.classes._replace(counts=scale * self.classes.counts)
        return self._replace(classes=classes, window_counts=scale * self.window_counts, exposure=scale * self.exposure)


class Features(NamedTuple):
    """What a batch's priors depend on."""

    predictors: np.ndarray  # (isoform, predictor) of `inference.learning.presence`
    window_variance: np.ndarray  # (window,) that uncertain ends add to its bias
    isoform_variance: np.ndarray  # (isoform,) that they add to its bias, with junctions that fit badly


def no_features(loci: Loci) -> Features:
    isoforms = len(loci.length)
    return Features(np.zeros((isoforms, len(PREDICTORS))), np.zeros(loci.first_window[-1]), np.zeros(isoforms))


class Batch(NamedTuple):
    loci: Loci
    counts: list[Counts]  # by library
    features: Features
    # The stretches and introns that are counted for later analyses: start and end on the common axis.
    exons: pd.DataFrame  # also has strand and gc
    junctions: pd.DataFrame
    ends: pd.DataFrame | None = None  # as in fit.nc, if they are learned


class Study(Protocol):
    """Libraries whose protocol and bias have been learned."""

    @property
    def annotation(self) -> Annotation: ...

    @property
    def depth(self) -> np.ndarray:
        """Roughly the fragments per library near each transcript."""

    @property
    def paralogues(self) -> Paralogues | None: ...

    def batch(self, rows: np.ndarray) -> Batch:
        """The loci of the annotation's `rows`, and each library's counts in them."""

    def describe(self, fates: np.ndarray) -> xr.Dataset:
        """What is known of each library, given its `fates` (library, fate) over all loci.

        The attribute `warnings` has a line for each doubt about the inputs.
        """


def exon_table(start: np.ndarray, end: np.ndarray, strand: np.ndarray, genome: ExonBases | None) -> pd.DataFrame:
    gc = np.full(len(start), np.nan) if genome is None else gc_fraction(genome, start, end)
    return pd.DataFrame({"start": start, "end": end, "strand": strand.astype(np.int8), "gc": gc.astype(np.float32)})
