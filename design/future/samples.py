"""The samples that a design adds to its pilot, and the design that analyses them together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from design.pilots.pilot import Pilot
from design.proposals import Proposal
from inference.changes.formulas.design import Design, of_two_groups
from inference.running.methods import Method

Rule = Callable[[pd.DataFrame], "np.ndarray | pd.Series"]  # from a table of `compare`'s, which rows to call


class Analysis(NamedTuple):
    """How the study will be run and analysed. `method` makes the calls, and the rest are arguments of `plan`."""

    method: Method = Method("default")
    fold: float = 1.0
    rule: Rule | None = None
    fresh: bool = True
    dropout: float = 0.0
    pairing: float | None = None  # the share of the variance that the two of a pair have in common
    batches: int = 1


def reused(pilot: Pilot, analysis: Analysis) -> np.ndarray:
    """How many of the pilot's controls and treated samples count towards a design."""
    return np.zeros(2, int) if analysis.fresh else pilot.group_sizes


def unstructured(treated: np.ndarray) -> pd.DataFrame:
    """Samples in no pairs or batches. `treated` is 0 or 1 for each."""
    return pd.DataFrame({"treated": treated.astype(int), "pair": 0, "batch": 0})


def new_samples(pilot: Pilot, proposal: Proposal, analysis: Analysis, rng: np.random.Generator) -> pd.DataFrame:
    """Those that are not lost, with the columns treated, pair and batch."""
    sizes = proposal.group_sizes - reused(pilot, analysis)
    number = np.r_[np.arange(sizes[0]), np.arange(sizes[1])]
    samples = pd.DataFrame({"treated": np.repeat([0, 1], sizes), "pair": number, "batch": number % analysis.batches})
    return samples[rng.random(len(samples)) >= analysis.dropout]


def future_design(pilot: Pilot, new: pd.DataFrame, analysis: Analysis) -> Design | None:
    """Of the pilot's samples, if they are reused, and then the `new` ones. None if these allow no test."""
    if analysis.fresh:
        treated, labels = new.treated.to_numpy(), (new.batch if analysis.pairing is None else new.pair).to_numpy()
        nuisance = pd.get_dummies(labels).to_numpy(float)
    else:
        treated, labels = np.r_[pilot.treated, new.treated], None
        old = pilot.analysed.matrix if pilot.design is None else pilot.design.matrix[:, :-1]
        nuisance = np.vstack([old, np.tile(old.mean(axis=0), (len(new), 1))])
    matrix = np.c_[nuisance, treated - 0.5]
    if not len(matrix) > matrix.shape[1] == np.linalg.matrix_rank(matrix):
        return None
    return of_two_groups(matrix, {"block": labels} if labels is not None and nuisance.shape[1] > 1 else {})
