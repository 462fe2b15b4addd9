"""One library's results, from its records in all batches."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from data.groups import summing
from data.mapped import map_array
from inference.abundance.output.catalogue import Catalogue
from inference.abundance.studies.counts import INTERVAL

MIN_FRAGMENTS = 0.05  # a gene with fewer has none: it only shares a locus with one that has


class Summary(NamedTuple):
    """Arrays by transcript or by gene, under their names in `fit.nc`. Draws are (transcript or gene, draw)."""

    pooled: dict[str, np.ndarray]
    unpooled: dict[str, np.ndarray]
    kept: dict[str, np.ndarray]  # draws for `posterior`
    groups: dict[str, np.ndarray]
    count_draws: np.ndarray


def read_library(paths: list[Path], library: int, kind: str = "") -> np.ndarray:
    """A library's part of every batch's file."""
    return np.concatenate([np.array(map_array(path.with_suffix(f"{kind}.npy"))[library]) for path in paths])


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def _between(ordered: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Each row of sorted draws (row, draw) at a fractional `rank` (row,), counted from 0."""
    low = rank.astype(int).clip(0, ordered.shape[1] - 2)
    below, above = (ordered[np.arange(len(ordered)), low + step] for step in (0, 1))
    return (below + (rank - low).clip(0, 1) * (above - below)).astype(np.float32)


def quantile(ordered: np.ndarray, level: float) -> np.ndarray:
    """Of each row of sorted draws. The i-th smallest of n has on average i / (n + 1) of the distribution below it."""
    return _between(ordered, np.full(len(ordered), level * (ordered.shape[1] + 1) - 1))


def interval(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The central `INTERVAL` of each row of sorted draws."""
    return quantile(ordered, (1 - INTERVAL) / 2), quantile(ordered, (1 + INTERVAL) / 2)


def best_shares(ordered: np.ndarray, gene: np.ndarray, to_gene: sparse.csr_array) -> np.ndarray:
    """The shares that add up to 1 in each gene with the least expected absolute error, from their sorted draws.

    They are all quantiles at one level, which is the median in a gene of two isoforms.
    """
    sums = to_gene @ ordered
    low = ((sums < 1).sum(axis=1) - 1).clip(0, ordered.shape[1] - 2)
    below, above = (sums[np.arange(len(sums)), low + step] for step in (0, 1))
    return _between(ordered, (low + (1 - below) / np.maximum(above - below, 1e-30))[gene])


def _draws(records: np.ndarray, kind: str, live: np.ndarray) -> np.ndarray:
    """The abundances (live record, draw)."""
    values = records[f"{kind}_draws"][live].astype(np.float32)
    np.exp(values, out=values)
    values *= records[kind][live, None]
    return values


def _log_moments(draws: np.ndarray, scale: float) -> dict[str, np.ndarray]:
    logs = np.log(np.maximum(draws, 1e-30))
    mean = logs.mean(axis=1)
    logs -= mean[:, None]
    variance = np.einsum("ij,ij->i", logs, logs) / (draws.shape[1] - 1)
    return {"log_tpm_mean": mean + np.log(scale), "log_tpm_sd": np.sqrt(variance)}


def _scatter(values: np.ndarray, at: np.ndarray, size: int, otherwise: float) -> np.ndarray:
    whole = np.full((size, *values.shape[1:]), otherwise, np.float32)
    whole[at] = values
    return whole


class Expressed(NamedTuple):
    """The genes that a library has fragments of. Draws are summarised for these alone."""

    genes: np.ndarray  # of the catalogue
    transcripts: np.ndarray
    records: np.ndarray
    gene: np.ndarray  # (transcript,) among those genes
    to_transcript: sparse.csr_array  # sums those records
    to_gene: sparse.csr_array  # sums those transcripts


def _expressed(is_expressed: np.ndarray, gene_of: np.ndarray, transcript_of: np.ndarray) -> Expressed:
    live = is_expressed[gene_of]
    records = np.flatnonzero(live[transcript_of])
    gene = (is_expressed.cumsum() - 1)[gene_of[live]]
    to_transcript = summing((live.cumsum() - 1)[transcript_of[records]], live.sum())
    to_gene = summing(gene, is_expressed.sum())
    return Expressed(np.flatnonzero(is_expressed), np.flatnonzero(live), records, gene, to_transcript, to_gene)


def _unpooled_mode(records: np.ndarray, to_transcript: sparse.csr_array) -> dict[str, np.ndarray]:
    abundance = records["unpooled"]
    total = to_transcript @ abundance
    return {
        "length": to_transcript @ ((abundance + 1e-20) * records["length"]) / (to_transcript @ (abundance + 1e-20)),
        "variance": _ratio(to_transcript @ (abundance**2 * records["variance"]), total**2),
        "covariance": _ratio(to_transcript @ (abundance * records["covariance"]), total),
    }


def _pooled(
    records: np.ndarray, live: Expressed, catalogue: Catalogue, kept: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The fields `pooled`, `kept` and `groups` of a summary. With no draws, estimates are at the mode."""
    gene_of = catalogue.transcripts.gene_index.to_numpy()
    to_group = summing(catalogue.transcripts.group_index.to_numpy()[live.transcripts], catalogue.groups)
    draws = live.to_transcript @ _draws(records, "pooled", live.records)
    totals = live.to_gene @ draws
    if draws.shape[1]:
        group_lower, group_upper = interval(np.sort(to_group @ draws))
        draws /= totals[live.gene]
        ordered = np.sort(draws)
        share, (lower, upper) = best_shares(ordered, live.gene, live.to_gene), interval(ordered)
        total = quantile(np.sort(totals), 0.5)
    else:
        group_lower = group_upper = np.full(catalogue.groups, np.nan)
        lower = upper = np.full(len(draws), np.nan)
        mode = live.to_transcript @ records["pooled"][live.records]
        total = live.to_gene @ mode
        share = mode / total[live.gene]
    scale = 1e6 / max(total.sum(dtype=float), 1e-30)
    tpm = scale * share * total[live.gene]

    def of_all_genes(values: np.ndarray) -> np.ndarray:
        return _scatter(scale * values, live.genes, len(catalogue.genes), 0)

    def as_shares(values: np.ndarray) -> np.ndarray:
        """A gene with no fragments has no shares, unless it has one isoform."""
        whole = _scatter(values, live.transcripts, len(gene_of), np.nan)
        whole[np.bincount(gene_of)[gene_of] == 1] = 1
        return whole

    pooled = {
        "tpm": _scatter(tpm, live.transcripts, len(gene_of), 0),
        "gene_tpm": of_all_genes(total),
        "share": as_shares(share),
        "lower": as_shares(lower),
        "upper": as_shares(upper),
    }
    posterior = {"share": as_shares(draws[:, kept]), "gene_tpm": of_all_genes(totals[:, kept])} if len(kept) else {}
    return pooled, posterior, {"tpm": to_group @ tpm, "lower": scale * group_lower, "upper": scale * group_upper}


def summarise(records: np.ndarray, rows: np.ndarray, catalogue: Catalogue, kept: np.ndarray) -> Summary:
    """`rows` are the records' in the annotation, and `kept` the numbers of the draws to keep."""
    transcripts, genes = len(catalogue.transcripts), len(catalogue.genes)
    gene_of = catalogue.transcripts.gene_index.to_numpy()
    to_transcript, to_gene = summing(catalogue.transcript[rows], transcripts), summing(gene_of, genes)
    counts = to_transcript @ records["counts"]
    is_expressed = to_gene @ counts >= MIN_FRAGMENTS
    counts *= is_expressed[gene_of]
    unpooled = {"counts": counts, "gene_counts": to_gene @ counts} | _unpooled_mode(records, to_transcript)

    live = _expressed(is_expressed, gene_of, catalogue.transcript[rows])
    pooled, posterior, groups = _pooled(records, live, catalogue, kept)
    draws = live.to_transcript @ _draws(records, "unpooled", live.records)
    if draws.shape[1]:
        scale = 1e6 / max((counts / unpooled["length"]).sum(dtype=float), 1e-30)
        for name, moment in _log_moments(draws, scale).items():
            unpooled[name] = _scatter(moment, live.transcripts, transcripts, np.nan)
        for name, moment in _log_moments(live.to_gene @ draws, scale).items():
            unpooled[f"gene_{name}"] = _scatter(moment, live.genes, genes, np.nan)
    count_draws = _scatter(draws * unpooled["length"][live.transcripts, None], live.transcripts, transcripts, 0)
    return Summary(pooled, unpooled, posterior, groups, count_draws)
