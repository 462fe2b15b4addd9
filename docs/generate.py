"""Write the pages that are made from the code: `python docs/generate.py`. A test fails if they are out of date."""

import inspect
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import isopyro
from data.schema import GROUPS
from data.store import FORMAT_VERSION
from inference.changes.censored_gene import estimate_paper
from inference.pgseq import fit_pgseq
from models import priors

SETUP = """import numpy as np

import isopyro
from inference.changes.censored_gene import Bounds, estimate_paper
from inference.pgseq import fit_pgseq"""
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        f"isopyro.{name}": getattr(isopyro, name)
        for name in ("fit", "compare", "discover", "plan", "simulate", "load", "select", "to_anndata")
    },
    **{f"isopyro.plots.{name}": getattr(isopyro.plots, name) for name in isopyro.plots.__all__},
    "inference.pgseq.fit_pgseq": fit_pgseq,
    "inference.changes.censored_gene.estimate_paper": estimate_paper,
}


def sections(documented: Any) -> dict[str, str]:
    """A docstring's parts by their headings. The first is the `Summary`."""
    parts = re.split(r"^(\w+):\n", "Summary:\n" + inspect.cleandoc(documented.__doc__), flags=re.MULTILINE)[1:]
    return {name: inspect.cleandoc("\n" + text).strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}


def entries(section: str) -> dict[str, str]:
    """The meaning of each name in a section of arguments."""
    return dict(line.split(": ", 1) for line in re.sub(r"\n +", " ", section).splitlines())


def example(function: Callable[..., Any]) -> str:
    return re.sub(r"^(>>>|\.\.\.) ", "", sections(function)["Example"], flags=re.MULTILINE)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _function(name: str, function: Callable[..., Any]) -> list[str]:
    parts = sections(function)
    meanings = entries(parts["Args"])
    rows = [
        [
            f"`{argument}`",
            "" if parameter.default is parameter.empty else f"`{parameter.default!r}`",
            meanings[argument],
        ]
        for argument, parameter in inspect.signature(function).parameters.items()
    ]
    returns = [f"**Returns:** {parts['Returns']}"] if "Returns" in parts else []
    arguments = _table(["Argument", "Default", "Meaning"], rows)
    return [f"### `{name}`", parts["Summary"], arguments, *returns, f"```python\n{example(function)}\n```"]


def _hyperparameters(kind: Any) -> list[str]:
    defaults = {field.name: field.default for field in fields(kind)}
    shown = {name: "learned" if value is None else value for name, value in defaults.items()}
    shown |= {
        name: f"{len(value)}, from {min(value):g} to {max(value):g}"
        for name, value in shown.items()
        if isinstance(value, tuple)
    }
    rows = [[f"`{name}`", str(shown[name]), meaning] for name, meaning in entries(sections(kind)["Attributes"]).items()]
    return [f"### `{kind.__name__}`", sections(kind)["Summary"], _table(["Name", "Default", "Meaning"], rows)]


def api_page() -> list[str]:
    return [
        "# Python API",
        "An argument such as `min_tpm` is a command's flag `--min-tpm`. The examples run in order, after this:",
        f"```python\n{SETUP}\n```",
        "## Functions",
        *(part for name, function in FUNCTIONS.items() for part in _function(name, function)),
        "## Hyperparameters",
        "These dataclasses are in `models.priors`. A command's `priors` is one of them, or a dict of its names.",
        *(part for kind in vars(priors).values() if is_dataclass(kind) for part in _hyperparameters(kind)),
    ]


def fit_page() -> list[str]:
    parts = [
        f"# fit.nc, format {FORMAT_VERSION}",
        "It is an xarray `DataTree`, which ArviZ opens. Samples lie along `library`, since ArviZ reserves `sample`.\n"
        "Its attributes are the [record of the run](reference.md#what-a-result-records).",
    ]
    for name, group in GROUPS.items():
        rows = [[f"`{key}`", ", ".join(axes), meaning] for key, (axes, meaning) in group.variables.items()]
        parts += [f"## `{name}`", group.meaning, _table(["Variable", "Dimensions", "Meaning"], rows)]
    return parts


def pages() -> dict[Path, str]:
    made = {"api.md": api_page(), "fit_nc.md": fit_page()}
    notice = "<!-- Made by docs/generate.py. -->"
    return {Path(__file__).with_name(name): "\n\n".join([notice, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
