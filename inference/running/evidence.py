"""A study's alignment files, read into the store of evidence that commands share."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from data.alignments.evidence import Evidence, gather_evidence
from data.alignments.source import read_header
from data.errors import InputError
from data.sheet import files
from inference.running.output import EVIDENCE
from inference.running.workers import Shared, Workers


def start_reading(
    runs: pd.DataFrame, store: Path, genome: Path | None, workers: Workers
) -> Iterator[tuple[str, Evidence]]:
    """Check every file's header, then begin to read them all. Each sample comes with its evidence."""
    paths = files(runs, "bam")
    owners = pd.Series({(sample, path): path.resolve() for sample, own in paths.items() for path in own})
    if len(twice := owners[owners.duplicated(keep=False)].sort_values(kind="stable")):
        raise InputError(
            f"the samples {twice.index[0][0]} and {twice.index[1][0]} have the same file, {twice.index[0][1]}"
        )
    for _, path in owners.index:
        read_header(path)
    threads = 1 if workers.remote else max(workers.threads // len(paths), 1)
    absolute = [[path.absolute() for path in own] for own in paths.values()]
    shared = Shared(store.absolute()), Shared(genome and genome.absolute()), Shared(threads)
    return zip(paths, workers.map("Reading alignments", gather_evidence, absolute, *shared), strict=True)


def choose_store(evidence: Path | None, out: Path | None, scratch: Path) -> Path:
    return evidence or (out / EVIDENCE if out else scratch / EVIDENCE)


def prune(out: Path, used: list[Evidence]) -> None:
    """Remove what the output folder's own store holds of files that are no longer used, or were read in part."""
    for folder in (out / EVIDENCE).glob("*/"):
        ours = folder.name.startswith(".partial-") or (folder / "library.json").exists()
        if ours and folder.name not in [own.folder.name for own in used]:
            shutil.rmtree(folder)
