"""casper's Algorithm 1: how well a design would measure isoform shares, when `inference.fit` estimates them."""

import numpy as np
import pandas as pd

from data.annotation.loci import Loci, make_loci
from data.groups import shares, totals
from design.future.fragments import draw_site, path_geometry
from design.future.reads import fragmentation
from design.pilots.isoforms import Isoforms
from design.proposals import Proposal
from inference.abundance.chunks import make_chunks
from inference.abundance.estimates import fit_pooled, fit_unpooled, survey_chunk
from inference.abundance.studies.counts import Counts
from inference.engines.devices import borrowed_device
from inference.learning.priors import default_priors, learn_priors
from inference.running.methods import Method
from models.geometry.bias import Bias
from models.geometry.paths import path_classes, path_rates

MAX_LIBRARIES = 12  # that are simulated; more would pool a little better
MEASURABLE = 30  # fragments of a gene in a library, for it to count towards `share_error`
MIN_LENGTH = 300  # bases, likewise of an isoform: a shorter one gives too few fragments to be measured
MAX_ISOFORMS = 60  # a gene with more is not simulated
CELLS_PER_DRAW, MIN_GENES_PER_DRAW = 48, 10  # a cell is a gene in a library
SURVEYED_CHUNKS = 12  # that the priors are learned from


def _draw_molecules(
    isoforms: Isoforms, rows: np.ndarray, gene: np.ndarray, libraries: int, rng: np.random.Generator
) -> np.ndarray:
    """(library, row). A pilot's library that stands for several new ones is scattered anew for all but the first."""
    versions, pilots, _ = isoforms.molecules.shape
    version = rng.integers(versions, size=gene.max() + 1)[gene]
    library = np.linspace(0, pilots, libraries, endpoint=False, dtype=int)
    again = np.diff(library, prepend=-1)[:, None] == 0
    scatter = again * rng.normal(0, isoforms.spread[rows] * 2**0.5, (libraries, len(rows)))
    return isoforms.molecules[version, library[:, None], rows] * np.exp(scatter)


@borrowed_device()
def _estimate(method: Method, loci: Loci, counts: list[Counts]) -> np.ndarray:
    """Abundances (library, isoform), under priors learned from these very counts, as `fit` would."""
    chunks, libraries = list(make_chunks(loci, counts)), len(counts)
    priors = default_priors(method.priors, libraries)
    if surveyed := chunks[:: 1 + len(chunks) // SURVEYED_CHUNKS]:
        priors = learn_priors(method.priors, [survey_chunk(chunk, method.model, priors) for chunk in surveyed])
    abundance = np.zeros((libraries, len(loci.length) + 1))  # the last column takes the padding
    for chunk in chunks:
        fitted = fit_pooled(fit_unpooled(chunk, method.model, priors, pool=libraries > 1), method.model)
        abundance[:, chunk.isoform] = np.exp(np.asarray(fitted.estimate)[:, :libraries]).swapaxes(0, 1)
    return abundance[:, :-1]


def _score(
    true: np.ndarray, found: np.ndarray, gene: np.ndarray, effective_length: np.ndarray, long: np.ndarray
) -> pd.DataFrame:
    """A row for each gene, averaged over libraries, from abundances (library, isoform).

    `mae` is the mean over isoforms of |found - true share|. `share_error` is the part of the `long` isoforms'
    molecules that is given to the wrong one, in the libraries where the gene is measurable.
    """
    fragments = totals(gene, true * effective_length)
    wrong = totals(gene, np.abs(shares(gene, found) - shares(gene, true)))
    misplaced = totals(gene, np.abs(shares(gene, found * long) - shares(gene, true * long))) / 2
    measurable = (fragments >= MEASURABLE) & (totals(gene, long) > 1)
    true_top, found_top = (pd.DataFrame(values.T).groupby(gene).idxmax().to_numpy().T for values in (true, found))
    return pd.DataFrame(
        {
            "fragments": fragments.mean(axis=0),
            "mae": wrong.mean(axis=0) / np.bincount(gene),
            "share_error": pd.DataFrame(misplaced).where(measurable).mean(),
            "right_dominant": (true_top == found_top).mean(axis=0),
        }
    )


def forecast_shares(
    method: Method, isoforms: Isoforms, bias: Bias, draws: int, seed: int, proposal: Proposal
) -> pd.DataFrame:
    """The scores of a sample of the expressed genes that have several isoforms, each with a truth of its own."""
    rng = np.random.default_rng([seed, 1])
    libraries = min(proposal.controls + proposal.treated, MAX_LIBRARIES)
    gene_of, ids = pd.factorize(isoforms.annotation.transcripts.gene_id)
    mean = isoforms.molecules[0].mean(axis=0)
    size = np.bincount(gene_of)
    if not len(eligible := np.flatnonzero((size > 1) & (size <= MAX_ISOFORMS) & (totals(gene_of, mean) > 0))):
        return pd.DataFrame()
    wanted = max(CELLS_PER_DRAW * draws // libraries, MIN_GENES_PER_DRAW * draws)
    sampled = np.flatnonzero(np.isin(gene_of, rng.permutation(eligible)[:wanted]))
    loci = make_loci(isoforms.annotation, sampled, stranded=True)
    spliced = loci.transcript >= 0
    rows = loci.transcript[spliced]
    genes, gene = np.unique(gene_of[rows], return_inverse=True)

    tags = rng.integers(1 << 62, size=len(loci.boundary))
    cutting = fragmentation(loci, bias, proposal)
    paths = path_rates(loci, tags, cutting, proposal.read_length, paired=proposal.layout != "single")
    geometry = path_geometry(loci, *path_classes(loci, paths))
    lengths = np.bincount(paths.isoform, paths.rate, len(spliced))[spliced]
    # The fragments that the pilot's molecules would give over the whole annotation.
    whole_yield = mean @ isoforms.length * (mean[rows] @ lengths) / (mean[rows] @ isoforms.length[rows])

    scores = []
    for _ in range(min(-(-wanted // len(genes)), draws)):
        molecules = _draw_molecules(isoforms, rows, gene, libraries, rng)
        true = np.zeros((libraries, len(spliced)))
        true[:, spliced] = molecules * proposal.depths(libraries, rng)[:, None] / whole_yield + 1e-30
        counts = draw_site("counts", method, geometry, true, isoforms.bias_variance, rng)
        found = _estimate(method, geometry.loci, list(map(geometry.counts, counts))) + 1e-30
        long = loci.length[spliced] >= MIN_LENGTH
        scores.append(_score(true[:, spliced], found[:, spliced], gene, lengths, long).assign(gene_id=ids[genes]))
    return pd.concat(scores)
