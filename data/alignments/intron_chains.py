"""Junction chains, each stored once and known by its number.

A chain is its last junction plus the number of the chain before it. Chain 0 is empty.
"""

from typing import NamedTuple

import numpy as np

from data.kernels import kernel

BEFORE, DONOR, ACCEPTOR = range(3)  # the intron is [donor, acceptor), 0-based, whatever the strand


class IntronChains(NamedTuple):
    links: np.ndarray  # (capacity, 3) int32
    slots: np.ndarray  # (2 * capacity,) hash table of chain numbers; 0 is free
    used: np.ndarray  # (1,) links in use


def no_chains(capacity: int = 1 << 16) -> IntronChains:
    return IntronChains(np.zeros((capacity, 3), np.int32), np.zeros(2 * capacity, np.int32), np.ones(1, np.int64))


@kernel
def mix(state: np.uint64, value: int) -> np.uint64:
    """One step of a 64-bit hash."""
    product = (state ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return product ^ (product >> np.uint64(29))


@kernel
def extend(links: np.ndarray, slots: np.ndarray, count: np.ndarray, before: int, donor: int, acceptor: int) -> int:
    """The number of chain `before` followed by one more junction. There must be room for a new link."""
    mask = len(slots) - 1
    slot = np.int64(mix(mix(np.uint64(before), donor << 32), acceptor)) & mask
    while slots[slot]:
        chain = slots[slot]
        if links[chain, DONOR] == donor and links[chain, ACCEPTOR] == acceptor and links[chain, BEFORE] == before:
            return chain
        slot = (slot + 1) & mask
    chain = count[0]
    slots[slot] = chain
    links[chain, BEFORE], links[chain, DONOR], links[chain, ACCEPTOR] = before, donor, acceptor
    count[0] += 1
    return chain


@kernel
def _refill(old: np.ndarray, links: np.ndarray, slots: np.ndarray, count: np.ndarray) -> None:
    for chain in range(1, len(old)):
        extend(links, slots, count, old[chain, BEFORE], np.int64(old[chain, DONOR]), old[chain, ACCEPTOR])


def enlarged(chains: IntronChains) -> IntronChains:
    """The same chains under the same numbers, with room for as many again."""
    larger = no_chains(2 * len(chains.links))
    _refill(chains.links[: chains.used[0]], *larger)
    return larger
