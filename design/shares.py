"""casper's Algorithm 1: how well a design would measure isoform shares, when `inference.fit` estimates them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.loci import Loci, cells, make_loci
from data.ragged import offsets, owners, spans
from design.pilot import Isoforms
from design.proposals import Proposal
from inference.abundance.counts import Counts
from inference.abundance.padding import make_chunks
from inference.abundance.posteriors import FIXED_BIAS, findings_of, fit_apart, fit_pooled
from inference.learning.priors import default_priors, learn_priors
from models.bias import MAX_DISTANCE, Bias
from models.exposure import LEAST_EXPOSURE
from models.long_reads import EXPOSURE
from models.paths import Fragmentation, path_classes, path_rates
from models.weights import Classes

LENGTH_NODES = 7
MOST_LIBRARIES = 12  # that are simulated; more would pool a little better
MEASURABLE = 30  # fragments of a gene in a library, for it to count towards `share_error`
LEAST_LENGTH = 300  # bases, likewise of an isoform: a shorter one gives too few fragments to be measured
MOST_ISOFORMS = 60  # a gene with more is not simulated
CELLS_PER_DRAW = 48  # genes times libraries


class Outcomes(NamedTuple):
    """A row for each simulated gene, averaged over its libraries."""

    gene: np.ndarray
    fragments: np.ndarray  # expected, per library
    mae: np.ndarray  # the mean over isoforms of |estimated - true share|
    share_error: np.ndarray  # the part of its molecules given to the wrong isoform; NaN if it is not measurable
    right_dominant: np.ndarray


def fragment_lengths(bias: Bias, mean: float, nodes: int) -> np.ndarray:
    """Equally likely lengths: the pilot's quantiles, moved to a new mean."""
    quantiles = np.searchsorted(bias.length.cumsum(), (np.arange(nodes) + 0.5) / nodes)
    return np.maximum(quantiles + round(mean - quantiles.mean()), 20)


def fragmentation(loci: Loci, bias: Bias, proposal: Proposal, nodes: int = LENGTH_NODES) -> Fragmentation:
    """A long read is a fragment of its own length, or a whole molecule, and every molecule gives one."""
    long = proposal.layout == "long"
    lengths = np.array([proposal.read_length]) if long else fragment_lengths(bias, proposal.fragment_length, nodes)
    size = loci.length * (loci.transcript >= 0)
    first, base = offsets(size + 1), spans(0 * size, size + 1)
    beyond = np.repeat(size, size + 1) - base - int(lengths.mean())
    rate = bias.position[0, base.clip(max=MAX_DISTANCE - 1)] * bias.position[1, beyond.clip(0, MAX_DISTANCE - 1)]
    starts = np.cumsum(rate) - rate
    if long:
        chance = (
            EXPOSURE
            / (starts[first[:-1] + np.maximum(size - lengths[0], 0) + (size > 0)] - starts[first[:-1]] + 1e-9)[:, None]
        )
    else:
        chance = (lengths <= size[:, None]) / len(lengths)
        chance[:, 0] += (
            LEAST_EXPOSURE * lengths.mean() * ~chance.any(axis=1)
        )  # the whole of a molecule that is too short
    return Fragmentation(lengths, chance, first[:-1], starts)


def _one_window(loci: Loci) -> Loci:
    return loci._replace(first_window=np.arange(len(loci.start) + 1), window_bases=np.full(len(loci.start), FIXED_BIAS))


def _simulate(
    loci: Loci, first_class: np.ndarray, weights: np.ndarray, abundance: np.ndarray, rng: np.random.Generator
) -> Counts:
    """One library, with no bias left over."""
    row, isoform = cells(loci, first_class)
    locus = owners(first_class)
    counts = rng.poisson(np.bincount(row, weights * abundance[isoform])).astype(np.float32)
    lengths = np.bincount(isoform, weights, len(abundance)).astype(np.float32)
    seen = counts > 0
    first_seen = offsets(np.bincount(locus[seen], minlength=len(loci.start)))
    classes = Classes(
        first_seen, counts[seen], (weights / np.bincount(row, weights)[row])[seen[row]].astype(np.float32)
    )
    return Counts(
        classes, np.bincount(locus, counts, len(loci.start)).astype(np.float32), lengths, lengths, *[np.zeros(0)] * 3
    )


def _estimate(loci: Loci, counts: list[Counts]) -> np.ndarray:
    """Abundances (library, isoform), under priors learned from these very counts, as `fit` would."""
    chunks = list(make_chunks(loci, counts, np.ones(len(loci.start), bool), False, False))
    priors = default_priors(len(counts))
    abundance = np.zeros((len(counts), len(loci.length) + 1))
    if chunks:
        priors = learn_priors(
            [findings_of(chunk, fit_apart(chunk, priors)) for chunk in chunks[:: 1 + len(chunks) // 12]]
        )
    for chunk in chunks:
        fitted = fit_apart(chunk, priors)
        if len(counts) > 1:
            fitted = fit_pooled(chunk, fitted, priors, np.ones(len(chunk.members), np.float32), pool=True)
        abundance[:, chunk.isoform] = np.exp(fitted.log_abundance).swapaxes(0, 1)
    return abundance[:, :-1]


def forecast_shares(isoforms: Isoforms, bias: Bias, draws: int, seed: int, proposal: Proposal) -> Outcomes | None:
    """For a sample of the expressed genes that have several isoforms, each with a truth of its own."""
    rng = np.random.default_rng([seed, 1])
    annotation = isoforms.annotation
    gene = pd.factorize(annotation.transcripts.gene_id)[0]
    mean = isoforms.molecules[0].mean(axis=0)
    size = np.bincount(gene)
    libraries = min(proposal.controls + proposal.treated, MOST_LIBRARIES)
    if not len(eligible := np.flatnonzero((size > 1) & (size <= MOST_ISOFORMS) & (np.bincount(gene, mean) > 0))):
        return None
    wanted = max(CELLS_PER_DRAW * draws // libraries, 10 * draws)
    rows = np.flatnonzero(np.isin(gene, rng.permutation(eligible)[:wanted]))
    loci = _one_window(make_loci(annotation, rows, stranded=True))
    reads = path_rates(
        loci,
        rng.integers(1 << 62, size=len(loci.boundary)),
        fragmentation(loci, bias, proposal),
        proposal.read_length,
        proposal.layout != "single",
    )
    classes = path_classes(loci, reads)
    spliced = loci.transcript >= 0
    rows = loci.transcript[spliced]
    genes, own = np.unique(gene[loci.transcript[spliced]], return_inverse=True)
    lengths = np.bincount(reads.isoform, reads.rate, len(spliced))[spliced]
    # The fragments of the whole library, for each of the pilot's molecules.
    yields = mean @ isoforms.length * (mean[rows] @ lengths) / (mean[rows] @ isoforms.length[rows])

    def by_gene(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(own, row) for row in values])

    parts = []
    for _ in range(min(-(-wanted // len(genes)), draws)):
        versions, pilots = isoforms.molecules.shape[:2]
        version = rng.integers(versions, size=len(genes))[own]
        library = np.linspace(0, pilots, libraries, endpoint=False, dtype=int)
        again = np.diff(library, prepend=-1)[:, None] == 0  # a pilot's library stands for several new ones
        truth = isoforms.molecules[version, library[:, None], rows] * np.exp(
            again * rng.normal(0, isoforms.spread[rows] * 2**0.5, (libraries, len(rows)))
        )
        abundance = np.zeros((libraries, len(spliced)))
        abundance[:, spliced] = truth = truth * proposal.depths(libraries, rng)[:, None] / yields + 1e-30
        found = _estimate(loci, [_simulate(loci, *classes, each, rng) for each in abundance])[:, spliced] + 1e-30
        true, found = (values / by_gene(values)[:, own] for values in (truth, found))
        fragments = by_gene(truth * lengths)
        wrong = by_gene(np.abs(found - true))
        dominant = [pd.DataFrame(values.T).groupby(own).idxmax().to_numpy().T for values in (true, found)]
        long = loci.length[spliced] >= LEAST_LENGTH
        true, found = (values * long / (by_gene(values * long)[:, own] + 1e-300) for values in (true, found))
        deep = (fragments >= MEASURABLE) & (np.bincount(own, long) > 1)
        misplaced = (by_gene(np.abs(found - true)) * deep).sum(axis=0)
        share_error = misplaced / np.where(deep.any(axis=0), 2 * deep.sum(axis=0), np.nan)
        parts.append(
            (
                genes,
                fragments.mean(axis=0),
                wrong.mean(axis=0) / size[genes],
                share_error,
                (dominant[0] == dominant[1]).mean(axis=0),
            )
        )
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))
