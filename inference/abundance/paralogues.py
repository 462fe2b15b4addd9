"""Genes that share multi-mapped fragments, and the posterior of how those fragments are split among them.

Only a gene's uniquely mapped fragments, u, tell its level apart from the others'. So its part of the shared ones is in
proportion to a Gamma(u + 1/2) variable of mean 1, and a set of such genes keeps its total.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from data.groups import summing
from models.distributions.shares import TOTAL_SHAPE

LINKED = 0.1  # of the shared fragments of the lesser of two genes, that join them
MIN_SHARED, MAX_UNIQUE = 10, 4  # fragments over all libraries, of genes that the reads cannot tell apart
VARIANCE_DRAWS = 200


class Sharing(NamedTuple):
    """One library's fragments, by the annotation's `family`."""

    unique: np.ndarray
    shared: np.ndarray
    links: sparse.csr_array  # (family, family) the sum over fragments of the product of the two's parts


class Paralogues(NamedTuple):
    family: np.ndarray  # (row,) of the annotation
    sets: np.ndarray  # (family,) numbers those that share fragments
    unresolved: np.ndarray  # (family,) numbers those that the reads cannot tell apart
    unique: np.ndarray  # (library, family)
    shared: np.ndarray

    def grouped(self, group: np.ndarray) -> np.ndarray:
        """`group` (row,) as in `Catalogue`, with all the transcripts of unresolved genes in one."""
        label = self.unresolved[self.family]
        _, first, inverse = np.unique(label, return_index=True, return_inverse=True)
        return np.where(np.bincount(self.unresolved)[label] > 1, first[inverse], group)

    def _log_factors(self, library: int, sharing: np.ndarray, draws: int, seed: int) -> np.ndarray:
        """Of the `sharing` families (family, draw), against the split that the model was given."""
        unique, shared = (values[library, sharing, None] for values in (self.unique, self.shared))
        gammas = np.random.default_rng([seed, library]).gamma(unique + TOTAL_SHAPE, size=(len(sharing), draws))
        parts, to_set = shared * gammas / (unique + TOTAL_SHAPE), summing(self.sets[sharing], len(self.sets))
        parts *= (to_set @ shared)[self.sets[sharing]] / (to_set @ parts + 1e-30)[self.sets[sharing]]
        return np.log((unique + parts) / (unique + shared) + 1e-9)

    def add_uncertainty(self, records: np.ndarray, library: int, rows: np.ndarray, seed: int) -> None:
        """In place, to the draws and variances in a library's `records` of these `rows` of the annotation."""
        sharing = np.flatnonzero((self.shared[library] > 0) & (np.bincount(self.sets)[self.sets] > 1))
        at = np.flatnonzero(np.isin(self.family[rows], sharing))
        family = np.searchsorted(sharing, self.family[rows[at]])
        for draws in (records["pooled_draws"], records["unpooled_draws"]):
            draws[at] += self._log_factors(library, sharing, draws.shape[1], seed)[family]
        variance = self._log_factors(library, sharing, VARIANCE_DRAWS, seed).var(axis=1)[family]
        records["variance"][at] += variance
        records["covariance"][at] += variance * np.bincount(family, records["unpooled"][at])[family]


def find_paralogues(family: np.ndarray, libraries: list[Sharing | None]) -> Paralogues | None:
    """None if no library shares fragments."""
    if not (sharing := [library for library in libraries if library]):
        return None
    none = np.zeros_like(sharing[0].unique)
    unique, shared = (np.array([library[at] if library else none for library in libraries]) for at in range(2))
    links, total = sum((library.links for library in sharing[1:]), sharing[0].links).tocoo(), shared.sum(axis=0)
    is_hidden = (unique.sum(axis=0) < MAX_UNIQUE) & (total >= MIN_SHARED)

    def components(kept: np.ndarray) -> np.ndarray:
        graph = sparse.coo_array((links.data[kept], (links.row[kept], links.col[kept])), links.shape)
        return connected_components(graph, directed=False)[1]

    is_strong = links.data > LINKED * np.minimum(total[links.row], total[links.col])
    unresolved = components(is_strong & is_hidden[links.row] & is_hidden[links.col])
    return Paralogues(family, components(is_strong), unresolved, unique, shared)
