"""The groups of `fit.nc` that do not grow with the number of libraries."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from data.groups import totals
from inference.abundance.chains import Chains
from inference.abundance.output.catalogue import Catalogue
from inference.engines.batching import stack
from inference.engines.nuts import joint_stats
from inference.engines.sampling import MAX_R_HAT

Variable = tuple[tuple[str, ...], np.ndarray]  # its dimensions and values

POOLED = "Isoform shares are pooled over libraries. Do not test for differences on these values."
UNPOOLED = "Libraries are fitted apart, given their shared bias. Tests may use these values."
KEPT_VALUES = 30_000_000  # draws of shares in all, within the bounds below
KEPT_DRAWS = (10, 100)
_WORST = {"converged": "min", "steps": "max", "acceptance": "min", "r_hat": "max", "ess": "min", "divergences": "max"}


def kept_draws(draws: int, chains: int, cells: int) -> np.ndarray:
    """The numbers (chain, draw) of the draws that are stored, evenly spaced."""
    count = min(draws, int(np.clip(KEPT_VALUES // cells, *KEPT_DRAWS)))
    return (
        np.linspace(0, draws // chains - 1, -(-count // chains), dtype=int)
        + draws // chains * np.arange(chains)[:, None]
    )


def gene_table(catalogue: Catalogue, traits: pd.DataFrame) -> pd.DataFrame:
    """By gene: its worst diagnostics, its spread between libraries, and the shape of its bias over a kilobase."""
    gene = catalogue.transcripts.gene_index.to_numpy()[catalogue.transcript]
    table = traits.groupby(gene).agg(_WORST | {"spread": "max", "bias_variance": "max"}).set_axis(catalogue.genes.index)
    converged = (table.converged != 0) & ~(table.r_hat > MAX_R_HAT)
    shape = 1000 / (100 * table.pop("bias_variance"))
    return catalogue.genes.join(table.assign(converged=converged, bias_shape=shape))


def dataset(table: pd.DataFrame, dimension: str) -> xr.Dataset:
    """Text as objects, which NetCDF stores at its own length."""
    columns = {
        name: (dimension, column.to_numpy(object if column.dtype == "str" else None)) for name, column in table.items()
    }
    labelled = not isinstance(table.index, pd.RangeIndex)
    return xr.Dataset(columns, {dimension: table.index.to_numpy(object)} if labelled else None)


def chain_groups(
    chains: Sequence[Chains], chosen: np.ndarray, catalogue: Catalogue, libraries: np.ndarray, gene_tpm: np.ndarray
) -> dict[str, xr.Dataset]:
    """ArviZ's groups for the `chosen` rows' genes. Their draws are scaled so that their medians are `gene_tpm`."""
    rows = np.concatenate([locus.rows for locus in chains])
    wanted, gene_of = chosen[rows], catalogue.transcripts.gene_index.to_numpy()
    transcripts, first, place = np.unique(catalogue.transcript[rows[wanted]], return_index=True, return_inverse=True)
    genes, gene = np.unique(gene_of[transcripts], return_inverse=True)
    loci = catalogue.genes.index[[gene_of[catalogue.transcript[locus.rows[chosen[locus.rows]][0]]] for locus in chains]]
    chain_count, draw_count = chains[0].abundance.shape[:2]
    sampled = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    names = {"transcript": catalogue.transcripts.index[transcripts].to_numpy(object), "library": libraries}

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(locus, field) for locus in chains], axis=-1)

    def shares_and_totals(field: str) -> tuple[Variable, np.ndarray]:
        abundance = totals(place, joined(field)[..., wanted])
        total = totals(gene, abundance)
        return (("chain", "draw", "library", "transcript"), np.float32(abundance / total[..., gene])), total

    share, total = shares_and_totals("abundance")
    scaled = np.float32(total * gene_tpm[:, genes] / np.median(total, axis=(0, 1)))
    posterior = {"share": share, "gene_tpm": (("chain", "draw", "library", "gene"), scaled)}
    labels = sampled | names | {"gene": catalogue.genes.index[genes].to_numpy(object)}
    for name in set.intersection(*(set(locus.sites) for locus in chains)) - {*posterior, *labels}:
        draws = [locus.sites[name] for locus in chains]
        if draws[0].ndim == 2:
            posterior[name], labels["locus"] = (("chain", "draw", "locus"), np.dstack(draws)), loci.to_numpy(object)
        else:
            posterior[name] = ("chain", "draw", "transcript"), np.dstack(draws)[..., wanted][..., first]
    by_window = {"window_gene": ("window", np.repeat(loci.to_numpy(object), [len(locus.observed) for locus in chains]))}

    def counts(field: str, *dimensions: str) -> xr.Dataset:
        coordinates = by_window | (sampled if dimensions else {})
        return xr.Dataset({"window_counts": ((*dimensions, "window"), joined(field))}, coordinates)

    stats = {"diverging": (("chain", "draw"), np.zeros((chain_count, draw_count), bool))}
    groups = {
        "posterior": xr.Dataset(dict(sorted(posterior.items())), labels, {"note": POOLED}),
        "sample_stats": xr.Dataset(
            joint_stats(stack(locus.stats for locus in chains)) if chains[0].stats else stats, sampled
        ),
        "observed_data": counts("observed"),
        "log_likelihood": counts("log_likelihood", "chain", "draw"),
        "posterior_predictive": counts("predicted", "chain", "draw"),
    }
    if chains[0].prior is not None:
        groups["prior"] = xr.Dataset({"share": shares_and_totals("prior")[0]}, sampled | names)
    return groups
