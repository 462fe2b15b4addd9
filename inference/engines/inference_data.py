"""NUTS on any NumPyro model for a few rows, as a tree that ArviZ reads."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpyro.handlers import seed as with_seed
from numpyro.handlers import substitute, trace
from numpyro.infer.util import constrain_fn, unconstrain_fn

from inference.engines import nuts
from inference.engines.batching import as_key, batched, map_chunks, seeds
from inference.engines.density import Model, exact_curvature
from inference.engines.diagnostics import mixing
from inference.engines.mode import find_mode
from models.arrays import Array

DRAWS = 500  # in each chain
MAX_ROWS = 8  # at once


def _sampler(model: Model, draws: int) -> Callable[..., Any]:
    def curvature(parameters: dict[str, Array], data: Any) -> tuple[Array, Array]:
        """Kept positive, in case the climb ended short of a maximum."""
        values, vectors = jnp.linalg.eigh(exact_curvature(model)(parameters, data)[1])
        hessian = vectors * jnp.maximum(jnp.abs(values), 1e-3) @ vectors.T
        return hessian[None], hessian

    def run(start: dict[str, Array], data: Any, seed: Array) -> dict[str, Any]:
        mode = find_mode(model, unconstrain_fn(model, (data,), {}, start), data, tolerance=1e-3).parameters
        values, diverging = nuts.sample(model, mode, data, as_key(seed), curvature, draws)

        def describe(value: dict[str, Array], key: Array) -> dict[str, Any]:
            value = constrain_fn(model, (data,), {}, value)
            sites = trace(substitute(with_seed(model, key), value)).get_trace(data)
            seen = {
                name: site for name, site in sites.items() if site.get("is_observed") and not site["fn"].event_shape
            }
            return {
                "posterior": value,
                "log_likelihood": {name: site["fn"].log_prob(site["value"]) for name, site in seen.items()},
                "posterior_predictive": {name: site["fn"].sample(key) for name, site in seen.items()},
                "observed_data": {name: site["value"] for name, site in seen.items()},
            }

        groups = jax.vmap(jax.vmap(describe))(values, jax.random.split(as_key(~seed), diverging.shape))
        return groups | {
            "observed_data": jax.tree.map(lambda each: each[0, 0], groups["observed_data"]),
            "diverging": diverging,
        }

    return batched(run, double=True)


def sample_rows(
    model: Model,
    start: dict[str, np.ndarray],
    data: Any,
    rows: xr.DataArray,
    dimensions: Mapping[str, Sequence[str]],
    seed: int = 0,
    draws: int = DRAWS,
) -> xr.DataTree:
    """`start` and `data` have a first axis, which `rows` names and labels. `dimensions` names each site's other axes.

    The group `diagnostics` has each row's worst R-hat and effective sample size, and its divergences.
    """
    own = seeds(seed, 0, np.arange(len(rows)))
    found = map_chunks(_sampler(model, draws), min(len(rows), MAX_ROWS), start, data, own)
    diverging, row = found.pop("diverging"), str(rows.dims[0])
    labels = {row: rows.values}
    sampled = labels | {"chain": np.arange(diverging.shape[1]), "draw": np.arange(draws)}
    groups = {
        "sample_stats": xr.Dataset({"diverging": (("chain", "draw"), diverging.any(axis=0))}, sampled).drop_vars(row)
    }
    for name, sites in found.items():
        leading = (row,) if name == "observed_data" else (row, "chain", "draw")
        variables = {site: ((*leading, *dimensions.get(site, ())), values) for site, values in sites.items()}
        groups[name] = xr.Dataset(variables, labels if name == "observed_data" else sampled).transpose(
            *leading[1:], ...
        )
    flat = np.concatenate([values.reshape(*diverging.shape, -1) for values in found["posterior"].values()], axis=-1)
    r_hat, size = mixing(np.moveaxis(flat, 0, 2))
    figures = {"r_hat": r_hat.max(axis=1), "ess": size.min(axis=1), "divergences": diverging.sum(axis=(1, 2))}
    return xr.DataTree.from_dict(
        groups | {"diagnostics": xr.Dataset({name: (row, values) for name, values in figures.items()}, labels)}
    )
