"""Reads to fragments: mates find each other whatever the file's order."""

import numpy as np
from numba import njit

from data.alignments.records import LAST, MATE_UNMAPPED, PAIRED, READ, REVERSE

# Bits of a fragment's `flags`.
LEFT_END = 1  # `start` is where the molecule was cut, not just where a read ran out
RIGHT_END = 2  # likewise `end`
FIRST_REVERSE = 4  # read 1 lies on the minus strand
SPLICED_PLUS, SPLICED_MINUS = 8, 16  # the aligner's XS tag

# Rows of a block of fragments. The mates cover [start, left_end) and [right_start, end); a lone read is both.
COLUMNS = ("contig", "start", "left_end", "right_start", "end", "left_chain", "right_chain", "flags")
CONTIG, START, LEFT_STOP, RIGHT_START, END, LEFT_CHAIN, RIGHT_CHAIN, FLAGS = range(len(COLUMNS))
ALONE, WAITING, TAKEN = -1, -2, -3


@njit(cache=True, nogil=True)
def _find_mates(reads: np.ndarray, slots: np.ndarray, mate: np.ndarray) -> None:
    """Set `mate` to the index of a read's later mate, or ALONE, WAITING, or TAKEN by an earlier read."""
    mask = len(slots) - 1
    for index in range(len(reads)):
        flag, key = reads[index]["flag"], reads[index]["key"]
        mate[index] = WAITING if flag & (PAIRED | MATE_UNMAPPED) == PAIRED else ALONE
        slot = np.int64(key) & mask
        while mate[index] == WAITING:
            other = slots[slot]
            if other < 0:
                slots[slot] = index
                break
            if reads[other]["key"] == key and mate[other] == WAITING and (reads[other]["flag"] ^ flag) & LAST:
                mate[other], mate[index] = index, TAKEN
            slot = (slot + 1) & mask


@njit(cache=True, nogil=True)
def _join(reads: np.ndarray, mate: np.ndarray, rows: np.ndarray, group: np.ndarray) -> tuple[int, int]:
    """Fill a row for each pair and lone read. Return their number and that of impossible pairs."""
    count = filtered = 0
    for index in range(len(reads)):
        if mate[index] < ALONE:
            continue
        other = index if mate[index] == ALONE else mate[index]
        in_order = (reads[index]["start"], reads[index]["end"]) <= (reads[other]["start"], reads[other]["end"])
        left, right = reads[index if in_order else other], reads[other if in_order else index]
        reverse = left["flag"] & REVERSE != 0
        group[count] = max(left["group"], right["group"])
        if other == index:
            flags = RIGHT_END if reverse else LEFT_END
        elif left["contig"] == right["contig"] and (left["flag"] ^ right["flag"]) & REVERSE:
            flags = LEFT_END | RIGHT_END
        else:
            filtered += group[count] == 0
            continue
        if right["end"] < left["end"]:  # one mate lies inside the other, which then says it all
            right = left
        flags |= FIRST_REVERSE * (reverse != (left["flag"] & (PAIRED | LAST) == PAIRED | LAST))
        strand = left["splice_strand"] + right["splice_strand"]
        row = rows[count]
        row[CONTIG] = left["contig"]
        row[FLAGS] = flags | SPLICED_PLUS * (strand > 0) | SPLICED_MINUS * (strand < 0)
        row[START], row[LEFT_STOP], row[LEFT_CHAIN] = left["start"], left["end"], left["chain"]
        row[RIGHT_START], row[END], row[RIGHT_CHAIN] = right["start"], right["end"], right["chain"]
        count += 1
    return count, filtered


def pair_reads(blocks: list[np.ndarray], last: bool) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """Fragments (row, `COLUMNS`), their multi-mapping groups, the pairs filtered and the reads still waiting.

    A pair is filtered if its mates lie on two chromosomes or on one strand. If these are the `last`
    reads, one whose mate never came counts alone.
    """
    reads = np.concatenate([block.view(np.uint8) for block in blocks]).view(READ)
    mate = np.empty(len(reads), np.int32)
    _find_mates(reads, np.full(2 << len(reads).bit_length(), -1, np.int32), mate)
    if last:
        mate[mate == WAITING] = ALONE
    size = np.count_nonzero(mate >= ALONE)
    rows = np.empty((size, len(COLUMNS)), np.int32)
    group = np.empty(size, np.uint64)
    count, filtered = _join(reads, mate, rows, group)
    return rows[:count], group[:count], filtered, reads.take(np.flatnonzero(mate == WAITING))
