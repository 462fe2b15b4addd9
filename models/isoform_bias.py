"""The bias that no fit can see, because it looks just like abundance.

    log true abundance = log fitted abundance + e,    e ~ Normal(0, v * 100 / TELLING_BASES)

What tells an isoform from its siblings is often one junction or short exon, and so a stretch of about one fragment.
Its bias is the same in every library, and no depth averages it out. v is the variance of bias over 100 bases.
"""

from functools import cache

import numpy as np
from scipy.special import ndtri

TELLING_BASES = 250
ORDERS = 4093  # a prime


@cache
def _shuffled_quantiles(draws: int) -> np.ndarray:
    """(order, draw). Unlike independent normals, these leave a median where it was."""
    quantiles = ndtri((np.arange(draws) + 0.5) / draws).astype(np.float32)
    return np.random.default_rng(0).permuted(np.tile(quantiles, (ORDERS, 1)), axis=1)


def draw_isoform_bias(variance: np.ndarray, seeds: np.ndarray, isoforms: int, draws: int) -> np.ndarray:
    """e (locus, isoform, draw), from each locus's v and its seed."""
    order = (seeds[:, :1].astype(np.int64) + np.arange(isoforms)) % ORDERS
    return np.sqrt(variance * 100 / TELLING_BASES)[:, None, None] * _shuffled_quantiles(draws)[order]
