"""A multi-mapped fragment counts once, shared among its alignments by the abundances of their loci.

Those come from a Poisson fit of the library over all the loci that such fragments join. The full model then
takes each alignment with its share, so that loci never merge.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from data.alignments.evidence import SHARE, multi_mapped_rows
from data.annotation.loci import Loci, cells, make_loci
from data.annotation.transcripts import Annotation
from data.groups import summing
from data.ragged import offsets, owners
from inference.abundance.paralogues import Sharing
from inference.abundance.studies.library import Library, weigh_reads
from inference.engines.poisson import poisson_rates
from models.distributions.shares import TOTAL_SHAPE
from models.geometry.bias import NO_SEQUENCES
from models.geometry.ends import whole_molecules

MIN_SHARE = 1e-6
FEW = 1e-4  # below this share of a library, multi-mapped fragments are not worth a second pass


class Part(NamedTuple):
    """Those loci of a batch that have multi-mapped fragments."""

    weights: sparse.csr_array  # W (class, isoform), with 1 as each class's greatest
    unique: np.ndarray  # (class,) uniquely mapped fragments
    lengths: np.ndarray  # (isoform,) effective
    pseudocounts: np.ndarray  # (isoform,) the prior's fragments
    family: np.ndarray  # (isoform,) of the annotation; -1 if unspliced
    alignments: np.ndarray  # which of the library's multi-mapped alignments lie here
    classes: np.ndarray  # and the class of each
    genic: int  # the uniquely mapped fragments of all the batch's loci


def _imagined(loci: Loci, expressed: np.ndarray) -> np.ndarray:
    """A locus that is surely `expressed` has the model's prior. Any other may be silent, as most pseudogenes are."""
    spliced = loci.transcript >= 0
    locus = owners(loci.first_isoform)
    return TOTAL_SHAPE * spliced * (expressed / np.bincount(locus, spliced))[locus]


def _part(annotation: Annotation, library: Library, rows: np.ndarray, multi_mapped: np.ndarray) -> Part:
    loci = make_loci(annotation, rows, stranded=bool(library.strand))
    placed, classes, member, _, lengths = weigh_reads(
        library, library.load(loci), loci, NO_SEQUENCES, whole_molecules(loci)
    )
    at = np.searchsorted(multi_mapped, placed.fragments["row"]).clip(max=len(multi_mapped) - 1)
    shared = multi_mapped[at] == placed.fragments["row"]
    locus = owners(classes.first_class)
    kept = np.isin(locus, locus[member[shared]])
    weights = sparse.csr_array((classes.cells, cells(loci, classes.first_class)), (len(locus), len(lengths)))[kept]
    weights.eliminate_zeros()
    if weights.nnz:
        weights.data /= np.repeat(np.maximum.reduceat(weights.data, weights.indptr[:-1]), np.diff(weights.indptr))
    unique = np.bincount(member[~shared], minlength=len(locus))
    pseudocounts = _imagined(loci, np.bincount(locus, unique, len(loci.start)) > 0)
    renumbered = (kept.cumsum() - 1)[member[shared]]
    family = np.append(annotation.transcripts.family, -1)[loci.transcript]
    return Part(weights, unique[kept], lengths, pseudocounts, family, at[shared], renumbered, placed.fates.sum())


def _sharing(rates: sparse.csr_array, counts: np.ndarray, classes: int, family: np.ndarray, families: int) -> Sharing:
    """From the `rates` (row, isoform) of the likelihood, whose first rows are `classes` of unique fragments."""
    parts = (summing(family, families) @ (rates * (1 / (rates.sum(axis=1) + 1e-30))[:, None]).T).T.tocsr()
    unique, shared = ((counts[rows] @ parts[rows]).astype(np.float32) for rows in (np.s_[:classes], np.s_[classes:]))
    return Sharing(unique, shared, parts[classes:].T @ (parts[classes:] * counts[classes:, None]))


def share_multi_mapped(
    annotation: Annotation, batches: list[np.ndarray], library: Library, path: Path
) -> tuple[Library, Sharing | None]:
    """The library, with its alignments' shares stored at `path`; and which genes share them."""
    evidence = library.evidence
    if evidence.multi_mapped <= FEW * evidence.unique:
        return library, None
    rows, fragment = multi_mapped_rows(evidence)
    parts = [_part(annotation, library, batch, rows) for batch in batches]
    # The last class and isoform stand for all the genome that no transcript explains.
    weights = sparse.block_diag([*(part.weights for part in parts), [[1.0]]], format="csr")
    member = np.full(len(rows), weights.shape[0] - 1)
    for part, first in zip(parts, offsets(np.array([len(part.unique) for part in parts])), strict=False):
        member[part.alignments] = first + part.classes
    # Fragments whose alignments fall in the same classes are one row of the likelihood.
    signature = np.zeros(fragment.max() + 1, np.int64)
    np.add.at(signature, fragment, np.random.default_rng(0).integers(1 << 62, size=weights.shape[0])[member])
    _, example, copies = np.unique(signature, return_index=True, return_counts=True)
    patterns = sparse.csr_array((np.ones(len(rows)), (fragment, member)), (len(signature), weights.shape[0]))[example]
    intergenic = evidence.unique - sum(part.genic for part in parts)
    rates = sparse.vstack([weights, patterns @ weights], format="csr")
    counts = np.concatenate([*(part.unique for part in parts), [intergenic], copies])
    abundance = poisson_rates(
        rates,
        counts,
        np.concatenate([*(part.lengths for part in parts), [sum(evidence.lengths)]]),
        np.concatenate([*(part.pseudocounts for part in parts), [0]]),
    )
    rate = (weights @ abundance)[member] + 1e-30
    shares = np.empty(len(rows), SHARE)
    shares["row"] = rows
    shares["share"] = np.maximum(rate / np.bincount(fragment, rate)[fragment], MIN_SHARE)
    np.save(path, shares)
    family = np.concatenate([*(part.family for part in parts), [-1]])
    sharing = _sharing(rates * abundance, counts, weights.shape[0], family, annotation.transcripts.family.max() + 1)
    return library._replace(evidence=evidence._replace(shares=path)), sharing
