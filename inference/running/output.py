"""An output folder whose results appear whole or not at all.

Results are made in a hidden draft. Renaming the draft commits them; they are then moved into place, and
whoever next opens the folder finishes a move that was cut short. A manifest lists each file that a command wrote,
and no other file is ever replaced or removed.
"""

import fcntl
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from data.errors import InputError
from data.tables import salmon
from data.tables.writing import as_written

if TYPE_CHECKING:
    from inference.report.page import Contents
    from inference.running.results import Result

MANIFEST, LOCK, DRAFT, COMMITTED = ".isopyro.json", ".isopyro.lock", ".isopyro-draft", ".isopyro-committed"
SCRATCH = ".scratch"
EVIDENCE = "evidence"  # kept between runs, and so not among the results


def _listed_files(out: Path, name: str) -> list[str]:
    """The file that a manifest names. 0.1.0 named whole folders, and then they are the files that it wrote there."""
    if not (folder := out / name).is_dir():
        return [name]
    files = [folder / f"isopyro_{ending}" for ending in ("fates_mqc.json", "libraries_mqc.json", "mqc_versions.yml")]
    if (sheet := out / {"salmon": "libraries.tsv", "bams": "samples.tsv"}.get(name, "")).is_file():
        for sample in map(as_written, pd.read_csv(sheet, sep="\t", dtype=str, na_filter=False).iloc[:, 0]):
            files += [folder / salmon.folder_name(sample) / file for file in salmon.FILES]
            files += [folder / f"{sample}.bam{ending}" for ending in ("", ".bai", ".csi")] * (name == "bams")
    return [path.relative_to(out).as_posix() for path in files if path.exists()]


def _manifest(folder: Path) -> dict[str, list[str]]:
    """By command, the paths within `folder` of the files that it wrote."""
    if not (path := folder / MANIFEST).exists():
        return {}
    try:
        listed = json.loads(path.read_text())
    except ValueError as error:
        raise InputError(f"{path} is damaged, so the files beside it may be anyone's: choose another `out`") from error
    return {command: [file for name in listed[command] for file in _listed_files(folder, name)] for command in listed}


def _is_inside(out: Path, name: str) -> bool:
    """Whether a path stays within `out`, with no link or `..` on the way."""
    return not Path(name).is_absolute() and (out / name).parent.resolve() == (out.resolve() / name).parent


def _files(out: Path, manifest: dict[str, list[str]]) -> set[str]:
    return {name for names in manifest.values() for name in names if _is_inside(out, name)}


def _remove(out: Path, name: str) -> None:
    """A file, and the folders that this leaves empty."""
    (out / name).unlink(missing_ok=True)
    with suppress(OSError):
        for folder in Path(name).parents[:-1]:
            (out / folder).rmdir()


def finish_move(out: Path) -> None:
    """Put committed results in place: first all the old ones go, then the new ones come."""
    committed = out / COMMITTED
    if (committed / MANIFEST).exists():
        new = _files(out, _manifest(committed))
        arriving = {name for name in new if (committed / name).exists()}
        for name in arriving | (_files(out, _manifest(out)) - new):
            _remove(out, name)
        for name in [*arriving, MANIFEST]:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (committed / name).replace(out / name)
    if committed.exists():
        shutil.rmtree(committed)


def _refuse_to_replace(out: Path, command: str, names: Iterable[str]) -> None:
    """`names` are files or folders. A folder may hold others' files too, if it has some of `command`'s."""
    written = {path for name in _manifest(out).get(command, []) for path in (Path(name), *Path(name).parents)}
    for name in names:
        folders = [out / folder for folder in Path(name).parents[:-1]]
        obstacles = [path for path in folders if path.is_symlink() or path.is_file()]
        if os.path.lexists(out / name) and (Path(name) not in written or (out / name).is_symlink()):
            obstacles.append(out / name)
        if obstacles:
            raise InputError(f"{obstacles[0]} was not written by {command}: move it, or choose another `out`")


@contextmanager
def staged(out: Path | None, command: str, names: Iterable[str]) -> Iterator[tuple[Path, Path]]:
    """A folder whose entries replace `command`'s earlier results in `out` if the block succeeds, and a scratch one.

    `names` are the entries to come: a clash with anyone else's file is refused before the work is done.
    With no `out`, both folders are temporary.
    """
    if out is None:
        with tempfile.TemporaryDirectory(prefix="isopyro-") as folder:
            (scratch := Path(folder, SCRATCH)).mkdir()
            yield Path(folder), scratch
        return
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    with (out / LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {out}") from None
        draft = out.absolute() / DRAFT
        try:
            finish_move(out)
            _refuse_to_replace(out, command, names)
            shutil.rmtree(draft, ignore_errors=True)
            (draft / SCRATCH).mkdir(parents=True)
            yield draft, draft / SCRATCH
            shutil.rmtree(draft / SCRATCH)
            written = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
            _refuse_to_replace(out, command, written)
            (draft / MANIFEST).write_text(json.dumps(_manifest(out) | {command: written}))
            draft.rename(out / COMMITTED)
            finish_move(out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            if created and [path.name for path in out.iterdir()] == [LOCK]:
                shutil.rmtree(out)


def announce(result: "Result", draft: Path | None, contents: "Callable[[Result], Contents] | None") -> None:
    """Say the warnings and the answer; and write the report, if there is a `draft` folder and it has `contents`."""
    log = logging.getLogger("isopyro")
    for warning in result.warnings:
        log.warning("%s", warning)
    log.info("%s", result.answer)
    if draft and contents:
        from inference.report.page import write_report

        write_report(draft / "report.html", result, contents(result))


def deliver(result: "Result", draft: Path | None, contents: "Callable[[Result], Contents] | None") -> None:
    """As `announce`, and write the tables too."""
    if draft:
        result.save(draft)
    announce(result, draft, contents)
