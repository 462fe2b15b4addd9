"""A library's alignment files, read once and written as the files of `data.alignments.evidence`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data.alignments import bgzf, pairing
from data.alignments.intron_chains import IntronChains, no_chains
from data.alignments.records import LAST, READ, SECONDARY, parse_reads
from data.alignments.source import Header, bam_bytes
from data.alignments.umis import are_diverse
from data.annotation.contigs import CONTIG_STRIDE
from data.errors import InputError

FRAGMENTS, CHAINS, COPIES = "fragments.parquet", "chains.npy", "copies.npy"
PAIRING_READS = 1 << 16  # reads gathered before mates are sought: few enough to stay in the CPU's cache
RUN_ROWS = 1 << 20  # fragments sorted together
GROUP_ROWS = 1 << 15  # fragments in a Parquet row group, the least that a query reads
FROM_START = ("left_end", "right_start", "end")  # stored as distances from `start`, which compress well
SCHEMA = pa.schema(
    [pa.field(name, pa.int32(), nullable=False) for name in pairing.COLUMNS]
    + [pa.field("group", pa.uint64(), nullable=False), pa.field("umi", pa.int64(), nullable=False)]
)
_BOTH_ENDS = pairing.LEFT_END | pairing.RIGHT_END


@dataclass
class _Tally:
    """What a library's files have held so far, beside their fragments."""

    chains: IntronChains = field(default_factory=no_chains)
    filtered: int = 0
    unmated: int = 0


def _pair_file(path: Path, header: Header, threads: int, tally: _Tally) -> Iterator[pairing.Paired]:
    """A block at a time. The last block's unmated reads are those whose mates are not in the file."""
    reads, suffixed = [np.empty(0, READ)], False
    with bam_bytes(path, header) as stream:
        blocks = parse_reads(bgzf.inflate(stream, threads), len(header.contigs), tally.chains)
        for block, filtered, tally.chains in blocks:
            reads.append(block)
            tally.filtered += filtered
            if sum(map(len, reads)) >= PAIRING_READS + 2 * len(reads[0]):
                yield (paired := pairing.pair_reads(reads, last=False, suffixed=suffixed))
                reads, suffixed = [paired.unmated], paired.suffixed
    yield pairing.pair_reads(reads, last=True, suffixed=suffixed)


def _count_unmated(unmated: np.ndarray, pairs: int) -> int:
    """Refuse a file whose first and last reads mostly fail to meet: each of its fragments would count twice."""
    flags = unmated["flag"][unmated["flag"] & SECONDARY == 0]
    lasts = int(np.count_nonzero(flags & LAST))
    if min(lasts, len(flags) - lasts) > pairs:
        raise InputError(
            f"{len(flags):,} paired reads, most of them, find no mate: mates must have the same name, "
            f"but for a last /1 and /2, .1 and .2 or the like"
        )
    return len(flags)


def _fragments(
    paths: Sequence[Path], headers: Sequence[Header], threads: int, tally: _Tally
) -> Iterator[tuple[np.ndarray, ...]]:
    """Blocks of fragments, their multi-mapping groups and their UMIs. Runs may reuse names, so groups go by run."""
    for run, (path, header) in enumerate(zip(paths, headers, strict=True)):
        pairs = 0
        try:
            for paired in _pair_file(path, header, threads, tally):
                tally.filtered += paired.filtered
                pairs += int(np.count_nonzero(paired.rows[:, pairing.FLAGS] & _BOTH_ENDS == _BOTH_ENDS))
                yield paired.rows, paired.group * np.uint64(2 * run + 1), paired.umi
            tally.unmated += _count_unmated(paired.unmated, pairs)
        except InputError as error:
            raise InputError(f"cannot read {path}: {error}") from error


def _runs(blocks: Iterator[tuple[np.ndarray, ...]]) -> Iterator[Iterator[np.ndarray]]:
    """The blocks joined, `RUN_ROWS` or so at a time."""
    held = []
    for block in blocks:
        held.append(block)
        if sum(len(rows) for rows, *_ in held) >= RUN_ROWS:
            yield map(np.concatenate, zip(*held, strict=True))
            held = []
    if held:
        yield map(np.concatenate, zip(*held, strict=True))


def _write_run(writer: pq.ParquetWriter, rows: np.ndarray, group: np.ndarray, umi: np.ndarray) -> list[list[int]]:
    """Sort fragments, write them, and return the extents of their row groups."""
    position = rows[:, pairing.CONTIG].astype(np.int64) * CONTIG_STRIDE + rows[:, pairing.START]
    order, extents = np.argsort(position, kind="stable"), []
    for at in range(0, len(order), GROUP_ROWS):
        chosen = order[at : at + GROUP_ROWS]
        columns = dict(zip(pairing.COLUMNS, rows.take(chosen, axis=0).T.copy(), strict=True))
        columns |= {name: columns[name] - columns["start"] for name in FROM_START}
        writer.write_table(pa.table(columns | {"group": group[chosen], "umi": umi[chosen]}, schema=SCHEMA))
        extents.append([int(position[chosen[0]]), int(position[chosen[-1]]), len(chosen)])
    return extents


def write_fragments(paths: Sequence[Path], headers: Sequence[Header], threads: int, folder: Path) -> dict[str, Any]:
    """Write `FRAGMENTS`, `CHAINS` and `COPIES` into `folder`, and return the other fields of their `Evidence`."""
    tally = _Tally()
    extents, multi_mapped, unique, has_umis = [], [], 0, False
    by_contig = np.zeros(len(headers[0].contigs), np.int64)
    options = {"use_dictionary": False, "write_statistics": False, "column_encoding": "DELTA_BINARY_PACKED"}
    with pq.ParquetWriter(folder / FRAGMENTS, SCHEMA, compression="lz4", **options) as writer:
        for rows, group, umi in _runs(_fragments(paths, headers, threads, tally)):
            extents += _write_run(writer, rows, group, umi)
            has_umis = has_umis or (bool(umi.any()) and are_diverse(umi))
            by_contig += np.bincount(rows[:, pairing.CONTIG], minlength=len(by_contig))
            multi_mapped.append(group[group != 0])
            unique += len(group) - len(multi_mapped[-1])
    groups, copies = np.unique(np.concatenate(multi_mapped), return_counts=True)
    np.save(folder / COPIES, np.stack([groups, copies.astype(np.uint64)]))
    np.save(folder / CHAINS, tally.chains.links[: tally.chains.used[0]])
    return {
        "contigs": headers[0].contigs,
        "lengths": headers[0].lengths,
        "unique": unique,
        "multi_mapped": len(groups),
        "filtered": tally.filtered,
        "unmated": tally.unmated,
        "has_umis": has_umis,
        "by_contig": by_contig.tolist(),
        "extents": extents,
    }
