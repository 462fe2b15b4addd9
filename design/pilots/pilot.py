"""What is known before the experiment: a pilot, or the habits of a typical study."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from data.annotation.transcripts import Annotation
from data.errors import InputError, first_few, require_choice
from data.groups import totals
from data.store import mean_position_bias
from data.tables.count_tables import CountTable
from design.options import TYPICAL_SDS
from design.pilots.isoforms import (
    EXPRESSED,
    LEVEL_SD,
    TYPICAL_FRAGMENT,
    TYPICAL_SPREAD,
    Isoforms,
    fitted_isoforms,
    guessed_isoforms,
)
from inference.changes.formulas.design import Design, make_designs, of_one_group
from inference.changes.formulas.terms import read_terms
from inference.changes.preparation.inputs import Inputs
from models.geometry.bias import Bias, gamma_lengths, no_bias

log = logging.getLogger("isopyro")

TYPICAL_GENES, TYPICAL_READ, TYPICAL_DEPTH = 20_000, 100, 2e7


class Pilot(NamedTuple):
    counts: CountTable  # with no pilot, one library's expected counts
    samples: pd.Index
    isoforms: Isoforms | None
    design: Design | None = None  # None if the pilot is one group
    replicated: bool = True
    typical_sd: float = 0.0  # of log expression between replicates; set if there is no pilot
    bias: Bias = no_bias(gamma_lengths(*TYPICAL_FRAGMENT))
    read_length: int = TYPICAL_READ

    @property
    def depth(self) -> float:
        return float(self.counts.counts.sum(axis=0).mean())

    @property
    def treated(self) -> np.ndarray:
        return np.zeros(len(self.samples), bool) if self.design is None else self.design.sides > 0

    @property
    def group_sizes(self) -> np.ndarray:
        """Its controls and its treated samples."""
        return np.bincount(self.treated, minlength=2)

    @property
    def analysed(self) -> Design:
        """Its design, or else that of one group."""
        return self.design or of_one_group(len(self.samples))


def typical_pilot(annotation: Annotation | None, typical: str, rng: np.random.Generator) -> Pilot:
    require_choice("typical", typical, TYPICAL_SDS)
    if annotation is None:
        isoforms = None
        counts = np.exp(rng.normal(0, LEVEL_SD, int(TYPICAL_GENES * EXPRESSED)))
    else:
        isoforms = guessed_isoforms(annotation, None, TYPICAL_SDS[typical] / 2, rng)
        counts = totals(pd.factorize(annotation.transcripts.gene_id)[0], isoforms.molecules[0, 0] * isoforms.length)
    rows = pd.DataFrame(index=pd.RangeIndex(len(counts), name="gene_id"))
    table = CountTable(rows, TYPICAL_DEPTH * counts[:, None] / counts.sum())
    return Pilot(table, pd.Index([]), isoforms, typical_sd=TYPICAL_SDS[typical])


def _with_protocol(pilot: Pilot, libraries: xr.Dataset) -> Pilot:
    """With the mean read length and bias of a fit's `libraries`, as far as they tell of short reads."""
    if not np.isfinite(libraries.fragment_mean).all():
        return pilot
    pilot = pilot._replace(read_length=int(libraries.read_length.mean()))
    if "length_chance" not in libraries:  # an exon table's
        return pilot
    position = mean_position_bias(libraries)
    return pilot._replace(bias=no_bias(libraries.length_chance.mean("library").values)._replace(position=position))


def real_pilot(
    inputs: Inputs, annotation: Annotation | None, formula: str, contrast: list[str], rng: np.random.Generator
) -> Pilot:
    """Samples of neither contrasted level are left out, and so is a copy of another, which is no replicate."""
    counts, sheet, fit = inputs
    if (copies := pd.Index(library.tobytes() for library in counts.counts.T).duplicated()).any():
        log.warning("Sample %s has the very counts of another, so it is left out", first_few(sheet.index[copies]))
        counts, sheet = counts.take(columns=np.flatnonzero(~copies)), sheet[~copies]
    condition = sheet.get("condition", pd.Series(0, sheet.index))
    replicated = bool(condition.duplicated().any())
    design = None
    if formula != "~ condition" or contrast or (condition.nunique() > 1 and replicated):
        asked = contrast or read_terms(formula, list(sheet.columns)).last_column
        design, replicated = make_designs(sheet, formula, [asked])[0].first(), True
        if design.levels is None:
            raise InputError(f"a plan compares two groups, and not {design.question.words}")
        if design.subject is not None:
            raise InputError("a plan takes no random effect")
        if not design.sides.all():
            counts = counts.take(columns=np.flatnonzero(design.sides))
            sheet = sheet[design.sides != 0]
            (design,) = make_designs(sheet, formula, [[design.column, *design.levels]])
        log.info("%s", design.reading)
    for warning in inputs.warnings:
        log.warning("%s", warning)
    if fit is None:
        isoforms = guessed_isoforms(annotation, counts, TYPICAL_SPREAD, rng) if annotation else None
        return Pilot(counts, sheet.index, isoforms, design, replicated)
    pilot = Pilot(counts, sheet.index, fitted_isoforms(fit, sheet.index), design, replicated)
    return _with_protocol(pilot, fit["libraries"].dataset.sel(library=sheet.index.to_numpy()))
