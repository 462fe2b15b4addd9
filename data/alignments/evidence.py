"""The stored evidence: a library's fragments, free of any annotation, in Parquet, readable by region.

A library's folder holds `fragments.parquet` (a row per alignment of a fragment, in sorted runs),
`chains.npy`, `copies.npy` (the multi-mapping groups and their sizes) and `library.json`.
"""

import hashlib
import json
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data import ragged
from data.alignments import bgzf, pairing
from data.alignments.chains import Chains, no_chains
from data.alignments.records import READ, parse_reads
from data.alignments.source import Header, bam_bytes, read_header
from data.contigs import CONTIG_STRIDE
from data.errors import InputError, first_few

FORMAT = 2
SHARE = np.dtype([("row", "u4"), ("share", "f4")])
PAIRING_READS = 1 << 16  # reads gathered before mates are sought: few enough to stay in the CPU's cache
RUN_ROWS = 1 << 20  # fragments sorted together
GROUP_ROWS = 1 << 15  # fragments in a Parquet row group, the least that a query reads
_FROM_START = ("left_end", "right_start", "end")  # stored as distances from `start`, which compress well
_SCHEMA = pa.schema(
    [pa.field(name, pa.int32(), nullable=False) for name in pairing.COLUMNS]
    + [pa.field("group", pa.uint64(), nullable=False)]
)


class Evidence(NamedTuple):
    folder: Path
    contigs: list[str]
    lengths: list[int]
    unique: int  # fragments with one alignment
    multi_mapped: int  # fragments with several
    filtered: int  # unmapped, failed by the sequencer, or with mates that no molecule could give
    by_contig: list[int]  # alignments
    extents: np.ndarray  # (row group, 3): first and last start on the file's own axis, and rows
    # A file with the share of its fragment that each multi-mapped alignment is given; else they share equally.
    shares: Path | None = None


class Fragments(NamedTuple):
    """Alignments of fragments. Coordinates are 0-based, half-open and within the chromosome."""

    contig: np.ndarray  # (fragment,)
    start: np.ndarray
    left_end: np.ndarray
    right_start: np.ndarray
    end: np.ndarray
    left_chain: np.ndarray
    right_chain: np.ndarray
    flags: np.ndarray  # the bits of `data.alignments.pairing`
    row: np.ndarray  # within the library
    share: np.ndarray  # of the fragment: its alignments' shares sum to 1
    unique: np.ndarray  # the aligner found no other place for it
    links: np.ndarray  # (chain, 3) of `data.alignments.chains`


def gather_evidence(paths: Sequence[Path], store: Path, genome: Path | None = None, threads: int = 1) -> Evidence:
    """Read the alignment files of one library's runs into `store`, unless that holds them already.

    A file is known by its path, size and times of change. `genome` decodes a CRAM.
    """
    headers = [read_header(path) for path in paths]
    stats = [(path.resolve(), path.stat()) for path in paths]
    if any(header[:2] != headers[0][:2] for header in headers):
        raise InputError(f"the runs {first_few(paths)} of one sample were aligned to different references")
    identity = repr([FORMAT, *((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats)])
    folder = store / hashlib.sha256(identity.encode()).hexdigest()[:24]
    if not folder.exists():
        store.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=store, prefix=".partial-") as scratch:
            draft = Path(scratch, folder.name)
            draft.mkdir()
            _write(_reads(paths, headers, genome, threads), headers[0], draft)
            with suppress(OSError):  # another run stored the same files first
                draft.rename(folder)
    evidence = open_evidence(folder)
    if not len(evidence.extents):
        raise InputError(f"{first_few(paths)} has no aligned reads")
    return evidence


def open_evidence(folder: Path) -> Evidence:
    facts = json.loads((folder / "library.json").read_text())
    return Evidence(folder, **facts | {"extents": np.array(facts["extents"], np.int64).reshape(-1, 3)})


def _reads(
    paths: Sequence[Path], headers: list[Header], genome: Path | None, threads: int
) -> Iterator[tuple[np.ndarray, int, Chains]]:
    """`parse_reads` of each run in turn. Runs may use the same read names, so each has its own hashes."""
    chains = no_chains()
    for run, (path, header) in enumerate(zip(paths, headers, strict=True)):
        try:
            with bam_bytes(path, header, genome) as stream:
                for reads, filtered, chains in parse_reads(bgzf.inflate(stream, threads), len(header.contigs), chains):  # noqa: B020
                    if run:
                        reads["key"] *= np.uint64(2 * run + 1)
                        reads["group"] *= np.uint64(2 * run + 1)
                    yield reads, filtered, chains
        except InputError as error:
            raise InputError(f"cannot read {path}: {error}") from error


def _write(blocks: Iterator[tuple[np.ndarray, int, Chains]], header: Header, folder: Path) -> None:
    facts: dict[str, Any] = {"contigs": header.contigs, "lengths": header.lengths}
    facts |= {"unique": 0, "filtered": 0, "extents": []}
    chains = no_chains()
    reads = [np.empty(0, READ)]
    run = []
    multi_mapped = []
    by_contig = np.zeros(len(header.contigs), np.int64)

    def pair(last: bool) -> None:
        rows, group, filtered, waiting = pairing.pair_reads(reads, last)
        reads[:] = [waiting]
        run.append((rows, group))
        np.add.at(by_contig, rows[:, pairing.CONTIG], 1)
        multi_mapped.append(group[group != 0])
        facts["filtered"] += filtered
        facts["unique"] += len(group) - len(multi_mapped[-1])
        if last or sum(len(rows) for rows, _ in run) >= RUN_ROWS:
            facts["extents"] += _write_run(writer, *map(np.concatenate, zip(*run, strict=True)))
            run.clear()

    with pq.ParquetWriter(
        folder / "fragments.parquet",
        _SCHEMA,
        compression="lz4",
        use_dictionary=False,
        write_statistics=False,
        column_encoding="DELTA_BINARY_PACKED",
    ) as writer:
        for block, filtered, chains in blocks:  # noqa: B007
            reads.append(block)
            facts["filtered"] += filtered
            if sum(map(len, reads)) >= PAIRING_READS + 2 * len(reads[0]):
                pair(last=False)
        pair(last=True)
    groups, copies = np.unique(np.concatenate(multi_mapped), return_counts=True)
    np.save(folder / "copies.npy", np.stack([groups, copies.astype(np.uint64)]))
    np.save(folder / "chains.npy", chains.links[: chains.used[0]])
    (folder / "library.json").write_text(
        json.dumps(facts | {"multi_mapped": len(groups), "by_contig": by_contig.tolist()})
    )


def _write_run(writer: pq.ParquetWriter, rows: np.ndarray, group: np.ndarray) -> list[list[int]]:
    """Sort fragments, write them, and return the extents of their row groups."""
    position = rows[:, pairing.CONTIG].astype(np.int64) * CONTIG_STRIDE + rows[:, pairing.START]
    order, extents = np.argsort(position, kind="stable"), []
    for at in range(0, len(order), GROUP_ROWS):
        chosen = order[at : at + GROUP_ROWS]
        columns = dict(zip(pairing.COLUMNS, rows.take(chosen, axis=0).T.copy(), strict=True))
        columns |= {name: columns[name] - columns["start"] for name in _FROM_START}
        writer.write_table(pa.table(columns | {"group": group[chosen]}, schema=_SCHEMA))
        extents.append([int(position[chosen[0]]), int(position[chosen[-1]]), len(chosen)])
    return extents


def load_fragments(evidence: Evidence, spans: np.ndarray | None = None) -> Fragments:
    """All fragments; or those that start in `spans` (span, 2) of the file's axis, and some near them."""
    first, last, sizes = evidence.extents.T
    wanted = np.ones(len(first), bool)
    if spans is not None:
        low, high = np.sort(spans, axis=0).T
        wanted &= np.searchsorted(low, last, "right") > np.searchsorted(high, first, "right")
    with pq.ParquetFile(evidence.folder / "fragments.parquet") as file:
        table = file.read_row_groups(np.flatnonzero(wanted).tolist(), use_threads=False)
    columns = {name: table[name].to_numpy() for name in _SCHEMA.names}
    columns |= {name: columns[name] + columns["start"] for name in _FROM_START}
    group = columns.pop("group")
    unique, share = group == 0, np.ones(len(group), np.float32)
    row = ragged.spans(ragged.offsets(sizes)[:-1][wanted], sizes[wanted]).astype(np.uint32)
    if evidence.shares and not unique.all():
        shares = np.load(evidence.shares, mmap_mode="r")
        shares = np.array(shares[bisect_left(shares["row"], row[0]) : bisect_right(shares["row"], row[-1])])
        share[~unique] = shares["share"][np.searchsorted(shares["row"], row[~unique])]
    elif not unique.all():
        groups, copies = np.load(evidence.folder / "copies.npy", mmap_mode="r")
        share[~unique] = 1 / copies[np.searchsorted(groups, group[~unique])]
    links = np.load(evidence.folder / "chains.npy", mmap_mode="c")
    columns = {name: np.require(values, requirements="W") for name, values in columns.items()}
    return Fragments(**columns, row=row, share=share, unique=unique, links=np.asarray(links))


def multi_mapped_rows(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The rows of multi-mapped alignments, and the fragment, counted from 0, that each belongs to."""
    rows, groups, passed = [], [], 0
    with pq.ParquetFile(evidence.folder / "fragments.parquet") as file:
        for batch in file.iter_batches(RUN_ROWS, columns=["group"], use_threads=False):
            group = batch["group"].to_numpy()
            rows.append(passed + np.flatnonzero(group))
            groups.append(group[group != 0])
            passed += len(group)
    return np.concatenate(rows), np.unique(np.concatenate(groups), return_inverse=True)[1]
