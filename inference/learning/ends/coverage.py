"""The coverage that some survival curves and decay predict, beside that of a sample of fragments."""

from typing import NamedTuple

import numpy as np
from scipy.stats import nbinom

from data.kernels import kernel
from inference.learning.ends.layout import Layout
from inference.learning.ends.samples import Sample, assign
from models.geometry.bias import Bias
from models.geometry.ends import DECAY_SPAN
from models.geometry.exposure import MIN_EXPOSURE
from models.geometry.survival import STRAY

LENGTH_QUANTILES = np.array([1, 3, 5]) / 6  # which stand for all fragment lengths
DEFAULT_VARIANCE = 0.1  # of the bias at the ends of fragments, over 100 bases
VARIANCES = np.geomspace(0.005, 0.5, 21)
LONG_PIECE, DEEP_PIECE = 100, 5  # bases and fragments. Bias runs on over short pieces, which so would understate it
SWEEPS = 20


class Whole(NamedTuple):
    """What the loci would give if every molecule were its whole isoform."""

    layout: Layout
    rate: np.ndarray  # (side, entry) of fragments with that end there
    partner: np.ndarray  # (side, entry, quantile) where their other ends lie, in the flattened array
    distance: np.ndarray  # (entry,) from the 3' end; 0 in unspliced RNA
    least: float  # effective length
    bias_variance: float = DEFAULT_VARIANCE

    @property
    def shape(self) -> np.ndarray:
        """Of each piece's Gamma bias."""
        return self.layout.bases / (100 * self.bias_variance)


class Coverage(NamedTuple):
    """Abundances that are fitted to a sample, and the ends of fragments (side, entry) that they imply."""

    survival: np.ndarray  # (side, entry)
    decay: np.ndarray  # (locus,)
    abundance: np.ndarray  # (isoform,)
    counts: np.ndarray
    expected: np.ndarray
    log_rates: np.ndarray  # (locus,) summed over its fragments


def whole_coverage(layout: Layout, rate: np.ndarray, bias: Bias) -> Whole:
    """From the `rate` (side, entry) of `models.geometry.exposure`."""
    loci, (passed, isoform, *_) = layout.loci, layout.entries
    middle = (passed[1:] + passed[:-1]) // 2
    low, high = passed[loci.first_piece[isoform]], passed[loci.first_piece[isoform + 1]]
    lengths = np.searchsorted(bias.length.cumsum(), LENGTH_QUANTILES)[:, None, None] * np.array([[1], [-1]])
    partner = np.searchsorted(passed, (middle + lengths).clip(low, high - 1), "right") - 1
    partner[:, 0] += len(middle)
    distance = np.where(loci.strand[isoform] < 0, middle - low, high - middle) * (loci.transcript[isoform] >= 0)
    distance = distance.clip(max=DECAY_SPAN).astype(np.float32)
    partner = np.moveaxis(partner, 0, -1).astype(np.uint32, order="C")
    return Whole(layout, rate, partner, distance, MIN_EXPOSURE * bias.mean_length)


def survival_by_entry(layout: Layout, of_members: np.ndarray) -> np.ndarray:
    """(side, entry), which is 1 outside the terminal exon of that side."""
    survival = np.ones(layout.entries.piece.shape, np.float32)
    survival.ravel()[layout.members.entry] = np.maximum(of_members, STRAY)
    return survival


@kernel(fastmath=True)
def _rates(whole: np.ndarray, partner: np.ndarray, factor: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(out)):
        other = np.float32(0)
        for quantile in range(len(LENGTH_QUANTILES)):
            other += factor[partner[at, quantile]]
        out[at] = whole[at] * factor[at] * other / len(LENGTH_QUANTILES)


def fit_coverage(
    whole: Whole, sample: Sample, survival: np.ndarray, decay: np.ndarray, abundance: np.ndarray
) -> Coverage:
    """Improve the `abundance`. Each end of a fragment takes half of the decay."""
    loci, entries = whole.layout.loci, whole.layout.entries
    factor = survival * np.exp((-decay / 2).astype(np.float32)[entries.locus] * whole.distance)
    rates = np.empty_like(factor)
    _rates(whole.rate.ravel(), whole.partner.reshape(factor.size, -1), factor.ravel(), rates.ravel())
    lengths = np.maximum(np.add.reduceat(rates, loci.first_piece[:-1], axis=1).mean(axis=0), whole.least)
    abundance, counts, log_rates = assign(sample, loci, factor, lengths, abundance, SWEEPS)
    return Coverage(survival, decay, abundance, counts, rates * abundance[entries.isoform], log_rates)


def log_likelihood(whole: Whole, coverage: Coverage) -> np.ndarray:
    """By locus, as in `models.abundance` with a window for each piece."""
    counts, expected = map(whole.layout.by_piece, (coverage.counts, coverage.expected))
    by_piece = ((counts + whole.shape) * np.log1p(expected / whole.shape)).reshape(2, -1).mean(axis=0)
    return coverage.log_rates - np.add.reduceat(by_piece, whole.layout.loci.first_boundary[:-1])


def learn_variance(whole: Whole, coverage: Coverage) -> float:
    """The most probable `bias_variance`, under a wide prior about the default."""
    counts, expected = map(whole.layout.by_piece, (coverage.counts, coverage.expected))
    kept = (whole.layout.bases >= LONG_PIECE) & (np.minimum(counts, expected) >= DEEP_PIECE)
    shape = whole.layout.bases[kept] / (100 * VARIANCES[:, None])
    by_piece = nbinom.logpmf(counts[kept].round(), shape, shape / (shape + expected[kept]))
    return VARIANCES[(by_piece.sum(axis=1) - np.log(VARIANCES / DEFAULT_VARIANCE) ** 2).argmax()]
