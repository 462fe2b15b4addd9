"""An output folder whose results appear whole or not at all.

Results are made in a hidden draft. Renaming the draft commits them; they are then moved into place, and
whoever next opens the folder finishes a move that was cut short. A manifest lists what each command wrote.
"""

import fcntl
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from data.errors import InputError

if TYPE_CHECKING:
    from inference.report.page import Contents
    from inference.running.results import Result

MANIFEST, LOCK, DRAFT, COMMITTED = ".isopyro.json", ".isopyro.lock", ".isopyro-draft", ".isopyro-committed"
SCRATCH = ".scratch"
EVIDENCE = "evidence"  # kept between runs, and so not among the results


def _manifest(folder: Path) -> dict[str, list[str]]:
    return json.loads((folder / MANIFEST).read_text()) if (folder / MANIFEST).exists() else {}


def _names(manifest: dict[str, list[str]]) -> set[str]:
    return {Path(name).name for names in manifest.values() for name in names} - {"", ".."}


def finish_move(out: Path) -> None:
    """Put committed results in place: first all the old ones go, then the new ones come."""
    committed = out / COMMITTED
    if (committed / MANIFEST).exists():
        new = _names(_manifest(committed))
        replaced = committed / ".replaced"
        replaced.mkdir(exist_ok=True)
        arriving = {name for name in new if (committed / name).exists()}
        for name in arriving | (_names(_manifest(out)) - new):
            if (out / name).exists():
                (out / name).rename(replaced / name)
        for name in [*arriving, MANIFEST]:
            (committed / name).replace(out / name)
    if committed.exists():
        shutil.rmtree(committed)


def _refuse_to_replace(out: Path, command: str, names: Iterable[str]) -> None:
    own = _manifest(out).get(command, [])
    for name in names:
        if name not in own and (out / name).exists():
            raise InputError(f"{out / name} was not written by {command}: move it, or choose another --out")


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
            written = sorted(path.name for path in draft.iterdir() if not path.name.startswith("."))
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
