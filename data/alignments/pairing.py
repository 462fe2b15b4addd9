"""Reads to fragments: mates find each other whatever the file's order."""

from typing import NamedTuple

import numpy as np

from data.alignments.intron_chains import mix
from data.alignments.records import LAST, MATE_UNMAPPED, PAIRED, READ, REVERSE, SECONDARY
from data.kernels import kernel

# Bits of a fragment's `flags`.
LEFT_END = 1  # `start` is where the molecule was cut, not just where a read ran out
RIGHT_END = 2  # likewise `end`
FIRST_REVERSE = 4  # read 1 lies on the minus strand
SPLICED_PLUS, SPLICED_MINUS = 8, 16  # the transcript's strand, by the aligner's tag

# Rows of a block of fragments. The mates cover [start, left_end) and [right_start, end); a lone read is both.
COLUMNS = ("contig", "start", "left_end", "right_start", "end", "left_chain", "right_chain", "flags")
CONTIG, START, LEFT_STOP, RIGHT_START, END, LEFT_CHAIN, RIGHT_CHAIN, FLAGS = range(len(COLUMNS))
ALONE, WAITING, TAKEN = -1, -2, -3
NAMES_COMPARED = 100  # pairs of each block
MAX_SPAN = 1_000_000  # bases between the starts of secondary mates that do not name each other


class Paired(NamedTuple):
    rows: np.ndarray  # (fragment, `COLUMNS`)
    group: np.ndarray  # (fragment,) equal in all alignments of a multi-mapped fragment, else 0
    umi: np.ndarray  # (fragment,)
    filtered: int  # pairs with mates on two chromosomes or on one strand
    unmated: np.ndarray  # `READ`s whose mates have not come
    suffixed: bool  # whether mates' names have been seen to differ, so that a fragment goes by their stem


@kernel
def _are_mates(one: np.void, other: np.void) -> bool:
    """A fragment has one primary pair, so its name suffices. Otherwise each mate must say where the other lies."""
    if one["stem"] != other["stem"] or (one["flag"] ^ other["flag"]) & (LAST | SECONDARY) != LAST:
        return False
    if one["flag"] & SECONDARY and one["contig"] != other["contig"]:
        return False
    if one["name"] == other["name"] and not one["flag"] & SECONDARY:
        return True
    return one["mate_start"] == other["start"] and one["start"] == other["mate_start"]


@kernel
def _find_mates(reads: np.ndarray, slots: np.ndarray, mate: np.ndarray) -> None:
    """Set `mate` to the index of a read's later mate, or ALONE, WAITING, or TAKEN by an earlier read."""
    mask = len(slots) - 1
    for index in range(len(reads)):
        read = reads[index]
        mate[index] = WAITING if read["flag"] & (PAIRED | MATE_UNMAPPED) == PAIRED else ALONE
        place = np.int64(read["start"]) + read["mate_start"] if read["flag"] & SECONDARY else 0
        slot = np.int64(mix(read["stem"], place)) & mask
        while mate[index] == WAITING:
            other = slots[slot]
            if other < 0:
                slots[slot] = index
                break
            if mate[other] == WAITING and _are_mates(read, reads[other]):
                mate[other], mate[index] = index, TAKEN
            slot = (slot + 1) & mask


@kernel
def _pair_neighbours(reads: np.ndarray, order: np.ndarray, mate: np.ndarray) -> None:
    """Pair each secondary read with the next in `order` that could be its mate.

    By the specification, a secondary record's mate fields name the primary mate, and so do not tell its own.
    """
    for rank, index in enumerate(order):
        read = reads[index]
        for later in order[rank + 1 :]:
            other = reads[later]
            near = other["contig"] == read["contig"] and other["start"] - read["start"] <= MAX_SPAN
            if mate[index] != WAITING or other["stem"] != read["stem"] or not near:
                break
            if mate[later] == WAITING and (read["flag"] ^ other["flag"]) & (LAST | REVERSE) == LAST | REVERSE:
                mate[index], mate[later] = later, TAKEN


@kernel
def _join(
    reads: np.ndarray, mate: np.ndarray, suffixed: bool, rows: np.ndarray, group: np.ndarray, umi: np.ndarray
) -> tuple[int, int]:
    """Fill a row for each pair and lone read. Return their number and that of impossible pairs."""
    count = filtered = 0
    for index in range(len(reads)):
        if mate[index] < ALONE:
            continue
        other = index if mate[index] == ALONE else mate[index]
        in_order = (reads[index]["start"], reads[index]["end"]) <= (reads[other]["start"], reads[other]["end"])
        left, right = reads[index if in_order else other], reads[other if in_order else index]
        reverse = left["flag"] & REVERSE != 0
        name = left["stem"] if suffixed else left["name"]
        group[count] = name | np.uint64(1) if left["multi_mapped"] or right["multi_mapped"] else np.uint64(0)
        umi[count] = max(left["umi"], right["umi"])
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


def pair_reads(blocks: list[np.ndarray], last: bool, suffixed: bool) -> Paired:
    """The fragments of some blocks of `READ`s. In a file's `last`, a read whose mate never came is one too."""
    reads = np.concatenate([block.view(np.uint8) for block in blocks]).view(READ)
    mate = np.empty(len(reads), np.int32)
    _find_mates(reads, np.full(2 << len(reads).bit_length(), -1, np.int32), mate)
    if last:
        left = np.flatnonzero((mate == WAITING) & (reads["flag"] & SECONDARY != 0))
        order = np.lexsort([reads[field][left] for field in ("start", "contig", "stem")])
        _pair_neighbours(reads, left[order], mate)
    firsts = np.flatnonzero(mate >= 0)[:NAMES_COMPARED]
    suffixed |= 2 * int(np.count_nonzero(reads["name"][firsts] != reads["name"][mate[firsts]])) > len(firsts)
    unmated = np.flatnonzero(mate == WAITING)
    if last:
        mate[unmated] = ALONE
    size = np.count_nonzero(mate >= ALONE)
    rows = np.empty((size, len(COLUMNS)), np.int32)
    group, umi = np.empty(size, np.uint64), np.empty(size, np.int64)
    count, filtered = _join(reads, mate, suffixed, rows, group, umi)
    return Paired(rows[:count], group[:count], umi[:count], filtered, reads.take(unmated), suffixed)
