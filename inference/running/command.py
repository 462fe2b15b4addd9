"""What every command shares: its common options, its process settings, and how it reports a fault."""

import argparse
import inspect
import json
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from textwrap import indent
from typing import Any, NoReturn, TypeVar

from data.errors import InputError
from inference import __version__
from inference.engines.sampling import TARGET_ACCEPT, WARMUP

# The cores are shared out among tasks, so no library needs threads of its own.
ONE_THREAD = dict.fromkeys(["PJRT_NPROC", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1")
RUNNING = """
out: A folder for the results, which appear whole or not at all.
report: Whether to write `report.html` there.
seed: Of the random numbers.
threads: By default, all the cores that this job may use.
device: `"cpu"` or `"gpu"`. By default it is JAX's.
scheduler: A dask `Client`, or a scheduler's address. Its workers must share this machine's files.
"""
NUTS = """
warmup: The transitions of each NUTS chain in which it is tuned.
target_accept: NUTS's rate of acceptance. Raise it if chains diverge.
"""

Function = TypeVar("Function", bound=Callable[..., Any])


class _Assignments(argparse.Action):
    """NAME=VALUE words as a dict. A value is a number, or several with commas between."""

    def __call__(self, parser: argparse.ArgumentParser, options: argparse.Namespace, words: Any, _: Any = None) -> None:
        stated = vars(options).setdefault(self.dest, {})
        for word in words:
            name, _, text = word.partition("=")
            try:
                numbers = [float(number) for number in text.split(",")]
            except ValueError:
                parser.error(f"argument --priors: {word} is not NAME=NUMBER")
            stated[name.replace("-", "_")] = numbers if len(numbers) > 1 else numbers[0]


class Parser(argparse.ArgumentParser):
    """Options that are not given are left out, so that each default is stated once, by the Python function."""

    def __init__(self, module: str, description: str) -> None:
        super().__init__(f"python -m {module}", description=description, argument_default=argparse.SUPPRESS)
        name = module.rpartition(".")[2]
        add = self.add_argument_group("running").add_argument
        add("--out", type=Path, default=Path(f"isopyro_{name}"), metavar="DIR", help="default: %(default)s")
        add("--threads", type=int, metavar="N", help="default: all the cores that this job may use")
        add("--device", choices=["cpu", "gpu"], help="default: a GPU if JAX has one")
        add("--scheduler", metavar="ADDRESS", help="of a dask cluster that shares this machine's files")
        add("--no-report", dest="report", action="store_false", help="skip report.html")
        add("--seed", type=int, metavar="N", help="of the random numbers (default: 0)")

    def add_model_options(self, stock: Sequence[str] = (), many: bool = False) -> Any:
        """`--model`, which may be one of the `stock` names, and `--priors`. Return their group."""
        group = self.add_argument_group("model")
        choices = "".join(f"{name}, " for name in stock) + "or " * bool(stock)
        group.add_argument(
            "--model", nargs="+" if many else None, help=f"{choices}your own, as package.module:function"
        )
        group.add_argument("--priors", nargs="+", action=_Assignments, metavar="NAME=VALUE", help="hyperparameters")
        return group

    def add_nuts_options(self) -> None:
        add = self.add_argument_group("nuts").add_argument
        add("--warmup", type=int, metavar="N", help=f"transitions of each chain (default: {WARMUP})")
        add("--target-accept", type=float, metavar="P", help=f"raise it if chains diverge (default: {TARGET_ACCEPT})")

    def with_flags(self, message: str) -> str:
        """A message that names the Python function's arguments, as one that names this command's flags."""
        flags = {action.dest: action.option_strings[0] for action in self._actions}

        def flag(match: re.Match[str]) -> str:
            name, value = match.groups()
            return f"{flags[name]} {'' if value in (None, 'True') else value}".strip() if name in flags else match[0]

        return re.sub(r"`(\w+)(?:='?(\w+)'?)?`", flag, message)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see --help)\n")


class _WithFlags(logging.Formatter):
    def __init__(self, parser: Parser) -> None:
        super().__init__()
        self.parser = parser

    def format(self, record: logging.LogRecord) -> str:
        return self.parser.with_flags(super().format(record))


def documented(**passages: str) -> Callable[[Function], Function]:
    """A decorator that fills in a docstring: `{running}` with all commands' arguments, and any other `passages`."""

    def fill(function: Function) -> Function:
        indented = {name: indent(text, " " * 4).strip() for name, text in (passages | {"running": RUNNING}).items()}
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").format(**indented)
        return function

    return fill


def as_path(path: Path | str | None) -> Path | None:
    return None if path is None else Path(path)


def as_list(values: Any) -> list[Any]:
    """None, one value or several, as a list."""
    return [] if values is None else [values] if isinstance(values, str | Path | int | float) else list(values)


def provenance(command: str, options: Mapping[str, Any]) -> dict[str, str | int]:
    """What made a result: the command, the versions, and those options that are plain values."""
    if options["seed"] < 0:
        raise InputError("`seed` must be 0 or more")
    plain = str | Path | int | float | list | tuple | dict
    given = {
        name: value if isinstance(value, plain) else type(value).__name__
        for name, value in options.items()
        if value is not None and name not in ("model", "priors")
    }
    versions = {name: version(name) for name in ("jax", "numpyro", "optax", "numba")}
    return {
        "command": command,
        "options": json.dumps(given, default=str),
        "seed": options["seed"],
        "versions": json.dumps({"isopyro": __version__, **versions}),
    }


def configure_process() -> None:
    """Settings that suit a process that is ours alone. They must come before NumPy and JAX are imported."""
    for name, value in ONE_THREAD.items():
        os.environ.setdefault(name, value)


def run(parser: Parser, function: Callable[..., Any]) -> None:
    """Call `function` with the command line's options. A fault in them or in a file is one line and exit 1."""
    options = vars(parser.parse_args())
    configure_process()
    if "model" in options:
        sys.path.append(str(Path.cwd()))  # last, so that it hides no package
    log = logging.getLogger("isopyro")
    log.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(_WithFlags(parser))
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        function(**options)
    except (InputError, OSError) as error:
        sys.exit("error: " + parser.with_flags(" ".join(str(error).split())))
    except KeyboardInterrupt:
        sys.exit("error: interrupted; earlier results are untouched")
    log.info("Results are in %s", options["out"])
