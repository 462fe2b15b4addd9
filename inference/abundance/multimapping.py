"""A multi-mapped fragment counts once, shared among its alignments by the abundances of their loci.

Those come from a Poisson fit of the library over all the loci that such fragments join. The full model then
takes each alignment with its share, so that loci never merge.
"""

from pathlib import Path

import numpy as np
from scipy import sparse

from data.alignments.evidence import SHARE, multi_mapped_rows
from data.annotation import Annotation
from data.loci import cells, make_loci
from data.ragged import owners
from inference.abundance.library import Library, weigh_reads
from inference.engines.poisson import poisson_rates
from models.bias import NO_SEQUENCES

LEAST_SHARE = 1e-6
FEW = 1e-4  # below this share of a library, multi-mapped fragments are not worth a second pass


def _batch(
    annotation: Annotation, library: Library, rows: np.ndarray, multi_mapped: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """For the loci that have multi-mapped fragments: W (class, isoform), each class's unique fragments, the
    effective lengths, and which of the `multi_mapped` rows fall in which class; then all loci's unique fragments.
    """
    loci = make_loci(annotation, rows, stranded=bool(library.strand))
    placed, classes, member, _, lengths = weigh_reads(library, library.load(loci), loci, NO_SEQUENCES)
    at = np.searchsorted(multi_mapped, placed.fragments["row"]).clip(max=len(multi_mapped) - 1)
    shared, locus = multi_mapped[at] == placed.fragments["row"], owners(classes.first_class)
    kept = np.isin(locus, locus[member[shared]])
    weights = sparse.csr_array((classes.cells, cells(loci, classes.first_class)), (len(locus), len(lengths)))[kept]
    weights.eliminate_zeros()
    if weights.nnz:
        weights.data /= np.repeat(np.maximum.reduceat(weights.data, weights.indptr[:-1]), np.diff(weights.indptr))
    unique = np.bincount(member[~shared], minlength=len(locus))[kept]
    return weights, unique, lengths, at[shared], (kept.cumsum() - 1)[member[shared]], placed.fates.sum()


def share_multi_mapped(annotation: Annotation, batches: list[np.ndarray], library: Library, path: Path) -> Library:
    """The library, with its alignments' shares stored at `path`."""
    evidence = library.evidence
    if evidence.multi_mapped <= FEW * evidence.unique:
        return library
    rows, fragment = multi_mapped_rows(evidence)
    weights, unique, lengths, at, members, genic = zip(
        *(_batch(annotation, library, own, rows) for own in batches), strict=True
    )
    # The last class and isoform stand for all the genome that no transcript explains.
    weights = sparse.block_diag([*weights, [[1.0]]], format="csr")
    member, first_class = np.full(len(rows), weights.shape[0] - 1), np.cumsum([0, *map(len, unique)])
    member[np.concatenate(at)] = np.concatenate([own + first for own, first in zip(members, first_class, strict=False)])

    # Fragments whose alignments fall in the same classes are one row of the likelihood.
    signature = np.zeros(fragment.max() + 1, np.int64)
    np.add.at(signature, fragment, np.random.default_rng(0).integers(1 << 62, size=weights.shape[0])[member])
    _, example, copies = np.unique(signature, return_index=True, return_counts=True)
    patterns = sparse.csr_array((np.ones(len(rows)), (fragment, member)), (len(signature), weights.shape[0]))[example]
    abundance = poisson_rates(
        sparse.vstack([weights, patterns @ weights], format="csr"),
        np.concatenate([*unique, [evidence.unique - sum(genic)], copies]),
        np.concatenate([*lengths, [sum(evidence.lengths)]]),
    )
    rate = (weights @ abundance)[member] + 1e-30
    shares = np.empty(len(rows), SHARE)
    shares["row"], shares["share"] = rows, np.maximum(rate / np.bincount(fragment, rate)[fragment], LEAST_SHARE)
    np.save(path, shares)
    return library._replace(evidence=evidence._replace(shares=path))
