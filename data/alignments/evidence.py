"""The stored evidence: a library's fragments, free of any annotation, in Parquet, readable by region.

A library's folder holds `fragments.parquet` (a row per alignment of a fragment, in sorted runs),
`chains.npy`, `copies.npy` (the multi-mapping groups and their sizes) and `library.json`.
"""

import json
import re
import tempfile
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from data import ragged
from data.alignments.gathering import CHAINS, COPIES, FRAGMENTS, FROM_START, RUN_ROWS, SCHEMA, write_fragments
from data.alignments.intron_chains import ACCEPTOR, DONOR
from data.alignments.pairing import FIRST_REVERSE, LEFT_END, RIGHT_END
from data.alignments.source import read_header
from data.alignments.umis import are_copies
from data.annotation.agreement import Reference
from data.cache import digest
from data.errors import InputError, first_few
from data.mapped import map_array

FORMAT = 4
FACTS = "library.json"
FILES = (FRAGMENTS, CHAINS, COPIES, FACTS)
SHARE = np.dtype([("row", "u4"), ("share", "f4")])


class Evidence(NamedTuple):
    folder: Path
    contigs: list[str]
    lengths: list[int]
    unique: int  # fragments with one alignment
    multi_mapped: int  # fragments with several
    filtered: int  # unmapped, failed by the sequencer, or with mates that no molecule could give
    unmated: int  # reads that count alone, since the mates that they name are not in the file
    has_umis: bool
    by_contig: list[int]  # alignments
    extents: np.ndarray  # (row group, 3): first and last start on the file's own axis, and rows
    # A file with the share of its fragment that each multi-mapped alignment is given; else they share equally.
    shares: Path | None = None

    def reference(self) -> Reference:
        introns = map_array(self.folder / CHAINS)[:, [DONOR, ACCEPTOR]]
        return Reference(self.contigs, np.array(self.lengths), np.array(self.by_contig), introns)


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
    share: np.ndarray  # of the fragment: its alignments' shares sum to 1; or to 0, if its UMI shows it to be a copy
    unique: np.ndarray  # the aligner found no other place for it
    links: np.ndarray  # (chain, 3) of `data.alignments.intron_chains`


def gather_evidence(paths: Sequence[Path], store: Path, threads: int = 1) -> Evidence:
    """Read the alignment files of one library's runs into `store`, unless that holds them already, undamaged.

    A file is known by its path, size and times of change.
    """
    headers = [read_header(path) for path in paths]
    stats = [(path.resolve(), path.stat()) for path in paths]
    if any(header[:2] != headers[0][:2] for header in headers):
        raise InputError(f"the runs {first_few(paths)} of one sample were aligned to different references")
    identity = repr([FORMAT, *((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats)])
    folder = store / digest(identity)[:24]
    if not _is_whole(folder):
        store.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=store, prefix=".partial-") as scratch:
            facts = write_fragments(paths, headers, threads, draft := Path(scratch))
            (draft / FACTS).write_text(json.dumps(facts | {"checksums": _checksums(draft)}))
            folder.mkdir(exist_ok=True)
            for name in FILES:  # another run that stores the same files meanwhile writes the same bytes
                (draft / name).replace(folder / name)
    evidence = _open(folder)
    if not len(evidence.extents):
        raise InputError(f"{first_few(paths)} has no aligned reads")
    return evidence


def _checksums(folder: Path) -> list[int]:
    return [zlib.crc32(np.memmap(folder / name, mode="r").data) for name in FILES[:-1]]


def _is_whole(folder: Path) -> bool:
    try:
        return json.loads((folder / FACTS).read_text())["checksums"] == _checksums(folder)
    except (OSError, ValueError, KeyError):
        return False


def _open(folder: Path) -> Evidence:
    facts = json.loads((folder / FACTS).read_text())
    del facts["checksums"]
    return Evidence(folder, **facts | {"extents": np.array(facts["extents"], np.int64).reshape(-1, 3)})


def discard_others(store: Path, used: Sequence[Evidence]) -> None:
    """Remove what `store` holds of other libraries, or of ones that were read in part. No other file is touched."""
    names = {evidence.folder.name for evidence in used}
    for folder in store.glob("*/"):
        if re.fullmatch(r"\.partial-.*|[0-9a-f]{24}", folder.name) and folder.name not in names:
            for name in FILES:
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()


def load_fragments(evidence: Evidence, spans: np.ndarray | None = None) -> Fragments:
    """All fragments; or those that start in `spans` (span, 2) of the file's axis, and some near them."""
    first, last, sizes = evidence.extents.T
    wanted = np.ones(len(first), bool)
    if spans is not None:
        low, high = np.sort(spans, axis=0).T
        wanted &= np.searchsorted(low, last, "right") > np.searchsorted(high, first, "right")
    with pq.ParquetFile(evidence.folder / FRAGMENTS) as file:
        table = file.read_row_groups(np.flatnonzero(wanted).tolist(), use_threads=False)
    columns = {name: table[name].to_numpy() for name in SCHEMA.names}
    columns |= {name: columns[name] + columns["start"] for name in FROM_START}
    group, umi = columns.pop("group"), columns.pop("umi")
    unique, share = group == 0, np.ones(len(group), np.float32)
    row = ragged.spans(ragged.offsets(sizes)[:-1][wanted], sizes[wanted]).astype(np.uint32)
    if evidence.shares and not unique.all():
        shares = map_array(evidence.shares)
        shares = np.array(shares[bisect_left(shares["row"], row[0]) : bisect_right(shares["row"], row[-1])])
        share[~unique] = shares["share"][np.searchsorted(shares["row"], row[~unique])]
    elif not unique.all():
        groups, copies = map_array(evidence.folder / COPIES)
        share[~unique] = 1 / copies[np.searchsorted(groups, group[~unique])]
    if evidence.has_umis and len(umi):
        flags = columns["flags"]
        cuts = [columns[name] * (flags & known != 0) for name, known in [("start", LEFT_END), ("end", RIGHT_END)]]
        share[are_copies([columns["contig"], *cuts, flags & FIRST_REVERSE], umi, group)] = 0
    links = map_array(evidence.folder / CHAINS, "c")
    columns = {name: np.require(values, requirements="W") for name, values in columns.items()}
    return Fragments(**columns, row=row, share=share, unique=unique, links=np.asarray(links))


def multi_mapped_rows(evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The rows of multi-mapped alignments, and the fragment, counted from 0, that each belongs to."""
    rows, groups, passed = [], [], 0
    with pq.ParquetFile(evidence.folder / FRAGMENTS) as file:
        for batch in file.iter_batches(RUN_ROWS, columns=["group"], use_threads=False):
            group = batch["group"].to_numpy()
            rows.append(passed + np.flatnonzero(group))
            groups.append(group[group != 0])
            passed += len(group)
    return np.concatenate(rows), np.unique(np.concatenate(groups), return_inverse=True)[1]
