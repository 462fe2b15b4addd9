"""One worker's task: a batch of loci, from counts to draws, left in a file to be read a library at a time."""

import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from data.cache import digest
from inference.abundance.chains import Chains
from inference.abundance.chunks import make_chunks
from inference.abundance.estimates import Estimates, estimate_chunk, survey_chunk
from inference.abundance.misfit import junction_misfit
from inference.abundance.settings import FitSettings
from inference.abundance.studies.counts import Batch, Study
from inference.learning.priors import PriorEvidence, StudyPriors

TRAITS = (
    "converged",
    "steps",
    "support",
    "spread",
    "bias_variance",
    "acceptance",
    "r_hat",
    "ess",
    "divergences",
    "coverage_misfit",
)


def record_type(settings: FitSettings) -> np.dtype:
    """What is kept of one transcript in one library. Draws are log abundances less the log of their mode."""
    numbers = [(name, "f4") for name in ("counts", "length", "variance", "covariance", "pooled", "unpooled")]
    draws = [("pooled_draws", "f2", (settings.draws,)), ("unpooled_draws", "f2", (settings.unpooled_draws,))]
    return np.dtype(numbers + draws, align=True)


class FittedBatch(NamedTuple):
    path: Path  # its records (library, transcript); beside it, `exons`, `junctions` and `ends` (library, ...)
    traits: pd.DataFrame  # indexed by row of the annotation; `group` is the row of a group's first member
    fates: np.ndarray  # (library, fate)
    exons: pd.DataFrame
    junctions: pd.DataFrame
    ends: pd.DataFrame | None
    chains: list[Chains]


def _counted(study: Study, rows: np.ndarray, scratch: Path, keep: bool) -> Batch:
    """A batch that is kept is not counted again."""
    if (path := scratch / f"{digest(rows.tobytes())}.pickle").exists():
        return pickle.loads(path.read_bytes())
    batch = study.batch(rows)
    if keep:
        path.write_bytes(pickle.dumps(batch))
    return batch


def survey_batch(
    study: Study, priors: StudyPriors, settings: FitSettings, scratch: Path, rows: np.ndarray, number: int
) -> list[PriorEvidence]:
    batch = _counted(study, rows, scratch, keep=True)
    chunks = make_chunks(
        batch.loci, batch.counts, batch.features, per_sample_bias=settings.per_sample_bias, descending=number % 2 == 1
    )
    return [survey_chunk(chunk, settings.method.model, priors) for chunk in chunks]


def _store(estimates: Estimates, place: np.ndarray, records: np.ndarray, traits: dict[str, np.ndarray]) -> None:
    """Copy a chunk's transcripts to their `place` (locus, isoform) in the batch. Other isoforms have the place -1."""
    locus, isoform = np.nonzero(place >= 0)
    at = place[locus, isoform]
    for name, values in estimates.records.items():
        records[name][:, at] = values[locus, :, isoform].swapaxes(0, 1)
    for name, values in estimates.traits.items():
        traits[name][at] = values[locus, isoform % values.shape[1]]


def fit_batch(
    study: Study, priors: StudyPriors, settings: FitSettings, scratch: Path, rows: np.ndarray, number: int
) -> FittedBatch:
    loci, counts, features, exons, junctions, ends = _counted(study, rows, scratch, keep=False)
    spliced = loci.transcript >= 0
    rows = loci.transcript[spliced]
    # Both are -1 for an unspliced isoform, and for the padding, whose own number is -1.
    row_of = np.append(loci.transcript, -1)
    place_of = np.append(np.where(spliced, spliced.cumsum() - 1, -1), -1)
    identity = 3 * loci.start + loci.strand_group + 1
    chosen = np.zeros(len(loci.start), bool)
    if settings.chosen is not None:
        chosen = np.logical_or.reduceat(settings.chosen[loci.transcript] & spliced, loci.first_isoform[:-1])

    records = np.zeros((len(counts), len(rows)), record_type(settings))
    records["length"] = [library.lengths[spliced] for library in counts]
    traits = {name: np.full(len(rows), np.nan) for name in TRAITS} | {"group": rows.copy()}
    chains = []
    for whole in np.unique(chosen):
        for chunk in make_chunks(
            loci, counts, features, chosen == whole, settings.per_sample_bias, descending=number % 2 == 1
        ):
            estimates = estimate_chunk(
                chunk, row_of[chunk.isoform], identity[chunk.members], priors, settings, bool(whole)
            )
            _store(estimates, place_of[chunk.isoform[: chunk.distinct]], records, traits)
            chains += estimates.chains

    crossing = np.array([library.junction_counts for library in counts])
    traits["junction_misfit"] = junction_misfit(study.annotation, rows, records["pooled"], junctions, crossing)
    path = scratch / f"batch{number}.npy"
    np.save(path, records)
    for kind, field in [("exons", "exon_counts"), ("junctions", "junction_counts"), ("ends", "end_use")]:
        np.save(path.with_suffix(f".{kind}.npy"), np.array([getattr(library, field) for library in counts], np.float32))
    fates = np.array([library.fates for library in counts])
    return FittedBatch(path, pd.DataFrame(traits, rows), fates, exons, junctions, ends, chains)
