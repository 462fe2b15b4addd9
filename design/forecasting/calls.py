"""casper's Algorithm 2: the calls that a design would give, when `inference.compare` makes them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data.errors import InputError
from data.groups import totals
from data.tables.count_tables import CountTable
from design.future.predictive import simulate_counts
from design.future.samples import Analysis, future_design, new_samples
from design.future.truth import Truth, draw_truth
from design.pilots.pilot import Pilot
from design.pilots.pilot_posterior import PilotPosterior
from design.proposals import Proposal
from inference.changes.default.pipeline import fit_default
from inference.changes.effects import LEVEL
from inference.changes.formulas.design import Design
from inference.changes.methods import call_changes
from inference.changes.preparation.tables import Tables, make_tables

MAX_ROWS = 3000  # that one draw simulates; more would only make it slower


class Calls(NamedTuple):
    """Of one table's rows."""

    tested: np.ndarray
    called: np.ndarray


class Answers(NamedTuple):
    """What is true of one table's rows."""

    changed: np.ndarray  # by more than the fold
    testable: np.ndarray  # in the pilot
    gene: np.ndarray


def _answers(truth: Truth, posterior: PilotPosterior, fold: float) -> dict[str, Answers]:
    molecules = np.exp(truth.level)
    by_gene = totals(truth.gene, molecules)
    odds = molecules / np.maximum(by_gene[:, truth.gene] - molecules, 1e-9 * by_gene[:, truth.gene])
    answers = {}
    for name in posterior.tables.by_name if posterior.tables else ["genes"]:
        control, treated = np.log({"transcripts": molecules, "genes": by_gene, "usage": odds}[name])
        rows, gene = (truth.genes, np.arange(len(truth.genes))) if name == "genes" else (truth.rows, truth.gene)
        testable = posterior.by_name[name].tested[rows] if name in posterior.by_name else np.ones(len(rows), bool)
        answers[name] = Answers(np.abs(treated - control) > np.log(fold) + 1e-4, testable, gene)
    return answers


def _test(tables: Tables, design: Design, posterior: PilotPosterior, analysis: Analysis) -> dict[str, pd.DataFrame]:
    """The default model keeps the pilot's priors on variances, unless pairing changes those."""
    threshold = np.log(analysis.fold)
    if analysis.method.name != "default":
        return call_changes(analysis.method, tables, [design], threshold)[0].calls
    priors = None if analysis.pairing else posterior.priors
    return fit_default(analysis.method, tables, [design], threshold, variance_priors=priors)[0].calls


def _call(counts: CountTable, design: Design, posterior: PilotPosterior, analysis: Analysis) -> dict[str, Calls]:
    try:
        tables = make_tables(counts, [design])
    except InputError:  # too shallow for any row to be tested
        return {}
    calls = {name: Calls(table.tested, np.zeros_like(table.tested)) for name, table in tables.by_name.items()}
    for name, table in _test(tables, design, posterior, analysis).items():
        calls[name].called[calls[name].tested] = analysis.rule(table) if analysis.rule else table.qvalue < LEVEL
    return calls


def _score(answers: Answers, calls: Calls | None, scale: float) -> dict[str, float]:
    """Each simulated gene stands for `scale` genes. `sampling` is the variance that this adds to the calls."""
    tested, called = calls or np.zeros((2, len(answers.changed)), bool)
    changed = answers.changed & (answers.testable | tested)
    true = np.count_nonzero(called & changed)
    by_gene = np.bincount(answers.gene, called)
    return {
        "calls": scale * called.sum(),
        "true_calls": scale * true,
        "false_share": (called.sum() - true) / max(called.sum(), 1),
        "power": true / changed.sum() if changed.any() else np.nan,
        "sampling": scale * (scale - 1) * by_gene.var() * len(by_gene),
    }


def forecast_calls(
    pilot: Pilot, posterior: PilotPosterior, analysis: Analysis, proposals: list[Proposal], seed: int, draw: int
) -> pd.DataFrame:
    """One truth for a sample of the genes, tried under every proposal. A row per proposal and table."""
    rng = np.random.default_rng([seed, 2, draw])
    expressed = pilot.counts.counts.any(axis=1)
    genes = np.unique(posterior.gene[expressed])
    wanted = int(len(genes) * min(MAX_ROWS / expressed.sum(), 1))
    truth = draw_truth(pilot, posterior, np.sort(rng.permutation(genes)[:wanted]), rng)
    answers = _answers(truth, posterior, analysis.fold)
    records = []
    for index, proposal in enumerate(proposals):
        rng = np.random.default_rng([seed, 3, draw, proposal.controls, proposal.treated])
        new = new_samples(pilot, proposal, analysis, rng)
        calls = {}
        if design := future_design(pilot, new, analysis):
            counts = simulate_counts(pilot, posterior, truth, new, proposal, analysis, rng)
            calls = _call(counts, design, posterior, analysis)
        for name, answer in answers.items():
            records.append({"design": index, "table": name} | _score(answer, calls.get(name), len(genes) / wanted))
    return pd.DataFrame(records)
