"""The choices that shape a fit."""

from typing import NamedTuple

import numpy as np

from data.errors import InputError
from inference.engines.sampling import CHAINS, NutsOptions
from inference.running.methods import Method

DRAWS = 100
MAX_DRAWS = 2000
UNPOOLED_DRAWS = (20, 40)  # least and most, by default
TOTAL_UNPOOLED_DRAWS = 240  # over all libraries, which is what edgeR asks for
CHAIN_DRAWS = 250


class FitSettings(NamedTuple):
    method: Method
    nuts: NutsOptions | None  # None for the fast sampler
    draws: int
    unpooled_draws: int
    pool: bool
    per_sample_bias: bool
    seed: int
    chosen: np.ndarray | None  # by row of the annotation: its gene's chains are kept whole


def count_draws(draws: int | None, libraries: int, nuts: bool, genes: bool) -> tuple[int, int]:
    """The numbers of pooled and of unpooled draws."""
    if draws is None:
        return DRAWS, int(np.clip(TOTAL_UNPOOLED_DRAWS // libraries + 1, *UNPOOLED_DRAWS))
    if not 0 <= draws <= MAX_DRAWS or 0 < draws < CHAINS:
        raise InputError(f"`draws` must be 0, or from {CHAINS} to {MAX_DRAWS}")
    if not draws and (nuts or genes):
        raise InputError("`method='nuts'` and `genes` need draws: leave out `draws=0`")
    return (-(-draws // CHAINS) * CHAINS if nuts else draws), draws
