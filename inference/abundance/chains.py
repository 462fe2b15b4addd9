"""Whole chains for a chunk of loci: by NUTS, and with what ArviZ needs to check the model."""

from typing import NamedTuple

import numpy as np

from inference.abundance import programs
from inference.abundance.padding import Chunk
from inference.abundance.posteriors import Posterior
from inference.abundance.settings import CHAIN_DRAWS, CHAINS
from inference.engines.batching import chunk_size, map_chunks, take
from inference.engines.diagnostics import mixing

MAX_LOCI = 4  # at once, since each step takes as long as the longest path of any of them
SLOW_R_HAT, THINNING = 1.05, 3  # a locus that mixes worse is sampled again, with chains this many times as long


class Chains(NamedTuple):
    """Of one locus, less its padding."""

    rows: np.ndarray  # (transcript,) of the annotation
    abundance: np.ndarray  # (chain, draw, library, transcript)
    diverging: np.ndarray  # (chain, draw)
    observed: np.ndarray  # (count,) of each window, in each bias group in turn
    log_likelihood: np.ndarray  # (chain, draw, count)
    predicted: np.ndarray


def _size(posterior: Posterior) -> int:
    return chunk_size(4 * posterior.locus.weights[0].size, MAX_LOCI)


def sample_chunk(chunk: Chunk, pooled: Posterior, seeds: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Log abundances (locus, chain, draw, library, isoform) and divergences, for the distinct loci."""

    def run(members: np.ndarray, thinning: int) -> tuple[np.ndarray, np.ndarray]:
        inputs = take((pooled.log_abundance, pooled.locus, seeds), members)
        return map_chunks(
            programs.sample, _size(pooled), *inputs, draws=max(CHAIN_DRAWS, draws // CHAINS), thinning=thinning
        )

    values, diverging = run(np.arange(chunk.distinct), 1)
    spliced = pooled.locus.spliced[: chunk.distinct].any(axis=1)
    if len(slow := np.flatnonzero(((diagnose(values, diverging)["r_hat"] > SLOW_R_HAT) & spliced).any(axis=1))):
        values[slow], diverging[slow] = run(slow, THINNING)
    return values, diverging


def diagnose(values: np.ndarray, diverging: np.ndarray) -> dict[str, np.ndarray]:
    """Each isoform's (locus, isoform) worst figures over the libraries."""
    r_hat, size = (np.stack(figure) for figure in zip(*map(mixing, values), strict=True))
    return {"r_hat": r_hat.max(axis=1), "ess": size.min(axis=1), "divergences": diverging.sum(axis=(1, 2))[:, None]}


def whole_chains(
    rows: np.ndarray,
    pooled: Posterior,
    values: np.ndarray,
    isoform_bias: np.ndarray,
    diverging: np.ndarray,
    seeds: np.ndarray,
) -> list[Chains]:
    """`rows` (locus, isoform) are the annotation's, or -1. The counts are checked without the `isoform_bias`."""
    locus, seeds = take((pooled.locus, seeds), slice(len(values)))
    checks = map_chunks(programs.check, _size(pooled), values, locus, seeds)
    chains = []
    for index in range(len(values)):
        spliced, observed = rows[index] >= 0, locus.window_counts[index]
        real = np.broadcast_to(locus.exposure[index].any(axis=(0, 2)), observed.shape)
        abundance = np.exp((values[index] + isoform_bias[index])[..., spliced], dtype=np.float32)
        by_count = (check[index][..., real].astype(np.float32) for check in checks)
        chains.append(Chains(rows[index][spliced], abundance, diverging[index], observed[real], *by_count))
    return chains
