"""The options of NUTS, and the standard that its chains are held to. This module needs no JAX."""

from typing import Any, NamedTuple

from data.errors import InputError, first_few

CHAINS = 4
MAX_R_HAT = 1.05  # of chains that have converged
WARMUP, TARGET_ACCEPT = 200, 0.9
MAX_WARMUP = 100_000


class NutsOptions(NamedTuple):
    warmup: int = WARMUP  # transitions of each chain, in which its step and mass are tuned
    target_accept: float = TARGET_ACCEPT


def nuts_options(warmup: int, target_accept: float) -> NutsOptions:
    """The options that a user gave, if they are sound."""
    if not (1 <= warmup <= MAX_WARMUP and 0 < target_accept < 1):
        raise InputError(f"`warmup` must be from 1 to {MAX_WARMUP:,}, and `target_accept` between 0 and 1")
    return NutsOptions(int(warmup), float(target_accept))


def convergence_warnings(chains: Any) -> list[str]:
    """One that names the rows of `sample_rows` whose chains have not converged, if there are any."""
    if chains is None or (converged := chains["diagnostics"].converged.to_series()).all():
        return []
    return [f"The chains of {first_few(converged.index[~converged])} have not converged: NUTS needs a longer warm-up."]
