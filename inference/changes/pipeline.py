"""The steps of a comparison, in order."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.groups import shares
from data.naming import named_rows
from inference.changes.formulas.design import Design
from inference.changes.libraries import library_table, library_warnings
from inference.changes.preparation.inputs import Inputs
from inference.changes.preparation.tables import Table, Tables, make_tables
from inference.changes.verdicts import LEVEL
from inference.running.results import Result
from inference.running.workers import Workers

if TYPE_CHECKING:
    import xarray as xr

    from inference.changes.methods import Chosen


class Choices(NamedTuple):
    model: str
    fold: float
    normalise: str
    adjust_batch: str | None
    genes: list[str]  # for NUTS
    censoring: dict[str, Any]  # the fields of `Bounds`
    seed: int


def _chosen(tables: Tables, choices: Choices) -> "Chosen | None":
    if not choices.genes:
        return None
    import xarray as xr

    from inference.changes.methods import Chosen

    name, table = next(iter(tables.by_name.items()))
    if not len(rows := np.flatnonzero(named_rows(table.labels.reset_index(), choices.genes)[table.tested])):
        raise InputError(f"{first_few(choices.genes)} has too few fragments to be tested")
    return Chosen(
        name, rows, xr.DataArray(table.labels.index[table.tested][rows].to_numpy(object), dims=name[:-1]), choices.seed
    )


def _censored(
    inputs: Inputs, tables: Tables, design: Design, choices: Choices, workers: Workers
) -> tuple[dict[str, pd.DataFrame], "xr.DataTree | None"]:
    from inference.changes.censored import pipeline as censored
    from inference.changes.censored.exons import read_genes
    from inference.changes.censored_gene import Bounds

    if inputs.fit is None:
        raise InputError("the censored model needs exon counts: give it --fit, made from BAMs or with --exon-counts")
    if not design.sides.all() or choices.fold > 1:
        raise InputError("the censored model compares two groups and no others, with no --fold")
    genes = read_genes(inputs.fit, inputs.samples.index)
    labels = tables.by_name["genes"].labels
    study = censored.make_study(
        design, tables.log_size, Bounds(**choices.censoring), choices.model == "censored-nb", len(genes), choices.seed
    )
    named, chains = named_rows(labels.reset_index(), choices.genes), None
    if choices.genes:
        from inference.changes.chains import censored_chains

        if not (own := [exons for exons in genes if named[exons.gene]]):
            raise InputError(f"{first_few(choices.genes)} has too few fragments to be tested")
        chains = censored_chains(own, study, labels.index[[exons.gene for exons in own]], choices.seed)
    return censored.censored_calls(genes, study, workers), chains


def _whole_table(name: str, table: Table, calls: pd.DataFrame, tables: Tables, design: Design) -> pd.DataFrame:
    """Every row, the best first. `calls` is indexed by row number."""
    whole = calls.reindex(range(len(table.labels))).set_axis(table.labels.index)
    reason = pd.Series("too few fragments", whole.index).where(whole.log2_effect.isna())
    measured = tables.measured(name)
    described = {"mean_count": (measured.fragments / np.exp(tables.log_size)).mean(axis=1)}
    if name == "usage" and tables.gene is not None:
        reason[np.bincount(tables.gene)[tables.gene] == 1] = "the gene has one isoform"
        if design.levels:
            for label, side in [("share_reference", -1), ("share", 1)]:
                described[label] = shares(tables.gene, measured.molecules[:, design.sides == side].sum(axis=1))
    whole = pd.concat(
        [table.labels, whole.assign(**described, reason=whole.get("reason", reason).fillna(reason))], axis=1
    )
    if name != "transcripts":  # a transcript of no known gene is no gene, and has no usage
        whole = whole[whole.index.notna() & whole.get("gene_id", whole.index).notna()]
    return whole.iloc[np.lexsort((-whole.log2_effect.abs(), whole.qvalue))]


def _answer(results: dict[str, pd.DataFrame], design: Design, fold: float) -> str:
    counts = []
    for name, table in results.items():
        called = table[table.qvalue < LEVEL]
        if name == "usage":
            counts.append(f"{called.gene_id.nunique():,} genes' isoform usage")
        else:
            counts.append(f"{len(called):,} of {table.qvalue.count():,} {name} ({(called.log2_effect > 0).sum():,} up)")
    size = f" by more than {fold:g}-fold" if fold > 1 else ""
    return f"Changed{size} at q < {LEVEL}: {'; '.join(counts)}. Effects are {design.direction}. {design.reading}"


def run_comparison(inputs: Inputs, design: Design, choices: Choices, facts: dict[str, Any], workers: Workers) -> Result:
    if choices.adjust_batch and choices.adjust_batch not in inputs.samples:
        raise InputError(f"the sample sheet has no column called {choices.adjust_batch}")
    batch = inputs.samples[choices.adjust_batch].to_numpy() if choices.adjust_batch else None
    tables = make_tables(inputs.counts, design.matrix, choices.normalise, batch)
    if choices.model.startswith("censored"):
        calls, chains = _censored(inputs, tables, design, choices, workers)
    else:
        from inference.changes.methods import call_changes

        support = inputs.counts.rows.support.to_numpy() if "support" in inputs.counts.rows else None
        calls, chains = call_changes(
            choices.model, tables, design, np.log(choices.fold), support, _chosen(tables, choices)
        )
        calls = {name: table.set_axis(np.flatnonzero(tables.by_name[name].tested)) for name, table in calls.items()}
    none = pd.DataFrame(columns=["log2_effect", "lower", "upper", "qvalue"], dtype=float)
    names = [name for name in tables.by_name if name != "usage" or not choices.model.startswith("censored")]
    results = {name: _whole_table(name, tables.by_name[name], calls.get(name, none), tables, design) for name in names}

    libraries = library_table(inputs.counts, tables, design.matrix, design.covariates[design.column])
    warnings = [*inputs.warnings, *library_warnings(libraries, tables, design, inputs.fit)]
    if chains is not None:
        chains = chains.map_over_datasets(
            lambda own: own.assign_coords(library=libraries.index.to_numpy(object)) if "library" in own.dims else own
        )
    kinds = {
        name: "number" if values.dtype != "category" else f"{values.nunique()} levels"
        for name, values in design.covariates.items()
    }
    facts = facts | {"direction": design.direction, "levels": design.levels, "covariates": kinds}
    return Result(
        _answer(results, design, choices.fold), results | {"sample_checks": libraries}, warnings, facts, chains
    )
