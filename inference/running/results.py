"""A command's result as named tables, which display in a notebook and reload from their folder."""

import json
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from data.errors import InputError
from data.naming import GENE_COLUMNS, ID_COLUMNS, only_named, whole_genes
from data.tables.writing import as_written, write_table

if TYPE_CHECKING:
    import xarray as xr

POSTERIOR = "posterior.nc"


@dataclass(frozen=True)
class Result:
    """Each table is also an attribute: `result.genes`."""

    answer: str  # in a sentence or two
    tables: dict[str, pd.DataFrame]
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # the command, its options, versions and what it learned
    posterior: "xr.DataTree | None" = None  # for ArviZ

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in self.__dict__.get("tables", {}):
            raise AttributeError(name)
        return self.tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        return "\n".join([self.answer, *self.warnings, "Tables: " + ", ".join(self.tables)])

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{escape(line)}</p>" for line in [*self.answer.splitlines(), *self.warnings])
        parts = (
            f"<details{' open' * (not index)}><summary>{name}: {len(table):,} rows</summary>"
            f"{table.head(12).to_html(float_format='{:.3g}'.format, na_rep='')}</details>"
            for index, (name, table) in enumerate(self.tables.items())
        )
        return text + "".join(parts)

    def select(self, *genes: str) -> "Result":
        """The rows of these genes and of their transcripts, and their chains. See `isopyro.select`."""
        names = {name: table.reset_index().filter(GENE_COLUMNS) for name, table in self.tables.items()}
        ids = whole_genes(pd.concat([pd.DataFrame(), *names.values()]), genes)
        kept = {
            name: self.tables[name][rows.filter(ID_COLUMNS).isin(ids).any(axis=1).to_numpy()]
            for name, rows in names.items()
            if rows.shape[1]
        }
        posterior = (
            None if self.posterior is None else self.posterior.map_over_datasets(lambda group: only_named(group, ids))
        )
        return Result(self.answer, self.tables | kept, self.warnings, self.facts, posterior)

    def save(self, folder: Path) -> None:
        indexes, texts = {}, {}
        for name, table in self.tables.items():
            indexes[name] = [level for level in table.index.names if level]
            flat = table.reset_index(drop=not indexes[name], allow_duplicates=True)
            texts[name] = [str(column) for column, kind in flat.dtypes.items() if kind in ("str", "object", "category")]
            write_table(folder / f"{name}.tsv", flat)
        described = {
            "answer": self.answer,
            "warnings": self.warnings,
            "facts": self.facts,
            "indexes": indexes,
            "texts": texts,
        }
        (folder / f"{self.facts['command']}.json").write_text(json.dumps(described, indent=1))
        if self.posterior is not None:
            self.posterior.to_netcdf(folder / POSTERIOR, engine="h5netcdf")


def load_result(folder: Path | str, command: str) -> Result:
    """What `command` wrote in a folder."""
    if not (path := Path(folder, f"{command}.json")).is_file():
        raise InputError(f"{folder} holds no result of {command}")
    described = json.loads(path.read_text())
    tables = {}
    posterior = None
    for name, index in described["indexes"].items():
        texts = described["texts"][name]
        table = pd.read_csv(
            path.with_name(f"{name}.tsv"),
            sep="\t",
            dtype=dict.fromkeys(texts, "str"),
            keep_default_na=False,
            na_values="",
        )
        table[texts] = table[texts].map(as_written, na_action="ignore")
        table = table.rename(columns=as_written)
        tables[name] = table.set_index(index) if index else table
    if path.with_name(POSTERIOR).exists():
        import xarray as xr

        posterior = xr.load_datatree(path.with_name(POSTERIOR), engine="h5netcdf")
    return Result(described["answer"], tables, described["warnings"], described["facts"], posterior)
