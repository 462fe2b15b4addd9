"""BAM records (SAM specification, section 4.2) to a table of aligned reads.

numba checks no bounds, so every length that a record states is checked against the record's end.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from data.alignments.intron_chains import IntronChains, enlarged, extend, mix
from data.alignments.umis import read_umi, umi_in_name
from data.annotation.contigs import MAX_COORDINATE
from data.errors import InputError
from data.kernels import kernel

PAIRED, UNMAPPED, MATE_UNMAPPED, REVERSE, FIRST, LAST = 0x1, 0x4, 0x8, 0x10, 0x40, 0x80
SECONDARY, QC_FAIL, SUPPLEMENTARY = 0x100, 0x200, 0x800
CONSUMES_REFERENCE = 0b110001101  # a bit for each of the CIGAR operations M, D, N, = and X
DELETION, SKIP = 2, 3  # the operations D and N
# BBMap writes introns as D. So in a read with no N, a D is one if it has this many bases: in a file with no N so far,
# and in one that has, where a short D is a true deletion.
MIN_INTRON, MIN_INTRON_AMONG_SKIPS = 20, 100
FIXED_BYTES = 36
MAX_RECORD_BYTES = 1 << 28

READ = np.dtype(
    [
        ("name", "u8"),  # a hash
        ("stem", "u8"),  # likewise, less a last character that may only tell the mates apart
        ("umi", "i8"),  # of `data.alignments.umis`
        ("contig", "i4"),
        ("start", "i4"),
        ("end", "i4"),
        ("chain", "i4"),
        ("mate_start", "i4"),
        ("flag", "u2"),
        ("splice_strand", "i1"),  # the transcript's, by the aligner's tag: 1, -1 or 0
        ("multi_mapped", "?"),
    ],
    align=True,
)
DONE, FULL, MALFORMED, FIRST_SKIP = range(4)

_VALUE_BYTES = np.zeros(256, np.int64)
_VALUE_BYTES[list(b"AcCsSiIf")] = 1, 1, 1, 2, 2, 4, 4, 4
_NH, _CG = (int.from_bytes(tag, "little") for tag in (b"NH", b"CG"))
# XS and the specification's TS give a transcript's strand on the genome. minimap2's ts gives it against the read's.
_XS, _TS, _RELATIVE_TS = (int.from_bytes(tag, "little") for tag in (b"XS", b"TS", b"ts"))
_RX, _UB, _CB = (int.from_bytes(tag, "little") for tag in (b"RX", b"UB", b"CB"))  # a UMI, a corrected one, a cell
_MATE_MARKS = np.isin(np.arange(256), list(b"1234FRfr"))


@intrinsic
def _load(_context: Any, buffer: Any, at: Any, kind: Any) -> Any:
    """The integer of type `kind` at any byte of `buffer`, widened to int64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = context.get_value_type(kind.instance_type).as_pointer()
        value = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), pointer), align=1)
        return context.cast(builder, value, kind.instance_type, types.int64)

    return types.int64(buffer, types.int64, kind), generate


@kernel
def _hash_bytes(raw: np.ndarray, at: int, end: int) -> np.uint64:
    state = np.uint64(end - at)
    while at + 8 <= end:
        state = mix(mix(state, _load(raw, at, np.int64)), 0)
        at = at + 8
    tail = 0
    for index in range(at, end):
        tail = tail << 8 | _load(raw, index, np.uint8)
    return mix(mix(state, tail), 0)


@kernel
def _hash_name(raw: np.ndarray, at: int, end: int) -> tuple[np.uint64, np.uint64, int]:
    """A read's `name`, `stem` and any UMI, from its first word.

    A /1 or /2 is no part of either, but a .1 may number the fragment or the mate.
    """
    for index in range(at, end):
        if raw[index] == ord(" "):
            end = index
            break
    if end - at > 2 and raw[end - 2] == ord("/") and ord("1") <= raw[end - 1] <= ord("4"):
        end -= 2
    marked = end > at and _MATE_MARKS[raw[end - 1]]
    stem = _hash_bytes(raw, at, end - marked)
    return mix(mix(stem, _load(raw, end - 1, np.uint8)), 0) if marked else stem, stem, umi_in_name(raw, at, end)


@kernel
def _gap_operation(raw: np.ndarray, cigar: int, operations: int) -> int:
    """The operation with which a read writes its introns."""
    for index in range(operations):
        if raw[cigar + 4 * index] & 15 == SKIP:
            return SKIP
    return DELETION


@kernel
def _scan_tags(raw: np.ndarray, at: int, end: int, reverse: bool) -> tuple[bool, int, int, int, int]:
    """Whether the tags are well formed; then NH, the transcript's strand, where CG's length stands, and the UMI.

    The last three are 0 if they are absent. UMIs of different cells differ.
    """
    copies, strand, long_cigar, umi, cell = 1, 0, 0, 0, 0
    while at + 4 <= end:
        tag = _load(raw, at, np.uint16)
        kind = _load(raw, at + 2, np.uint8)
        at += 3
        size = _VALUE_BYTES[kind]
        if kind == ord("Z") or kind == ord("H"):
            while at + size < end and raw[at + size]:
                size += 1
            if tag == _UB or (tag == _RX and not umi):
                umi = read_umi(raw, at, at + size)
            elif tag == _CB:
                cell = int(np.int64(_hash_bytes(raw, at, at + size) >> np.uint64(2)))
            size += 1
        elif kind == ord("B") and at + 5 <= end and _VALUE_BYTES[raw[at]]:
            size = 5 + _VALUE_BYTES[raw[at]] * _load(raw, at + 1, np.uint32)
            long_cigar = at + 1 if tag == _CG and raw[at] == ord("I") else long_cigar
        elif size == 0 or at + size > end:
            break
        elif tag == _NH:
            copies = _load(raw, at, np.uint8) if size == 1 else _load(raw, at, np.uint16)
        elif kind == ord("A") and tag in (_XS, _TS, _RELATIVE_TS):
            stated = int(raw[at] == ord("+")) - int(raw[at] == ord("-"))
            strand = -stated if reverse and tag == _RELATIVE_TS else stated
        at += size
    return at == end, copies, strand, long_cigar, umi ^ cell if umi else 0


@kernel
def _parse(
    raw: np.ndarray, contigs: int, has_skips: bool, reads: np.ndarray, links: np.ndarray, slots: np.ndarray,
    used: np.ndarray,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Fill `reads`. Return why it stopped, the bytes consumed, the reads made and the fragments filtered.

    At an N in a file that is not yet known to have any, it consumes nothing, so that `raw` is read again.
    """
    at = count = filtered = 0
    while at + 4 <= len(raw):
        end = at + 4 + _load(raw, at, np.uint32)
        if not FIXED_BYTES <= end - at <= MAX_RECORD_BYTES:
            return MALFORMED, at, count, filtered
        if end > len(raw):
            break
        contig, start = _load(raw, at + 4, np.int32), _load(raw, at + 8, np.int32)
        operations, flag = _load(raw, at + 16, np.uint16), _load(raw, at + 18, np.uint16)
        bases = _load(raw, at + 20, np.uint32)
        cigar = at + FIXED_BYTES + _load(raw, at + 12, np.uint8)
        tags = cigar + 4 * operations + (bases + 1) // 2 + bases
        sound, copies, splice_strand, long_cigar, umi = _scan_tags(raw, tags, end, flag & REVERSE != 0)
        if not sound or contig >= contigs:
            return MALFORMED, at, count, filtered

        unplaced = bool(flag & UNMAPPED) or contig < 0 or start < 0 or operations == 0
        # Without NH, a primary alignment cannot know of its secondary ones, so it counts in full.
        if unplaced or flag & (QC_FAIL | SUPPLEMENTARY) or (flag & SECONDARY and copies < 2):
            stands_for_fragment = not (flag & (SECONDARY | SUPPLEMENTARY) or (flag & PAIRED and flag & LAST))
            mate_counts = flag & (PAIRED | MATE_UNMAPPED | QC_FAIL) == PAIRED
            filtered += stands_for_fragment and not mate_counts
            at = end
            continue

        name, stem, named_umi = _hash_name(raw, at + FIXED_BYTES, cigar - 1)
        if long_cigar:
            cigar = long_cigar + 4
            operations = _load(raw, long_cigar, np.uint32)
        if count == len(reads) or used[0] + operations > len(links):
            return FULL, at, count, filtered
        position, junctions = start, 0
        gap = _gap_operation(raw, cigar, operations)
        if gap == SKIP and not has_skips:
            return FIRST_SKIP, 0, 0, 0
        shortest = 1 if gap == SKIP else MIN_INTRON_AMONG_SKIPS if has_skips else MIN_INTRON
        for index in range(operations):
            operation = _load(raw, cigar + 4 * index, np.uint32)
            length = (operation >> 4) * (CONSUMES_REFERENCE >> (operation & 15) & 1)
            if operation & 15 == gap and length >= shortest:
                junctions = extend(links, slots, used, junctions, position, position + length)
            position += length
        if position > MAX_COORDINATE:
            return MALFORMED, at, count, filtered

        read = reads[count]
        read["name"], read["stem"], read["umi"] = name, stem, umi or named_umi
        read["multi_mapped"] = copies > 1
        read["mate_start"] = _load(raw, at + 28, np.int32)
        read["contig"] = contig
        read["start"] = start
        read["end"] = position
        read["chain"] = junctions
        read["flag"], read["splice_strand"] = flag, splice_strand
        count, at = count + 1, end
    return DONE, at, count, filtered


def _after_header(stretches: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    buffer = bytearray()

    def integer(at: int) -> int:
        while len(buffer) < at + 4:
            if (stretch := next(stretches, None)) is None:
                raise InputError("the file is truncated")
            buffer.extend(stretch.data)
        return int.from_bytes(buffer[at : at + 4], "little")

    at = 8 + integer(4)
    for _ in range(integer(at)):
        at += 8 + integer(at + 4)
    integer(at)
    return chain([np.frombuffer(buffer, np.uint8)[at + 4 :]], stretches)


def parse_reads(
    stretches: Iterator[np.ndarray], contigs: int, chains: IntronChains
) -> Iterator[tuple[np.ndarray, int, IntronChains]]:
    """From a BAM's inflated bytes: blocks of `READ`s, the fragments filtered meanwhile, all chains so far."""
    rest, has_skips = np.empty(0, np.uint8), False
    for stretch in _after_header(stretches):
        rest = np.concatenate([rest, stretch]) if len(rest) else stretch
        status = FULL
        while status != DONE:
            reads = np.empty(1 << 16, READ)
            status, consumed, count, filtered = _parse(rest, contigs, has_skips, reads, *chains)
            if status == MALFORMED:
                raise InputError("an alignment record is corrupt")
            if status == FULL and count < len(reads):
                chains = enlarged(chains)
            has_skips |= status == FIRST_SKIP
            rest = rest[consumed:]
            yield reads[:count], filtered, chains
    if len(rest):
        raise InputError("the file is truncated")
