"""Reads that lie on transcripts, written as a sorted and indexed BAM."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam

from data.alignments.records import FIRST, LAST, PAIRED, REVERSE, SKIP
from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import Annotation
from data.kernels import kernel
from data.ragged import offsets

PROPER, MATE_REVERSE = 0x2, 0x20
BLOCK = 1 << 16  # reads
MAX_FOR_BAI = 1 << 29  # bases in a chromosome
_NIBBLES = np.array([1, 2, 4, 8, 15], np.uint8)


class Reads(NamedTuple):
    """Bases are counted along all the annotation's exons, end to end."""

    first: np.ndarray  # (read,)
    length: np.ndarray
    name: np.ndarray
    flag: np.ndarray
    strand: np.ndarray  # of its transcript
    mate: np.ndarray  # (read,) the mate's position within the chromosome, or -1
    span: np.ndarray  # TLEN


def positions(annotation: Annotation, base: np.ndarray) -> np.ndarray:
    """On the common axis."""
    passed = offsets(annotation.exon_end - annotation.exon_start)
    exon = np.searchsorted(passed, base, "right") - 1
    return annotation.exon_start[exon] + base - passed[exon]


def reads_of(
    annotation: Annotation, row: np.ndarray, left: np.ndarray, length: np.ndarray, read_length: int, paired: bool
) -> Reads:
    """Of fragments that leave `left` bases of a transcript to their left, as a dUTP library reads them."""
    start = offsets(annotation.transcripts.length.to_numpy())[row] + left
    strand = annotation.transcripts.strand.to_numpy(np.int64)[row]
    read = np.minimum(length, read_length)
    first = np.stack([start, start + length - read])
    minus = strand < 0
    name = np.arange(len(row))
    if not paired:
        return Reads(
            np.where(minus, *first), read, name, REVERSE * ~minus, strand, np.full(len(row), -1), np.zeros_like(name)
        )
    at = positions(annotation, first) % CONTIG_STRIDE
    span = positions(annotation, start + length - 1) % CONTIG_STRIDE + 1 - at[0]
    flags = np.r_[MATE_REVERSE + np.where(minus, FIRST, LAST), REVERSE + np.where(minus, LAST, FIRST)] + PAIRED + PROPER
    return Reads(
        first.ravel(),
        np.tile(read, 2),
        np.tile(name, 2),
        flags,
        np.tile(strand, 2),
        at[::-1].ravel(),
        np.r_[span, -span],
    )


@kernel
def _put(out: np.ndarray, at: int, value: int) -> int:
    for byte in range(4):
        out[at + byte] = value >> 8 * byte & 255
    return at + 4


@kernel
def _index_bin(start: int, end: int) -> int:
    for shift in range(14, 29, 3):
        if start >> shift == (end - 1) >> shift:
            return ((1 << 29 - shift) - 1) // 7 + (start >> shift) & 0xFFFF
    return 0


@kernel
def _encode(reads: Reads, start: np.ndarray, passed: np.ndarray, bases: np.ndarray, out: np.ndarray) -> int:
    at = 0
    for read in range(len(reads.first)):
        head, first, stop = at, reads.first[read], reads.first[read] + reads.length[read]
        exon = np.searchsorted(passed, first, "right") - 1
        at = at + 36
        contig, position = divmod(start[exon] + first - passed[exon], CONTIG_STRIDE)
        for digit in range(10):
            out[at + 9 - digit] = ord("0") + reads.name[read] // 10**digit % 10
        cigar = at = at + 11
        while stop > passed[exon + 1]:
            at = _put(out, at, passed[exon + 1] - max(first, passed[exon]) << 4)
            at = _put(out, at, start[exon + 1] - start[exon] - passed[exon + 1] + passed[exon] << 4 | SKIP)
            exon = exon + 1
        at = _put(out, at, stop - max(first, passed[exon]) << 4)
        operations = (at - cigar) // 4
        size = reads.length[read] * (len(bases) > 0)
        for base in range(size):
            out[at + base // 2] |= _NIBBLES[bases[first + base]] << 4 * (1 - base % 2)
            out[at + (size + 1) // 2 + base] = 40
        at = _put(out, at + (size + 1) // 2 + size, ord("N") | ord("H") << 8 | ord("C") << 16 | 1 << 24)
        if operations > 1:
            at = _put(
                out,
                at,
                ord("X") | ord("S") << 8 | ord("A") << 16 | (ord("-") if reads.strand[read] < 0 else ord("+")) << 24,
            )
        index_bin = _index_bin(position, (start[exon] + stop - passed[exon]) % CONTIG_STRIDE)
        mate = reads.mate[read]
        fixed = (at - head - 4, contig, position, 11 | 60 << 8 | index_bin << 16, operations | reads.flag[read] << 16,
                 size, contig if mate >= 0 else -1, mate, reads.span[read])  # fmt: skip
        for field in range(len(fixed)):
            _put(out, head + 4 * field, fixed[field])
    return at


def write_bam(path: Path, annotation: Annotation, lengths: Iterable[int], reads: Reads, bases: np.ndarray) -> None:
    """`lengths` are the chromosomes'. `bases` are all the exons', end to end; with none, reads have no sequence."""
    contigs = dict(zip(annotation.contigs, map(int, lengths), strict=True))
    text = (
        "@HD\tVN:1.6\tSO:coordinate\n" + "".join(f"@SQ\tSN:{name}\tLN:{size}\n" for name, size in contigs.items())
    ).encode()

    def number(value: int) -> bytes:
        return value.to_bytes(4, "little")

    names = b"".join(
        number(len(name.encode()) + 1) + name.encode() + b"\0" + number(size) for name, size in contigs.items()
    )
    order = np.argsort(positions(annotation, reads.first), kind="stable")
    passed = offsets(annotation.exon_end - annotation.exon_start)
    with pysam.BGZFile(str(path), "wb", None) as file:
        file.write(b"BAM\1" + number(len(text)) + text + number(len(contigs)) + names)
        for at in range(0, len(order), BLOCK):
            block = Reads(*(field[order[at : at + BLOCK]].astype(np.int64) for field in reads))
            first, last = np.searchsorted(passed, [block.first, block.first + block.length], "right")
            exons = last - first + 1
            out = np.zeros((64 + 8 * exons + 2 * block.length).sum(), np.uint8)
            file.write(out[: _encode(block, annotation.exon_start, passed, bases, out)].tobytes())
    pysam.index("--csi" if max(contigs.values()) >= MAX_FOR_BAI else "--bai", str(path.absolute()))
