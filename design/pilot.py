"""What is known before the experiment: a pilot, or the habits of a typical study."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from data.annotation import Annotation, read_annotation
from data.count_tables import CountTable
from data.errors import InputError
from data.store import stored_annotation
from inference.changes.formula import Design, make_design
from inference.changes.inputs import read_inputs
from inference.learning.priors import DEFAULT_CONCENTRATION
from models.bias import MAX_DISTANCE, MAX_FRAGMENT, Bias, gamma_lengths, no_bias

# The usual sd of log expression between replicates: rules of thumb, which a pilot should replace.
TYPICAL = {"cell-line": 0.1, "inbred": 0.2, "human": 0.4}
TYPICAL_GENES, EXPRESSED, LEVEL_SD = 20_000, 0.6, 2.0  # with no pilot; the sd is of the expressed genes' log levels
TYPICAL_READ, TYPICAL_FRAGMENT, TYPICAL_DEPTH = 100, (250.0, 60.0), 2e7


class Isoforms(NamedTuple):
    """Plausible true abundances of an annotation's rows."""

    annotation: Annotation
    molecules: np.ndarray  # (version, library, row), in any unit; versions are draws from the pilot's posterior
    spread: np.ndarray  # (row,) the sd of log shares between replicates
    length: np.ndarray  # (row,) effective


class Pilot(NamedTuple):
    counts: CountTable  # with no pilot, one library's expected counts
    design: Design | None  # None if the pilot is one group
    replicated: bool
    typical_sd: float | None  # set if there is no pilot
    isoforms: Isoforms | None
    bias: Bias
    read_length: int
    samples: pd.Index

    @property
    def depth(self) -> float:
        return float(self.counts.counts.sum(axis=0).mean())

    @property
    def sides(self) -> np.ndarray:
        """-1 for a control, 1 for a treated sample."""
        return np.full(len(self.samples), -1) if self.design is None else self.design.sides

    @property
    def matrix(self) -> np.ndarray:
        return np.ones((len(self.samples), 1)) if self.design is None else self.design.matrix


def _fitted_bias(libraries: Any) -> Bias:
    if "length_chance" not in libraries or not np.isfinite(libraries.fragment_mean).all():
        return no_bias(gamma_lengths(*TYPICAL_FRAGMENT))
    position = [
        np.interp(np.arange(MAX_DISTANCE), libraries.distance, own)
        for own in libraries.position_bias.mean("library").values
    ]
    return no_bias(libraries.length_chance.mean("library").values[: MAX_FRAGMENT + 1])._replace(
        position=np.array(position)
    )


def _fitted_isoforms(fit: Any, samples: pd.Index, most: int = 10) -> Isoforms:
    annotation = stored_annotation(fit)
    transcript = fit["annotation"].transcript_index.values
    gene = fit["transcripts"].gene_index.values
    own = {"library": samples[:12].to_numpy()}
    molecules = fit["pooled"].tpm.sel(own).values[None]
    if "posterior" in fit and fit["posterior"].sizes["transcript"] == len(gene):
        posterior = fit["posterior"].dataset.isel(chain=0, draw=slice(most)).sel(own)
        molecules = np.nan_to_num(posterior.share.values) * posterior.gene_tpm.values[..., gene]
    spread = np.nan_to_num(fit["genes"].spread.values, nan=0.15)[gene]
    length = fit["unpooled"].length.sel(own).values.mean(axis=0)
    return Isoforms(
        annotation,
        molecules[..., transcript] / np.bincount(transcript)[transcript],
        spread[transcript],
        length[transcript],
    )


def _guessed_isoforms(
    annotation: Annotation, counts: CountTable | None, spread: float, rng: np.random.Generator
) -> Isoforms:
    """Shares come from the prior, and from the counts if they are of transcripts."""
    rows = annotation.transcripts
    length = np.maximum(annotation.transcripts.length.to_numpy() - TYPICAL_FRAGMENT[0], 30)
    gene = pd.factorize(rows.gene_id)[0]
    level = np.exp(rng.normal(0, LEVEL_SD, gene.max() + 1)) * (rng.random(gene.max() + 1) < EXPRESSED)
    shape = np.full(len(rows), DEFAULT_CONCENTRATION)
    if counts is not None:
        mean = pd.Series(counts.counts.mean(axis=1), counts.rows.index)
        by_transcript = counts.rows.index.name == "transcript_id"
        own = mean.reindex(rows.transcript_id if by_transcript else rows.gene_id).fillna(0).to_numpy()
        if not own.any():
            raise InputError("the annotation has none of the count table's ids")
        level = np.bincount(gene, own / length / (1 if by_transcript else np.bincount(gene)[gene]))
        shape = shape + own * by_transcript
    molecules = rng.gamma(shape) / (length if counts is not None else 1) + 1e-12
    molecules *= (level / np.bincount(gene, molecules))[gene]
    return Isoforms(annotation, molecules[None, None].astype(np.float32), np.full(len(rows), spread), length)


def _typical(annotation: Annotation | None, typical: str, rng: np.random.Generator) -> Pilot:
    if typical not in TYPICAL:
        raise InputError(f"--typical must be one of {', '.join(TYPICAL)}, not {typical}")
    isoforms = _guessed_isoforms(annotation, None, TYPICAL[typical] / 2, rng) if annotation else None
    if isoforms is None:
        counts = np.exp(rng.normal(0, LEVEL_SD, int(TYPICAL_GENES * EXPRESSED)))
    else:
        gene = pd.factorize(isoforms.annotation.transcripts.gene_id)[0]
        counts = np.bincount(gene, isoforms.molecules[0, 0] * isoforms.length)
    table = CountTable(
        pd.DataFrame(index=pd.RangeIndex(len(counts), name="gene_id")), TYPICAL_DEPTH * counts[:, None] / counts.sum()
    )
    return Pilot(
        table,
        None,
        True,
        TYPICAL[typical],
        isoforms,
        no_bias(gamma_lengths(*TYPICAL_FRAGMENT)),
        TYPICAL_READ,
        pd.Index([]),
    )


def read_pilot(
    fit: Any,
    counts: Any,
    samples: Any,
    tx2gene: Any,
    exclude: list[str],
    annotation: Path | None,
    formula: str,
    contrast: list[str],
    typical: str,
    seed: int,
) -> Pilot:
    """The arguments are those of `design.plan.plan`. Samples of neither contrasted level are left out."""
    rng = np.random.default_rng([seed, 0])
    transcripts = read_annotation(annotation) if annotation else None
    if fit is None and counts is None and samples is None:
        return _typical(transcripts, typical, rng)
    table, sheet, fit = read_inputs(fit, counts, samples, tx2gene, exclude)
    design = None
    alike = sheet.get("condition", pd.Series(0, sheet.index))
    replicated = bool(alike.duplicated().any())
    if formula != "~ condition" or contrast or (alike.nunique() > 1 and replicated):
        design = make_design(sheet, formula, contrast)
        replicated = True
        if design.levels is None:
            raise InputError(f"a plan compares two groups, but {design.column} is a number")
        if not design.sides.all():
            table = table.take(columns=np.flatnonzero(design.sides))
            sheet = sheet[design.sides != 0]
            design = make_design(sheet, formula, [design.column, *design.levels])
    if fit is None:
        isoforms = _guessed_isoforms(transcripts, table, 0.15, rng) if transcripts else None
        return Pilot(
            table,
            design,
            replicated,
            None,
            isoforms,
            no_bias(gamma_lengths(*TYPICAL_FRAGMENT)),
            TYPICAL_READ,
            sheet.index,
        )
    libraries = fit["libraries"].dataset.sel(library=sheet.index.to_numpy())
    read_length = int(libraries.read_length.mean()) if np.isfinite(libraries.fragment_mean).all() else TYPICAL_READ
    return Pilot(
        table,
        design,
        replicated,
        None,
        _fitted_isoforms(fit, sheet.index),
        _fitted_bias(libraries),
        read_length,
        sheet.index,
    )
