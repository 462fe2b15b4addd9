"""The one error that bad input raises."""

from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path


class InputError(ValueError):
    """A fault in the user's files or options. Its message is one line that names the cause.

    It names an argument as `draws` or `draws=0`, backticks and all. A command turns that into its flag.
    """


def require_file(path: Path, role: str) -> Path:
    """Return `path` if it is a file with something in it."""
    if not path.is_file():
        raise InputError(f"{role} {path} {'is a folder' if path.is_dir() else 'does not exist'}")
    if path.stat().st_size == 0:
        raise InputError(f"{role} {path} is empty")
    return path


def require_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"`{option}` must be one of {', '.join(choices)}, not {value}")


def first_few(names: Iterable[object]) -> str:
    """Up to three names, for a message."""
    shown = [str(name) for name in islice(names, 4)]
    return ", ".join(shown[:3]) + (", ..." if len(shown) > 3 else "")
