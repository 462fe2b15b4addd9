"""The groups of `fit.nc` that do not grow with the number of libraries."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from data import schema
from data.groups import totals
from inference.abundance.chains import Chains
from inference.abundance.output.catalogue import Catalogue
from inference.engines.batching import stack
from inference.engines.nuts import joint_stats
from inference.engines.sampling import MAX_R_HAT

POOLED = "Isoform shares are pooled over libraries. Do not test for differences on these values."
UNPOOLED = "Libraries are fitted separately, given their shared bias. Tests may use these values."
MIN_ACCEPTANCE = 0.1  # below it, the fast sampler has hardly moved
KEPT_VALUES = 30_000_000  # draws of shares in all, within the bounds below
KEPT_DRAWS = (10, 100)
_WORST = {"converged": "min", "steps": "max", "acceptance": "min", "r_hat": "max", "ess": "min", "divergences": "max"}
_WORST |= {"spread": "max", "bias_variance": "max", "junction_misfit": "max", "coverage_misfit": "max"}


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
    table = traits.groupby(gene).agg(_WORST).set_axis(catalogue.genes.index)
    converged = (table.converged != 0) & ~(table.r_hat > MAX_R_HAT) & ~(table.acceptance < MIN_ACCEPTANCE)
    shape = 1000 / (100 * table.pop("bias_variance"))
    return catalogue.genes.join(table.assign(converged=converged, bias_shape=shape))


def dataset(table: pd.DataFrame, dimension: str) -> xr.Dataset:
    """The group that goes by this `dimension`. Text is kept as objects, which NetCDF stores unpadded."""
    columns = {name: column.to_numpy(object if column.dtype == "str" else None) for name, column in table.items()}
    labelled = not isinstance(table.index, pd.RangeIndex)
    return schema.dataset(f"{dimension}s", columns, {dimension: table.index.to_numpy(object)} if labelled else None)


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

    def shares_and_totals(field: str) -> tuple[np.ndarray, np.ndarray]:
        abundance = totals(place, joined(field)[..., wanted])
        total = totals(gene, abundance)
        return (abundance / total[..., gene]).astype(np.float32), total

    share, total = shares_and_totals("abundance")
    scaled = np.float32(total * gene_tpm[:, genes] / np.median(total, axis=(0, 1)))
    labels = sampled | names | {"gene": catalogue.genes.index[genes].to_numpy(object)}
    posterior = schema.dataset("posterior", {"share": share, "gene_tpm": scaled}, labels, {"note": POOLED})
    for name in sorted(set.intersection(*(set(locus.sites) for locus in chains)) - {*posterior, *labels}):
        draws = np.dstack([locus.sites[name] for locus in chains])
        if chains[0].sites[name].ndim == 2:
            posterior[name] = xr.DataArray(draws, sampled | {"locus": loci.to_numpy(object)})
        else:
            posterior[name] = ("chain", "draw", "transcript"), draws[..., wanted][..., first]
    by_window = {"window_gene": ("window", np.repeat(loci.to_numpy(object), [len(locus.observed) for locus in chains]))}

    stats = {"diverging": np.zeros((chain_count, draw_count), bool)}
    if chains[0].stats:
        stats = joint_stats(stack(locus.stats for locus in chains))._asdict()
    groups = {"posterior": posterior, "sample_stats": schema.dataset("sample_stats", stats, sampled)}
    for group, field, coordinates in [
        ("observed_data", "observed", by_window),
        ("log_likelihood", "log_likelihood", by_window | sampled),
        ("posterior_predictive", "predicted", by_window | sampled),
    ]:
        groups[group] = schema.dataset(group, {"window_counts": joined(field)}, coordinates)
    if chains[0].prior is not None:
        groups["prior"] = schema.dataset("prior", {"share": shares_and_totals("prior")[0]}, sampled | names)
    return groups
