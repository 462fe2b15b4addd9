"""The steps of a fit, in order."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from inference.abundance.batch import fit_batch, survey_batch
from inference.abundance.output.results import write_results
from inference.abundance.settings import FitSettings
from inference.abundance.studies.counts import Study
from inference.abundance.studies.regions import batch_rows, pilot_rows
from inference.learning.presence import PREDICTORS
from inference.learning.priors import StudyPriors, default_priors, learn_priors, typical_priors
from inference.running.methods import record
from inference.running.workers import Shared, Workers

PRIOR_ROUNDS = 2  # the first fits the pilot under default priors, which leave their mark on what it learns


def _learn_priors(study: Study, libraries: int, settings: FitSettings, scratch: Path, workers: Workers) -> StudyPriors:
    pilot = batch_rows(study.annotation, study.depth, libraries, pilot_rows(study.annotation, study.depth))
    priors = default_priors(settings.method.priors, libraries)
    for _ in range(PRIOR_ROUNDS):
        shared = map(Shared, (study, priors, settings, scratch))
        surveys = workers.map("Learning priors", survey_batch, *shared, pilot, range(len(pilot)))
        if prior_evidence := [part for survey in surveys for part in survey]:
            priors = learn_priors(settings.method.priors, prior_evidence)
    return priors


def _learned(priors: StudyPriors, libraries: int) -> dict[str, Any]:
    """The hyperparameters that all loci share, or that are typical of them."""
    typical = typical_priors(priors)
    return {
        "presence": dict(zip(PREDICTORS, priors.presence.coefficients, strict=True)),
        "concentration_scale": priors.presence.scale,
        "concentration_power": priors.presence.power,
        "unspliced_level": np.resize(typical.unspliced_level, libraries),
        "bias_variance": typical.bias_variance,
    }


def fit_study(
    study: Study,
    samples: pd.DataFrame,
    settings: FitSettings,
    attributes: Mapping[str, str | int],
    draft: Path,
    scratch: Path,
    with_tables: bool,
    workers: Workers,
) -> None:
    """Learn the priors, fit every batch under them, and write the results into `draft`."""
    priors = _learn_priors(study, len(samples), settings, scratch, workers)
    rows = batch_rows(study.annotation, study.depth, len(samples))
    shared = map(Shared, (study, priors, settings, scratch))
    batches = list(workers.map("Fitting", fit_batch, *shared, rows, range(len(rows))))
    attributes = {**attributes, **record([settings.method], _learned(priors, len(samples)))}
    write_results(study, batches, samples, settings, attributes, draft, with_tables, workers)
