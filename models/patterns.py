"""Patterns of expression: the ways to part groups into blocks that share a mean."""

from collections.abc import Iterator

import numpy as np


def _partitions(groups: int) -> Iterator[tuple[int, ...]]:
    if groups == 1:
        yield (0,)
        return
    for earlier in _partitions(groups - 1):
        yield from ((*earlier, block) for block in range(max(earlier) + 2))


def patterns(groups: int) -> np.ndarray:
    """Each group's block (pattern, group), from all equal to all different."""
    return np.array(list(_partitions(groups)))


def membership(blocks: np.ndarray) -> np.ndarray:
    """(pattern, block, group) of 0 and 1. Blocks that a pattern does not use are empty."""
    return (blocks[:, None, :] == np.arange(blocks.shape[1])[:, None]).astype(float)
