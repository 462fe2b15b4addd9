"""A study's alignment files, read into the store of evidence that commands share."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pandas as pd

from data.alignments.evidence import Evidence, gather_evidence
from data.alignments.source import read_header
from data.tables.sheet import files
from inference.running.output import EVIDENCE
from inference.running.workers import Shared, Workers


def start_reading(runs: pd.DataFrame, store: Path, workers: Workers) -> Iterator[tuple[str, Evidence]]:
    """Check every file's header, then begin to read them all. Each sample comes with its evidence."""
    paths = files(runs, "bam")
    for path in chain(*paths.values()):
        read_header(path)
    threads = 1 if workers.remote else max(workers.threads // len(paths), 1)
    absolute = [[path.absolute() for path in of_sample] for of_sample in paths.values()]
    shared = Shared(store.absolute()), Shared(threads)
    return zip(paths, workers.map("Reading alignments", gather_evidence, absolute, *shared), strict=True)


def choose_store(evidence: Path | None, out: Path | None, scratch: Path) -> Path:
    return evidence or (out / EVIDENCE if out else scratch / EVIDENCE)
