"""Fitted batches to `fit.nc` and the tables, a library at a time."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr

from data import store
from data.errors import InputError, first_few
from inference.abundance.batch import FittedBatch
from inference.abundance.output import stored, tables
from inference.abundance.output.catalogue import Catalogue, make_catalogue
from inference.abundance.output.summaries import read_library, summarise
from inference.abundance.paralogues import Paralogues
from inference.abundance.settings import FitSettings
from inference.abundance.studies.counts import Study
from inference.engines.sampling import CHAINS
from inference.running.workers import Shared, Workers

log = logging.getLogger("isopyro")


class LibraryTask(NamedTuple):
    """What the task of every library needs."""

    paths: list[Path]
    rows: np.ndarray
    catalogue: Catalogue
    kept: np.ndarray  # (chain, draw)
    layout: tables.TableLayout | None  # if tables are wanted
    paralogues: Paralogues | None
    seed: int


def _finish_library(task: LibraryTask, library: int, sample: str, depth: float) -> dict[tuple[str, str], np.ndarray]:
    records = read_library(task.paths, library)
    if task.paralogues:
        task.paralogues.add_uncertainty(records, library, task.rows, task.seed)
    summary = summarise(records, task.rows, task.catalogue, task.kept.ravel())
    end_use = dict(zip(("use", "lower", "upper"), read_library(task.paths, library, ".ends").T, strict=True))
    if task.layout:
        tables.write_library(task.layout, library, sample, summary, end_use, depth)
    fields = {(f"{kind}s", "counts"): read_library(task.paths, library, f".{kind}s") for kind in ("exon", "junction")}
    fields |= {("ends", name): values for name, values in end_use.items()}
    fields |= {("pooled", name): values for name, values in summary.pooled.items()}
    fields |= {("unpooled", name): values for name, values in summary.unpooled.items()}
    fields |= {("posterior", name): draws.T.reshape(*task.kept.shape, -1) for name, draws in summary.kept.items()}
    return {key: values for key, values in fields.items() if values.size}


def _skeleton(
    study: Study,
    batches: list[FittedBatch],
    task: LibraryTask,
    traits: pd.DataFrame,
    genes: pd.DataFrame,
    samples: pd.DataFrame,
    pool: bool,
) -> dict[str, xr.Dataset]:
    catalogue = task.catalogue
    libraries = {"library": samples.index.to_numpy(object)}
    names = libraries | {
        "transcript": catalogue.transcripts.index.to_numpy(object),
        "gene": genes.index.to_numpy(object),
    }
    support = traits.support.groupby(catalogue.transcript).max().to_numpy(np.float32)
    pooled = {"note": stored.POOLED if pool else stored.UNPOOLED}
    groups = {
        "pooled": xr.Dataset(coords=names, attrs=pooled),
        "unpooled": xr.Dataset(coords=names, attrs={"note": stored.UNPOOLED}),
        "samples": store.samples_dataset(samples),
        "transcripts": stored.dataset(catalogue.transcripts.assign(support=support), "transcript"),
        "genes": stored.dataset(genes, "gene"),
        "annotation": store.annotation_dataset(study.annotation, catalogue.transcript),
    }
    for kind in ("exon", "junction"):
        table = pd.concat([getattr(batch, f"{kind}s") for batch in batches], ignore_index=True)
        groups[f"{kind}s"] = stored.dataset(table, kind).assign_coords(libraries)
    if task.kept.size:
        sampled = {"chain": np.arange(len(task.kept)), "draw": np.arange(task.kept.shape[1])}
        groups["posterior"] = xr.Dataset(coords=sampled | names, attrs=pooled)
    return groups


def write_results(
    study: Study,
    batches: list[FittedBatch],
    samples: pd.DataFrame,
    settings: FitSettings,
    attributes: Mapping[str, str | int],
    out: Path,
    with_tables: bool,
    workers: Workers,
) -> None:
    """`samples` has each library's covariates."""
    traits = pd.concat([batch.traits for batch in batches])
    rows, traits = traits.index.to_numpy(), traits.sort_index()
    group = traits.group.to_numpy()
    catalogue = make_catalogue(study.annotation, study.paralogues.grouped(group) if study.paralogues else group)
    genes = stored.gene_table(catalogue, traits)
    libraries = study.describe(np.sum([batch.fates for batch in batches], axis=0))
    depth = (libraries.assigned + libraries.get("multi_mapped", 0)).values
    if not depth.all():
        raise InputError(
            f"no fragment of sample {first_few(samples.index[depth == 0])} lies on an annotated transcript"
        )
    chains = [locus for batch in batches for locus in batch.chains]
    kept = stored.kept_draws(0 if chains else settings.draws, CHAINS if settings.nuts else 1, len(samples) * len(rows))
    ends = None if batches[0].ends is None else pd.concat([batch.ends for batch in batches], ignore_index=True)
    layout = None
    if with_tables:
        layout = tables.make_layout(
            out,
            batches[0].path.parent,
            catalogue,
            genes.bias_shape.to_numpy(),
            tables.end_labels(ends, study.annotation.contigs),
            settings.pool,
        )
    task = LibraryTask(
        [batch.path for batch in batches], rows, catalogue, kept, layout, study.paralogues, settings.seed
    )
    numbers = range(len(samples))
    finished = workers.map("Summarising", _finish_library, Shared(task), numbers, samples.index, depth / depth[0])

    names = samples.index.to_numpy(object)
    groups = _skeleton(study, batches, task, traits, genes, samples, settings.pool)
    groups["libraries"] = libraries.assign_coords(library=names)
    if ends is not None:
        groups["ends"] = stored.dataset(ends, "end").set_coords("end_gene").assign_coords(library=names)
    store.create(out / store.FILE, groups, attributes)
    with h5netcdf.File(out / store.FILE, "a") as file:
        for library, fields in enumerate(finished):
            store.add_library(file, library, fields)
        gene_tpm = file["pooled"]["gene_tpm"][...]
    if chains and settings.chosen is not None:
        for name, dataset in stored.chain_groups(chains, settings.chosen, catalogue, names, gene_tpm).items():
            dataset.to_netcdf(out / store.FILE, "a", group=name, engine="h5netcdf")
    elif settings.chosen is not None:
        log.warning("None of the chosen genes has fragments, so fit.nc holds the usual draws of all genes")
    if layout:
        tables.finish_tables(layout, store.library_figures(groups["libraries"]), genes)
