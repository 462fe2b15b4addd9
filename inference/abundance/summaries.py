"""One library's results, from its records in all batches."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from inference.abundance.catalogue import Catalogue, summing

INTERVAL = 0.9
AUTOCORRELATION_TIME = 2.5  # draws, as is usual for the tails of shares
LEAST_FRAGMENTS = 0.05  # a gene with fewer has none: it only shares a locus with one that has


class Summary(NamedTuple):
    """Arrays by transcript or by gene, under their names in `fit.nc`. Draws are (transcript or gene, draw)."""

    pooled: dict[str, np.ndarray]
    unpooled: dict[str, np.ndarray]
    kept: dict[str, np.ndarray]  # draws for `posterior`
    groups: dict[str, np.ndarray]
    count_draws: np.ndarray


def read_library(paths: list[Path], library: int, kind: str = "") -> np.ndarray:
    """A library's part of every batch's file."""
    return np.concatenate([np.array(np.load(path.with_suffix(f"{kind}.npy"), "r")[library]) for path in paths])


def _ratio(part: np.ndarray, whole: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, otherwise, np.float32), where=whole > 0)


def quantiles(draws: np.ndarray) -> np.ndarray:
    """The lower bound, median and upper bound (3, row).

    Of n independent values, the i-th smallest has on average i / (n + 1) of the distribution below it. A chain's
    values bunch together, so its bounds are taken further out, as if the 1 were its autocorrelation time.
    """
    size = draws.shape[1]
    at = (size - 1) / 2 + np.array([-INTERVAL, 0, INTERVAL]) / 2 * (size + 2 * AUTOCORRELATION_TIME - 1)
    at = np.clip(at, 0, size - 1)
    ordered = np.sort(draws, axis=1)
    low = np.minimum(at.astype(int), size - 2)
    return (ordered[:, low] * (1 + low - at) + ordered[:, low + 1] * (at - low)).T.astype(np.float32)


def _draws(records: np.ndarray, kind: str, live: np.ndarray) -> np.ndarray:
    """The abundances (live record, draw)."""
    values = records[f"{kind}_draws"][live].astype(np.float32)
    np.exp(values, out=values)
    values *= records[kind][live, None]
    return values


def _log_moments(draws: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    logs = np.log(np.maximum(draws, 1e-30))
    mean = logs.mean(axis=1)
    logs -= mean[:, None]
    return mean + np.log(scale), np.sqrt(np.einsum("ij,ij->i", logs, logs) / (draws.shape[1] - 1))


def _scatter(values: np.ndarray, at: np.ndarray, size: int, otherwise: float) -> np.ndarray:
    whole = np.full((size, *values.shape[1:]), otherwise, np.float32)
    whole[at] = values
    return whole


def summarise(records: np.ndarray, rows: np.ndarray, catalogue: Catalogue, kept: np.ndarray) -> Summary:
    """`rows` are the records' in the annotation, and `kept` the numbers of the draws to keep."""
    gene_of = catalogue.transcripts.gene_index.to_numpy()
    transcripts = len(catalogue.transcripts)
    genes = len(catalogue.genes)
    owner = catalogue.transcript[rows]
    by_transcript, by_gene = summing(owner, transcripts), summing(gene_of, genes)
    counts = by_transcript @ records["counts"]
    expressed = by_gene @ counts >= LEAST_FRAGMENTS
    counts *= expressed[gene_of]
    abundance, weight = by_transcript @ records["unpooled"], records["unpooled"] + 1e-20
    length = by_transcript @ (weight * records["length"]) / (by_transcript @ weight)
    covariance = by_transcript @ (records["unpooled"] * records["covariance"])
    unpooled = {
        "counts": counts,
        "length": length,
        "gene_counts": by_gene @ counts,
        "variance": _ratio(by_transcript @ (records["unpooled"] ** 2 * records["variance"]), abundance**2, np.nan),
        "covariance": _ratio(covariance, abundance, np.nan),
    }

    # From here on, arrays hold just the transcripts of expressed genes.
    live, live_genes, live_records = (np.flatnonzero(expressed[of]) for of in (gene_of, slice(None), gene_of[owner]))
    merge, to_gene = by_transcript[live][:, live_records], by_gene[live_genes][:, live]
    gene = (expressed.cumsum() - 1)[gene_of[live]]
    to_group = summing(catalogue.transcripts.group_index.to_numpy()[live], catalogue.groups)
    alone = np.where(np.bincount(gene_of)[gene_of] == 1, 1, np.nan).astype(np.float32)

    def shares(values: np.ndarray) -> np.ndarray:
        whole = alone.copy()
        whole[live] = values
        return whole

    point = merge @ records["pooled"][live_records]
    total = to_gene @ point
    share = point / total[gene]
    bounds = np.full((3, len(live)), np.nan)
    draws = merge @ _draws(records, "pooled", live_records)
    totals = to_gene @ draws
    group_bounds = np.full((3, catalogue.groups), np.nan)
    if draws.shape[1]:
        group_bounds = quantiles(to_group @ draws)
        draws /= totals[gene]
        bounds, total = quantiles(draws), quantiles(totals)[1]
        share = bounds[1] / (to_gene @ bounds[1])[gene]
    scale = 1e6 / max(total.sum(dtype=float), 1e-30)
    tpm = scale * share * total[gene]
    pooled = {"tpm": _scatter(tpm, live, transcripts, 0), "gene_tpm": _scatter(scale * total, live_genes, genes, 0)}
    pooled |= {
        "share": shares(share),
        "lower": shares(np.minimum(bounds[0], share)),
        "upper": shares(np.maximum(bounds[2], share)),
    }
    groups = {"tpm": to_group @ tpm, "lower": scale * group_bounds[0], "upper": scale * group_bounds[2]}
    if not draws.shape[1]:
        return Summary(pooled, unpooled, {}, groups, np.zeros((transcripts, 0), np.float32))

    posterior = {
        "share": np.repeat(alone[:, None], len(kept), axis=1),
        "gene_tpm": _scatter(scale * totals[:, kept], live_genes, genes, 0),
    }
    posterior["share"][live] = draws[:, kept]
    draws = merge @ _draws(records, "unpooled", live_records)
    scale = 1e6 / max((counts / length).sum(dtype=float), 1e-30)
    for prefix, values, at, size in [("", draws, live, transcripts), ("gene_", to_gene @ draws, live_genes, genes)]:
        for name, moment in zip(("log_tpm_mean", "log_tpm_sd"), _log_moments(values, scale), strict=True):
            unpooled[prefix + name] = _scatter(moment, at, size, np.nan)
    return Summary(pooled, unpooled, posterior, groups, _scatter(draws * length[live, None], live, transcripts, 0))
