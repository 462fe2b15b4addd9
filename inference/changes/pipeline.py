"""The steps of a comparison, in order."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from data.errors import InputError, first_few
from data.naming import named_rows
from inference.changes.formulas.design import Design
from inference.changes.libraries import library_table, library_warnings
from inference.changes.output import Calls, answer, result_tables, stabilised_tables
from inference.changes.preparation.inputs import Inputs
from inference.changes.preparation.normalisation import Normalisation
from inference.changes.preparation.tables import Tables, make_tables
from inference.engines.sampling import NutsOptions, convergence_warnings
from inference.running.methods import Method, record
from inference.running.results import Result
from inference.running.workers import Workers

if TYPE_CHECKING:
    import xarray as xr

    from inference.changes.chains import Sampler


class Outcome(NamedTuple):
    """Of one contrast."""

    calls: Calls
    priors: dict[str, Any]  # as they were learned, by table
    chains: "xr.DataTree | None"


class CompareSettings(NamedTuple):
    method: Method
    fold: float
    normalisation: Normalisation
    genes: list[str]  # for NUTS
    nuts: NutsOptions
    censoring: dict[str, Any]  # the fields of `Bounds`
    seed: int


def _sampler(inputs: Inputs, settings: CompareSettings, chosen: np.ndarray | list[Any]) -> "Sampler":
    from inference.changes.chains import Sampler

    if not len(chosen):
        raise InputError(f"{first_few(settings.genes)} has too few fragments to be tested")
    return Sampler(settings.nuts, settings.seed, inputs.samples.index)


def _expression(inputs: Inputs, tables: Tables, designs: list[Design], settings: CompareSettings) -> list[Outcome]:
    from inference.changes.methods import call_changes, group_names
    from inference.engines.batching import take

    name, table = next(iter(tables.by_name.items()))
    if settings.genes:
        chosen = np.flatnonzero(named_rows(table.labels.reset_index(), settings.genes)[table.tested])
        sampler = _sampler(inputs, settings, chosen)
    fits, chains = call_changes(settings.method, tables, designs, np.log(settings.fold)), None
    if settings.genes:
        (found,), ids = fits, table.labels.index[table.tested][chosen]
        chains = sampler.sample(
            settings.method.model, take(found.rows[name], chosen), found.priors[name], ids, name[:-1]
        )
        for group in chains.children.keys() & {"posterior", "prior"}:
            chains[group]["effect"] = chains[group]["effect"] / found.unit
            if "means" in chains[group]:
                chains[group] = chains[group].dataset.assign_coords(group=list(group_names(designs[0])))
    numbers = {name: np.flatnonzero(table.tested) for name, table in tables.by_name.items()}
    return [
        Outcome({name: calls.set_axis(numbers[name]) for name, calls in fit.calls.items()}, fit.priors, chains)
        for fit in fits
    ]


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
    return Outcome(censored_calls(method, genes, subjects, workers), {}, chains)


def _as_the_method_can(designs: list[Design], settings: CompareSettings) -> list[Design]:
    """Only the default model tests several comparisons at once, or takes a random effect."""
    if settings.genes and len(designs) > 1:
        raise InputError("`genes` are sampled under one `contrast` at a time")
    if settings.method.name == "default":
        return designs
    if designs[0].subject is not None:
        raise InputError("only the default `model` takes a random effect")
    return [design.first() for design in designs]


def _facts(designs: list[Design]) -> dict[str, Any]:
    """`direction` and `levels` are those of the first contrast."""
    kinds = {
        name: "number" if values.dtype != "category" else f"{values.nunique()} levels"
        for name, values in designs[0].covariates.items()
    }
    contrasts = {
        design.question.name: {"tested": design.question.words, "direction": design.direction, "levels": design.levels}
        for design in designs
    }
    return {"direction": designs[0].direction, "levels": designs[0].levels, "covariates": kinds, "contrasts": contrasts}


def run_comparison(
    inputs: Inputs, designs: list[Design], settings: CompareSettings, facts: dict[str, Any], workers: Workers
) -> Result:
    """Normalise, test every table for each contrast by the chosen method, and check the libraries."""
    designs = _as_the_method_can(designs, settings)
    tables, first = make_tables(inputs.counts, designs, settings.normalisation), designs[0]
    if is_censored := settings.method.name.startswith("censored"):
        outcomes = [_censored(inputs, tables, design, settings, workers) for design in designs]
    else:
        outcomes = _expression(inputs, tables, designs, settings)
    names = [name for name in tables.by_name if name != "usage" or not is_censored]
    results = result_tables(tables, names, designs, [outcome.calls for outcome in outcomes])

    libraries, explained = library_table(inputs.counts, tables, first, first.covariates[first.column])
    warnings = [*inputs.warnings, *library_warnings(libraries, tables, first, inputs.fit)]
    warnings += convergence_warnings(outcomes[0].chains)
    learned = {design.question.name: outcome.priors for design, outcome in zip(designs, outcomes, strict=True)}
    facts = facts | _facts(designs) | {"variance_explained": explained}
    facts |= record([settings.method], learned if len(designs) > 1 else outcomes[0].priors)
    others = {"sample_checks": libraries} | stabilised_tables(tables, first, inputs.samples.index)
    return Result(answer(results, designs, settings.fold), results | others, warnings, facts, outcomes[0].chains)
