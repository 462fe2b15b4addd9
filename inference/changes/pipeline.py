"""The steps of a comparison, in order."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError, first_few
from data.groups import shares
from data.naming import named_rows
from inference.changes.effects import LEVEL
from inference.changes.formulas.design import Design
from inference.changes.libraries import library_table, library_warnings
from inference.changes.preparation.inputs import Inputs
from inference.changes.preparation.tables import Table, Tables, make_tables
from inference.engines.sampling import NutsOptions, convergence_warnings
from inference.running.methods import Method, record
from inference.running.results import Result
from inference.running.workers import Workers

if TYPE_CHECKING:
    import xarray as xr

    from inference.changes.chains import Sampler

Outcome = tuple[dict[str, pd.DataFrame], Any, "xr.DataTree | None"]  # calls by table, the priors, and the chains


class CompareSettings(NamedTuple):
    method: Method
    fold: float
    normalise: str
    adjust_batch: str | None
    genes: list[str]  # for NUTS
    nuts: NutsOptions
    censoring: dict[str, Any]  # the fields of `Bounds`
    seed: int


def _sampler(inputs: Inputs, settings: CompareSettings, chosen: np.ndarray | list[Any]) -> "Sampler":
    from inference.changes.chains import Sampler

    if not len(chosen):
        raise InputError(f"{first_few(settings.genes)} has too few fragments to be tested")
    return Sampler(settings.nuts, settings.seed, inputs.samples.index)


def _expression(inputs: Inputs, tables: Tables, design: Design, settings: CompareSettings) -> Outcome:
    from inference.changes.methods import call_changes, group_names
    from inference.engines.batching import take

    name, table = next(iter(tables.by_name.items()))
    if settings.genes:
        chosen = np.flatnonzero(named_rows(table.labels.reset_index(), settings.genes)[table.tested])
        sampler = _sampler(inputs, settings, chosen)
    support = inputs.counts.rows.support.to_numpy() if "support" in inputs.counts.rows else None
    found, chains = call_changes(settings.method, tables, design, np.log(settings.fold), support), None
    if settings.genes:
        rows, ids = take(found.rows[name], chosen), table.labels.index[table.tested][chosen]
        chains = sampler.sample(settings.method.model, rows, found.priors[name], ids, name[:-1])
        for group in chains.children.keys() & {"posterior", "prior"}:
            chains[group]["effect"] = chains[group]["effect"] / found.unit
            if "means" in chains[group]:
                chains[group] = chains[group].dataset.assign_coords(group=list(group_names(design)))
    calls = {name: each.set_axis(np.flatnonzero(tables.by_name[name].tested)) for name, each in found.calls.items()}
    return calls, found.priors, chains


def _censored(inputs: Inputs, tables: Tables, design: Design, settings: CompareSettings, workers: Workers) -> Outcome:
    from inference.changes.censored.exons import read_genes
    from inference.changes.censored.pipeline import censored_calls
    from inference.changes.censored.subjects import make_subjects, padded_genes
    from inference.changes.censored_gene import Bounds
    from inference.learning.hyperparameters import filled

    if inputs.fit is None:
        raise InputError("the censored model needs exon counts: give it a `fit`, made from BAMs or from exon counts")
    if not design.sides.all() or settings.fold > 1:
        raise InputError("the censored model compares two groups and no others, with no `fold`")
    genes = read_genes(inputs.fit, inputs.samples.index)
    labels, chains = tables.by_name["genes"].labels, None
    subjects = make_subjects(design, tables.log_size, Bounds(**settings.censoring), len(genes), settings.seed)
    method = settings.method._replace(priors=filled(settings.method.priors))
    if settings.genes:
        named = named_rows(labels.reset_index(), settings.genes)
        sampler = _sampler(inputs, settings, chosen := [exons for exons in genes if named[exons.gene]])
        rows = padded_genes(chosen, subjects, np.max([exons.lengths.shape for exons in chosen], axis=0))
        ids = labels.index[[exons.gene for exons in chosen]]
        chains = sampler.sample(method.model, rows, method.priors, ids, "gene")
    return censored_calls(method, genes, subjects, workers), {}, chains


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


def run_comparison(
    inputs: Inputs, design: Design, settings: CompareSettings, facts: dict[str, Any], workers: Workers
) -> Result:
    """Normalise, test every table by the chosen method, and check the libraries."""
    if settings.adjust_batch and settings.adjust_batch not in inputs.samples:
        raise InputError(f"the sample sheet has no column called {settings.adjust_batch}")
    batch = inputs.samples[settings.adjust_batch].to_numpy() if settings.adjust_batch else None
    tables = make_tables(inputs.counts, design.matrix, settings.normalise, batch)
    if is_censored := settings.method.name.startswith("censored"):
        calls, learned, chains = _censored(inputs, tables, design, settings, workers)
    else:
        calls, learned, chains = _expression(inputs, tables, design, settings)
    none = pd.DataFrame(columns=["log2_effect", "lower", "upper", "qvalue"], dtype=float)
    names = [name for name in tables.by_name if name != "usage" or not is_censored]
    results = {name: _whole_table(name, tables.by_name[name], calls.get(name, none), tables, design) for name in names}

    libraries = library_table(inputs.counts, tables, design.matrix, design.covariates[design.column])
    warnings = [*inputs.warnings, *library_warnings(libraries, tables, design, inputs.fit)]
    warnings += convergence_warnings(chains)
    kinds = {
        name: "number" if values.dtype != "category" else f"{values.nunique()} levels"
        for name, values in design.covariates.items()
    }
    facts = facts | {"direction": design.direction, "levels": design.levels, "covariates": kinds}
    facts |= record([settings.method], learned)
    return Result(
        _answer(results, design, settings.fold), results | {"sample_checks": libraries}, warnings, facts, chains
    )
