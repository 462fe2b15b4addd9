"""What can be done with the result of any command."""

from pathlib import Path
from typing import Any

from data import store
from data.errors import InputError, require_choice
from inference.running.results import Result, load_result

FILES = {"fit": store.FILE} | {command: f"{command}.json" for command in ("compare", "discover", "plan", "simulate")}


def load(folder: Path | str, command: str | None = None) -> Any:
    """Read back what a command wrote.

    Args:
        folder: Its `out`; or the path of a `fit.nc`.
        command: Which result to read, if several commands wrote to the folder.

    Returns:
        What that command returned. A fit's values are read when they are used.

    Example:
        >>> isopyro.load("simulated").samples
    """
    if command is None:
        found = ["fit"] if Path(folder).is_file() else [name for name in FILES if Path(folder, FILES[name]).is_file()]
        if not found:
            raise InputError(f"{folder} holds no result")
        if len(found) > 1:
            raise InputError(f"{folder} holds results of {' and '.join(found)}: say which `command` to load")
        (command,) = found
    require_choice("command", command, FILES)
    return store.open_fit(folder) if command == "fit" else load_result(folder, command)


def select(result: Any, *genes: str) -> Any:
    """Keep only some genes and their transcripts, to look at. Analyses and plots take the whole result.

    Args:
        result: Of any command.
        genes: Each is a gene's name or id, or the id of one of its transcripts.

    Returns:
        A result of the same kind. What does not go by gene is left whole.

    Example:
        >>> isopyro.select(result, "EX2").pooled.share.to_pandas()
        >>> isopyro.select(changes, "EX2", "EX5").transcripts
    """
    return result.select(*genes) if isinstance(result, Result) else store.select(result, *genes)
