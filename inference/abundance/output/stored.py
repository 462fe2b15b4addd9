"""The groups of `fit.nc` that do not grow with the number of libraries."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from data.groups import summing
from inference.abundance.chains import Chains
from inference.abundance.output.catalogue import Catalogue
from inference.learning.bias_dispersion import bias_shape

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
    shape = bias_shape(np.array(1000.0), table.pop("bias_variance").to_numpy())
    return catalogue.genes.join(table.assign(converged=table.converged != 0, bias_shape=shape))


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
    rows = np.concatenate([own.rows for own in chains])
    abundance = np.concatenate([own.abundance for own in chains], -1)
    transcripts, place = np.unique(catalogue.transcript[rows[chosen[rows]]], return_inverse=True)
    genes, gene = np.unique(catalogue.transcripts.gene_index.to_numpy()[transcripts], return_inverse=True)
    shape = abundance.shape[:3]
    abundance = abundance[..., chosen[rows]].reshape(-1, len(place))
    abundance = (summing(place, len(transcripts)) @ abundance.T).T
    total = (summing(gene, len(genes)) @ abundance.T).T
    share = (abundance / total[:, gene]).reshape(*shape, -1)
    total = total.reshape(*shape, -1)
    sampled = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    names = {"transcript": catalogue.transcripts.index[transcripts].to_numpy(object), "library": libraries}
    names["gene"] = catalogue.genes.index[genes].to_numpy(object)
    posterior = {
        "share": (("chain", "draw", "library", "transcript"), share),
        "gene_tpm": (("chain", "draw", "library", "gene"), total * gene_tpm[:, genes] / np.median(total, axis=(0, 1))),
    }

    gene_of = catalogue.transcripts.gene_index.to_numpy()[catalogue.transcript]
    loci = [catalogue.genes.index[gene_of[own.rows[chosen[own.rows]][0]]] for own in chains]
    by_window = {"window_gene": ("window", np.repeat(np.array(loci, object), [len(own.observed) for own in chains]))}

    def counts(field: str, *dimensions: str) -> xr.Dataset:
        values = np.concatenate([getattr(own, field) for own in chains], axis=-1)
        return xr.Dataset(
            {"window_counts": ((*dimensions, "window"), values)}, by_window | (sampled if dimensions else {})
        )

    diverging = np.any([own.diverging for own in chains], axis=0)
    return {
        "posterior": xr.Dataset(posterior, sampled | names, {"note": POOLED}),
        "sample_stats": xr.Dataset({"diverging": (("chain", "draw"), diverging)}, sampled),
        "observed_data": counts("observed"),
        "log_likelihood": counts("log_likelihood", "chain", "draw"),
        "posterior_predictive": counts("predicted", "chain", "draw"),
    }
