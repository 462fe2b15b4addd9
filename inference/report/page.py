"""One page that needs no network. The template escapes every value."""

import json
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader

from inference.running.results import Result

TOP_ROWS = 300


class Contents(NamedTuple):
    title: str
    figures: Iterable[tuple[str, Any]]  # captions and figures
    tables: dict[str, pd.DataFrame]  # by caption, the best rows first


def _cell(value: Any) -> tuple[str, float | None]:
    """Its text, and the number that it sorts by."""
    if pd.isna(value):
        return "", None
    if isinstance(value, str | bool | np.bool_):
        return value if isinstance(value, str) else "yes" if value else "no", None
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}", float(value)


def _table(caption: str, table: pd.DataFrame) -> dict[str, Any]:
    shown = (
        table[:TOP_ROWS].reset_index(drop=table.index.names == [None], allow_duplicates=True).dropna(axis=1, how="all")
    )
    if {"gene_name", "gene_id"} <= set(shown.columns) and shown.gene_name.eq(shown.gene_id).all():
        shown = shown.drop(columns="gene_name")
    rows = [list(map(_cell, row)) for row in shown.itertuples(index=False)]
    return {
        "caption": caption,
        "columns": [str(name).replace("_", " ") for name in shown.columns],
        "rows": rows,
        "total": len(table),
    }


def write_report(path: Path, result: Result, contents: Contents) -> None:
    template = Environment(loader=PackageLoader("inference.report", ""), autoescape=True).get_template("page.html")
    facts = {name: json.loads(result.facts[name]) for name in ("options", "versions")}
    text = template.render(
        title=contents.title,
        result=result,
        figures=[(caption, b64encode(figure._repr_png_()).decode()) for caption, figure in contents.figures],
        tables=[_table(*entry) for entry in contents.tables.items()],
        **facts,
    )
    path.write_text(text, "utf-8")
