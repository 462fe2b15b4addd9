"""The steps of a comparison, in order."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from data.count_tables import CountTable
from data.errors import InputError, first_few
from inference.changes.components import principal_components
from inference.changes.contrasts import noisiness
from inference.changes.formula import Design
from inference.changes.inputs import Inputs
from inference.changes.tables import Table, Tables, make_tables
from inference.changes.verdicts import LEVEL
from inference.running.results import Result
from inference.running.workers import Workers

if TYPE_CHECKING:
    import xarray as xr

    from inference.changes.methods import Chosen

OUTLIER = 3.0  # times the usual library's variance


class Choices(NamedTuple):
    model: str
    fold: float
    normalise: str
    adjust_batch: str | None
    genes: list[str]  # for NUTS
    censoring: dict[str, Any]  # the fields of `Bounds`
    seed: int


def _named(labels: pd.DataFrame, genes: list[str]) -> np.ndarray:
    names = labels.reset_index().isin(genes)
    if missing := sorted(set(genes) - set(labels.reset_index()[names.any(axis=1)].to_numpy().ravel())):
        raise InputError(f"there is no gene called {first_few(missing)}")
    return names.any(axis=1).to_numpy()


def _chosen(tables: Tables, choices: Choices) -> "Chosen | None":
    if not choices.genes:
        return None
    import xarray as xr

    from inference.changes.methods import Chosen

    name, table = next(iter(tables.by_name.items()))
    if not len(rows := np.flatnonzero(_named(table.labels, choices.genes)[table.tested])):
        raise InputError(f"{first_few(choices.genes)} has too few fragments to be tested")
    return Chosen(
        name, rows, xr.DataArray(table.labels.index[table.tested][rows].to_numpy(object), dims=name[:-1]), choices.seed
    )


def _censored(
    inputs: Inputs, tables: Tables, design: Design, choices: Choices, workers: Workers
) -> tuple[dict[str, pd.DataFrame], "xr.DataTree | None"]:
    from inference.changes import censored
    from inference.changes.censored_gene import Bounds

    if inputs.fit is None:
        raise InputError("the censored model needs exon counts: give it --fit, made from BAMs or with --exon-counts")
    if not design.sides.all() or choices.fold > 1:
        raise InputError("the censored model compares two groups and no others, with no --fold")
    genes = censored.read_genes(inputs.fit, inputs.samples.index)
    labels = tables.by_name["genes"].labels
    study = censored.make_study(
        design, tables.log_size, Bounds(**choices.censoring), choices.model == "censored-nb", len(genes), choices.seed
    )
    named, chains = _named(labels, choices.genes), None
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
    measured = tables.by_name["transcripts" if name == "usage" else name].measured
    described = {"mean_count": (measured.fragments / np.exp(tables.log_size)).mean(axis=1)}
    if name == "usage" and tables.gene is not None:
        reason[np.bincount(tables.gene)[tables.gene] == 1] = "the gene has one isoform"
        molecules = measured.fragments * np.exp(-measured.log_length)  # type: ignore[union-attr]
        for label, side in [("share_reference", -1), ("share", 1)] * (design.levels is not None):
            own = molecules[:, design.sides == side].sum(axis=1)
            described[label] = own / np.where((total := np.bincount(tables.gene, own)[tables.gene]) > 0, total, np.nan)
    whole = pd.concat(
        [table.labels, whole.assign(**described, reason=whole.get("reason", reason).fillna(reason))], axis=1
    )
    return whole.iloc[np.lexsort((-whole.log2_effect.abs(), whole.qvalue))]


def library_table(counts: CountTable, tables: Tables, design: np.ndarray, group: pd.Series) -> pd.DataFrame:
    rows = tables.coarsest_rows
    noise = noisiness(rows, design)
    places = principal_components(rows.values[rows.level >= min(0.3, rows.level.max())])
    columns = {
        "group": group.astype("str"),
        "fragments": counts.counts.sum(axis=0),
        "size_factor": np.exp(tables.log_size),
    }
    columns |= {"noisiness": noise, "outlier": noise > OUTLIER, "pc1": places[:, 0], "pc2": places[:, 1]}
    return pd.DataFrame(columns, group.index)


def _answer(results: dict[str, pd.DataFrame], design: Design, fold: float) -> str:
    counts = []
    for name, table in results.items():
        called = table[table.qvalue < LEVEL]
        if name == "usage":
            counts.append(f"{called.gene_id.nunique():,} genes' isoform usage")
        else:
            counts.append(f"{len(called):,} of {table.qvalue.count():,} {name} ({(called.log2_effect > 0).sum():,} up)")
    size = f" by more than {fold:g}-fold" if fold > 1 else ""
    return f"Changed{size} at q < {LEVEL}: {'; '.join(counts)}. Effects are {design.direction}."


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
    warnings = []
    for sample, noise in libraries.noisiness[libraries.outlier].items():
        warnings.append(
            f"Sample {sample} is an outlier, with {noise:.1f} times the usual variance. It costs power: "
            f"consider --exclude."
        )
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
