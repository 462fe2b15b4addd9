"""NUTS for chosen rows, on the model and the priors that gave their calls."""

from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from inference.changes.programs import effect_moments
from inference.engines.inference_data import sample_rows, with_libraries
from inference.engines.model import Model, Site
from inference.engines.sampling import NutsOptions
from models.arrays import Array, Gene, Groups
from models.distributions.blocks import blocks_of

DIMENSIONS = {
    "log_expression": ["library"],
    "residuals": ["library"],
    "counts": ["library", "exon"],
    "coefficients": ["coefficient"],
    "means": ["group"],
    "variance": ["group"],
    "log_abundance": ["isoform"],
    "effect": ["isoform"],
}


class Sampler(NamedTuple):
    """What a comparison's chains are to be drawn with."""

    options: NutsOptions
    seed: int
    libraries: pd.Index

    def sample(self, model: Model, rows: Any, priors: Any, ids: pd.Index, dimension: str) -> xr.DataTree:
        """The chains of `rows`, which have these `ids` along a `dimension`, less the padding of libraries."""
        labels = xr.DataArray(ids.to_numpy(object), dims=dimension)
        chains = sample_rows(model, rows, priors, labels, DIMENSIONS, self.options, self.seed, _derived)
        return with_libraries(chains, self.libraries)


def _derived(row: Any, sites: dict[str, Site]) -> dict[str, Array]:
    """The effect; and means by group, where the model has them by block."""
    derived = {} if isinstance(row, Gene) else {"effect": effect_moments(row, sites)[0]}
    if isinstance(row, Groups) and "means" in sites and "pattern" in sites:
        derived["means"] = blocks_of(row, sites["pattern"]["value"]) @ sites["means"]["value"]
    return derived
