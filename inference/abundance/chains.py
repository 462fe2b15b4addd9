"""Whole chains for a chunk of loci, with their diagnostics and what ArviZ needs to check the model."""

from typing import Any, NamedTuple

import jax
import numpy as np

from inference.abundance import programs
from inference.abundance.allocation import SITE
from inference.abundance.chunks import Chunk
from inference.abundance.programs import Checks, Fit
from inference.abundance.settings import CHAIN_DRAWS, FitSettings
from inference.engines.batching import chunk_size, map_chunks, take
from inference.engines.nuts import SampleStats, mixing
from inference.engines.sampling import CHAINS, MAX_R_HAT
from models.arrays import Locus
from models.priors import AbundancePriors

MAX_LOCI = 4  # at once, since each step takes as long as the longest path of any of them
THINNING = 3  # a locus that has not mixed is sampled again, with chains this many times as long


class Chains(NamedTuple):
    """Of one locus, less its padding. Arrays of draws begin (chain, draw)."""

    rows: np.ndarray  # (transcript,) of the annotation
    abundance: np.ndarray  # (chain, draw, library, transcript)
    prior: np.ndarray | None  # abundances, likewise
    sites: dict[str, np.ndarray]  # the other latent sites that have one value, or one for each transcript
    stats: SampleStats | None  # if NUTS drew them
    observed: np.ndarray  # (count,) of each window, in each bias group in turn
    log_likelihood: np.ndarray  # (chain, draw, count)
    predicted: np.ndarray


def _diagnose(values: dict[str, np.ndarray], stats: SampleStats, libraries: int) -> dict[str, np.ndarray]:
    """Each isoform's (locus, isoform) worst figures, over its libraries and over the locus's other sites."""
    others = [draws.reshape(*draws.shape[:3], -1) for name, draws in values.items() if not name.endswith(SITE)]
    r_hats, sizes = [], []
    for at, log_abundance in enumerate(values[SITE]):
        r_hat, size = mixing(log_abundance[:, :, :libraries])
        rest = [mixing(draws[at]) for draws in others]
        r_hats.append(r_hat.max(axis=0).clip(max((each.max() for each, _ in rest), default=0)))
        sizes.append(size.min(axis=0).clip(max=min((each.min() for _, each in rest), default=np.inf)))
    return {"r_hat": np.array(r_hats), "ess": np.array(sizes), "divergences": stats.diverging.sum(axis=(1, 2))[:, None]}


def _thinned(chains: np.ndarray, draws: int) -> np.ndarray:
    """(locus, chain, draw, library, isoform) to this many draws (locus, library, isoform, draw), chain by chain."""
    kept = chains[:, :, np.linspace(0, chains.shape[2] - 1, draws // chains.shape[1], dtype=int)]
    return np.moveaxis(kept.reshape(len(chains), -1, *chains.shape[3:]), 1, -1)


def _unpadded(locus: Locus, rows: np.ndarray, values: dict[str, np.ndarray], stats: Any, checks: Checks) -> Chains:
    spliced, libraries = rows >= 0, int(locus.sequenced.sum())
    is_window = np.outer(locus.sequenced[: len(locus.window_counts)], locus.exposure.any(axis=(0, 2))) > 0

    def abundance(logs: np.ndarray) -> np.ndarray:
        return np.exp(logs[:, :, :libraries][..., spliced], dtype=float)

    return Chains(
        rows=rows[spliced],
        abundance=abundance(values["true_log_abundance"]),
        prior=None if checks.prior is None else abundance(checks.prior),
        sites={name: draws for name, draws in values.items() if draws.ndim == 2}
        | {name: draws[..., spliced] for name, draws in values.items() if draws.shape[2:] == spliced.shape},
        stats=stats if isinstance(stats, SampleStats) else None,
        observed=locus.window_counts[is_window],
        log_likelihood=checks.log_likelihood[..., is_window],
        predicted=checks.predicted[..., is_window].astype(np.float32),
    )


def sample_chunk(
    chunk: Chunk,
    rows: np.ndarray,
    fitted: Fit,
    priors: AbundancePriors,
    seeds: np.ndarray,
    settings: FitSettings,
    keep: bool,
) -> tuple[np.ndarray, dict[str, np.ndarray], list[Chains]]:
    """The distinct loci's draws as `programs.draw` gives them, and their diagnostics; and to `keep`, their chains.

    `rows` (locus, isoform) are the annotation's, or -1.
    """
    fitted, locus, priors, seeds, rows = take((fitted, chunk.locus, priors, seeds, rows), slice(chunk.distinct))
    length, model = chunk_size(CHAINS * locus.weights[0].size, MAX_LOCI), settings.method.model
    draws = max(CHAIN_DRAWS, settings.draws // CHAINS) if settings.nuts else settings.draws

    def run(members: np.ndarray | slice, thinning: int) -> Any:
        inputs = take((fitted, locus, priors, seeds), members)
        return map_chunks(
            programs.sample, length, *inputs, thinning=thinning, draws=draws, options=settings.nuts, model=model
        )

    values, parameters, stats = sampled = jax.tree.map(np.array, run(slice(None), 1))
    if settings.nuts:
        traits = _diagnose(values, stats, chunk.libraries)
        if len(slow := np.flatnonzero(((traits["r_hat"] > MAX_R_HAT) & (rows >= 0)).any(axis=1))):
            for whole, again in zip(jax.tree.leaves(sampled), jax.tree.leaves(run(slow, THINNING)), strict=True):
                whole[slow] = again
            traits = _diagnose(values, stats, chunk.libraries)
    else:
        traits = {"acceptance": stats[:, None]}
    chains = []
    if keep:
        checks = map_chunks(programs.check, length, parameters, locus, priors, ~seeds, model=model)
        chains = [_unpadded(*take((locus, rows, values, stats, checks), at)) for at in range(len(rows))]
    return _thinned(values["true_log_abundance"], settings.draws) - fitted.estimate[..., None], traits, chains
