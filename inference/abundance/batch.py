"""One worker's task: a batch of loci, from counts to draws, left in a file to be read a library at a time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from inference.abundance.chains import Chains
from inference.abundance.counts import Study
from inference.abundance.estimates import estimate_chunk
from inference.abundance.padding import make_chunks
from inference.abundance.posteriors import findings_of, fit_apart
from inference.abundance.settings import Settings
from inference.learning.priors import Findings, Priors, default_priors

TRAITS = ("converged", "steps", "support", "spread", "bias_variance", "acceptance", "r_hat", "ess", "divergences")


def record_type(settings: Settings) -> np.dtype:
    """What is kept of one transcript in one library. Draws are log abundances less the log of their mode."""
    numbers = [(name, "f4") for name in ("counts", "length", "variance", "covariance", "pooled", "unpooled")]
    draws = [("pooled_draws", "f2", (settings.draws,)), ("unpooled_draws", "f2", (settings.unpooled_draws,))]
    return np.dtype(numbers + draws, align=True)


class Fitted(NamedTuple):
    path: Path  # its records (library, transcript); beside it, `exons` and `junctions` (library, ...)
    traits: pd.DataFrame  # indexed by row of the annotation; `group` is the row of a group's first member
    fates: np.ndarray  # (library, fate)
    exons: pd.DataFrame
    junctions: pd.DataFrame
    chains: list[Chains]


def survey_batch(study: Study, settings: Settings, rows: np.ndarray, number: int) -> list[Findings]:
    loci, counts, *_ = study.batch(rows)
    chunks = make_chunks(loci, counts, np.ones(len(loci.start), bool), settings.per_sample_bias, number % 2 == 1)
    return [findings_of(chunk, fit_apart(chunk, default_priors(len(counts)))) for chunk in chunks]


def fit_batch(study: Study, priors: Priors, settings: Settings, scratch: Path, rows: np.ndarray, number: int) -> Fitted:
    loci, counts, exons, junctions = study.batch(rows)
    path, spliced = scratch / f"batch{number}.npy", loci.transcript >= 0
    rows = loci.transcript[spliced]
    place = np.where(spliced, spliced.cumsum() - 1, -1)
    records = np.zeros((len(counts), len(rows)), record_type(settings))
    records["length"] = [own.lengths[spliced] for own in counts]
    traits = {name: np.full(len(rows), np.nan) for name in TRAITS} | {"group": rows.copy()}

    chosen, chains = np.zeros(len(loci.start), bool), []
    if settings.chosen is not None:
        chosen = np.logical_or.reduceat(settings.chosen[loci.transcript] & spliced, loci.first_isoform[:-1])
    for whole in (False, True)[: 1 + chosen.any()]:
        for chunk in make_chunks(loci, counts, chosen == whole, settings.per_sample_bias, number % 2 == 1):
            own = np.where(chunk.isoform >= 0, loci.transcript[chunk.isoform], -1)
            identity = (3 * loci.start + loci.lane + 1)[chunk.members]
            estimates = estimate_chunk(chunk, own, identity, priors, settings, whole)
            locus, isoform = np.nonzero(own[: chunk.distinct] >= 0)
            at = place[chunk.isoform[locus, isoform]]
            for name, values in estimates.records.items():
                records[name][:, at] = values[locus, :, isoform].swapaxes(0, 1)
            for name, values in estimates.traits.items():
                traits[name][at] = values[locus, isoform % values.shape[1]]
            chains += estimates.chains
    np.save(path, records)
    np.save(path.with_suffix(".exons.npy"), np.array([own.exon_counts for own in counts], np.float32))
    np.save(path.with_suffix(".junctions.npy"), np.array([own.junction_counts for own in counts], np.float32))
    return Fitted(path, pd.DataFrame(traits, rows), np.array([own.fates for own in counts]), exons, junctions, chains)
