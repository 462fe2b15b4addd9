"""`fit.nc`: a NetCDF tree that ArviZ opens, written a library at a time and read lazily."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr

from data import schema
from data.annotation.transcripts import DETAILS, Annotation, with_details
from data.errors import InputError, require_file
from data.naming import named_rows, only_named, whole_genes
from data.ragged import offsets

FORMAT_VERSION = 1
SPARE_BYTES = 1 << 26
FILE = "fit.nc"


def require_room(path: Path, size: int) -> None:
    """Raise the system's error now if a file of this `size` would not fit: HDF5 crashes when a write fails."""
    with tempfile.TemporaryFile(dir=path.parent) as probe:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(probe.fileno(), 0, size)


def create(path: Path, groups: Mapping[str, xr.Dataset], attributes: Mapping[str, str | int]) -> None:
    require_room(path, SPARE_BYTES + 4 * sum(group.nbytes for group in groups.values()))
    root = xr.Dataset(attrs={"format_version": FORMAT_VERSION, **attributes})
    xr.DataTree.from_dict({"/": root, **groups}).to_netcdf(path, engine="h5netcdf")


def add_library(file: h5netcdf.File, library: int, fields: Mapping[tuple[str, str], np.ndarray]) -> None:
    """Write one library's part of each variable, by its group and name."""
    remaining = file["pooled"].dimensions["library"].size - library
    require_room(Path(file.filename), SPARE_BYTES + 4 * remaining * sum(values.size for values in fields.values()))
    for (group, name), values in fields.items():
        dimensions, meaning = schema.GROUPS[group].variables[name]
        if name not in file[group].variables:
            file[group].create_variable(name, dimensions, np.float32).attrs["description"] = meaning
        file[group][name][tuple(library if axis == "library" else slice(None) for axis in dimensions)] = values


def open_fit(path: Path | str) -> xr.DataTree:
    """A fit, from its folder or its file. Values are read when they are used."""
    path = Path(path, FILE) if Path(path).is_dir() else Path(path)
    try:
        fit = xr.open_datatree(require_file(path, "fit"), engine="h5netcdf", cache=False)
    except OSError as error:
        raise InputError(f"fit {path} is truncated or is not NetCDF: {error}") from error
    if (version := fit.attrs.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"fit {path} has format {version}, and this isopyro reads {FORMAT_VERSION}: upgrade it")
    return fit


def annotation_dataset(annotation: Annotation, transcript: np.ndarray) -> xr.Dataset:
    """`transcript` gives each of the annotation's rows its place among the fit's transcripts."""
    rows = annotation.transcripts
    by_row = {"transcript_index": transcript, "exon_count": np.diff(annotation.first_exon)}
    by_row |= {name: rows[name].to_numpy() for name in ("strand", "family")}
    # A detail that the annotation gives for no transcript is left out, as it is in all of 0.1.0's files.
    unknown = with_details(rows[["transcript_id"]]).drop(columns="transcript_id")
    by_row |= {name: rows[name].to_numpy() for name in unknown if (rows[name] != unknown[name]).any()}
    by_exon = {"exon_start": annotation.exon_start, "exon_end": annotation.exon_end}
    return schema.dataset("annotation", by_row | by_exon, {"contig": np.array(annotation.contigs, object)})


def samples_dataset(samples: pd.DataFrame) -> xr.Dataset:
    """Covariates as one table of text, so that their names need not be fit for NetCDF's variables."""
    libraries = {"library": samples.index.to_numpy(object)}
    if not samples.shape[1]:
        return xr.Dataset(coords=libraries)
    labels = libraries | {"covariate": samples.columns.to_numpy(object)}
    return schema.dataset("samples", {"covariates": samples.to_numpy(object)}, labels)


def stored_samples(fit: xr.DataTree) -> pd.DataFrame:
    """The covariates, by sample."""
    stored = fit["samples"]
    table = stored.covariates.to_pandas() if "covariates" in stored else pd.DataFrame(index=stored.library.values)
    return table.rename_axis(index="sample", columns=None).astype("str")


def library_figures(libraries: xr.Dataset) -> pd.DataFrame:
    """Those variables of the group `libraries` that are one value each, by sample."""
    return libraries.drop_dims(set(libraries.dims) - {"library"}).to_dataframe().rename_axis("sample")


def mean_position_bias(libraries: xr.Dataset) -> np.ndarray:
    """Over the libraries of the group `libraries`, at every distance (end, distance)."""
    stored = libraries.distance.values
    by_end = libraries.position_bias.mean("library").values
    return np.array([np.interp(np.arange(stored[-1] + 1), stored, of_end) for of_end in by_end])


def transcript_names(fit: xr.DataTree) -> pd.DataFrame:
    """The transcript_id, gene_id and gene_name of each of a fit's transcripts."""
    gene = fit["transcripts"].gene_index.values
    names = {
        "transcript_id": fit["transcripts"].transcript.values,
        "gene_id": fit["genes"].gene.values[gene],
        "gene_name": fit["genes"].gene_name.values[gene],
    }
    return pd.DataFrame(names)


def stored_annotation(fit: xr.DataTree) -> Annotation:
    stored = fit["annotation"]
    first = offsets(stored.exon_count.values)
    start, end = stored.exon_start.values, stored.exon_end.values
    rows = transcript_names(fit).iloc[stored.transcript_index.values].reset_index(drop=True)
    rows = rows.assign(
        strand=stored.strand.values,
        start=start[first[:-1]],
        end=end[first[1:] - 1],
        length=np.add.reduceat(end - start, first[:-1]),
        family=stored.family.values,
        **{name: stored[name].values for name in ("transcript_name", *DETAILS) if name in stored},
    )
    return Annotation(list(stored.contig.values), with_details(rows), first, start, end)


def find_genes(fit: xr.DataTree, genes: Sequence[str]) -> np.ndarray:
    """Which of a fit's genes are among these, given by name or id, or by a transcript's id."""
    named = fit["transcripts"].gene_index.values[named_rows(transcript_names(fit), genes)]
    return np.bincount(named, minlength=fit["genes"].sizes["gene"]) > 0


def select(fit: xr.DataTree, *genes: str) -> xr.DataTree:
    """The values of these genes and their transcripts. See `isopyro.select`."""
    ids = whole_genes(transcript_names(fit), genes)
    return fit.map_over_datasets(lambda group: only_named(group, ids))
