"""NUTS on any NumPyro model for a few rows, as a tree that ArviZ reads."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from numpyro import handlers
from numpyro.distributions import Unit

from data.errors import InputError
from inference.engines import nuts
from inference.engines.batching import as_key, batched, chunk_size, map_chunks, seeds
from inference.engines.curvature import model_curvature
from inference.engines.integrate import Nodes, draw
from inference.engines.model import Model, Parameters, Site, energy, initial_parameters
from inference.engines.optimise import optimise, plain_newton
from inference.engines.sampling import MAX_R_HAT, NutsOptions
from models.arrays import Array
from models.distributions.marginal import explicit

DRAWS = 500  # in each chain
MAX_ROWS = 4  # at once, on a CPU

Derive = Callable[[Any, dict[str, Site]], dict[str, Array]]  # further variables, from a row and a trace


def _describe(model: Model, derive: Callable[..., dict[str, Array]], parameters: Parameters, key: Array) -> Any:
    """ArviZ's groups at one draw of the continuous sites. The other latent variables are drawn given those."""
    latent_key, data_key, prior_key = jax.random.split(key, 3)
    values = draw(model, Nodes(jax.tree.map(lambda value: value[None], parameters), jnp.zeros(1)), latent_key)
    sites = handlers.trace(handlers.substitute(explicit(model), values)).get_trace()
    observed = {name: site for name, site in sites.items() if site.get("is_observed")}
    data = {name: site for name, site in observed.items() if not isinstance(site["fn"], Unit)}
    groups = {
        "posterior": values | derive(sites),
        "log_likelihood": {name: site["fn"].log_prob(site["value"]) for name, site in data.items()},
        "posterior_predictive": {name: site["fn"].sample(data_key) for name, site in data.items()},
        "observed_data": {name: site["value"] for name, site in data.items()},
    }
    with suppress(NotImplementedError):  # an improper prior cannot be drawn from
        sites = handlers.trace(handlers.seed(explicit(model), prior_key)).get_trace()
        groups["prior"] = {name: sites[name]["value"] for name in values} | derive(sites)
    return groups


def _sample(
    row: Any, values: dict[str, Array], seed: Array, priors: Any, options: NutsOptions, model: Model, derive: Derive
) -> Any:
    model, (chain_key, key) = partial(model, row, priors), jax.random.split(as_key(seed))
    if not (start := initial_parameters(model, values)):
        raise InputError("`model` has no continuous latent site for NUTS to sample")
    objective = energy(model)
    mode = optimise(objective, start, plain_newton(objective), min_gain=1e-3, max_steps=100).parameters
    chains, stats = nuts.sample(objective, mode, chain_key, model_curvature(objective), DRAWS, options)
    describe = jax.vmap(jax.vmap(partial(_describe, model, partial(derive, row))))
    groups = describe(chains, jax.random.split(key, stats.diverging.shape))
    groups["observed_data"] = {name: values[0, 0] for name, values in groups["observed_data"].items()}
    return groups, jnp.dstack([values.reshape(*stats.diverging.shape, -1) for values in chains.values()]), stats


_samples = batched(_sample, double=True, static=("options", "model", "derive"))


def _nothing(_: Any, __: dict[str, Site]) -> dict[str, Array]:
    return {}


def sample_rows(
    model: Model,
    rows: Any,
    priors: Any,
    labels: xr.DataArray,
    dimensions: Mapping[str, Sequence[str]],
    options: NutsOptions,
    seed: int,
    derive: Derive = _nothing,
    start: dict[str, np.ndarray] | None = None,
) -> xr.DataTree:
    """The first axis of `rows` is named and labelled by `labels`. `dimensions` names the other axes of the sites.

    The search for the mode begins where sites have the values `start`.
    The group `diagnostics` has each row's worst R-hat and effective sample size, its divergences, and `converged`.
    """
    length = min(chunk_size(1, MAX_ROWS), 1 << (len(labels) - 1).bit_length())
    row_seeds = seeds(seed, 0, np.arange(len(labels)))
    found, parameters, stats = map_chunks(
        _samples, length, rows, start or {}, row_seeds, priors=priors, options=options, model=model, derive=derive
    )
    row = str(labels.dims[0])
    sampled = {"chain": np.arange(parameters.shape[1]), "draw": np.arange(DRAWS)}

    def dataset(sites: dict[str, np.ndarray], coordinates: dict[str, np.ndarray]) -> xr.Dataset:
        variables = {}
        for name, values in sites.items():
            axes = values.ndim - 1 - len(coordinates)
            named = dimensions.get(name, ())
            named = named if len(named) == axes else [f"{name}_dim_{axis}" for axis in range(axes)]
            variables[name] = (row, *coordinates, *named), values
        return xr.Dataset(variables, coordinates | {row: labels.values}).transpose(*coordinates, ...)

    groups = {name: dataset(sites, {} if name == "observed_data" else sampled) for name, sites in found.items()}
    r_hat, size = nuts.mixing(np.moveaxis(parameters, 0, 2))
    figures = {"r_hat": r_hat.max(axis=1), "ess": size.min(axis=1), "divergences": stats.diverging.sum(axis=(1, 2))}
    groups["diagnostics"] = dataset(figures | {"converged": figures["r_hat"] <= MAX_R_HAT}, {})
    joint = {name: (tuple(sampled), values) for name, values in nuts.joint_stats(stats)._asdict().items()}
    return xr.DataTree.from_dict(groups | {"sample_stats": xr.Dataset(joint, sampled)})


def with_libraries(chains: xr.DataTree, libraries: pd.Index) -> xr.DataTree:
    """With the dimension `library` labelled, and less its padding."""

    def unpadded(group: xr.Dataset) -> xr.Dataset:
        if "library" not in group.dims:
            return group
        return group.isel(library=slice(len(libraries))).assign_coords(library=libraries.to_numpy(object))

    return chains.map_over_datasets(unpadded)
